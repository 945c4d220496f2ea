"""Everything that the report's sections draw on, read when first asked for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.report.data_checks import ColumnChecks, check_columns
from foldstack.report.leaderboard import standings
from foldstack.report.limits import sample_rows
from foldstack.report.records import Record, record_or_empty
from foldstack.store.results import Result, list_results, shared_inputs


@dataclass
class Evidence:
    competition: Competition
    folds: Folds
    deadline: float | None = None

    @cached_property
    def results(self) -> dict[str, Result]:
        return {
            each.name: each
            for each in list_results(self.competition.folder, shared_inputs(self.competition, self.folds))
        }

    @cached_property
    def standings(self) -> Record:
        return standings(self.competition.folder, list(self.results.values()))

    @cached_property
    def stack(self) -> Record:
        return record_or_empty(self.competition.folder.submission_record)

    @cached_property
    def stack_is_current(self) -> bool:
        """Whether its out-of-fold predictions still describe these rows, targets and folds."""
        used = [name for name, weight in self.stack.get("weights", {}).items() if weight]
        sound = {model["name"] for model in self.leaders if model["weight"] is not None}
        competition = self.competition
        if self.stack.get("metric") != competition.metric.name or not sound >= set(used) or not self.stack_oof.exists():
            return False
        saved = pq.read_metadata(self.stack_oof)  # predictions made elsewhere do not say which data they are for
        return saved.num_rows == len(competition.y) and saved.schema.names[1:] == list(competition.target.outputs)

    @property
    def stack_oof(self) -> Path:
        return self.competition.folder.stack_oof

    @cached_property
    def leaders(self) -> list[Record]:
        """The usable models, by their weight in the stack and then by score."""
        usable = [model for model in self.standings["models"] if not model["stale"] and not model["left_out"]]
        return sorted(usable, key=lambda model: -(model["weight"] or 0))

    @cached_property
    def columns(self) -> ColumnChecks:
        return check_columns(self.competition, self.folds, self.deadline)

    def scored_rows(self, most: int) -> np.ndarray:
        scored = np.flatnonzero(self.folds.scored)
        return scored[sample_rows(len(scored), most)]


def read_rows(path: Path, outputs: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
    """From a file that foldstack wrote. Those are in train's order, so their ids need not be read."""
    with pq.ParquetFile(path) as file:
        table = file.read(list(outputs), use_threads=False)
    return np.column_stack([table[name].to_numpy()[rows] for name in outputs]).astype(np.float64)
