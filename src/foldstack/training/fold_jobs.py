"""The jobs of one model, with checkpoints, so that a run that was killed resumes from its finished folds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from foldstack.core import cache
from foldstack.core.fingerprint import Files, Fingerprint, fingerprint_of
from foldstack.core.folder import Folder
from foldstack.parallel.jobs import Job
from foldstack.parallel.scheduler import Batches
from foldstack.store.pickles import sign
from foldstack.training.fit import FitSpec, FoldResult, fit_fold, predict_fold


@dataclass(frozen=True)
class FoldJob:
    job: Job
    checkpoint: Path | None = None


@dataclass
class FoldJobs:
    folder: Folder
    template: Job  # the data, threads and memory of them all
    checkpoints: Path
    files_read: Files = field(default_factory=dict)  # by any job so far

    def fit(self, label: str, spec: FitSpec, function: Callable[..., FoldResult] = fit_fold) -> FoldJob:
        return FoldJob(replace(self.template, function=function, args=(spec,)), self.checkpoints / f"{label}.bin")

    def predict(self, *args: Any) -> FoldJob:
        """The arguments are those of `predict_fold`."""
        return FoldJob(
            replace(self.template, function=predict_fold, args=args, wants_gpu=False, thread_invariant=False)
        )

    def run(self, fold_jobs: list[FoldJob]) -> Batches[list[FoldResult]]:
        """Their results, in order. Only those without a checkpoint are run."""
        inputs = fingerprint_of(origin=sign(self.folder, "checkpoint"))  # a worker may unpickle the model in one
        results: dict[Job, FoldResult] = {}
        for each in fold_jobs:
            if each.checkpoint and (saved := cache.load_if_current(self.folder, each.checkpoint, inputs)):
                each.job.files_read, results[each.job] = saved[0].files, saved[1]
            elif each.checkpoint:
                each.job.on_result = partial(_save_checkpoint, each.job, each.checkpoint, inputs)
        if pending := [each.job for each in fold_jobs if each.job not in results]:
            results.update(zip(pending, (yield pending), strict=True))
        for each in fold_jobs:
            self.files_read |= each.job.files_read
        return [results[each.job] for each in fold_jobs]


def is_fit(job: Job) -> bool:
    return job.function is not predict_fold


def _save_checkpoint(job: Job, path: Path, inputs: Fingerprint, result: FoldResult) -> None:
    if not result.timed_out:  # with more time it would have gone further
        cache.save(path, inputs.with_files(job.files_read), result)
