"""The meta-model's settings, and the space in which Optuna searches them."""

from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from foldstack.core.errors import InputError, suggestion


class Family(StrEnum):
    BEST_SINGLE = "best single"
    MEAN = "plain mean"
    LINEAR = "linear"
    WEIGHTED_MEAN = "weighted mean"
    HILL_CLIMBING = "hill climbing"
    RANK_MEAN = "rank mean"
    BOOSTER = "booster"


READS = {
    Family.BEST_SINGLE: (),
    Family.MEAN: (),
    Family.LINEAR: ("keep", "shrink", "output_shrink", "non_negative"),
    Family.WEIGHTED_MEAN: ("keep", "shrink"),
    Family.HILL_CLIMBING: ("keep",),
    Family.RANK_MEAN: ("keep",),
    Family.BOOSTER: ("passthrough",),
}


@dataclass(frozen=True)
class Settings:
    """The penalties are prior precisions, so one value suits any number of rows."""

    family: Family = Family.LINEAR
    keep: float = 1.0
    shrink: float = 100.0
    output_shrink: float = 300.0
    non_negative: bool = True
    passthrough: bool = False

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in READS[self.family]}


# Tried before the sampler has a say. The first that a space allows is the one to beat.
STARTS = (
    Settings(),
    Settings(shrink=300.0, output_shrink=5000.0),
    Settings(shrink=60.0, output_shrink=200.0, non_negative=False),
    Settings(Family.WEIGHTED_MEAN),
    Settings(Family.HILL_CLIMBING),
    Settings(Family.RANK_MEAN, keep=0.3),
    Settings(Family.BOOSTER, passthrough=True),
)


@dataclass(frozen=True)
class Space:
    """An Optuna distribution for each setting that is searched."""

    distributions: dict[str, Any]

    @classmethod
    def checked(cls, given: Any) -> "Space":
        """A plain value fixes a setting, and one that is not mentioned keeps its default."""
        from optuna.distributions import BaseDistribution, CategoricalDistribution

        if not isinstance(given, dict):
            raise InputError("The stack's space must be a dict of Optuna distributions, as in 90_stack.py.")
        defaults = asdict(Settings())
        for name in given.keys() - defaults.keys():
            raise InputError(f"The stack's space has no setting {name!r}.{suggestion(str(name), defaults)}")
        distributions = {
            name: value if isinstance(value, BaseDistribution) else CategoricalDistribution([value])
            for name, value in (defaults | given).items()
        }
        for name, distribution in distributions.items():
            _check(name, _extremes(distribution))
        return cls(distributions)

    @property
    def families(self) -> list[Family]:
        return [Family(choice) for choice in self.distributions["family"].choices]

    def without(self, *unwanted: Family) -> "Space":
        """Unchanged if nothing else would be left, since the competitor then asked for exactly these."""
        from optuna.distributions import CategoricalDistribution

        left = [family for family in self.families if family not in unwanted] or self.families
        return Space(self.distributions | {"family": CategoricalDistribution(left)})

    def starts(self) -> list[Settings]:
        allowed = [
            replace(start, **{name: self._nearest(name, value) for name, value in start.parameters().items()})
            for start in STARTS
            if start.family in self.families
        ]
        return list(dict.fromkeys(allowed)) or [Settings(self.families[0])]

    def suggest(self, trial: Any) -> Settings:
        family = Family(self._suggest(trial, "family"))
        return Settings(family, **{name: self._suggest(trial, name) for name in READS[family]})

    def _suggest(self, trial: Any, name: str) -> Any:
        within = self.distributions[name]
        if hasattr(within, "choices"):
            return trial.suggest_categorical(name, within.choices)
        return trial.suggest_float(
            name, within.low, within.high, log=within.log, step=None if within.log else within.step
        )

    def _nearest(self, name: str, value: Any) -> Any:
        within = self.distributions[name]
        if hasattr(within, "choices") or within.step or not within.low <= value <= within.high:
            return min(_extremes(within), key=lambda choice: abs(choice - value))
        return value


def _extremes(distribution: Any) -> tuple[Any, ...]:
    return distribution.choices if hasattr(distribution, "choices") else (distribution.low, distribution.high)


def _check(name: str, values: tuple[Any, ...]) -> None:
    numbers = all(isinstance(value, int | float) for value in values)
    if name == "family":
        valid = all(value in list(Family) for value in values)
        wanted = "among " + ", ".join(f"Family.{family.name}" for family in Family)
    elif name == "keep":
        valid, wanted = numbers and 0 < min(values) <= max(values) <= 1, "above 0 and at most 1"
    elif name in ("shrink", "output_shrink"):
        valid, wanted = numbers and min(values) > 0, "above 0"
    else:
        valid, wanted = all(isinstance(value, bool) for value in values), "True or False"
    if not valid:
        raise InputError(f"The stack's space gives {name!r} the values {list(values)}. They must be {wanted}.")
