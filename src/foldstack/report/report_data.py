"""What the report's sections share, each part read when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from foldstack.competition.competition import Competition
from foldstack.core.files import ends_like_parquet
from foldstack.folds.folds import Folds
from foldstack.report.data_warnings import DataChecks, check_data
from foldstack.report.leaderboard import Leaderboard, ModelEntry, load_leaderboard
from foldstack.store.feature_samples import sample_rows
from foldstack.store.results import PresentState


@dataclass
class ReportData:
    competition: Competition
    folds: Folds
    deadline: float | None = None  # on time.monotonic()

    @cached_property
    def leaderboard(self) -> Leaderboard:
        return load_leaderboard(self.competition.folder, PresentState.of(self.competition, self.folds))

    @cached_property
    def leading_models(self) -> list[ModelEntry]:
        """The usable models, by their weight in the stack and then by score."""
        usable = [model for model in self.leaderboard.models if not model.result.stale and not model.left_out]
        return sorted(usable, key=lambda model: -(model.weight or 0))

    @cached_property
    def checks(self) -> DataChecks | None:
        results = [model.result for model in self.leaderboard.models]
        return check_data(self.competition, self.folds, results, self.deadline)

    @cached_property
    def has_stack_oof(self) -> bool:
        """Whether the stack's out-of-fold predictions are there, and come from models that are still current."""
        competition, stack = self.competition, self.leaderboard.stack
        path = competition.folder.stack_oof
        if stack is None or stack.metric != competition.metric.name or not ends_like_parquet(path):
            return False
        needed = {name for name, weight in stack.weights.items() if weight}
        current = {model.name for model in self.leading_models if model.weight is not None}
        # External predictions do not say which data they are for, so the file's shape has to.
        saved = pq.read_metadata(path)
        fits_data = saved.num_rows == len(competition.y) and saved.schema.names[1:] == list(competition.target.outputs)
        return needed <= current and fits_data

    def sample_scored_rows(self, size: int) -> np.ndarray:
        scored = np.flatnonzero(self.folds.scored)
        return scored[sample_rows(len(scored), size)]


def read_oof_rows(path: Path, outputs: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
    """From a file that foldstack wrote. Those are in train's order, so their ids need not be read."""
    with pq.ParquetFile(path) as file:
        table = file.read(list(outputs), use_threads=False)
    return np.column_stack([table[name].to_numpy()[rows] for name in outputs]).astype(np.float64)
