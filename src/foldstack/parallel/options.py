"""Where a command computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from foldstack.core.errors import InputError
from foldstack.parallel.local_pool import LocalPool
from foldstack.parallel.machine import gpu_devices, usable_cores
from foldstack.parallel.scheduler import Scheduler


@dataclass(frozen=True)
class ComputeOptions:
    """--jobs, --device and --scheduler."""

    jobs: int | None = None
    device: str = "cpu"
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs is the number of cores to use, from 1; {self.jobs} is none.")
        if self.scheduler is None:
            gpu_devices(self.device)  # refuses a device that is not there

    def as_arguments(self) -> list[str]:
        """For another command line."""
        return [f"--{name}={value}" for name, value in vars(self).items() if value != getattr(ComputeOptions, name)]

    def open_scheduler(self, scratch: Path, preloads: Sequence[str]) -> Scheduler:
        """Its pool must be closed. The arguments are for workers on this machine; see LocalPool."""
        if self.scheduler:
            from foldstack.parallel.dask_pool import DaskPool

            cluster = DaskPool(self.scheduler, self.device)
            return Scheduler(cluster, cluster.gpus)
        return Scheduler(LocalPool(self.jobs or usable_cores(), scratch, preloads), gpu_devices(self.device))
