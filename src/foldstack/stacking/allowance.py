"""How much the stack may search. What the clock cuts is written down, so that a run can be repeated exactly."""

import math
import time
from collections.abc import Iterator
from typing import Any

from foldstack.stacking.space import Family, Space


class Allowance:
    """`cut` may hold "booster": True, and "trials": how many ran in all the searches together."""

    def __init__(
        self, space: Space, trials: int, deadline: float | None = None, cut: dict[str, Any] | None = None
    ) -> None:
        self.cut = dict(cut or {})
        self.space = space.without(Family.BOOSTER) if self.cut.get("booster") else space
        if self.space == space:
            self.cut.pop("booster", None)
        self._each, self._done = trials, 0
        self._deadline = math.inf if deadline is None else deadline

    def trials(self) -> Iterator[int]:
        """The trials of one search."""
        for number in range(self._each):
            if self._done >= self.cut.get("trials", math.inf) or time.monotonic() >= self._deadline:
                self.cut["trials"] = self._done
                return
            self._done += 1
            yield number
