"""`foldstack init`: lay out a new competition's folder."""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import replacing
from foldstack.core.folder import PACKAGE, TEMPLATE, Folder
from foldstack.core.scripts import find_folder


def init(directory: str | Path) -> None:
    """Write the scripts, run.sh and the notebooks. A file that is already there stays as it is."""
    folder = find_folder(directory)
    if folder.root.exists() and not folder.root.is_dir():
        raise InputError(f"{folder.root} is a file. Name a folder, new or existing.")
    files = _starting_files()
    kept = [name for name in files if os.path.lexists(folder.root / name)]
    for name, text in files.items():
        if name not in kept:
            _write(folder, name, text)
    folder.input.mkdir(exist_ok=True)

    say(f"Wrote {len(files) - len(kept)} files to {folder.root}.")
    if kept:
        say(f"Kept as they were: {', '.join(kept)}.")
    if "requirements.txt" in kept and _requirement() not in (folder.root / "requirements.txt").read_text():
        say(f"run.sh installs requirements.txt, so add this line to yours: {_requirement()}")
    say(f"Put the competition's files in input/, then: {shlex.quote(str(folder.root / 'run.sh'))}")


def _starting_files() -> dict[str, str]:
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
    if not TEMPLATE.is_relative_to(PACKAGE):
        return f"foldstack @ {TEMPLATE.as_uri()}"
    installed = next(iter(metadata.distributions(name="foldstack", path=[str(PACKAGE.parent)])), None)
    record = installed and installed.read_text("direct_url.json")
    if not record:
        raise InputError(
            "This copy of foldstack does not record where it came from, so a new folder could not install it. "
            "Install it again by path, wheel file or git URL."
        )
    origin = json.loads(record)
    url = origin["url"]
    if version_control := origin.get("vcs_info"):
        url = f"{version_control['vcs']}+{url}@{version_control['commit_id']}"
    if inner := origin.get("subdirectory"):
        url += f"#subdirectory={inner}"
    return f"foldstack @ {url}"
