"""A job, and the pools that run one: the seam between the scheduler and the place where work is done."""

import io
import marshal
import math
import pickle
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, Protocol, TypeVar

import cloudpickle

from foldstack.core import serialization
from foldstack.core.cache import cached
from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.file_log import FileLog, recording
from foldstack.core.fingerprint import Files, Fingerprint
from foldstack.core.folder import Folder
from foldstack.core.tracebacks import shortest_traceback
from foldstack.core.user_code import working_in

T = TypeVar("T")
OUT_OF_MEMORY = "it needs more memory than there is"


@dataclass(frozen=True)
class TimeSlice:
    """A job's share of the time until a deadline. A job that can stop early should keep to it."""

    deadline: float = math.inf  # on time.time(), which machines share
    share: float = 1.0

    def seconds(self) -> float:
        return (self.deadline - time.time()) * self.share


@dataclass(eq=False)
class Job:
    """A call to `function(context, data, *args)` in a worker, where `data` is the content of a serialized file."""

    function: Callable[..., Any]
    data: Path
    args: tuple[Any, ...]
    threads: int = 1
    memory: float = 0
    wants_gpu: bool = False
    thread_invariant: bool = False  # its result does not depend on its threads, so it may be given idle cores
    folder: Folder | None = None  # the competition's, for a worker that can see it
    on_result: Callable[[Any], None] = lambda result: None
    # Filled in by the scheduler:
    device: str = "cpu"
    time_slice: TimeSlice = TimeSlice()
    files_read: Files = field(default_factory=dict)

    def packed(self) -> bytes:
        """A worker sees only its own GPU, so to it that GPU is the first."""
        device = "cpu" if self.device == "cpu" else "cuda:0"
        buffer = io.BytesIO()
        _JobPickler(buffer).dump((self.function, self.args, self.threads, device, self.time_slice, self.folder))
        return buffer.getvalue()


class _JobPickler(cloudpickle.Pickler):
    """Keeps the file names of a script's functions, which cloudpickle drops, so that a debugger shows their source."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and Path(value.co_filename).is_absolute():
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


@dataclass(frozen=True)
class WorkerContext:
    """What a job may use of the worker that runs it."""

    threads: int
    device: str
    scratch: Path  # shared by the workers on one machine
    report_progress: Callable[[str], None]
    time_slice: TimeSlice = TimeSlice()
    folder: Folder | None = None

    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """A value that several jobs need, computed by the first of them."""
        return cached(self.folder or Folder(self.scratch), self.scratch / f"{key}.bin", Fingerprint(), compute)


class JobFailed(Exception):
    """Carries the worker's traceback as text, since the exception itself may not pickle."""


class WorkerDied(JobFailed):
    pass


class OutOfMemory(WorkerDied):
    pass


JobResult = bytes | Exception  # what `perform` pickled, or why there is no result


class Pool(Protocol):
    cores: int
    memory: float  # bytes for all jobs at once
    notes: dict[Job, str]  # the progress that each running job last reported

    def start(self, job: Job) -> None: ...

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]: ...

    def stop(self, job: Job) -> None: ...

    def close(self) -> None: ...


def perform(packed: bytes, data: Path, scratch: Path, report_progress: Callable[[str], None]) -> JobResult:
    """The worker's side of a job: its result and the files that it read, pickled."""
    try:
        function, args, threads, device, time_slice, folder = pickle.loads(packed)
        context = WorkerContext(threads, device, scratch, report_progress, time_slice, folder)
        content = serialization.load(data, verify=False)  # the driver has verified it
        log = FileLog(folder) if folder else None
        with working_in(folder) if folder else nullcontext(), recording(log):
            result = function(context, content, *args)
        return bytes(cloudpickle.dumps((result, log.files if log else {})))
    except (InputError, ModelSkipped) as refusal:
        return refusal
    except MemoryError:
        return ModelSkipped(OUT_OF_MEMORY)
    except (Exception, SystemExit) as fault:
        return JobFailed(shortest_traceback(fault))
