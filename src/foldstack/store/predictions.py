"""Reading and writing each model's out-of-fold and test predictions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldstack.competition.competition import Competition
from foldstack.competition.ids import IdSpec, is_unique, positions
from foldstack.core.errors import InputError
from foldstack.core.files import replacing
from foldstack.folds.custom import fold_column
from foldstack.folds.folds import Folds
from foldstack.io.raw_table import RawTable
from foldstack.store.external import in_saved_form, prediction_dtype, read_outputs
from foldstack.store.records import RunRecord
from foldstack.store.results import Result, current_results


@dataclass(frozen=True, eq=False)
class Predictions:
    """What the stack reads, in the row order of train and test."""

    names: list[str]
    oof: np.ndarray  # (models, rows, outputs); NaN where a row is never scored
    test: np.ndarray
    records: dict[str, RunRecord | None]  # by name; None for external predictions
    left_out: dict[str, str]  # the reason, by name


def read_predictions(competition: Competition, folds: Folds, results: list[Result] | None = None) -> Predictions:
    """Every saved prediction that can be stacked. One that cannot is left out, and stays on disk."""
    results = current_results(competition, folds) if results is None else results
    reader, outputs = PredictionReader(competition, folds), len(competition.target.outputs)
    records: dict[str, RunRecord | None] = {}
    oof = np.empty((len(results), len(competition.train_ids), outputs), dtype=prediction_dtype(competition.target))
    test = np.empty((len(results), len(competition.test_ids), outputs), dtype=prediction_dtype(competition.target))
    left_out = {}
    for result in results:
        if result.name in competition.settings.exclude:
            left_out[result.name] = "excluded in competition.toml"
        elif result.stale:
            left_out[result.name] = result.stale
        else:
            try:
                oof[len(records)], test[len(records)] = reader.read(result)
                records[result.name] = result.record
            except (InputError, OSError) as fault:
                left_out[result.name] = str(fault).rstrip(".")
    return Predictions(list(records), oof[: len(records)], test[: len(records)], records, left_out)


def read_one(competition: Competition, folds: Folds, result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Out-of-fold and test predictions in the order of train and test. Raises InputError if they are unusable."""
    return PredictionReader(competition, folds).read(result)


def write_predictions(directory: Path, competition: Competition, oof: np.ndarray, test: np.ndarray) -> None:
    write_rows(directory / "test.parquet", competition, competition.test_ids, test)
    write_rows(directory / "oof.parquet", competition, competition.train_ids, oof)


def write_rows(path: Path, competition: Competition, ids: pd.Index, predictions: np.ndarray) -> None:
    columns = np.ascontiguousarray(predictions.reshape(len(ids), -1).T, dtype=prediction_dtype(competition.target))
    table = pa.table([pa.array(ids.array), *columns], names=[competition.id_column, *competition.target.outputs])
    with replacing(path) as temporary:
        pq.write_table(table, temporary, use_dictionary=False, write_statistics=False)


class PredictionReader:
    """Reads a model's two files, and joins their rows to train and test by id."""

    def __init__(self, competition: Competition, folds: Folds) -> None:
        self._competition, self._folds = competition, folds
        self._last_join: dict[str, tuple[pd.DataFrame, np.ndarray]] = {}  # most files list their ids alike

    def read(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        competition = self._competition
        oof = self._read_part(result, "oof", competition.train_ids, self._folds.scored)
        test = self._read_part(result, "test", competition.test_ids, np.ones(len(competition.test_ids), dtype=bool))
        if result.record is None:
            return in_saved_form(competition, oof, test)
        return oof, test

    def _read_part(self, result: Result, part: str, ids: pd.Index, is_needed: np.ndarray) -> np.ndarray:
        table = RawTable.read(_newest_file(result.path, part))
        id_spec = self._competition.id_spec_in(table)
        if id_spec is None:
            raise InputError(f"{table.name} has no id column {self._competition.id_column!r} to join on.")
        rows = self._join(part, table, id_spec, ids, is_needed)
        columns = [name for name in table.columns if name not in id_spec.columns]
        fold_name = fold_column(table)
        if fold_name in columns and fold_name not in self._competition.target.outputs:
            columns.remove(fold_name)
            if part == "oof":
                self._check_folds(table.name, pd.factorize(table.text(fold_name))[0][rows[is_needed]])
        values = read_outputs(self._competition, table, columns, rows if part == "oof" else None).take(rows, axis=0)
        values[~is_needed] = 0
        if not np.isfinite(values).all():
            wrong = np.flatnonzero(~np.isfinite(values).all(axis=1))
            raise InputError(
                f"{table.name} has NaN, a blank or an infinity for {len(wrong):,} ids, such as {ids[wrong[0]]!r}."
            )
        values[~is_needed] = np.nan
        return values

    def _join(self, part: str, table: RawTable, id_spec: IdSpec, ids: pd.Index, is_needed: np.ndarray) -> np.ndarray:
        """Each id's row in the table, or -1."""
        id_cells = table.frame[list(id_spec.columns)]
        if part in self._last_join:
            last_cells, last_rows = self._last_join[part]
            if id_cells.equals(last_cells):
                return last_rows
        file_ids = id_spec.ids(table)
        if not is_unique(file_ids):
            raise InputError(f"{table.name} repeats the id {file_ids[file_ids.duplicated()].iloc[0]!r}.")
        rows = positions(ids, file_ids)
        missing = np.flatnonzero((rows < 0) & is_needed)
        if len(missing):
            raise InputError(f"{table.name} is missing {len(missing):,} ids, such as {ids[missing[0]]!r}.")
        self._last_join[part] = id_cells, rows
        return rows

    def _check_folds(self, file_name: str, file_folds: np.ndarray) -> None:
        """They may be numbered in another way, but must hold the same rows."""
        pairs = np.unique(file_folds * self._folds.count + self._folds.labels[self._folds.scored])
        if not len(pairs) == len(np.unique(file_folds)) == self._folds.count:
            raise InputError(f"{file_name} was made on different folds than oof/folds.csv.")


def _newest_file(directory: Path, part: str) -> Path:
    candidates = [directory / f"{part}.{suffix}" for suffix in ("parquet", "csv")]
    found = [path for path in candidates if path.is_file()]
    if not found:
        raise InputError(f"it has no {part}.parquet or {part}.csv.")
    return max(found, key=lambda path: path.stat().st_mtime_ns)
