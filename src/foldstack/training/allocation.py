"""Sharing out seconds among models that would together take more."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bid:
    value: float
    least: float  # seconds below which the model is not worth running
    most: float


def allocate(bids: dict[str, Bid], seconds: float) -> dict[str, float]:
    """In proportion to value, up to each one's most. Those that cannot get their least drop out, worst first."""
    bids = {name: bid for name, bid in bids.items() if bid.least <= seconds and bid.value > 0}
    while True:
        shares, left, value = {}, seconds, sum(bid.value for bid in bids.values())
        for name, bid in sorted(bids.items(), key=lambda item: item[1].most / item[1].value):
            shares[name] = min(bid.most, left * bid.value / max(value, bid.value))
            left, value = left - shares[name], value - bid.value
        short = [name for name, bid in bids.items() if shares[name] < bid.least * 0.999]
        if not short:
            return shares
        del bids[min(short, key=lambda name: shares[name] / bids[name].least)]
