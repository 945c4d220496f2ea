"""The one place that knows the id, targets, task, classes, metric and submission shape."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.ids import IdSpec
from foldstack.competition.sample import SampleSubmission
from foldstack.competition.settings import Settings
from foldstack.core.errors import listed
from foldstack.core.folder import Folder
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.target import Target, Task


@dataclass(frozen=True, eq=False, repr=False)
class Competition:
    folder: Folder
    settings: Settings
    metric: Metric
    target: Target
    id_column: str
    id_spec: IdSpec
    train_ids: pd.Index
    test_ids: pd.Index
    schema: Schema
    train: pd.DataFrame
    test: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    extra: pd.DataFrame | None
    extra_y: np.ndarray | None
    group: pd.Series | None  # the columns that the settings name for the folds; test need not have them
    time: pd.Series | None
    sample: SampleSubmission
    notes: tuple[str, ...]  # on what was left out
    key: str  # changes with the content, and decides whether saved results are current
    stamp: str  # changes whenever a file or a setting may have

    def id_spec_in(self, sheet: RawTable) -> IdSpec | None:
        """How a file of folds or predictions names its rows, or None when it does not."""
        if name := sheet.find(self.id_column) or sheet.find("id"):
            return IdSpec((name,))
        return self.id_spec if set(self.id_spec.columns) <= set(sheet.columns) else None

    def describe(self) -> str:
        extra = "" if self.extra is None else f", {len(self.extra):,} extra"
        columns = "1 column" if self.train.shape[1] == 1 else f"{self.train.shape[1]} columns"
        made = self.id_spec.describe()
        chosen = "" if self.settings.metric else " (from the files; --metric changes it)"
        weighted = "" if self.weights is None else f", weighted by {self.settings.weight!r}"
        return "\n".join(
            [
                f"Data: {len(self.train):,} train rows, {len(self.test):,} test{extra}; {columns}; "
                f"id {self.id_column!r}{'' if made == self.id_column else f' ({made})'}.",
                f"Target: {listed(self.target.names)}, {self.target.task}{self._classes()}.",
                f"Metric: {self.metric.name}{chosen}{weighted}. Submission: {self._answer()}.",
                *([" ".join(self.notes)] if self.notes else []),
            ]
        )

    __repr__ = describe

    def _classes(self) -> str:
        classes = self.target.classes
        if self.target.task in (Task.BINARY, Task.MULTILABEL):
            return f", positive class {classes[1]!r}"
        return f", {len(classes)} classes ({listed(classes, 4)})" if classes else ""

    def _answer(self) -> str:
        if self.sample.per_class:
            return "a column per class"
        if self.metric.submits == Submits.TOP_K:
            return f"the top {self.metric.top_k} labels"
        if self.metric.submits == Submits.LABELS:
            return "labels"
        return "probabilities" if self.target.is_classification else "values"


def values_digest(part: pd.DataFrame | pd.Series | np.ndarray | None) -> object:
    """A digest of the values, so that saving the same data in another form keeps every result."""
    if part is None:
        return None
    if isinstance(part, pd.DataFrame):
        return [(name, values_digest(part[name])) for name in part.columns]
    if isinstance(part.dtype, np.dtype):
        return hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).hexdigest()
    cells = pa.table({"cells": part})["cells"].cast(pa.large_string()).fill_null("").combine_chunks()
    lengths = np.asarray(pc.binary_length(cells))
    start = int(np.frombuffer(cells.buffers()[1], np.int64)[cells.offset])
    letters = (cells.buffers()[2] or b"")[start : start + int(lengths.sum())]
    return values_digest(lengths), hashlib.sha256(letters).hexdigest()
