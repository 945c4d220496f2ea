"""Atomic writes, digests, locks and versioned records."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError, NewerFormatError

FORMAT = 2  # of everything stored; raise it together with a migration
PARQUET_END = b"PAR1"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_record(path: Path, record: dict[str, Any]) -> None:
    text = json.dumps(record | {"format": FORMAT}, indent=1, ensure_ascii=False, default=_plain)
    write_bytes(path, f"{text}\n".encode())


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as fault:
        raise InputError(f"{path} is not valid JSON ({fault}). Mend it or delete it.") from None
    if not isinstance(record, dict):
        raise InputError(f"{path} is not a foldstack record. Mend it or delete it.")
    if isinstance(written := record.get("format"), int) and written > FORMAT:  # others' JSON may use the key too
        raise NewerFormatError(f"{path} was written by a newer foldstack. Upgrade to read it.")
    return record


def read_record_or_empty(path: Path) -> dict[str, Any]:
    """For a record of ours that can be rebuilt, when it is missing or damaged."""
    try:
        return read_record(path)
    except (OSError, InputError):
        return {}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def digest(*parts: Any) -> str:
    """A short, stable key for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[:16]


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def ends_like_parquet(path: Path) -> bool:
    """False for a file that is missing or was cut short. Only its last bytes are read."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(PARQUET_END), os.SEEK_END)
        return file.read() == PARQUET_END
    return False


def stamp(path: Path) -> tuple[str, int, int, int]:
    """Changes whenever the file may have, without reading it."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Exclude other processes; the system frees the lock if this one dies. Raises TimeoutError after `timeout`."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path, timeout=timeout):
        yield
