"""Objects in files whose arrays are memory-mapped, so that every process shares one copy."""

import mmap
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from foldstack.core.files import locked, replacing

T = TypeVar("T")
ALIGNMENT = 64
LENGTH_BYTES = 8


def dump(value: object, path: Path) -> None:
    """The arrays' bytes first, then the pickle that points into them, then that pickle's length."""
    import cloudpickle

    buffers: list[pickle.PickleBuffer] = []
    skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    with replacing(path) as temporary, temporary.open("wb") as file:
        spans = []
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT))
            spans.append((file.tell(), file.tell() + file.write(buffer.raw())))
        length = file.write(pickle.dumps((skeleton, spans)))
        file.write(length.to_bytes(LENGTH_BYTES))


def load(path: Path) -> Any:
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    length = int.from_bytes(content[-LENGTH_BYTES:])
    skeleton, spans = pickle.loads(content[-LENGTH_BYTES - length : -LENGTH_BYTES])
    return pickle.loads(skeleton, buffers=[content[start:stop] for start, stop in spans])


def made_once(path: Path, make: Callable[[], T]) -> T:
    """Whichever process comes first makes the value; the others wait for it."""
    if not path.exists():
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                dump(make(), path)
    value: T = load(path)
    return value
