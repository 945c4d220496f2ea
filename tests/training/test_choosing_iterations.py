import numpy as np
from helpers import rows, split

from foldstack import load_competition
from foldstack.folds.fold_file import ensure_folds
from foldstack.models import LightGBM
from foldstack.parallel.options import ComputeOptions
from foldstack.store.records import Variant
from foldstack.training.cv import best_iterations, is_undertrained
from foldstack.training.fit import FoldResult
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer, TrainingQueue


def test_steps_come_from_the_mean_of_the_advisers_curves():
    advisers = [FoldResult(b"", [[5, 3, 4]]), FoldResult(b"", [[5, 4, 2, 3, 6]])]
    assert best_iterations(advisers) == [3]


def test_one_creeping_curve_does_not_outvote_the_others():
    stopped, creeping = FoldResult(b"", [[5, 3, 4]]), FoldResult(b"", [list(np.linspace(5, 0, 5000))])
    assert best_iterations([stopped, stopped, stopped, creeping]) == [2]


def test_only_a_fold_that_the_clock_stopped_far_too_soon_is_undertrained():
    advisers = [FoldResult(b"", [[9, 5, 2.1, 2, 2.2]])]
    assert is_undertrained(FoldResult(b"", iterations=[2], timed_out=True), advisers)
    assert not is_undertrained(FoldResult(b"", iterations=[3], timed_out=True), advisers)
    assert not is_undertrained(FoldResult(b"", iterations=[2]), advisers)


def test_a_refit_that_was_cut_short_is_left_out_of_the_test_prediction(contest):
    contest.write(*split(rows()))
    competition = load_competition(contest.folder, metric="auc", folds=3)
    whole = TrainSpec("whole", LightGBM(), refit=0.5)
    cut = whole.as_variant("cut", Variant(limits={"all-fixed": [2]}))
    with Trainer(competition, ensure_folds(competition), ComputeOptions(jobs=1)) as trainer:
        trainer.train_all(TrainingQueue([whole, cut, TrainSpec("none", LightGBM())]))
    tests = {name: (contest.folder / "oof" / name / "test.parquet").read_bytes() for name in trainer.records}
    assert [trainer.records[name]["refit_share"] for name in ("whole", "cut")] == [0.5, 0]
    assert tests["cut"] == tests["none"] != tests["whole"]
