"""Exceptions for the user's mistakes. Ours are asserts."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from foldstack.core.tracebacks import own_traceback


class InputError(ValueError):
    """A file, setting or option is wrong. The message names the place and the fix."""


class NewerFormatError(InputError):
    """A later release wrote the file, so it must be left as it is."""


class ModelSkipped(Exception):
    """A model does not suit this data. The message gives the reason."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    by_lowercase = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""


def listed(names: Iterable[object], most: int = 6) -> str:
    shown = [repr(str(name)) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def cell_place(file: str, row: int, column: str) -> str:
    """`row` counts from 0."""
    return f"{file}, data row {row + 1}, column {column!r}"


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """Turn what is not a bug into one message and an exit status."""
    try:
        yield
    except InputError as mistake:
        print(f"error: {mistake}", file=sys.stderr)
        raise SystemExit(2) from None
    except BrokenPipeError:
        raise
    except OSError as fault:
        print(f"error: {fault}. Finished work is saved; mend this and run again.", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("\nStopped. Finished work is saved; run again to resume.", file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as fault:
        if (text := own_traceback(fault)) is None:
            raise
        print(text, end="", file=sys.stderr)
        raise SystemExit(1) from None
