"""The line that follows a retrain or a new submission: did it help?"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.console import format_score, say
from foldstack.core.errors import listed
from foldstack.evaluation.paired import Difference, PairedTest, Verdict
from foldstack.evaluation.saved import NotComparable, Saved, current_submission, earlier_results
from foldstack.folds.folds import Folds
from foldstack.store.records import RunRecord
from foldstack.store.results import was_deleted


class RetrainVerdicts:
    """Compares each model that one command trains with the result that it replaces. Make it before training."""

    def __init__(self, competition: Competition, folds: Folds) -> None:
        self._folder = folder = competition.folder
        self._test = PairedTest(competition, folds)
        # What is left of these in the history is not the result that the competitor last saw.
        self._deleted = {path.name for path in folder.history.glob("*") if was_deleted(folder, path.name)}
        self._verdicts: dict[str, Verdict] = {}
        self._reasons: set[str] = set()

    def after_training(self, record: RunRecord, oof: np.ndarray) -> None:
        earlier = earlier_results(self._folder, record.name)
        if not earlier or record.name in self._deleted:
            return
        previous = Saved.of_result(self._folder, f"{record.name}~1", earlier[0])
        # A budget reuses its variants' names for other parameters or fewer rows, and stops fits by the clock.
        if record.variant.limits or (
            isinstance(previous.record, RunRecord) and previous.record.variant != record.variant
        ):
            return
        try:
            before = previous.scored(self._test)
        except NotComparable as reason:
            if str(reason) not in self._reasons:  # new data or folds would say the same of every model
                self._reasons.add(str(reason))
                say(f"  Not compared with its previous result, because {reason}.")
            return
        difference = self._test.compare([before], [self._test.scored(oof, (record.cv_score, record.fold_scores))])
        self._verdicts[record.name] = difference.verdict
        say(f"  {_against_previous(difference)}")

    def summarise(self) -> None:
        if len(self._verdicts) < 2:
            return
        counts = []
        for verdict in Verdict:
            names = [name for name, found in self._verdicts.items() if found is verdict]
            which = f" ({listed(names)})" if names and verdict is not Verdict.NOISE else ""
            counts.append(f"{len(names)} {verdict}{which}")
        say(f"Against their previous results: {', '.join(counts)}.")


@contextmanager
def submission_verdict(competition: Competition, folds: Folds) -> Iterator[None]:
    """Compares the submission that is written inside the block with the one that it replaces."""
    test, previous = PairedTest(competition, folds), current_submission(competition.folder)
    try:
        before = previous.predictions(test) if previous else None  # now, since its file is about to be replaced
    except NotComparable as reason:
        yield
        say(f"Not compared with the previous submission, because {reason}.")
        return
    yield
    new = current_submission(competition.folder)
    if previous and new:
        scored = previous.scored(test, fits_rule=True, predictions=before), new.scored(test, fits_rule=True)
        say(f"Submission: {_against_previous(test.compare([scored[0]], [scored[1]]))}")


def _against_previous(difference: Difference) -> str:
    return f"previous {format_score(difference.before)}, difference {difference}"
