"""The seam between the CV loop and the place where its jobs run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from foldstack.core import mapped
from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.packing import pack, unpack
from foldstack.core.tracebacks import shortest_traceback


@dataclass(frozen=True)
class TimeSlice:
    """A job's part of the time that is left to its task. One that can stop early should keep to it."""

    end_by: float = math.inf  # on time.time(), which machines share
    share: float = 1.0

    def seconds(self) -> float:
        return (self.end_by - time.time()) * self.share


@dataclass(eq=False)
class Job:
    """`function(context, data, *args)`, where `data` is the content of a mapped file."""

    function: Callable[..., Any]
    data: Path
    args: tuple[Any, ...]
    threads: int = 1
    memory: float = 0
    wants_gpu: bool = False
    may_widen: bool = False  # its result does not depend on its threads, so it may be given idle cores
    checkpoint: Path | None = None  # where the result is kept, so that a rerun need not compute it
    device: str = "cpu"
    turn: TimeSlice = TimeSlice()

    def packed(self) -> bytes:
        """A worker sees only its own card, so to it that card is the first."""
        device = "cpu" if self.device == "cpu" else "cuda:0"
        return pack((self.function, self.args, self.threads, device, self.turn))


@dataclass(frozen=True)
class WorkerContext:
    """What a job may use of the worker that runs it."""

    threads: int
    device: str
    scratch: Path  # shared by the workers on one machine
    report_progress: Callable[[str], None]
    time_slice: TimeSlice = TimeSlice()

    def cached(self, key: str, make: Callable[[], Any]) -> Any:
        return mapped.made_once(self.scratch / f"{key}.bin", make)


class JobFailed(Exception):
    """Carries the worker's traceback as text, since the exception itself may not pickle."""


class WorkerDied(JobFailed):
    pass


JobResult = bytes | Exception  # a packed result, or why there is none


class Pool(Protocol):
    cores: int
    memory: float  # bytes for all jobs at once
    notes: dict[Job, str]  # the last that each running job told

    def start(self, job: Job) -> None: ...

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]: ...

    def stop(self, job: Job) -> None: ...

    def close(self) -> None: ...


def perform(packed: bytes, data: Path, scratch: Path, tell: Callable[[str], None]) -> JobResult:
    """The worker's side of a job."""
    try:
        function, args, threads, device, turn = unpack(packed)
        return pack(function(WorkerContext(threads, device, scratch, tell, turn), mapped.load(data), *args))
    except (InputError, ModelSkipped) as refusal:
        return refusal
    except MemoryError:
        return ModelSkipped("it needs more memory than there is")
    except (Exception, SystemExit) as fault:
        return JobFailed(shortest_traceback(fault))
