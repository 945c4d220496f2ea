"""What the user reads: plain lines and tables, with a progress bar when there is a terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

ASCII_SYMBOLS = str.maketrans({"±": "+/-", "²": "2"})
SMALL_SCORE = 0.01  # below this, five decimals would show fewer than four digits


def say(text: str) -> None:
    text = _printable(text)
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(text)  # keeps a progress bar below the text
    else:
        print(text, flush=True)


def _printable(text: str) -> str:
    """With escapes for what the console's encoding lacks, as Python writes them on standard error."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(ASCII_SYMBOLS).encode(encoding, "backslashreplace").decode(encoding)
    return text


def print_as_json(compute: Callable[[], object]) -> None:
    """For --json. All that is printed meanwhile goes to stderr, also by workers and the competitor's code."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            found = compute()
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    print(json.dumps(found, indent=1))


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yields a function that shows the share that is done and a note."""
    from tqdm import tqdm

    with tqdm(total=100, disable=None, leave=False, bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}") as bar:
        shown = (0, "")

        def show(share: float, note: str) -> None:
            nonlocal shown
            state = (round(100 * min(1, share)), note)
            if state != shown:  # a redraw would write over a debugger's prompt
                shown, bar.n = state, state[0]
                bar.set_description_str(note)

        yield show


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
    )


def share(weight: float) -> str:
    return f"{weight:.1%}"


def format_score(score: float) -> str:
    """A score with enough digits to compare two models, whatever the target's unit."""
    if 0 < abs(score) < SMALL_SCORE:
        return f"{score:#.4g}"
    return f"{score:.5f}" if abs(score) < 100 else f"{score:.2f}"


def format_difference(difference: float, score: float) -> str:
    """A difference between scores of about this size."""
    if 0 < abs(score) < SMALL_SCORE:
        return f"{difference:.2g}"
    return f"{difference:.5f}" if abs(difference) < 100 else f"{difference:.2f}"
