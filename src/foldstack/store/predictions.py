"""Reading and writing each model's out-of-fold and test predictions, and deciding which can be stacked."""

from dataclasses import dataclass, field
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
from foldstack.store.external import in_saved_form, prediction_dtype, read_npy, read_outputs
from foldstack.store.plausibility import check_plausibility
from foldstack.store.records import PREDICTION_FILES, RunRecord
from foldstack.store.results import Result, checksum, current_results, read_run_record

SUFFIXES = ("parquet", "csv", "npy")


@dataclass(frozen=True, eq=False)
class Predictions:
    """What the stack reads, in the row order of train and test."""

    names: list[str]
    oof: np.ndarray  # (models, rows, outputs); NaN where a row is never scored
    test: np.ndarray
    records: dict[str, RunRecord | None]  # by name; None for external predictions
    left_out: dict[str, str]  # the reason, by name
    suspicious: list[str] = field(default_factory=list)  # implausibly good, but with no sound model to compare with
    unknown_folds: list[str] = field(default_factory=list)  # external, and not known to be made on our folds


def read_predictions(competition: Competition, folds: Folds, results: list[Result] | None = None) -> Predictions:
    """Every saved prediction that can be stacked. One that cannot is left out, and stays on disk."""
    results = current_results(competition, folds) if results is None else results
    reader, settings = PredictionReader(competition, folds), competition.settings
    n_outputs, dtype = len(competition.target.outputs), prediction_dtype(competition.target)
    oof = np.empty((len(results), len(competition.train_ids), n_outputs), dtype)
    test = np.empty((len(results), len(competition.test_ids), n_outputs), dtype)
    records: dict[str, RunRecord | None] = {}
    left_out = {}
    for result in results:
        if result.name in settings.exclude:
            left_out[result.name] = "excluded in competition.toml"
        elif result.stale:
            left_out[result.name] = result.stale
        else:
            try:
                oof[len(records)], test[len(records)] = reader.read(result)
                records[result.name] = result.record
            except (InputError, OSError) as fault:
                left_out[result.name] = str(fault).rstrip(".")

    origins = {result.name: result.record or _copied_record(competition, result) for result in results}
    external = {name for name, origin in origins.items() if origin is None and name not in settings.trust}
    verified = origins.keys() - external  # a teammate's result may build on a model that is not here
    unverified = [name for name in records if name not in settings.trust and not _lineage(name, origins) <= verified]
    by_name = dict(zip(records, oof, strict=False)), dict(zip(records, test, strict=False))
    findings = check_plausibility(competition, folds.scored, *by_name, unverified)
    left_out |= _leak_reasons(findings.implausible, unverified, origins)

    names = [name for name in records if name not in left_out]
    kept = slice(len(names)) if len(names) == len(records) else [list(records).index(name) for name in names]
    unknown_folds = [name for name in names if name in external and name not in reader.on_our_folds]
    records = {name: records[name] for name in names}
    return Predictions(names, oof[kept], test[kept], records, left_out, findings.suspicious, unknown_folds)


def _copied_record(competition: Competition, result: Result) -> RunRecord | None:
    """That of a teammate's result, if its predictions are still those that the CV loop wrote."""
    folder = competition.folder
    record = read_run_record(folder, result.path)
    if record is None:
        return None
    try:
        files = [_newest_file(result.path, Path(name).stem) for name in PREDICTION_FILES]
    except InputError:
        return None
    return record if all(checksum(folder, file) == record.outputs.get(file.name) for file in files) else None


def _lineage(name: str, origins: dict[str, RunRecord | None]) -> set[str]:
    """The model, and all that it builds on through `stack_on`."""
    found, waiting = set(), [name]
    while waiting:
        model = waiting.pop()
        found.add(model)
        if origin := origins.get(model):
            waiting += [parent for parent in origin.stack_on if parent not in found]
    return found


def _leak_reasons(
    implausible: dict[str, str], unverified: list[str], origins: dict[str, RunRecord | None]
) -> dict[str, str]:
    reasons = {}
    for name in unverified:
        leaking_parents = sorted((_lineage(name, origins) - {name}) & implausible.keys())
        if leaking_parents:
            reasons[name] = f"it builds on {leaking_parents[0]}, which scores implausibly well"
        elif name in implausible:
            reasons[name] = (
                f"it scores implausibly well, as if it had seen its targets ({implausible[name]}). "
                f"If each row was predicted out of fold, {_how_to_trust(name)}"
            )
    return reasons


def _how_to_trust(name: str) -> str:
    return f'add trust = ["{name}"] to competition.toml'


