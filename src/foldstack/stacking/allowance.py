"""How much the stack may search. What the clock cuts is written down, so that a run can be repeated exactly."""

import math
import time
from collections.abc import Iterator, Sequence

from foldstack.stacking.space import Family, Space

BOOSTER = "the booster family"
TRIALS = "its trials after number "  # counted over all the searches


class Allowance:
    def __init__(self, space: Space, trials: int, deadline: float | None = None, cut: Sequence[str] = ()) -> None:
        self.space = space.without(Family.BOOSTER) if BOOSTER in cut else space
        self.cut = [] if self.space == space else [BOOSTER]
        self._each, self._done = trials, 0
        self._most = next((int(part.removeprefix(TRIALS)) for part in cut if part.startswith(TRIALS)), math.inf)
        self._deadline = math.inf if deadline is None else deadline

    def trials(self) -> Iterator[int]:
        """The trials of one search."""
        for number in range(self._each):
            if self._done >= self._most or time.monotonic() >= self._deadline:
                self.cut = list(dict.fromkeys([*self.cut, f"{TRIALS}{self._done}"]))
                return
            self._done += 1
            yield number
