"""Running the official CLI, and downloading with it. It is a subprocess because importing it already signs in."""

import filecmp
import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.provenance import installed_version

MIN_VERSION = (2, 2, 5)  # the first with `competitions download --unzip`
# What the CLI prints on the failures for which it still exits with 0.
QUIET_FAILURES = re.compile(r"^(The following are not valid|User cancelled)", re.MULTILINE)
# Its hints for the HTTP statuses 403 and 404. Kaggle gives either for what does not exist.
NOT_FOUND = re.compile(r"^(You don't have access to this resource|The resource was not found)", re.MULTILINE)


class KaggleError(Exception):
    """Kaggle refused, or could not be reached. The message quotes the CLI."""


class NotFoundError(KaggleError):
    pass


def call(*arguments: str, success: str = "") -> str:
    """What the CLI printed. Its exit status cannot be trusted alone, so the text must also match `success`."""
    done = _run(_find_cli(), "--no-warn", *arguments)
    has_succeeded = re.search(success, done.stdout, re.MULTILINE) and not QUIET_FAILURES.search(done.stdout)
    if done.returncode == 0 and has_succeeded:
        return done.stdout.strip()
    output = f"{done.stdout}\n{done.stderr}".strip()
    error = NotFoundError if NOT_FOUND.search(done.stderr) else KaggleError
    raise error(f"`kaggle {' '.join(arguments[:2])}` failed:\n{output}")


def call_for_json(*arguments: str, when_empty: str | None = None) -> Any:
    """The CLI's answer, parsed. `when_empty` is the sentence that it prints in place of an empty list."""
    json_start = r"^(\[\]?$|\{)"  # other lines, such as the next page's token, may come first
    success = f"{json_start}|^{when_empty}" if when_empty else json_start
    output = call(*arguments, "--format=json", success=success)
    found = re.search(json_start, output, re.MULTILINE)
    return json.loads(output[found.start() :]) if found else []


def download(folder: Folder, competition: str) -> None:
    """Add the files to input/, unzipped as a kernel sees them. A failed download leaves nothing behind."""
    folder.input.mkdir(parents=True, exist_ok=True)
    say(f"Downloading {competition}.")
    with TemporaryDirectory(prefix=".download-", dir=folder.input) as temporary:
        call("competitions", "download", competition, f"--path={temporary}", "--unzip", "--quiet")
        files = sorted(path for path in Path(temporary).rglob("*") if path.is_file())
        if not files:
            raise KaggleError(f"Kaggle sent no files for {competition}.")
        targets = {file: folder.input / file.relative_to(temporary) for file in files}
        for file, target in targets.items():
            if target.exists() and not filecmp.cmp(file, target, shallow=False):
                raise InputError(f"{target} differs from Kaggle's file of that name. Move it away and download again.")
        for file, target in targets.items():
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    say(f"{folder.input} has all {len(files)} of its files.")


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _find_cli() -> str:
    """The one beside this Python comes first, since run.sh does not put .venv on the path."""
    wanted = ".".join(map(str, MIN_VERSION))
    advice = f"Install it: {shlex.quote(sys.executable)} -m pip install 'kaggle>={wanted}'"
    beside_python = shutil.which("kaggle", path=str(Path(sys.executable).parent))
    program = beside_python or shutil.which("kaggle")
    if program is None:
        raise InputError(f"This needs Kaggle's CLI. {advice}")
    version = installed_version("kaggle") if beside_python else _reported_version(program)
    if version is None or tuple(map(int, re.findall(r"\d+", version))) < MIN_VERSION:
        raise InputError(f"This needs Kaggle's CLI {wanted} or newer; {program} is {version or 'unknown'}. {advice}")
    return program


@cache
def _reported_version(program: str) -> str | None:
    found = re.search(r"^Kaggle \w+ (\d[\d.]*)", _run(program, "--version").stdout, re.MULTILINE)
    return found[1] if found else None
