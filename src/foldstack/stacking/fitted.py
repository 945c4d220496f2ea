"""The stack as it is saved: enough to turn the models' predictions for any rows into a submission."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.submission import check_submission, submission_table, with_train_rows
from foldstack.core import serialization
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.serialization import stored_as
from foldstack.core.user_code import working_in
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.stacking.inputs import Batch, Passthrough, Scale
from foldstack.stacking.meta_model import Blend
from foldstack.store.migration.fitted_state import read_stack

Postprocess = Callable[..., pd.DataFrame]

CHUNK_CELLS = 4_000_000  # of the models' predictions that are blended at a time


@stored_as("stack")
@dataclass(frozen=True)
class FittedStack:
    names: list[str]  # of all the models that it was offered
    needs: dict[str, str | None]  # those that it uses, with their fingerprints
    scale: Scale
    blend: Blend
    passthrough: Passthrough
    decision: DecisionRule
    postprocess: bytes | None  # the competitor's function, pickled apart so that the rest loads under another Python

    def predict(self, predictions: dict[str, np.ndarray], rows: pd.DataFrame) -> np.ndarray:
        """Blended predictions, (rows, outputs). Each row's is independent of the others.

        Args:
            predictions: Those of each model in `needs`, (rows, outputs).
            rows: The original columns of the same rows.
        """
        unused = np.zeros((len(rows), len(self.scale.centre)), dtype=np.float32)
        dtype = np.float32 if self.scale.is_classification else np.float64  # as they are saved
        models = [np.asarray(predictions[name], dtype) if name in self.needs else unused for name in self.names]
        n_chunks = 1 + unused.size * len(models) // CHUNK_CELLS
        blended = []
        for chunk in np.array_split(np.arange(len(rows)), n_chunks):
            # In float64, since a float32 product rounds a row according to its place in the batch.
            values = self.scale.model_values(models, chunk).astype(float)
            batch = Batch(self.scale, values, partial(self.passthrough.encode, rows, chunk))
            blended.append(self.scale.to_predictions(self.blend.predict(batch)))
        return np.vstack(blended)

    def load_postprocess(self) -> Postprocess | None:
        """This unpickles, so only `predict` may call it."""
        return None if self.postprocess is None else serialization.loads(self.postprocess, allow_pickle=True)


def load_stack(folder: Folder) -> FittedStack:
    """For `predict` only, since a meta-model of the competitor's own is pickled."""
    if not folder.fitted_stack.exists():
        raise InputError(f"There is no stack in {folder.submissions} to predict with. Make one with `foldstack run`.")
    try:
        return serialization.loads(read_stack(folder.fitted_stack), allow_pickle=True)
    except Exception as fault:  # unpickling can raise anything
        raise InputError(
            f"{folder.fitted_stack} does not load ({fault!r}): it is damaged, or from other library versions. "
            "Delete it, and `foldstack stack` makes it again."
        ) from None


def final_table(
    competition: Competition,
    decided: np.ndarray,
    postprocess: Postprocess | None,
    rows: pd.DataFrame,
    ids: pd.Index | None = None,
) -> pd.DataFrame:
    """The submission's table.

    Args:
        competition: Gives its layout.
        decided: The blended predictions after the decision rule.
        postprocess: The competitor's function, if any.
        rows: The original columns of the predicted rows.
        ids: Theirs. Without ids the rows are test, and the table is checked against the sample submission.
    """
    table = submission_table(competition, decided, ids)
    if postprocess:
        rows = rows.iloc[competition.sample.rows] if ids is None else rows.copy()
        with working_in(competition.folder):
            table = _call_postprocess(postprocess, table, rows.reset_index(drop=True))
    if ids is None:
        check_submission(competition, table)
        table = with_train_rows(competition, table)
    return table


def _call_postprocess(postprocess: Postprocess, table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(postprocess).parameters.values()
    n_required = sum(parameter.kind in positional and parameter.default is parameter.empty for parameter in parameters)
    changed = postprocess(table, rows) if n_required > 1 else postprocess(table)
    if not isinstance(changed, pd.DataFrame):
        raise InputError(f"The postprocess function returned {type(changed).__name__}. End it with `return table`.")
    return changed
