"""Reading and writing each model's out-of-fold and test predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.core.files import replacing
from foldstack.folds.folds import Folds
from foldstack.store.prediction_files import PredictionReader
from foldstack.store.results import Result, current_results


@dataclass(frozen=True, eq=False)
class Predictions:
    names: list[str]
    oof: np.ndarray  # float32 (models, rows, outputs); NaN where a row is never scored
    test: np.ndarray
    records: dict[str, dict[str, Any] | None]  # by name; None for predictions made elsewhere
    left_out: dict[str, str]  # the reason, by name


def read_predictions(competition: Competition, folds: Folds, results: list[Result] | None = None) -> Predictions:
    """Every saved prediction that can be stacked. One that cannot is left out, and stays on disk."""
    results = current_results(competition, folds) if results is None else results
    reader, outputs = PredictionReader(competition, folds), len(competition.target.outputs)
    oof = np.empty((len(results), len(competition.train_ids), outputs), dtype=np.float32)
    test = np.empty((len(results), len(competition.test_ids), outputs), dtype=np.float32)
    records: dict[str, dict[str, Any] | None] = {}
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
    columns = np.ascontiguousarray(predictions.reshape(len(ids), -1).T, dtype=np.float32)
    table = pa.table([pa.array(ids.array), *columns], names=[competition.id_column, *competition.target.outputs])
    with replacing(path) as temporary:
        pq.write_table(table, temporary, use_dictionary=False, write_statistics=False)
