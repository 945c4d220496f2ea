"""Running a script of the competitor's as a process that a deadline can stop."""

import runpy
import subprocess
import sys
import time
from pathlib import Path

from foldstack.compute.children import end_child, end_with_parent, start_child


def run_script(script: Path, directory: Path, deadline: float | None) -> int | None:
    """Its exit status, or None when it was stopped."""
    child = start_child(__name__, str(script), cwd=directory)
    try:
        return int(child.wait(None if deadline is None else max(0, deadline - time.monotonic())))
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_child(child)


def main(script: str) -> None:
    end_with_parent()
    sys.path.insert(0, str(Path(script).parent))
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
