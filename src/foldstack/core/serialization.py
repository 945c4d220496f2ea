"""Fitted state and cached tables as data: a JSON description followed by raw arrays.

Loading such a file executes nothing, and does not depend on the names of our classes or on library versions.
A dataclass or enum takes part through `@stored_as("kind")`. The kind and the field names are the stored format: add
kinds, and fields with defaults, but never change the meaning of one that was released.

An object with no such form (a scikit-learn estimator, the competitor's own class) is pickled inside the file, and
is loaded only with `allow_pickle=True`.
"""

import json
import mmap
import pickle
import struct
import zlib
from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.files import replacing

MAGIC = b"foldstk2"
COMPRESSED_MAGIC = b"foldstkz"
PREAMBLE = struct.Struct("<8sQQI")  # magic, bytes of JSON, bytes after the preamble, CRC-32 of those
ALIGNMENT = 64
LONG_TEXT = 1000  # characters; a longer string is quicker to store as bytes than to escape for JSON

Class = TypeVar("Class", bound=type)
_classes: dict[str, type] = {}
_kinds: dict[type, str] = {}


class UnreadableError(ValueError):
    """The bytes are damaged, are in another format, or hold a pickle that the caller does not allow."""


def stored_as(kind: str) -> Callable[[Class], Class]:
    """Give a dataclass or enum its name in stored files. Its module must be imported before one is loaded."""

    def register(cls: Class) -> Class:
        assert kind not in _classes, f"two classes are stored as {kind!r}"
        _classes[kind], _kinds[cls] = cls, kind
        return cls

    return register


def stored_class(kind: str) -> Any:
    if kind not in _classes:
        raise UnreadableError(f"it holds a {kind!r}, which this version of foldstack does not know")
    return _classes[kind]


def is_serialized(content: bytes) -> bool:
    """Whether these first bytes begin a file of this format."""
    return content.startswith((MAGIC, COMPRESSED_MAGIC))


