"""The time policy and the planner, under a clock that the test moves."""

import runpy
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, View
from foldstack.budget import policy
from foldstack.budget.candidates import Candidate
from foldstack.budget.costs import cost_model
from foldstack.budget.learned import SCRIPTS
from foldstack.budget.planner import Planner, Resources
from foldstack.budget.policy import Budget, StackSize
from foldstack.core.folder import shipped_scripts
from foldstack.models import MLP, LightGBM, Linear, Tree
from foldstack.models.base import FoldSize

stacks = st.builds(StackSize, st.integers(10, 10**7), st.integers(1, 10**7), st.integers(1, 300), st.integers(0, 200))


@dataclass
class Clock:
    now: float = 1000.0

    def __call__(self):
        return self.now


def planner_for(rows, models=None):
    size, models = FoldSize(rows, rows // 2, 30, 1), models or [LightGBM(), MLP(), Linear(), Tree()]
    names = {"LightGBM": "lgbm", "MLP": "mlp", "Linear": "linear", "Tree": "tree"}
    candidates = [Candidate(names[type(model).__name__], model, size, jobs=5) for model in models]
    return Planner(candidates={candidate.name: candidate for candidate in candidates})


def spend(planner, budget, slowness=1.0, gain=0.01):
    """Trains one model at a time on two cores, each taking `slowness` times its estimate unless it is stopped."""
    clock, names = Clock(0), []
    while assignment := planner.choose(Resources(budget - clock(), cores=2)):
        needed, allowed = assignment.measurement.estimate * slowness, assignment.seconds_per_fit * 5
        clock.now += min(needed, allowed) / 2
        names.append(assignment.name)
        planner.finished(assignment, assignment.name, min(needed, allowed), timed_out=needed > allowed)
        planner.update_blend((1 - gain) ** len(names), dict.fromkeys(names, 1 / len(names)))
    return names, clock()


@given(st.floats(0.1, 10**5), stacks, st.floats(0, 3))
def test_every_deadline_keeps_the_promise_however_late_it_is(total, stack, share_gone):
    clock = Clock()
    budget = Budget(total, clock(), clock)
    promised = clock() + 1.05 * total + 2
    clock.now += share_gone * total
    training = budget.training_deadline(stack)
    assert training + policy.model_grace(training - budget.started) < promised
    assert budget.search_deadline(stack) <= budget.stack_deadline(stack) < budget.report_deadline(stack) < promised
    assert 0 <= budget.standalone_seconds() <= max(0, budget.end - clock())
    assert budget.script_seconds() > 0


def test_a_late_model_does_not_take_the_stacks_time():
    clock, stack = Clock(), StackSize(10_000, 5000, 1, 10)
    budget = Budget(100, clock(), clock)
    on_time = budget.stack_deadline(stack)
    clock.now = budget.end + 1
    assert budget.stack_deadline(stack) >= clock() + stack.seconds() > on_time


def test_the_booster_meta_model_is_tried_only_with_time_to_spare():
    clock, stack = Clock(), StackSize(50_000, 5000, 1, 10)
    budget = Budget(100, clock(), clock)
    assert budget.affords_meta_booster(stack, 50_000)
    clock.now = budget.training_deadline(stack)
    assert not budget.affords_meta_booster(stack, 50_000)


@pytest.mark.parametrize("total", [0, -1, float("inf"), float("nan")])
def test_a_budget_is_a_positive_number(total):
    with pytest.raises(InputError, match="--budget"):
        Budget(total, 0)


def test_the_refit_is_left_its_time_and_does_not_share_it_with_predictions():
    assert policy.time_share(fits_left=2, fits=2, lanes=2, refits_later=1, predict_share=0.2) < 1 / 2.4
    assert policy.time_share(fits_left=1, fits=1, lanes=2, refits_later=0, predict_share=0.2) > 0.8


def test_a_large_test_set_is_left_time_to_be_predicted():
    small, large = (cost_model(LightGBM()).predict_share(FoldSize(1000, rows, 10, 1)) for rows in (500, 3000))
    assert small < 0.3 and large > 1


def test_one_model_gets_a_share_of_the_budget_unless_it_is_the_only_one():
    def first_estimate(count):
        size, model = FoldSize(100_000, 10_000, 30, 1), LightGBM(learning_rate=0.005)
        candidates = {name: Candidate(name, model, size, jobs=5) for name in "abcdef"[:count]}
        return Planner(candidates=candidates).choose(Resources(100, cores=2)).measurement.estimate

    assert 25 < first_estimate(6) < 50 and 100 < first_estimate(1) < 200


@given(st.integers(500, 2_000_000), st.floats(5, 600), st.floats(0.3, 4))
def test_the_planner_ends_in_time_with_a_model_and_no_name_twice(rows, budget, slowness):
    names, spent = spend(planner_for(rows), budget, slowness)
    assert names and spent <= budget and len(set(names)) == len(names)


def test_with_time_every_script_of_the_portfolio_is_trained_as_written_and_the_strongest_first():
    planner = planner_for(100_000)
    strongest = max(planner.candidates.values(), key=lambda candidate: candidate.priority)
    names, _ = spend(planner, 6000)
    assert names[0] == strongest.name and {"lgbm", "mlp", "linear"} <= set(names) and "tree" not in names


def test_a_script_of_ones_own_comes_first_even_under_a_shipped_name():
    planner = planner_for(5000, [LightGBM()])
    planner.candidates["tree"] = Candidate("tree", Linear(), planner.candidates["lgbm"].size, jobs=5)
    assert spend(planner, 600)[0][:2] == ["tree", "lgbm"]


def test_the_learned_portfolio_is_that_of_the_shipped_scripts():
    scripts = {name: runpy.run_path(str(path)).get("model") for name, path in shipped_scripts().items()}
    for_tables = {
        name: model for name, model in scripts.items() if model and model.runs_by_default and not model.forecasts_only
    }
    assert {name: type(model).__name__ for name, model in for_tables.items()} == {
        name: family for name, (family, *_) in SCRIPTS.items()
    }


def test_a_pool_of_features_is_paid_for_once_and_each_further_round_again():
    size = FoldSize(5000, 2000, 30, 1, shared_seconds=8)
    first, second, near = (
        Candidate(name, LightGBM(view), size, jobs=5)
        for name, view in {"a": View.POOL, "b": View.POOL, "c": View.NEIGHBOURS}.items()
    )
    planner = Planner(candidates={"a": first})
    assert planner.choose(Resources(600, cores=2)).measurement.shared_seconds == 8
    assert [planner.costs.shared_seconds(each) for each in (first, second, near)] == [4, 0, 8]


def test_without_time_a_strong_model_takes_some_of_the_rows():
    first, *_ = spend(planner_for(3_000_000, (LightGBM(), Tree())), 30)[0]
    assert first.startswith("lgbm") and "-rows" in first


def test_few_rows_get_few_variants():
    few, many = (spend(planner_for(rows, [LightGBM()]), 10**5)[0] for rows in (1000, 50_000))
    assert len(few) == 3 < len(many)


def test_it_stops_early_once_more_models_add_nothing():
    gaining, flat = (spend(planner_for(50_000), 10**6, gain=gain)[0] for gain in (0.01, 0))
    assert len(flat) < 20 < len(gaining)


def test_a_slow_machine_corrects_the_estimates():
    planner = planner_for(50_000, [LightGBM()])
    assignment = planner.choose(Resources(10**4, cores=2))
    planner.finished(assignment, assignment.name, 3 * assignment.measurement.estimate, timed_out=False)
    assert planner.costs.correction(planner.candidates["lgbm"]) == pytest.approx(3, rel=0.05)
