"""Running the official CLI. It is a subprocess because importing it already signs in."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from foldstack.core.errors import InputError

# What the CLI prints on the failures for which it still exits with 0.
QUIET_FAILURES = re.compile(r"^(The following are not valid|User cancelled)", re.MULTILINE)


class KaggleFailure(Exception):
    """Kaggle refused, or could not be reached. The message quotes the CLI."""


def call(*arguments: str, success: str = "") -> str:
    """What the CLI printed. Its exit status cannot be trusted alone, so that must also match `success`."""
    done = subprocess.run(
        [_program(), "--no-warn", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode or QUIET_FAILURES.search(done.stdout) or not re.search(success, done.stdout, re.MULTILINE):
        said = f"{done.stdout}\n{done.stderr}".strip()
        raise KaggleFailure(f"`kaggle {' '.join(arguments[:2])}` failed:\n{said}")
    return done.stdout.strip()


def _program() -> str:
    # run.sh does not activate .venv, so look beside this Python too.
    places = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    if program := shutil.which("kaggle", path=places):
        return program
    raise InputError(f"This needs Kaggle's CLI. Install it: {sys.executable} -m pip install kaggle")