def read_one(competition: Competition, folds: Folds, result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Out-of-fold and test predictions in the order of train and test. Raises InputError if they are unusable."""
    return PredictionReader(competition, folds).read(result)


def write_predictions(
    directory: Path, competition: Competition, oof: np.ndarray, test: np.ndarray, folds: Folds | None = None
) -> None:
    """With `folds`, the oof file gets a column that says so."""
    write_rows(directory / "test.parquet", competition, competition.test_ids, test)
    write_rows(directory / "oof.parquet", competition, competition.train_ids, oof, folds)


def write_rows(
    path: Path, competition: Competition, ids: pd.Index, predictions: np.ndarray, folds: Folds | None = None
) -> None:
    columns = np.ascontiguousarray(predictions.reshape(len(ids), -1).T, dtype=prediction_dtype(competition.target))
    table = pa.table([pa.array(ids.array), *columns], names=[competition.id_column, *competition.target.outputs])
    if folds is not None:
        table = table.append_column("fold", pa.array(folds.labels))
    with replacing(path) as temporary:
        pq.write_table(table, temporary, use_dictionary=False, write_statistics=False)


class PredictionReader:
    """Reads a model's two files, and joins their rows to train and test by id.

    Attributes:
        on_our_folds: The names of those whose oof file has a fold column that agrees with ours.
    """

    def __init__(self, competition: Competition, folds: Folds) -> None:
        self._competition, self._folds = competition, folds
        self._last_join: dict[str, tuple[pd.DataFrame, np.ndarray]] = {}  # most files list their ids alike
        self.on_our_folds: set[str] = set()

    def read(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        competition = self._competition
        oof = self._read_part(result, "oof", competition.train_ids, self._folds.scored)
        test = self._read_part(result, "test", competition.test_ids, np.ones(len(competition.test_ids), dtype=bool))
        if result.record is None:
            return in_saved_form(competition, oof, test)
        return oof, test

    def read_submission(self, result: Result) -> np.ndarray:
        """The test file alone, as it stands. NaN for the rows that the sample submission does not ask for."""
        competition = self._competition
        is_asked = np.isin(np.arange(len(competition.test_ids)), competition.sample.rows)
        return self._read_part(result, "test", competition.test_ids, is_asked)

    def _read_part(self, result: Result, part: str, ids: pd.Index, is_needed: np.ndarray) -> np.ndarray:
        competition, path = self._competition, _newest_file(result.path, part)
        table = read_npy(competition, path, ids) if path.suffix == ".npy" else RawTable.read(path)
        id_spec = competition.id_spec_in(table)
        if id_spec is None:
            raise InputError(f"{table.name} has no id column {competition.id_column!r} to join on.")
        rows = self._join(part, table, id_spec, ids, is_needed)
        columns = [name for name in table.columns if name not in id_spec.columns]
        fold_name = fold_column(table)
        if fold_name in columns and fold_name not in competition.target.outputs:
            columns.remove(fold_name)
            if part == "oof":
                self._check_folds(result.name, table.name, pd.factorize(table.text(fold_name))[0][rows[is_needed]])
        values = read_outputs(competition, table, columns, rows if part == "oof" else None).take(rows, axis=0)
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
        last_cells, rows = self._last_join.get(part, (None, np.empty(0)))
        if not id_cells.equals(last_cells):
            file_ids = id_spec.ids(table)
            if not is_unique(file_ids):
                raise InputError(f"{table.name} repeats the id {file_ids[file_ids.duplicated()].iloc[0]!r}.")
            rows = positions(ids, file_ids)
            self._last_join[part] = id_cells, rows
        missing = np.flatnonzero((rows < 0) & is_needed)
        if len(missing):
            raise InputError(f"{table.name} is missing {len(missing):,} ids, such as {ids[missing[0]]!r}.")
        return rows

    def _check_folds(self, name: str, file_name: str, file_folds: np.ndarray) -> None:
        """They may be numbered in another way, but must hold the same rows."""
        pairs = np.unique(file_folds * self._folds.count + self._folds.labels[self._folds.scored])
        if len(pairs) == len(np.unique(file_folds)) == self._folds.count:
            self.on_our_folds.add(name)
        elif name not in self._competition.settings.trust:
            raise InputError(
                f"{file_name} was made on different folds than oof/folds.csv, so the stack's score would be "
                f"optimistic. To stack it anyway, {_how_to_trust(name)}."
            )


def _newest_file(directory: Path, part: str) -> Path:
    found = [path for suffix in SUFFIXES if (path := directory / f"{part}.{suffix}").is_file()]
    if found:
        return max(found, key=lambda path: path.stat().st_mtime_ns)
    problem = f"it has no {part}.parquet, {part}.csv or {part}.npy."
    if part == "oof" and any(directory.glob("test.*")):
        problem += f' To blend it in unscored, call stack(space, unscored={{"{directory.name}": 0.3}}).'
    raise InputError(problem)
