"""Running a numbered script inside another command, with the meaning that it has alone.

A script ends on a stage: `make_folds`, `train` or `stack`. A command runs the script from top to bottom on a thread of
its own. When the script calls the stage that the command serves, it waits there; the command does the work, alongside
that of other scripts, and the call returns the result. Only one of these threads runs at any moment.
"""

import ast
import inspect
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from foldstack.core.errors import InputError, exit_on_mistake, suggestion
from foldstack.core.file_log import FileLog, recording
from foldstack.core.folder import NUMBERED, Folder
from foldstack.core.user_code import UserModule, find_folder, main_script, main_script_path, working_in

P = ParamSpec("P")
R = TypeVar("R")
Arguments = dict[str, Any]  # of a call to a stage, by name, with the defaults filled in

COMMAND_LINE_READERS = {"argv", "argparse", "optparse", "getopt", "click", "typer", "fire"}

_thread = threading.local()


class ScriptTimeout(Exception):
    """A script neither ended nor called its stage in time."""


class _Stop(BaseException):
    """Ends a script where it waits. Not an Exception, so that the script's `except Exception` lets it through."""


@dataclass(frozen=True)
class _Ended:
    fault: BaseException | None


class ScriptRun:
    """One execution of a script, which pauses at each call to the stage of the given name."""

    def __init__(self, folder: Folder, path: Path, stage_name: str, epilogue: str = "") -> None:
        """`epilogue` is code to execute after the script's own, among its variables."""
        self._epilogue = epilogue
        self.folder = folder
        self.stage_name = stage_name
        self._main = ModuleType("__main__")
        self._main.__file__ = str(path)
        self.module = UserModule(path, FileLog(folder), vars(self._main))
        self._from_script: SimpleQueue[Arguments | _Ended] = SimpleQueue()
        self._to_script: SimpleQueue[Any] = SimpleQueue()
        self._imported: dict[str, ModuleType] = {}
        self._is_paused = False

    def start(self, timeout: float = math.inf) -> Arguments | None:
        """The arguments of its first call, or None if it ends without one. What the script raises is raised here."""
        return self._step(threading.Thread(target=self._execute, daemon=True).start, timeout)

    def resume(self, result: Any, timeout: float = math.inf) -> Arguments | None:
        """Let the call return `result`, and go on to the next call or the end."""
        assert self._is_paused
        return self._step(lambda: self._to_script.put(result), timeout)

    def stop(self) -> None:
        """End it at the call where it waits, as an error there would."""
        if self._is_paused:
            self.resume(_Stop())

    def serve(self, perform: Callable[[Arguments], R]) -> R | None:
        """Run it to its end, answering each call with `perform`. Returns the last answer."""
        result, arguments = None, self.start()
        while arguments is not None:
            result = perform(arguments)
            arguments = self.resume(result)
        return result

    def _step(self, release: Callable[[], None], timeout: float) -> Arguments | None:
        self._is_paused = False
        with (
            chdir(self.folder.root),
            working_in(self.folder, self._imported),
            recording(self.module.log),
            _as_main(self._main),
        ):
            release()
            try:
                message = self._from_script.get(timeout=None if timeout == math.inf else max(0, timeout))
            except Empty:
                self._to_script.put(_Stop())
                raise ScriptTimeout from None
        if not isinstance(message, _Ended):
            self._is_paused = True
            return message
        if message.fault:
            raise message.fault
        return None

    def _execute(self) -> None:
        _thread.run = self
        fault: BaseException | None = None
        try:
            self.module.execute("__main__")
            exec(self._epilogue, self.module.variables)
        except _Stop:
            pass
        except SystemExit as leaving:
            fault = InputError(f"{self.module.path.name} exited: {leaving.code}") if leaving.code else None
        except BaseException as raised:
            fault = raised
        self._from_script.put(_Ended(fault))

    def _wait_for_result(self, arguments: Arguments) -> Any:
        self._from_script.put(arguments)
        result = self._to_script.get()
        if isinstance(result, _Stop):
            raise result
        return result


@contextmanager
def _as_main(script: ModuleType) -> Iterator[None]:
    """The command's own options are not the script's, and pickle looks for the script's classes in __main__."""
    ours = sys.argv, sys.modules["__main__"]
    sys.argv, sys.modules["__main__"] = [str(script.__file__)], script
    try:
        yield
    finally:
        sys.argv, sys.modules["__main__"] = ours


def calling_script() -> UserModule | None:
    """The script in src/ that is calling into the library, whether alone or inside a command."""
    run: ScriptRun | None = getattr(_thread, "run", None)
    return run.module if run else main_script()


def runs_alone() -> bool:
    """Whether the caller is a numbered script that Python was started on."""
    path = main_script_path()
    return not hasattr(_thread, "run") and path is not None and NUMBERED.fullmatch(path.name) is not None


def reads_command_line(source: bytes) -> bool:
    """Whether a script parses its own options, in which case none of them are ours."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            names = [getattr(node, field, None) for field in ("attr", "name", "module")]
            if not COMMAND_LINE_READERS.isdisjoint(names):
                return True
    return False


def stage(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that numbered scripts end on."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with exit_on_mistake() if runs_alone() else nullcontext():
            arguments = _bind(function, args, kwargs)
            run: ScriptRun | None = getattr(_thread, "run", None)
            is_served = run and run.stage_name == function.__name__ and find_folder(arguments["folder"]) == run.folder
            _refuse_call_during_import(function.__name__, would_pause=bool(is_served))
            if run and is_served:
                result: R = run._wait_for_result(arguments)
                return result
            with recording(None):  # what the library reads is not the script's input
                return function(*args, **kwargs)

    return call


def _refuse_call_during_import(stage_name: str, would_pause: bool) -> None:
    """An imported script's result would be saved as the importer's. A pause would block other imports of any module."""
    script = calling_script()
    if script is None:
        return
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals is script.variables:
            return
        is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__") is not None
        file_name = Path(frame.f_code.co_filename).name
        if is_import and (would_pause or NUMBERED.fullmatch(file_name)):
            raise InputError(
                f"{file_name} calls {stage_name}() while {script.path.name} imports it. "
                f'In {file_name}, put that call under `if __name__ == "__main__":`.'
            )


def _bind(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    signature = inspect.signature(function)
    known = list(signature.parameters)
    for name in kwargs:
        if name not in known:
            hint = f"{suggestion(name, known)} It takes: {', '.join(known)}."
            raise InputError(f"{function.__name__}() has no argument {name!r}.{hint}")
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as fault:
        raise InputError(f"{function.__name__}() is called wrongly: {fault}. It takes: {', '.join(known)}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)
