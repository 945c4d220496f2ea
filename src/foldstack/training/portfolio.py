"""The numbered scripts of one run: models that the pool trains, and others that run on their own."""

from contextlib import suppress
from pathlib import Path

from foldstack.core.console import say
from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import digest, read_record, write_record
from foldstack.core.folder import Folder
from foldstack.core.scripts import FIRST_STAGE, LAST_STAGE, numbered_scripts
from foldstack.parallel.jobs import JobFailed
from foldstack.parallel.processes import run_script
from foldstack.training.spec import TrainSpec, is_model_script, read_recipe
from foldstack.training.trainer import Trainer


class Portfolio:
    def __init__(self, folder: Folder, wanted: list[str] | None) -> None:
        """A script numbered before the first stage prepares the input."""
        self.folder = folder
        scripts = numbered_scripts(folder)
        before = list(scripts)[: list(scripts).index(FIRST_STAGE)] if FIRST_STAGE in scripts else []
        scripts = {name: path for name, path in scripts.items() if name not in (FIRST_STAGE, LAST_STAGE)}
        self.is_chosen = wanted is not None
        if wanted is not None:
            names = {_known(name, scripts) for given in wanted for name in given.split(",")}
            scripts = {name: path for name, path in scripts.items() if name in names}
        self.models = {name: path for name, path in scripts.items() if is_model_script(path)}
        rest = {name: path for name, path in scripts.items() if name not in self.models}
        self.preparations = {name: path for name, path in rest.items() if name in before}
        self.others = {name: path for name, path in rest.items() if name not in before}

    def recipes(self, trainer: Trainer) -> list[TrainSpec]:
        trainer.datasets.check_shared_features()
        recipes = []
        names = [name for name in self.models if self.is_chosen or name not in trainer.competition.settings.exclude]
        for name in names:
            try:
                recipe = read_recipe(self.folder, self.models[name])
            except (Exception, SystemExit) as fault:
                trainer.fail(name, fault if isinstance(fault, Exception) else JobFailed(f"it exited: {fault}"))
                continue
            if self.is_chosen or (recipe.only_fold is None and recipe.model.runs_by_default):
                recipes.append(recipe)
                # A model that is excluded from the stack is still trained for those that build on it.
                names += [parent for parent in self.models if parent in recipe.stack_on and parent not in names]
        return recipes

    def run_preparations(self, deadline: float | None) -> None:
        for path in self.preparations.values():
            if (status := run_script(path, self.folder.root, deadline)) != 0:
                ending = "was cut by the budget" if status is None else f"ended with status {status}"
                raise InputError(f"{path.name}, which prepares the input, {ending}. Mend it, or run it by hand.")

    def others_to_run(self, trainer: Trainer) -> dict[str, Path]:
        """One that saved predictions under its own name is not run again until something changes."""
        return {name: path for name, path in self.others.items() if self._last_run(name) != self._inputs(trainer, path)}

    def run_others(self, trainer: Trainer, deadline: float | None) -> None:
        for name, path in self.others_to_run(trainer).items():
            say(f"Running {path.name}")
            inputs, status = self._inputs(trainer, path), run_script(path, self.folder.root, deadline)
            if status is None:
                say(f"{name}: stopped, because the budget cut it.")
            elif status:
                trainer.fail(name, JobFailed(f"{path.name} ended with status {status}"))
            else:
                write_record(self._mark(name), {"inputs": inputs})

    def _inputs(self, trainer: Trainer, path: Path) -> str:
        reads_others = b"load_predictions" in path.read_bytes()
        saved = [record.read_text() for record in sorted(self.folder.oof.glob("[!.]*/run.json")) if reads_others]
        return digest(trainer.competition.key, trainer.folds.key, trainer.datasets.sources.of(path), saved)

    def _last_run(self, name: str) -> str | None:
        with suppress(OSError, InputError):
            return read_record(self._mark(name))["inputs"] if (self.folder.oof / name).is_dir() else None
        return None

    def _mark(self, name: str) -> Path:
        return self.folder.cache / f"ran-{name}.json"


def _known(given: str, scripts: dict[str, Path]) -> str:
    """By name, or as the file is called."""
    for name, path in scripts.items():
        if Path(given).name in (name, path.stem, path.name):
            return name
    hint = suggestion(given.partition("-")[0], scripts)  # a budget's variant is named after its script
    raise InputError(f"There is no script for the model {given!r}.{hint} There are: {', '.join(scripts)}.")
