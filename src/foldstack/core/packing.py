"""Python objects as compressed bytes, including classes that exist only in a competitor's script."""

from typing import Any

SIZE_BYTES = 8


def pack(value: object) -> bytes:
    import cloudpickle
    import pyarrow

    raw = cloudpickle.dumps(value)
    return len(raw).to_bytes(SIZE_BYTES) + bytes(pyarrow.compress(raw, "lz4", asbytes=True))


def unpack(packed: bytes) -> Any:
    import pickle

    import pyarrow

    size = int.from_bytes(packed[:SIZE_BYTES])
    return pickle.loads(pyarrow.decompress(memoryview(packed)[SIZE_BYTES:], size, "lz4"))