def dump(value: object, path: Path, allow_pickle: bool = False) -> None:
    """Write a file that `load` memory-maps. It appears whole or not at all."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(_encode(value, allow_pickle))


def load(path: Path, allow_pickle: bool = False, verify: bool = True) -> Any:
    """Arrays are mapped copy-on-write, so processes share them. Without `verify`, only the length is checked."""
    with path.open("rb") as file:
        if not file.read(1):
            raise UnreadableError("it is empty")
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return _decode(memoryview(content), allow_pickle, verify)


def dumps(value: object, allow_pickle: bool = True) -> bytes:
    """As compressed bytes."""
    content = b"".join(_encode(value, allow_pickle))
    compressed = pa.compress(content, "lz4", asbytes=True)
    return b"".join([PREAMBLE.pack(COMPRESSED_MAGIC, 0, len(content), 0), compressed])


def loads(compressed: bytes, allow_pickle: bool = False) -> Any:
    return _decode(_decompress(compressed), allow_pickle, verify=True)


def is_intact(compressed: bytes) -> bool:
    """Whether these are undamaged bytes from `dumps`. Nothing in them is loaded."""
    try:
        _checked_body(_decompress(compressed), verify=True)
    except UnreadableError:
        return False
    return True


def _decompress(compressed: bytes) -> memoryview:
    view = memoryview(compressed)
    _, size, _ = _read_preamble(view, COMPRESSED_MAGIC)
    try:
        return memoryview(pa.decompress(view[PREAMBLE.size :], size, "lz4")).cast("B")
    except (OSError, MemoryError, OverflowError, pa.ArrowException):
        raise UnreadableError("it is damaged") from None


def _read_preamble(content: memoryview, magic: bytes) -> tuple[int, int, int]:
    if len(content) < PREAMBLE.size or content[: len(magic)] != magic:
        raise UnreadableError("it is damaged, or is not a foldstack file")
    return PREAMBLE.unpack_from(content)[1:]


def _encode(value: object, allow_pickle: bool) -> list[Any]:
    encoder = _Encoder(allow_pickle)
    description = json.dumps(encoder.encode(value), separators=(",", ":")).encode()
    description += b" " * (-(PREAMBLE.size + len(description)) % ALIGNMENT)
    checksum = 0
    for chunk in (description, *encoder.chunks):
        checksum = zlib.crc32(chunk, checksum)
    preamble = PREAMBLE.pack(MAGIC, len(description), len(description) + encoder.size, checksum)
    return [preamble, description, *encoder.chunks]


def _checked_body(content: memoryview, verify: bool) -> tuple[memoryview, memoryview]:
    """The description, and the buffers that it points into."""
    description_size, size, checksum = _read_preamble(content, MAGIC)
    body = content[PREAMBLE.size :]
    if len(body) != size or (verify and zlib.crc32(body) != checksum):
        raise UnreadableError("it is damaged")
    return body[:description_size], body[description_size:]


def _decode(content: memoryview, allow_pickle: bool, verify: bool) -> Any:
    description, buffers = _checked_body(content, verify)
    try:
        return json.loads(bytes(description), object_hook=_Decoder(buffers, allow_pickle).decode)
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise UnreadableError("it is damaged") from None


class _Encoder:
    """Turns a value into JSON, in which every object is {type: content}, and collects the buffers it points into."""

    def __init__(self, allow_pickle: bool) -> None:
        self.allow_pickle = allow_pickle
        self.chunks: list[Any] = []
        self.size = 0

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _kinds:
            return self._registered(value)
        if cls is str and len(value) > LONG_TEXT:
            return {"text": self._buffer(value.encode())}
        if value is None or cls in (bool, int, float, str):
            return value
        if cls is list:
            return [self.encode(item) for item in value]
        if cls in (tuple, frozenset):
            return {cls.__name__: [self.encode(item) for item in value]}
        if cls is dict:
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if cls is range:
            return {"range": [value.start, value.stop, value.step]}
        if cls is bytes:
            return {"bytes": self._buffer(value)}
        return self._array_like(value) or self._pickled(value)

    def _registered(self, value: Any) -> dict[str, Any]:
        kind = _kinds[type(value)]
        if isinstance(value, Enum):
            return {"enum": [kind, value.value]}
        content = [[field.name, self.encode(getattr(value, field.name))] for field in fields(value)]
        return {"object": [kind, content]}

    def _array_like(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.asarray(value))}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": self.encode(value.tolist())}
        if isinstance(value, np.ndarray):
            order = "F" if np.isfortran(value) else "C"
            raw = np.ascontiguousarray(value.T if order == "F" else value).reshape(-1).view(np.uint8)
            return {"array": [value.dtype.str, value.shape, order, self._buffer(raw.data)]}
        if isinstance(value, pa.Array | pa.ChunkedArray):
            return {"arrow": [isinstance(value, pa.ChunkedArray), self._buffer(_arrow_stream(value))]}
        if isinstance(value, pd.RangeIndex):
            return {"index": [self.encode(range(value.start, value.stop, value.step)), value.name]}
        if isinstance(value, pd.Index):
            return {"index": [self._column(value), value.name]}
        if isinstance(value, pd.Series):
            return {"series": [self._column(value), self.encode(value.index), self.encode(value.name)]}
        if isinstance(value, pd.DataFrame):
            columns = [[name, self._column(column)] for name, column in value.items()]
            return {"frame": [columns, self.encode(value.index)]}
        if type(value).__name__ == "csr_matrix":  # by name, so that SciPy is imported only when needed
            parts = [self.encode(part) for part in (value.data, value.indices, value.indptr)]
            return {"csr": [parts, value.shape]}
        return None

    def _column(self, column: pd.Series | pd.Index) -> Any:
        if isinstance(column.dtype, pd.StringDtype):
            return {"strings": self.encode(pa.chunked_array(pa.array(column, pa.large_string())))}
        return self.encode(column.to_numpy())

    def _pickled(self, value: object) -> dict[str, Any]:
        if not self.allow_pickle:
            raise TypeError(f"a {type(value).__qualname__} has no stored form; register it with @stored_as")
        import cloudpickle

        return {"pickle": self._buffer(cloudpickle.dumps(value))}

    def _buffer(self, content: Any) -> list[int]:
        padding = bytes(-self.size % ALIGNMENT)
        start = self.size + len(padding)
        self.size = start + memoryview(content).nbytes
        self.chunks += [padding, content]
        return [start, self.size]


def _arrow_stream(values: pa.Array | pa.ChunkedArray) -> pa.Buffer:
    table, sink = pa.table({"values": values}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


class _Decoder:
    def __init__(self, buffers: memoryview, allow_pickle: bool) -> None:
        self.buffers = buffers
        self.allow_pickle = allow_pickle

    def decode(self, node: dict[str, Any]) -> Any:
        """JSON calls this from the leaves upward, so the content is already decoded."""
        ((tag, content),) = node.items()
        match tag:
            case "object":
                return stored_class(content[0])(**dict(content[1]))
            case "enum":
                return stored_class(content[0])(content[1])
            case "tuple":
                return tuple(content)
            case "frozenset":
                return frozenset(content)
            case "dict":
                return dict(content)
            case "range":
                return range(*content)
            case "bytes":
                return bytes(self._buffer(content))
            case "text":
                return str(self._buffer(content), "utf-8")
            case "pickle" if self.allow_pickle:
                return pickle.loads(self._buffer(content))
            case "pickle":
                raise UnreadableError("it holds a pickle")
        return self._array_like(tag, content)

    def _array_like(self, tag: str, content: Any) -> Any:
        match tag:
            case "array":
                dtype, shape, order, span = content
                return np.frombuffer(self._buffer(span), dtype).reshape(shape, order=order)
            case "scalar":
                return content[()]
            case "objects":
                return np.array(content, dtype=object)
            case "arrow":
                is_chunked, span = content
                values = pa.ipc.open_stream(pa.py_buffer(self._buffer(span))).read_all()["values"]
                return values if is_chunked else values.combine_chunks()
            case "strings":
                return pd.array(content, dtype=pd.StringDtype("pyarrow"))
            case "index":
                return pd.Index(content[0], name=content[1], copy=False)
            case "series":
                return pd.Series(content[0], index=content[1], name=content[2], copy=False)
            case "frame":
                return pd.DataFrame(dict(content[0]), index=content[1], copy=False)
            case "csr":
                from scipy import sparse

                return sparse.csr_matrix(tuple(content[0]), shape=content[1])
        raise UnreadableError(f"it holds a {tag!r}, which this version of foldstack does not know")

    def _buffer(self, span: list[int]) -> memoryview:
        return self.buffers[span[0] : span[1]]
