"""When, and with what, something was made."""

import subprocess
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path


def timestamp(created: str) -> int:
    """In seconds since 1970; 0 for what is not a time."""
    try:
        return int(datetime.fromisoformat(created).timestamp())
    except (TypeError, ValueError):
        return 0


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def git_commit(directory: Path) -> str | None:
    with suppress(OSError):
        found = subprocess.run(["git", "-C", directory, "rev-parse", "HEAD"], capture_output=True, text=True)
        return found.stdout.strip() if found.returncode == 0 else None
    return None


@cache
def installed_version(module: str) -> str | None:
    """Without importing it."""
    from importlib.metadata import PackageNotFoundError, version

    for name in {"sklearn": ["scikit-learn"], "xgboost": ["xgboost", "xgboost-cpu"]}.get(module, [module]):
        with suppress(PackageNotFoundError):
            return version(name)
    return None
