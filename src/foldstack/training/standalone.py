"""Running a numbered script that does not call `train` as a process of its own, which a deadline can stop."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from foldstack.core.console import say
from foldstack.core.files import read_record_or_empty, write_record
from foldstack.core.fingerprint import Fingerprint, files_now
from foldstack.core.folder import Folder, script_name
from foldstack.core.scripts import reads_command_line
from foldstack.core.user_code import watch_main_script
from foldstack.parallel.processes import end_child, end_with_parent, start_child
from foldstack.store.results import ALL_RESULTS, prediction_files, without_own_result


def run_standalone(folder: Folder, script: Path, options: list[str], timeout: float | None) -> int | None:
    """Its exit status, or None when it was stopped. `options` are for its calls to `train`, as on a command line."""
    _files_note(folder, script).unlink(missing_ok=True)
    arguments = [] if reads_command_line(script.read_bytes()) else options
    note, no_mlflow = str(_files_note(folder, script)), {"FOLDSTACK_MLFLOW": "0"}  # the run logs it all at its end
    child = start_child(__name__, str(script), note, *arguments, variables=no_mlflow, cwd=folder.root)
    try:
        return int(child.wait(None if timeout is None else max(0, timeout)))
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_child(child)


def note_as_run(folder: Folder, script: Path, shared: Fingerprint) -> None:
    """After it has succeeded. `shared` is what every result depends on."""
    path = _files_note(folder, script)
    files = read_record_or_empty(path).get("files")
    if files is not None:
        listing = files_now(folder, files.keys() & {ALL_RESULTS})  # which now has its own result too
        saved = prediction_files(folder, script_name(script))  # so that damage to them is noticed
        write_record(path, asdict(shared.with_files(without_own_result(files, script_name(script)) | listing | saved)))


def is_up_to_date(folder: Folder, script: Path, shared: Fingerprint) -> bool:
    """Whether it saved predictions under its own name, and nothing that it read has changed since."""
    note = read_record_or_empty(_files_note(folder, script))
    if "values" not in note or not (folder.oof / script_name(script)).is_dir():
        return False
    return Fingerprint(note["values"], note["files"]).first_change(folder, shared) is None


def _files_note(folder: Folder, script: Path) -> Path:
    return folder.script_note(script_name(script))


def main(script: str, files_note: str, *arguments: str) -> None:
    """As `python SCRIPT ARGUMENTS` would."""
    end_with_parent()
    path = Path(script)
    sys.path.insert(0, str(path.parent))
    sys.argv = [script, *arguments]
    sys.modules["__main__"] = ModuleType("__main__")
    module = watch_main_script(path)
    module.execute("__main__")
    if "model" in module.variables and not (module.log.folder.oof / script_name(path)).exists():
        say(f"{path.name} assigns `model` but saves no result. To train and stack it, end it with train(model).")
    write_record(Path(files_note), {"files": dict(module.log.files)})
