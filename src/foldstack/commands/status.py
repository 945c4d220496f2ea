"""`foldstack status`: the models and submissions. It trains nothing and moves nothing."""

import json
from pathlib import Path
from typing import Any

from foldstack.commands.reporting import folder_to_show
from foldstack.core.console import say, table
from foldstack.core.file_log import not_recording
from foldstack.core.folder import Folder
from foldstack.report.leaderboard import Leaderboard, load_leaderboard
from foldstack.store.results import list_history, present_state

MAX_SUBMISSIONS = 10


@not_recording()  # a script that prints it would otherwise be outdated by its own submission
def status(folder: str | Path | Folder | None = None) -> dict[str, Any]:
    """The models and submissions as data, the same that `foldstack status --json` prints.

    Args:
        folder: The competition's folder. By default, the one that the working directory is in.

    Returns:
        A dict with `metric`, `models`, `submissions`, `superseded` (the number of results in the history) and
        `unchecked` (why it is unknown whether results are stale, or None). `models` and `submissions` are lists
        of dicts, which `pandas.DataFrame` takes as they are.
    """
    return _load(folder_to_show(folder))[1]


def status_command(folder: str | Path | Folder | None = None, as_json: bool = False) -> None:
    folder = folder_to_show(folder)
    leaderboard, data = _load(folder)
    if as_json:
        print(json.dumps(data, indent=1))
        return
    paragraphs = []
    if leaderboard.models:
        paragraphs.append(_table_with_remarks(*leaderboard.models_table()))
    else:
        paragraphs.append(f"No current models in {folder.oof}. `foldstack run` trains them.")
    if leaderboard.submissions:
        header, rows = leaderboard.submissions_table()
        text = _table_with_remarks(header, rows[:MAX_SUBMISSIONS])
        if len(rows) > MAX_SUBMISSIONS:
            text += f"\nand {len(rows) - MAX_SUBMISSIONS} earlier; --json lists them all."
        paragraphs.append(text)
    if data["superseded"]:
        results = "result" if data["superseded"] == 1 else "results"
        paragraphs.append(f"{data['superseded']} superseded {results} in {folder.history.relative_to(folder.root)}.")
    if data["unchecked"]:
        paragraphs.append(f"The results could not be fully checked: {data['unchecked']}")
    say("\n\n".join(paragraphs))


def _load(folder: Folder) -> tuple[Leaderboard, dict[str, Any]]:
    present = present_state(folder)
    leaderboard = load_leaderboard(folder, present)
    data = leaderboard.to_dict() | {"superseded": len(list_history(folder)), "unchecked": present.unchecked}
    return leaderboard, data


def _table_with_remarks(header: list[str], rows: list[list[str]]) -> str:
    """The last column is prose, so it is aligned to the left."""
    lines = table(header[:-1], [row[:-1] for row in rows]).split("\n")
    return "\n".join(f"{line}  {row[-1]}".rstrip() for line, row in zip(lines, [header, *rows], strict=False))
