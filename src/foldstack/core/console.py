"""What the user reads: plain lines and tables, with a progress bar when there is a terminal."""

import sys
from collections.abc import Sequence
from typing import Any


def say(text: str) -> None:
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(text)  # keeps a progress bar below the text
    else:
        print(text, flush=True)


def progress_bar(total: float) -> Any:
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
    return tqdm(total=total, disable=None, leave=False, bar_format=layout)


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
    """A score with enough digits to compare two models."""
    return f"{score:.5f}" if abs(score) < 100 else f"{score:.2f}"
