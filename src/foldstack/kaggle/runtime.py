"""What an exported kernel does on Kaggle, once it has written its folder out."""

import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from foldstack.competition.settings import read_settings
from foldstack.core.console import say
from foldstack.core.errors import InputError, exit_on_mistake
from foldstack.core.folder import Folder
from foldstack.io.discovery import find_inputs
from foldstack.io.sources import ENDINGS, unpack


@dataclass(frozen=True)
class KernelConfig:
    """What the export decided. It is written into the kernel as a literal."""

    competition: str
    options: tuple[str, ...] = ()  # for `foldstack run`
    datasets: tuple[str, ...] = ()  # owner/slug; their files join input/
    models_dataset: str | None = None  # given to predict with saved models instead of training
    models_archive: str = ""  # the file in that dataset


def run_kernel(root: Path, config: KernelConfig) -> None:
    """Train or predict in the folder `root`, and leave the submission where Kaggle looks for it."""
    kaggle = Path(os.environ.get("FOLDSTACK_KAGGLE_ROOT", "/kaggle")).absolute()
    folder = Folder(root)
    with exit_on_mistake():
        _link_inputs(folder, [_mount_point(kaggle, source) for source in (config.competition, *config.datasets)])
        if config.models_dataset:
            status = _predict(folder, _mount_point(kaggle, config.models_dataset) / config.models_archive)
        else:
            status = _run_command(folder, "run", *config.options)
        # One crashed model fails the run but not the stack, and Kaggle scores nothing from a failed kernel.
        if not folder.submission.exists():
            raise SystemExit(f"error: foldstack ended with status {status}, and wrote no submission.")
        working = kaggle / "working"
        working.mkdir(exist_ok=True)
        for path in (folder.submission, folder.submission_record, folder.report):
            if path.exists():
                shutil.copyfile(path, working / path.name)
        say(f"Wrote {working / folder.submission.name}")


def _mount_point(kaggle: Path, source: str) -> Path:
    """Kaggle has mounted a competition or an owner/dataset in more than one way over time."""
    owner, _, slug = source.rpartition("/")
    candidates = [kaggle / "input" / ("datasets" if owner else "competitions") / source, kaggle / "input" / slug]
    for path in candidates:
        if path.is_dir():
            return path
    raise InputError(
        f"Neither {candidates[0]} nor {candidates[1]} exists. Add {source} to the kernel's inputs, "
        "or at home set FOLDSTACK_KAGGLE_ROOT to a folder that stands for /kaggle."
    )


def _link_inputs(folder: Folder, sources: list[Path]) -> None:
    """A dataset's train.csv does not hide the competition's: the first source with a name keeps it."""
    folder.input.mkdir()
    for source in sources:
        for path in source.iterdir():
            if not (folder.input / path.name).exists():
                (folder.input / path.name).symlink_to(path)


def _predict(folder: Folder, archive: Path) -> int:
    if not archive.exists():
        raise InputError(f"{archive} is missing: the dataset holds another export's models. Push again.")
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder.root)
    settings = read_settings(folder)
    test = find_inputs(folder, settings.train, settings.test, settings.sample).test
    file = test.path
    if test.member:  # `predict` takes a whole file
        file = folder.root / ENDINGS.sub(r"\1", test.name, count=1)
        file.write_bytes(unpack(test))
    return _run_command(folder, "predict", str(file), f"--out={folder.submission}")


def _run_command(folder: Folder, verb: str, *arguments: str) -> int:
    """The same command as at home, with the library on the path of the workers too."""
    python_path = os.pathsep.join(filter(None, [str(folder.src), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "foldstack", verb, f"--dir={folder.root}", *arguments]
    return subprocess.run(command, cwd=folder.root, env=os.environ | {"PYTHONPATH": python_path}).returncode
