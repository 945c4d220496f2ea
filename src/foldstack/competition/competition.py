"""The one place that knows the id, targets, task, classes, metric and submission shape."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.ids import IdSpec
from foldstack.competition.joins import Join
from foldstack.competition.sample import SampleSubmission
from foldstack.competition.settings import Settings
from foldstack.core.errors import listed
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import Folder
from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.target import Target, Task


@stored_as("extra_file")
@dataclass(frozen=True, eq=False)
class ExtraFile:
    """More labelled rows, which join the training folds and are never scored."""

    name: str
    features: pd.DataFrame  # with train's columns
    y: np.ndarray
    weight: float  # of each row, where a training row counts 1
    group: pd.Series | None  # its values of train's group column, if it has them
    time: pd.Series | None


@dataclass(frozen=True, eq=False, repr=False)
class Competition:
    """The data and the rules of a competition, as `load_competition` infers them from input/ and competition.toml.

    Attributes:
        folder: The competition's folder.
        settings: What competition.toml says.
        metric: What the competition scores.
        target: The task, the names of the target columns, and the classes.
        id_column: The name of the id in saved files.
        id_spec: How a row gets its id from its columns.
        id_only_columns: The input columns that are the id and nothing else.
        train_ids: The id of each row of `train`, as text.
        test_ids: The id of each row of `test`, as text.
        schema: How a file's cells become the typed columns of `train` and `test`.
        train: The features of the training rows that have a target, as floats, dates and strings.
        test: The same columns for the test rows.
        y: Shape (rows, targets). The class index for classification, the level for ordinal, otherwise the value.
            NaN where a row lacks one of several targets.
        weights: The sample weight of each training row, if the `weight` setting is given.
        extra_files: The labelled rows of the files that the `extra` setting names.
        group: The column of train that the `group` setting names. Test need not have it.
        time: The same for the `time` setting.
        sample: The shape of a submission.
        code_page: That of the input files that are not Unicode, if any.
        joins: How the side tables give the columns of `train` and `test` that are not in `schema`.
        notes: Sentences on what was joined or left out, which `describe` prints.
        key: A digest of the content. Saved results are current only while it stays the same.
        inputs: The settings and the files that it was read from.
    """

    folder: Folder
    settings: Settings
    metric: Metric
    target: Target
    id_column: str
    id_spec: IdSpec
    id_only_columns: tuple[str, ...]
    train_ids: pd.Index
    test_ids: pd.Index
    schema: Schema
    train: pd.DataFrame
    test: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    extra_files: tuple[ExtraFile, ...]
    group: pd.Series | None
    time: pd.Series | None
    sample: SampleSubmission
    code_page: str | None
    joins: tuple[Join, ...]
    notes: tuple[str, ...]
    key: str
    inputs: Fingerprint = Fingerprint()

    @property
    def extra(self) -> pd.DataFrame | None:
        """The features of all the extra rows."""
        return pd.concat([file.features for file in self.extra_files], ignore_index=True) if self.extra_files else None

    @property
    def extra_y(self) -> np.ndarray | None:
        """Their targets."""
        return np.concatenate([file.y for file in self.extra_files]) if self.extra_files else None

    def id_spec_in(self, table: RawTable) -> IdSpec | None:
        """How a file of folds or predictions identifies its rows, or None when it does not."""
        if name := table.find(self.id_column) or table.find("id"):
            return IdSpec((name,))
        return self.id_spec if self.id_spec.applies_to(table) else None

    def describe(self) -> str:
        """What was inferred, in a few lines."""
        lines = [
            f"Data: {self._describe_size()}; id {self._describe_id()}.",
            f"Target: {listed(self.target.names)}, {self.target.task}{self._describe_classes()}.",
            f"Metric: {self._describe_metric()}. Submission: {self._describe_submission()}.",
        ]
        return "\n".join([*lines, *self.notes])

    __repr__ = describe

    def _describe_size(self) -> str:
        extra = "" if self.extra is None else f", {len(self.extra):,} extra"
        columns = "1 column" if self.train.shape[1] == 1 else f"{self.train.shape[1]} columns"
        return f"{len(self.train):,} train rows, {len(self.test):,} test{extra}; {columns}"

    def _describe_id(self) -> str:
        origin = self.id_spec.describe()
        return repr(self.id_column) if origin == self.id_column else f"{self.id_column!r} ({origin})"

    def _describe_classes(self) -> str:
        classes = self.target.classes
        if self.target.task in (Task.BINARY, Task.MULTILABEL):
            return f", positive class {classes[1]!r}"
        return f", {len(classes)} classes ({listed(classes, 4)})" if classes else ""

    def _describe_metric(self) -> str:
        origin = "" if self.settings.metric else " (from the files; --metric changes it)"
        weighted = "" if self.settings.weight is None else f", weighted by {self.settings.weight!r}"
        return f"{self.metric.name}{origin}{weighted}"

    def _describe_submission(self) -> str:
        if self.sample.per_class:
            return "a column per class"
        if self.metric.submits == Submits.TOP_K:
            return f"the top {self.metric.top_k} labels"
        if self.metric.submits == Submits.LABELS:
            return "labels"
        return "probabilities" if self.target.is_classification else "values"


def values_digest(values: pd.DataFrame | pd.Series | np.ndarray | None) -> object:
    """A digest of values in memory, so that saving the same data in another form keeps every result."""
    if values is None:
        return None
    if isinstance(values, pd.DataFrame):
        return [(name, values_digest(values[name])) for name in values.columns]
    if isinstance(values.dtype, np.dtype):
        return hashlib.sha256(np.ascontiguousarray(values).view(np.uint8).data).hexdigest()
    strings = pa.table({"cells": values})["cells"].cast(pa.large_string()).fill_null("").combine_chunks()
    _, offsets, data = strings.buffers()
    lengths = np.asarray(pc.binary_length(strings))
    start = int(np.frombuffer(offsets, np.int64)[strings.offset])
    characters = (data or b"")[start : start + int(lengths.sum())]
    return values_digest(lengths), hashlib.sha256(characters).hexdigest()
