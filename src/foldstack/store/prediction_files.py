"""Finding a model's two files, and joining their rows to train and test by id."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.ids import IdSpec, is_unique, positions
from foldstack.core.errors import InputError
from foldstack.folds.custom import fold_column
from foldstack.folds.folds import Folds
from foldstack.io.raw_table import RawTable
from foldstack.store.external import in_saved_form, read_outputs
from foldstack.store.results import Result


class PredictionReader:
    def __init__(self, competition: Competition, folds: Folds) -> None:
        self._competition, self._folds = competition, folds
        self._joined: dict[str, tuple[pd.DataFrame, np.ndarray]] = {}  # most files list their ids like the last one

    def read(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        competition, scored = self._competition, self._folds.scored
        oof = self._part(result, "oof", competition.train_ids, scored)
        test = self._part(result, "test", competition.test_ids, np.ones(len(competition.test_ids), dtype=bool))
        if result.record is None:
            oof, test = in_saved_form(competition, oof, test)
        return oof, test

    def _part(self, result: Result, part: str, ids: pd.Index, needed: np.ndarray) -> np.ndarray:
        sheet = RawTable.read(_newest_file(result.path, part))
        naming = self._competition.id_spec_in(sheet)
        if naming is None:
            raise InputError(f"{sheet.name} has no id column {self._competition.id_column!r} to join on.")
        rows = self._rows(part, sheet, naming, ids, needed)
        fold_name = None if result.record else fold_column(sheet)
        if fold_name in (*naming.columns, *self._competition.target.outputs):
            fold_name = None
        if fold_name and part == "oof":
            self._check_folds(sheet.name, pd.factorize(sheet.text(fold_name))[0][rows[needed]])
        columns = [name for name in sheet.columns if name not in (*naming.columns, fold_name)]
        values = read_outputs(self._competition, sheet, columns, rows if part == "oof" else None).take(rows, axis=0)
        values[~needed] = 0
        if not np.isfinite(values).all():
            wrong = np.flatnonzero(~np.isfinite(values).all(axis=1))
            raise InputError(
                f"{sheet.name} has NaN, a blank or an infinity for {len(wrong):,} ids, such as {ids[wrong[0]]!r}."
            )
        values[~needed] = np.nan
        return values

    def _rows(self, part: str, sheet: RawTable, naming: IdSpec, ids: pd.Index, needed: np.ndarray) -> np.ndarray:
        written = sheet.frame[list(naming.columns)]
        if part in self._joined and written.equals(self._joined[part][0]):
            return self._joined[part][1]
        theirs = naming.ids(sheet)
        if not is_unique(theirs):
            raise InputError(f"{sheet.name} repeats the id {theirs[theirs.duplicated()].iloc[0]!r}.")
        rows = positions(ids, theirs)
        if (missing := np.flatnonzero((rows < 0) & needed)).size:
            raise InputError(f"{sheet.name} is missing {len(missing):,} ids, such as {ids[missing[0]]!r}.")
        self._joined[part] = written, rows
        return rows

    def _check_folds(self, file_name: str, theirs: np.ndarray) -> None:
        """They may be numbered in another way, but must hold the same rows."""
        pairs = np.unique(theirs * self._folds.count + self._folds.labels[self._folds.scored])
        if not len(pairs) == len(np.unique(theirs)) == self._folds.count:
            raise InputError(f"{file_name} was made on different folds than oof/folds.csv.")


def _newest_file(directory: Path, part: str) -> Path:
    found = [path for suffix in ("parquet", "csv") if (path := directory / f"{part}.{suffix}").is_file()]
    if not found:
        raise InputError(f"it has no {part}.parquet or {part}.csv.")
    return max(found, key=lambda path: path.stat().st_mtime_ns)
