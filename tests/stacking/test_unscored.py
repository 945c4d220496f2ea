"""Blending in a submission that has no out-of-fold predictions."""

import numpy as np
import pytest
from simulated import Simulation

from foldstack import InputError, load_competition, stack


def with_public(contest, task, metric, public):
    simulation = Simulation(contest, task, metric, rows=300, hidden=200)
    simulation.save_models((1, 1))
    (simulation.folder / "oof/public").mkdir()
    theirs = simulation.test[["id"]].assign(y=public(simulation.model(0)[300:, 0]))
    theirs[::-1].to_csv(simulation.folder / "oof/public/test.csv", index=False)
    return simulation, theirs.y.to_numpy()


def test_it_is_blended_in_the_metrics_scale_and_left_out_of_the_score(contest, capsys):
    simulation, theirs = with_public(contest, "skewed", "rmsle", lambda values: values)
    before, ours = simulation.stack(), simulation.submission().y
    assert 'unscored={"public": 0.3}' in before["left_out"]["public"]
    after = stack(unscored={"public": 0.3}, folder=simulation.folder)
    assert np.allclose(np.log1p(simulation.submission().y), 0.7 * np.log1p(ours) + 0.3 * np.log1p(theirs))
    assert after["cv_score"] == before["cv_score"] and after["unscored"] == {"public": 0.3} and not after["left_out"]
    assert "Unscored: 30.0% of the submission is public" in capsys.readouterr().out
    load_competition(simulation.folder, exclude=["public"])
    assert simulation.stack(unscored={"public": 0.3})["id"] == before["id"]


def test_under_auc_its_scale_does_not_matter(tmp_path, contest):
    submissions = []
    for name, distort in {"plain": lambda p: p, "distorted": lambda p: 1000 * p**3 + 5}.items():
        simulation, _ = with_public(type(contest)(tmp_path / name), "binary", "auc", distort)
        simulation.stack()
        alone = simulation.hidden_error(simulation.submission()[["y"]].to_numpy())
        simulation.stack(unscored={"public": 0.5})
        submissions.append(simulation.submission()[["y"]].to_numpy())
        assert simulation.hidden_error(submissions[-1]) < alone
    assert np.allclose(*submissions)


def test_labels_are_blended_before_the_decision_rule(contest):
    simulation, theirs = with_public(contest, "binary", "accuracy", lambda p: (p > 0.5).astype(int))
    simulation.stack(unscored={"public": 0.9})
    assert simulation.submission().y.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "unscored, complaint",
    [
        ({"publik": 0.3}, "Did you mean 'public'"),
        ({"public": 30}, "at most 1"),
        (["public"], "a share"),
        ({"public": 0.3}, "NaN"),
    ],
)
def test_a_mistake_is_explained(contest, unscored, complaint):
    simulation, _ = with_public(contest, "regression", "rmse", lambda values: np.append(values[1:], np.nan))
    with pytest.raises(InputError, match=complaint):
        simulation.stack(unscored=unscored)
