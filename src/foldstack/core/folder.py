"""Every path inside a competition's folder, defined once."""

import re
from dataclasses import dataclass
from pathlib import Path

from foldstack.core.errors import InputError
from foldstack.core.files import read_record_or_empty, write_record

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries a copy of the project's own files under template/; a checkout has them in place.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent.parent
NUMBERED = re.compile(r"(\d+)_(.+)\.py")
FIRST_STAGE, LAST_STAGE = "folds", "stack"


def script_name(path: Path) -> str:
    """'lgbm' for src/02_lgbm.py."""
    match = NUMBERED.fullmatch(path.name)
    return match[2] if match else path.stem


def shipped_scripts() -> dict[str, Path]:
    return _numbered_in(TEMPLATE / "src")


def _numbered_in(directory: Path) -> dict[str, Path]:
    found = [(int(match[1]), path) for path in directory.glob("*.py") if (match := NUMBERED.fullmatch(path.name))]
    scripts: dict[str, Path] = {}
    for _, path in sorted(found):
        name = script_name(path)
        if name in scripts:
            raise InputError(f"{scripts[name].name} and {path.name} both name the model {name!r}. Rename one.")
        scripts[name] = path
    return scripts


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def demo(self) -> "Folder":
        return Folder(self.root / ".demo")

    @property
    def settings(self) -> Path:
        return self.root / "competition.toml"

    @property
    def input(self) -> Path:
        return self.root / "input"

    @property
    def src(self) -> Path:
        return self.root / "src"

    @property
    def features_file(self) -> Path:
        own = self.src / "features.py"
        return own if own.exists() else TEMPLATE / "src/features.py"

    def scripts(self) -> dict[str, Path]:
        """The numbered scripts by name, in order. A folder with none of its own gets the shipped ones."""
        return _numbered_in(self.src) or shipped_scripts()

    def script(self, name: str) -> Path | None:
        """The first and last stage fall back on the shipped scripts, and so does a model that was never copied here."""
        if script := self.scripts().get(name):
            return script
        is_shipped = name in (FIRST_STAGE, LAST_STAGE) or name in self._shipped_in_use()
        return shipped_scripts().get(name) if is_shipped else None

    def note_shipped_in_use(self) -> None:
        """A first script of one's own then deletes no shipped model's result, while deleting a copied script does."""
        own, before = _numbered_in(self.src), self._shipped_in_use()
        names = [name for name in before if name not in own] if own else list(shipped_scripts())
        if names != before:
            write_record(self.shipped_in_use, {"names": names})

    def _shipped_in_use(self) -> list[str]:
        return list(read_record_or_empty(self.shipped_in_use).get("names", []))

    @property
    def shipped_in_use(self) -> Path:
        return self.oof / ".shipped.json"

    @property
    def oof(self) -> Path:
        return self.root / "oof"

    @property
    def folds(self) -> Path:
        return self.oof / "folds.csv"

    def own_fold_file(self, name: str) -> Path | None:
        """The file that the `folds` setting names."""
        return next((path for path in (self.root / name, self.input / name) if path.is_file()), None)

    @property
    def plan(self) -> Path:
        """What the clock decided in runs with a budget."""
        return self.oof / "plan.json"

    @property
    def history(self) -> Path:
        """Results that an edit superseded."""
        return self.oof / ".history"

    @property
    def installed(self) -> Path:
        """A note for each result that was trained in this folder, which tells it from a teammate's."""
        return self.oof / ".installed"

    @property
    def unfinished(self) -> Path:
        """Folds and trials that a rerun resumes from."""
        return self.oof / ".unfinished"

    @property
    def studies(self) -> Path:
        return self.oof / ".tuning"

    @property
    def fitted_features(self) -> Path:
        """What kept models need in order to read new rows."""
        return self.oof / ".features"

    @property
    def cache(self) -> Path:
        """Safe to delete at any time between runs."""
        return self.oof / ".cache"

    def script_note(self, name: str) -> Path:
        """What a script that ran as its own process read and saved."""
        return self.cache / "scripts" / f"{name}.json"

    @property
    def fold_features(self) -> Path:
        return self.cache / "folds"

    @property
    def submissions(self) -> Path:
        return self.root / "submissions"

    @property
    def submission(self) -> Path:
        return self.submissions / "submission.csv"

    @property
    def submission_record(self) -> Path:
        return self.submissions / "submission.json"

    @property
    def fitted_stack(self) -> Path:
        return self.submissions / "stack.bin"

    @property
    def stack_oof(self) -> Path:
        return self.submissions / "stack_oof.parquet"

    @property
    def earlier_submissions(self) -> Path:
        return self.submissions / "history"

    @property
    def named_submissions(self) -> Path:
        return self.submissions / "named"

    @property
    def backups(self) -> Path:
        """What was there before each restore."""
        return self.submissions / "backups"

    @property
    def stack_lock(self) -> Path:
        return self.oof / ".stack.lock"

    @property
    def leaderboard(self) -> Path:
        return self.submissions / "leaderboard.json"

    @property
    def report(self) -> Path:
        return self.submissions / "report.html"
