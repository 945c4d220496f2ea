"""Tracebacks that point at the competitor's own line."""

import traceback
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
STANDARD_LIBRARY = Path(traceback.__file__).resolve().parent
SENT_BY_VALUE = "<dynamic-code>"  # cloudpickle's file name for a script's function, once it reaches a worker


def own_traceback(fault: BaseException) -> str | None:
    """Only the frames in the competitor's files; None when the fault may be ours, and every frame matters."""
    frames = _frames(fault)
    own = [frame for frame in frames if _is_own(frame.filename)]
    below = frames[frames.index(own[-1]) :] if own else frames
    is_ours = not own or any(Path(frame.filename).resolve().is_relative_to(PACKAGE) for frame in below)
    if is_ours and not (isinstance(fault, SyntaxError) and _is_own(fault.filename or "")):
        return None
    cause = (fault.__cause__ and own_traceback(fault.__cause__)) or ""
    heading = "Traceback (your own files only):\n" * bool(own)
    return "".join([cause, heading, *traceback.format_list(own), *traceback.format_exception_only(fault)])


def shortest_traceback(fault: BaseException) -> str:
    whole = traceback.TracebackException.from_exception(fault)
    whole.stack[:] = _frames(fault)
    return own_traceback(fault) or "".join(whole.format())


def _frames(fault: BaseException) -> list[traceback.FrameSummary]:
    """A function that was sent by value has lost its file name, but its globals still hold it."""
    frames = []
    for frame, line in traceback.walk_tb(fault.__traceback__):
        file = frame.f_code.co_filename
        if file == SENT_BY_VALUE:
            file = frame.f_globals.get("__file__", file)
        frames.append(traceback.FrameSummary(file, line, frame.f_code.co_name))
    return frames


def _is_own(filename: str) -> bool:
    path = Path(filename)  # frozen modules and compiled extensions have no absolute one
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    in_library = any(map(path.resolve().is_relative_to, (PACKAGE, STANDARD_LIBRARY)))
    return filename == SENT_BY_VALUE or (path.is_absolute() and not is_installed and not in_library)
