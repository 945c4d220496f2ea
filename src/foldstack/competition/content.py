"""Digests of values in memory."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def content_digest(part: pd.DataFrame | pd.Series | np.ndarray | None) -> object:
    """A digest of the values, so that saving the same data in another form keeps every result."""
    if part is None:
        return None
    if isinstance(part, pd.DataFrame):
        return [(name, content_digest(part[name])) for name in part.columns]
    if isinstance(part.dtype, np.dtype):
        return hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).hexdigest()
    cells = pa.table({"cells": part})["cells"].cast(pa.large_string()).fill_null("").combine_chunks()
    lengths = np.asarray(pc.binary_length(cells))
    start = int(np.frombuffer(cells.buffers()[1], np.int64)[cells.offset])
    letters = (cells.buffers()[2] or b"")[start : start + int(lengths.sum())]
    return content_digest(lengths), hashlib.sha256(letters).hexdigest()
