"""What keeps the report quick on any data: samples and a deadline."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

T = TypeVar("T")


class OutOfTime(Exception):
    """The section is left out."""


def check_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTime


def before(deadline: float | None, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        check_time(deadline)
        yield item


def sample_rows(count: int, most: int) -> np.ndarray:
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))
