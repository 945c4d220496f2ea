import numpy as np

from foldstack.training.cv import best_iterations, is_undertrained
from foldstack.training.fit import FoldResult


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
