"""A regression's blend stays near the median model where the models disagree as never before."""

import numpy as np
from optuna.distributions import CategoricalDistribution
from simulated import Simulation

from foldstack.stacking.inputs import Batch
from foldstack.stacking.nested import Stacker
from foldstack.stacking.search import TrialBudget
from foldstack.stacking.space import Space

NOISES = np.array([3, 5, 20, 20, 20, 20, 20])[:, None, None]


def blend_of(simulation, oof, trained_here=range(7), family=("linear", "weighted mean")):

    budget = TrialBudget(Space.parse({"family": CategoricalDistribution(family)}), 0)
    stacker = Stacker(simulation.competition, simulation.folds, oof, budget, trained_here)
    blend, scale = stacker.fit().blend, stacker.scale

    def predict(predictions):
        values = scale.model_values(np.array(predictions, float)[:, None, None], np.arange(1))
        return scale.to_predictions(blend.predict(Batch(scale, values, None))).item()

    return predict


def noisy(simulation):
    y = simulation.competition.y
    return y + NOISES * np.random.default_rng(1).normal(size=(7, *y.shape))


def test_the_best_models_cannot_extrapolate_far_from_all_the_others(contest):
    simulation = Simulation(contest, "regression", "rmse")
    wild, usual = [3000, 3000, 1050, 1050, 1050, 1050, 1050], [1060, 1060, 1050, 1050, 1050, 1050, 1050]
    predict = blend_of(simulation, noisy(simulation))
    assert predict(wild) < 1150 and predict([3000] * 7) > 2900
    for unclipped in ({"trained_here": range(4)}, {"family": ["linear"]}):
        as_it_is = blend_of(simulation, noisy(simulation), **unclipped)
        assert as_it_is(wild) > 2500 and np.isclose(as_it_is(usual), predict(usual))


def test_rare_large_values_that_only_the_best_models_know_are_not_cut(contest):
    simulation = Simulation(contest, "regression", "rmse")
    oof, is_rare = noisy(simulation), np.arange(1500) % 300 == 0
    oof[2:, is_rare] -= 800
    assert blend_of(simulation, oof)([1800, 1800, 1000, 1000, 1000, 1000, 1000]) > 1650
