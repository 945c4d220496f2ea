"""One kept value per name, so that large files are parsed once."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.files import digest, replacing
from foldstack.core.folder import Folder

T = TypeVar("T")


def cached(folder: Folder, name: str, key: object, make: Callable[[], T]) -> T:
    # Keys hold the files' change times, so a cache that arrives with someone else's folder is never unpickled.
    path = folder.cache / f"{name}-{digest(key, pd.__version__, np.__version__, pa.__version__)}.pickle"
    with suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as kept:
        return pickle.load(kept)
    value = make()

    import cloudpickle

    with suppress(OSError):  # a full or read-only disk costs only the time to parse again
        for earlier in folder.cache.glob(f"{name}-*.pickle"):
            earlier.unlink()
        with replacing(path) as temporary, temporary.open("wb") as file:
            cloudpickle.dump(value, file, protocol=5)  # streamed, with no second copy in memory
    return value
