"""Sharing out seconds among models that would together take more."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bid:
    value: float
    least: float  # seconds below which the model is not worth running
    most: float

    def share(self, rate: float) -> float:
        return min(max(rate * self.value, self.least), self.most)


def allocate(bids: dict[str, Bid], seconds: float) -> dict[str, float]:
    """In proportion to value, within each one's least and most. The most valuable are admitted first."""
    admitted: dict[str, Bid] = {}
    for name, bid in sorted(bids.items(), key=lambda item: -item[1].value):
        together = [*admitted.values(), bid]
        if bid.value <= 0 or sum(each.least for each in together) > seconds:
            continue
        if not admitted or _rate(together, seconds) * bid.value >= bid.least:
            admitted[name] = bid
    rate = _rate(list(admitted.values()), seconds)
    return {name: bid.share(rate) for name, bid in admitted.items()}


def _rate(bids: list[Bid], seconds: float) -> float:
    """The seconds per unit of value that use up the budget."""
    low, high = 1e-6, 1e12
    for _ in range(20):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if sum(bid.share(middle) for bid in bids) <= seconds else (low, middle)
    return float(low)
