"""The stack's score beside its models', on few folds too."""

from dataclasses import replace

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution
from simulated import Simulation

from foldstack.stacking import Family
from foldstack.stacking.scores import Scores, better_single_model
from foldstack.stacking.submit import StackOptions, fit_and_submit
from foldstack.store.results import current_results

SPACE = {"family": CategoricalDistribution([Family.LINEAR, Family.HILL_CLIMBING])}


@pytest.mark.parametrize("n_models", [2, 30])
def test_each_model_is_scored_with_a_fitted_rule_like_the_stack(contest, n_models):
    simulation = Simulation(contest, "binary", "f1", rows=1000, hidden=10, folds=2)
    for number in range(n_models):
        simulation.save(f"m{number}", simulation.model(1) / 2.1)  # never reaches 0.5, so the default rule scores 0
    record = simulation.stack()
    best = record["model_scores"][record["best_single"]]
    assert best == max(record["model_scores"].values()) > 0.65
    assert record["cv_score"] == pytest.approx(best + record["gain"])


def test_a_single_model_takes_over_where_the_metric_disagrees_with_the_smooth_loss(contest):
    """Least absolute error favours the model that is never far off; the median, the one that is mostly exact."""
    simulation = Simulation(contest, "regression", "medae", rows=2000)
    y, rng = simulation.table[["y"]].to_numpy(), simulation.rng
    simulation.save("steady", y + rng.normal(0, 5, y.shape))
    simulation.save("steady_too", y + rng.normal(0, 5, y.shape))
    mostly_exact = simulation.save("mostly_exact", y + rng.normal(0, np.where(rng.random(y.shape) < 0.6, 0.1, 60)))
    record = simulation.stack()
    assert record["method"] == "best single" and record["weights"]["mostly_exact"] == 1
    assert record["cv_score"] == pytest.approx(record["model_scores"]["mostly_exact"], rel=1e-3)
    assert np.allclose(simulation.submission().y, mostly_exact[2000:, 0])


@pytest.mark.parametrize("task, metric", [("regression", "rmse"), ("binary", "f1"), ("multiclass", "logloss")])
def test_a_single_holdout_is_scored_by_its_halves_and_poor_models_get_no_say(contest, task, metric):
    simulation = Simulation(contest, task, metric, columns={"day": np.arange(2500) // 5}, time="day")
    simulation.save_models((0.5, 0.5, 6, 6, 6))
    competition, last = simulation.competition, simulation.folds.count - 1
    folds = replace(simulation.folds, labels=np.where(simulation.folds.labels == last, 0, -1))
    record = fit_and_submit(competition, folds, current_results(competition, simulation.folds), StackOptions(SPACE))
    assert len(record.fold_scores) == 1 and record.gain_error is None
    assert record.gain > -0.02 * abs(record.cv_score) and record.weights["m0"] + record.weights["m1"] > 0.85


def on_time_folds(contest):
    return Simulation(contest, "regression", "rmse", columns={"day": np.arange(2500) // 5}, time="day")


def test_one_periods_shock_is_not_carried_into_the_future(contest):
    simulation = on_time_folds(contest)
    is_shocked = np.append(simulation.folds.labels == 1, np.zeros(1000, dtype=bool))[:, None]
    models = [simulation.save(f"m{number}", simulation.model(0.3) + 200 * is_shocked) for number in range(3)]
    best = min(map(simulation.hidden_error, models))

    def hidden_error(meta):
        simulation.stack(SPACE, meta=meta)
        return simulation.hidden_error(simulation.submission()[["y"]].to_numpy())

    assert max(hidden_error(None), hidden_error(Family.PERIOD_MEAN)) < 1.05 * best
    assert hidden_error(Family.LINEAR) > 1.5 * best


def test_the_trimmed_mean_survives_a_model_that_goes_astray_in_test(contest):
    simulation = on_time_folds(contest)
    is_test = (np.arange(2500) >= simulation.rows)[:, None]
    sound = [simulation.save(f"m{number}", simulation.model(0.3)) for number in range(5)]
    simulation.save("astray", simulation.model(0.3) + 500 * is_test)
    simulation.save("poor", simulation.model(3))

    def hidden_error(meta):
        assert simulation.stack(SPACE, meta=meta)["weights"]["poor"] < 0.02
        return simulation.hidden_error(simulation.submission()[["y"]].to_numpy())

    best = min(map(simulation.hidden_error, sound))
    assert hidden_error(Family.TRIMMED_MEAN) < best < hidden_error(Family.PERIOD_MEAN) / 1.1


def test_the_trimmed_mean_follows_one_good_model_among_many(contest):
    simulation = on_time_folds(contest)
    shared_error = simulation.model(1.2) - simulation.model(0)
    for number in range(10):
        simulation.save(f"m{number}", simulation.model(0.1) + shared_error)
    good = simulation.save("good", simulation.model(0))
    simulation.stack(SPACE, meta=Family.TRIMMED_MEAN)
    assert simulation.hidden_error(simulation.submission()[["y"]].to_numpy()) < 1.02 * simulation.hidden_error(good)


def test_a_meta_model_that_wins_in_every_period_is_taken(contest):
    simulation = on_time_folds(contest)
    for number in range(2):
        simulation.save(f"m{number}", 500 + simulation.model(0.3) / 2)
    assert simulation.stack(SPACE)["method"] == "linear"


def test_two_folds_are_too_few_to_overrule_the_stack(contest):
    simulation = Simulation(contest, "regression", "rmse")
    blend, good = (Scores(simulation.competition, simulation.folds, simulation.model(noise)[:1500]) for noise in (2, 0))
    assert better_single_model(blend, [good], [0, 1]) is None and better_single_model(blend, [good], [0, 1, 2]) == 0
