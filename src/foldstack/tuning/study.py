"""A search for one model's parameters, kept in one JSON file.

Optuna proposes the trials, but its storage is not used, for two reasons. It does not keep the sampler's state, so a
resumed study would differ from an uninterrupted one; here each proposal depends only on its number and on the trials
it is shown. And the report and MLflow read this file without importing Optuna.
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

from foldstack.core.console import format_score, say
from foldstack.core.errors import InputError
from foldstack.core.files import read_record, write_record
from foldstack.core.provenance import now

Space = Callable[[Any], dict[str, Any]]
COMPLETE, PRUNED, FAIL = "COMPLETE", "PRUNED", "FAIL"
RANDOM_TRIALS = 8  # before TPE takes over
TPE_DRAWS = 2  # TPE tends to repeat itself, so after these many duplicates the draws are random
MAX_DRAWS = 40  # without a new setting, after which the space counts as exhausted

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
    """The finished trials of one search. Each is saved as it is added.

    Args:
        path: the study's file. One that exists is resumed; a damaged one is set aside.
        space: takes an Optuna trial and returns the model's parameters.
        seed: for the sampler.
        about: saved with the trials: name, metric, greater_is_better and effort. Saved values override these.
    """

    def __init__(self, path: Path, space: Space, seed: int, about: dict[str, Any]) -> None:
        self.path = path
        self.space = space
        self.seed = seed
        self.about = dict(about)
        self.trials: dict[int, Trial] = {}
        self._optuna_trials: dict[int, FrozenTrial] = {}
        if not path.exists():
            return
        try:
            self._load()
        except (ValueError, TypeError, KeyError, SyntaxError):
            self.trials, self._optuna_trials = {}, {}
            copy = path.replace(path.with_suffix(".damaged"))
            say(f"{path.name} cannot be read, so the study starts again. The file is kept as {copy}.")

    @property
    def best(self) -> Trial | None:
        """The trial with the lowest loss, among those that do no worse than the script on the metric itself."""
        sign = 1 if self.about["greater_is_better"] else -1
        scores = {number: sign * trial.value for number, trial in self.trials.items() if trial.value is not None}
        script_score = scores.get(0, -np.inf)
        eligible = [self.trials[number] for number, score in scores.items() if score >= script_score]
        return min(eligible, key=lambda trial: (trial.loss, trial.number), default=None)

    def describe(self, trial: Trial) -> str:
        """Its score, and its loss where the search did not minimise the metric itself."""
        assert trial.value is not None and trial.loss is not None
        score = f"{self.about['metric']} {format_score(trial.value)}"
        return score if abs(trial.loss) == abs(trial.value) else f"{score} (loss {format_score(trial.loss)})"

    def record(self) -> dict[str, Any]:
        """The content of the study's file."""
        best = self.best
        return self.about | {
            "cv_score": best.value if best else None,
            "parameters": best.parameters if best else {},
            "trials": [asdict(self.trials[number]) for number in sorted(self.trials)],
        }

    def add(self, trial: Trial) -> None:
        self._remember(trial)
        self.about["created"] = now()
        write_record(self.path, self.record())

    def propose(self, number: int, shown: list[Trial], is_new: Callable[[dict[str, Any]], bool]) -> Trial | None:
        """The next trial, or None when the space has nothing new left.

        Args:
            number: the trial's number.
            shown: the finished trials that the sampler may learn from.
            is_new: whether these parameters have not been tried yet.
        """
        if number == 0:
            return Trial(0, "{}", {})
        history = [self._optuna_trials[trial.number] for trial in shown if trial.number != 0]
        for draw in range(MAX_DRAWS):
            seed = int(np.random.default_rng([self.seed, number, draw]).integers(2**31))
            asked, parameters = ask(self.space, seed, history if draw < TPE_DRAWS else [])
            if is_new(parameters):
                return Trial(number, repr(_as_literals(asked.params)), parameters)
        return None

    def _load(self) -> None:
        saved = read_record(self.path)
        for entry in saved.pop("trials"):
            trial = Trial(**entry)
            has_scores = isinstance(trial.value, int | float) and isinstance(trial.loss, int | float)
            if not isinstance(trial.number, int) or has_scores != (trial.state == COMPLETE):
                raise ValueError("not a trial")
            self._remember(trial)
        self.about |= saved

    def _remember(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        if trial.number == 0:  # its parameters need not lie in the space
            return
        replay = FixedTrial(ast.literal_eval(trial.suggested))
        with warnings.catch_warnings(action="ignore"):
            trial.parameters = _as_literals(self.space(replay))
            self._optuna_trials[trial.number] = create_trial(
                state=TrialState.COMPLETE if trial.state == COMPLETE else TrialState.PRUNED,  # a failure ranks last
                value=trial.loss,
                params=replay.params,
                distributions=replay.distributions,
                intermediate_values={} if trial.first_loss is None else {0: trial.first_loss},
            )


def ask(space: Space, seed: int, history: list[FrozenTrial]) -> tuple[optuna.Trial, dict[str, Any]]:
    """One proposal from a new sampler that has seen `history`: Optuna's trial, and the model's parameters."""
    with warnings.catch_warnings(action="ignore"):  # of experimental options, and of tuples among choices
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed)
        study = optuna.create_study(sampler=sampler)
        study.add_trials(history)
        asked = study.ask()
        return asked, _as_literals(space(asked))


def _as_literals(parameters: Any) -> dict[str, Any]:
    """The same values as plain Python, so that a trial gets exactly what the tuned script will hold."""
    if not isinstance(parameters, dict) or not all(isinstance(name, str) for name in parameters):
        raise InputError(f"space(trial) must return a dict of parameters by name, not {parameters!r}.")
    literals = {}
    for name, value in parameters.items():
        plain = value.item() if isinstance(value, np.generic) else value
        try:
            literals[name] = ast.literal_eval(repr(plain))
        except (ValueError, SyntaxError):
            raise InputError(
                f"space(trial) gives {name} the value {value!r}, which cannot be written into a script. "
                "Use finite numbers, text, None, and tuples, lists or dicts of those."
            ) from None
    return literals
