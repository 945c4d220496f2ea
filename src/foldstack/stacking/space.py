"""The meta-models that the stack may choose from, and the ranges of their settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, suggestion
from foldstack.folds.folds import Folds, SplitKind
from foldstack.stacking.families import BUILT_IN, Family
from foldstack.stacking.meta_model import MetaModel, as_meta_model

MIN_PERIODS = 3  # in which another meta-model must beat the default; it would win two by chance too often


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


# For the settings of the built-in meta-models: a test of a value, and its wording.
VALID_VALUES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "keep": (lambda value: _is_positive(value) and value <= 1, "above 0 and at most 1"),
    "shrink": (_is_positive, "above 0"),
    "output_shrink": (_is_positive, "above 0"),
    "non_negative": (lambda value: isinstance(value, bool), "True or False"),
    "passthrough": (lambda value: isinstance(value, bool), "True or False"),
}


@dataclass(frozen=True)
class Space:
    families: dict[str, MetaModel]  # by name
    distributions: dict[str, Any]  # Optuna's, by setting; a setting that is not here keeps its value
    is_fixed: bool = False  # the competitor named the meta-model, so no simpler blend may replace it
    period_default: str | None = None  # if given, each fold counts as one observation, and this is the family to beat

    @classmethod
    def parse(cls, given: Any, meta: Any = None) -> "Space":
        """From the arguments of `stack`. Raises InputError for a mistake in them."""
        from optuna.distributions import BaseDistribution, CategoricalDistribution

        if not isinstance(given, dict):
            raise InputError(
                "The stack's space must be a dict of Optuna distributions, as in 90_stack.py. "
                "To give a meta-model, write stack(meta=...)."
            )
        family = given.get("family", Family.LINEAR) if meta is None else meta
        choices = _bounds(family) if isinstance(family, BaseDistribution) else [family]
        families = _by_name([_meta_model(choice) for choice in choices])
        known = {name for model in (*BUILT_IN, *families.values()) for name in model.settings}
        distributions = {}
        for name, value in given.items():
            if name == "family":
                continue
            if name not in known:
                hint = suggestion(str(name), ["family", *known])
                raise InputError(f"The stack's space has no setting {name!r}.{hint}")
            distributions[name] = value if isinstance(value, BaseDistribution) else CategoricalDistribution([value])
            _check_values(name, _bounds(distributions[name]))
        return cls(families, distributions, is_fixed=meta is not None)

    def suited_to(self, competition: Competition, folds: Folds) -> "Space":
        """Without the families that cannot pay on this data. Unless it names one, few periods get a cautious one."""
        space = self.filtered(lambda model: model.suits(competition))
        # Drift harms a regression's intercept and scale far more than it does a calibration.
        is_fragile = not competition.target.is_classification or folds.count <= MIN_PERIODS
        by_period = folds.count == 1 or (folds.kind is SplitKind.TIME and is_fragile)
        if not by_period or len(self.families) == 1:
            return space
        default = Family.PERIOD_MEAN if folds.forecast is None else Family.TRIMMED_MEAN
        return replace(space, families={default: _meta_model(default)} | space.families, period_default=default)

    def filtered(self, is_wanted: Callable[[MetaModel], bool]) -> "Space":
        """Unchanged if nothing would be left, since the competitor then asked for exactly these."""
        wanted = {name: model for name, model in self.families.items() if is_wanted(model)}
        return replace(self, families=wanted or self.families)

    @property
    def has_choices(self) -> bool:
        searched = (name for model in self.families.values() for name in model.settings if name in self.distributions)
        return len(self.families) > 1 or any(not self.distributions[name].single() for name in searched)

    def first_trials(self) -> list[MetaModel]:
        """Each family's, moved into the space. The very first is the one that the others must beat."""
        in_order = [model for model in BUILT_IN if model in self.families.values()]
        in_order += [model for model in self.families.values() if model not in in_order]
        if self.period_default:
            in_order.insert(0, self.families[self.period_default])
        trials: list[MetaModel] = []
        for family in in_order:
            for wanted in family.first_trials():
                allowed = {name: self._nearest(name, wanted.settings[name]) for name in self._searched(family)}
                trial = _with_settings(family, allowed)
                if trial not in trials:
                    trials.append(trial)
        return trials or list(self.families.values())[:1]

    def suggest(self, trial: Any) -> MetaModel:
        """What an Optuna trial proposes."""
        family = self.families[trial.suggest_categorical("family", list(self.families))]
        return _with_settings(family, {name: self._suggest(trial, name) for name in self._searched(family)})

    def _searched(self, family: MetaModel) -> list[str]:
        return [name for name in family.settings if name in self.distributions]

    def _suggest(self, trial: Any, name: str) -> Any:
        from optuna.distributions import IntDistribution

        distribution = self.distributions[name]
        if hasattr(distribution, "choices"):
            return trial.suggest_categorical(name, distribution.choices)
        suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
        return suggest(name, distribution.low, distribution.high, log=distribution.log, step=distribution.step)

    def _nearest(self, name: str, value: Any) -> Any:
        distribution = self.distributions[name]
        bounds = _bounds(distribution)
        if not all(isinstance(each, int | float) for each in (value, *bounds)):
            return value if value in bounds else bounds[0]
        is_continuous = not hasattr(distribution, "choices") and not distribution.step
        if is_continuous and distribution.low <= value <= distribution.high:
            return value
        return min(bounds, key=lambda bound: abs(bound - value))


def _with_settings(model: Any, settings: dict[str, Any]) -> MetaModel:
    return replace(model, **settings) if settings else model


def _bounds(distribution: Any) -> tuple[Any, ...]:
    """Its choices, or its two ends."""
    return distribution.choices if hasattr(distribution, "choices") else (distribution.low, distribution.high)


def _meta_model(choice: Any) -> MetaModel:
    if not isinstance(choice, str):
        return as_meta_model(choice)
    for model in BUILT_IN:
        if model.name == choice:
            return model
    names = ", ".join(f"Family.{name}" for name in vars(Family) if name.isupper())
    raise InputError(f"The stack has no family {choice!r}. Give one of {names}, or a meta-model of your own.")


def _by_name(models: list[MetaModel]) -> dict[str, MetaModel]:
    by_name: dict[str, MetaModel] = {}
    for model in models:
        if by_name.setdefault(model.name, model) != model:
            raise InputError(f"Two families in the stack's space are called {model.name!r}. Keep one of them.")
    return by_name


def _check_values(name: str, values: tuple[Any, ...]) -> None:
    if name not in VALID_VALUES:
        return
    is_valid, wording = VALID_VALUES[name]
    if not all(map(is_valid, values)):
        raise InputError(f"The stack's space gives {name!r} the values {list(values)}. They must be {wording}.")
