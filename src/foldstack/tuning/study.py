"""A search for one model's parameters, kept in one file.

Each proposal depends only on its number and on the trials it is shown, never on a sampler's state. So a study that
was killed goes on as it would have, and repeats nothing.
"""

import ast
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FixedTrial, FrozenTrial, TrialState, create_trial

from foldstack.core.console import format_score
from foldstack.core.errors import InputError
from foldstack.core.files import read_record, write_record
from foldstack.core.provenance import now

Space = Callable[[Any], dict[str, Any]]
COMPLETE, PRUNED, FAIL = "COMPLETE", "PRUNED", "FAIL"
RANDOM_TRIALS = 8
DRAWS = 40  # without a new setting, after which the space counts as used up

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class Trial:
    number: int  # 0 is the script as it is written
    suggested: str  # Optuna's answers as a Python literal, since JSON would turn tuples into lists
    parameters: dict[str, Any]
    state: str = FAIL
    value: float | None = None  # the metric
    loss: float | None = None  # what the search minimises
    first_loss: float | None = None  # on the first fold


class Study:
    def __init__(self, path: Path, space: Space, seed: int, about: dict[str, Any]) -> None:
        """What a study on disk says about itself overrides `about`."""
        self.path = path
        self.space = space
        self.seed = seed
        self.about = about | (read_record(path) if path.exists() else {})
        self.trials = {entry["number"]: Trial(**entry) for entry in self.about.pop("trials", [])}
        self._for_optuna = {number: self._replayed(trial) for number, trial in self.trials.items() if number}

    @property
    def best(self) -> Trial | None:
        """By its loss, among those that do no worse than the script on the metric itself."""
        sign = 1 if self.about["greater_is_better"] else -1
        merits = {number: sign * trial.value for number, trial in self.trials.items() if trial.value is not None}
        eligible = (self.trials[number] for number, merit in merits.items() if merit >= merits.get(0, merit))
        return min(eligible, key=lambda trial: (trial.loss, trial.number), default=None)

    def describe(self, trial: Trial) -> str:
        assert trial.value is not None and trial.loss is not None
        smooth = "" if abs(trial.loss) == abs(trial.value) else f" (loss {format_score(trial.loss)})"
        return f"{self.about['metric']} {format_score(trial.value)}{smooth}"

    def record(self) -> dict[str, Any]:
        best = {"cv_score": self.best and self.best.value, "parameters": self.best.parameters if self.best else {}}
        return self.about | best | {"trials": [asdict(trial) for _, trial in sorted(self.trials.items())]}

    def add(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        if trial.number:
            self._for_optuna[trial.number] = self._replayed(trial)
        self.about["created"] = now()
        write_record(self.path, self.record())

    def propose(self, number: int, shown: list[Trial], is_new: Callable[[dict[str, Any]], bool]) -> Trial | None:
        """None when the space has nothing new left."""
        if number == 0:
            return Trial(0, "{}", {})
        history = [self._for_optuna[trial.number] for trial in shown if trial.number]
        for draw in range(DRAWS):
            seed = int(np.random.default_rng([self.seed, number, draw]).integers(2**31))
            asked, parameters = ask(self.space, seed, history if draw < 2 else [])
            if is_new(parameters):
                return Trial(number, repr(literal(asked.params)), parameters)
        return None

    def _replayed(self, trial: Trial) -> FrozenTrial:
        fixed = FixedTrial(ast.literal_eval(trial.suggested))
        with warnings.catch_warnings(action="ignore"):
            trial.parameters = literal(self.space(fixed))
            return create_trial(
                state=TrialState.COMPLETE if trial.state == COMPLETE else TrialState.PRUNED,  # a failure ranks last
                value=trial.loss,
                params=fixed.params,
                distributions=fixed.distributions,
                intermediate_values={} if trial.first_loss is None else {0: trial.first_loss},
            )


def ask(space: Space, seed: int, history: list[FrozenTrial]) -> tuple[optuna.Trial, dict[str, Any]]:
    with warnings.catch_warnings(action="ignore"):  # of experimental options, and of tuples among choices
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed)
        study = optuna.create_study(sampler=sampler)
        study.add_trials(history)
        asked = study.ask()
        return asked, literal(space(asked))


def literal(parameters: Any) -> dict[str, Any]:
    """The same values as plain Python, which is all that a script is ever given of them."""
    if not isinstance(parameters, dict) or not all(isinstance(name, str) for name in parameters):
        raise InputError(f"space(trial) must return a dict of parameters by name, not {parameters!r}.")
    plain = {}
    for name, value in parameters.items():
        try:
            plain[name] = ast.literal_eval(repr(value.item() if isinstance(value, np.generic) else value))
        except (ValueError, SyntaxError):
            raise InputError(
                f"space(trial) gives {name} the value {value!r}, which cannot be written into a script. "
                "Use finite numbers, text, None, and tuples, lists or dicts of those."
            ) from None
    return plain
