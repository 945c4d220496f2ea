"""`foldstack init`: lay out a new competition's folder."""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import replacing
from foldstack.core.folder import PACKAGE, TEMPLATE, Folder
from foldstack.core.user_code import find_folder

if TYPE_CHECKING:
    import pandas as pd


def init(
    folder: str | Path,
    *,
    train: "pd.DataFrame | None" = None,
    test: "pd.DataFrame | None" = None,
    sample: "pd.DataFrame | None" = None,
) -> Path:
    """Write the scripts, run.sh and the notebooks, and return the folder. A file that is already there stays as it is.

    Args:
        folder: new or existing.
        train: the labelled rows, to be saved in input/. A named index becomes a column.
        test: the rows to predict.
        sample: the sample submission, if there is one.
    """
    home = find_folder(folder)
    if home.root.exists() and not home.root.is_dir():
        raise InputError(f"{home.root} is a file. Name a folder, new or existing.")
    files = _template_files()
    frames = {"train": train, "test": test, "sample": sample}
    frames = {role: frame for role, frame in frames.items() if frame is not None}
    if frames:
        from foldstack.io.frames import save_frames  # the command line needs no data library

        save_frames(home, frames)
    existing = [name for name in files if os.path.lexists(home.root / name)]
    for name, text in files.items():
        if name not in existing:
            _write(home, name, text)
    if not home.input.is_symlink() and not (home.input / ".gitkeep").exists():
        _write(home, "input/.gitkeep", "")  # git keeps no empty folder

    say(f"Wrote {len(files) - len(existing)} files to {home.root}.")
    if frames:
        say(f"Saved {', '.join(frames)} in {home.input}. Next: foldstack.run({str(folder)!r})")
        return home.root
    if existing:
        say(f"Kept as they were: {', '.join(existing)}.")
    if "requirements.txt" in existing and _requirement().encode() not in (home.root / "requirements.txt").read_bytes():
        say(f"run.sh installs requirements.txt, so add this line to yours: {_requirement()}")
    say(f"Put the competition's files in input/, then: {shlex.quote(str(home.root / 'run.sh'))}")
    return home.root


def _template_files() -> dict[str, str]:
    patterns = (PACKAGE / "template.txt").read_text().split()
    paths = sorted(path for pattern in patterns for path in TEMPLATE.glob(pattern))
    files = {str(path.relative_to(TEMPLATE)): path.read_text(encoding="utf-8") for path in paths}
    files["requirements.txt"] += f"{_requirement()}\n"
    # A checkout that has been competed in holds that competition's keys. Only the comments carry over.
    lines = files["competition.toml"].splitlines(keepends=True)
    files["competition.toml"] = "".join(line for line in lines if line.startswith("#") or line.isspace())
    return files


def _write(folder: Folder, name: str, text: str) -> None:
    with replacing(folder.root / name) as path:
        path.write_text(text, encoding="utf-8")
        if name == "run.sh":
            path.chmod(0o755)


def _requirement() -> str:
    """Where this copy came from. Never the bare name, which on PyPI would be a stranger's package."""
    is_checkout = not TEMPLATE.is_relative_to(PACKAGE)
    if is_checkout:
        return f"foldstack @ {TEMPLATE.as_uri()}"
    installed = next(iter(metadata.distributions(name="foldstack", path=[str(PACKAGE.parent)])), None)
    record = installed.read_text("direct_url.json") if installed else None
    if not record:
        raise InputError(
            "This copy of foldstack does not record where it came from, so a new folder could not install it. "
            "Install it again by path, wheel file or git URL."
        )
    origin = json.loads(record)
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return f"foldstack @ {url}"
