"""`foldstack status`: the models and submissions. It trains nothing and moves nothing."""

import json
from collections.abc import Sequence
from pathlib import Path

from foldstack.commands.reporting import folder_to_show
from foldstack.core.console import say, table
from foldstack.core.folder import Folder
from foldstack.report.leaderboard import model_rows, standings, submission_rows
from foldstack.report.records import Record
from foldstack.store.results import list_results, present_state

MOST_SUBMISSIONS = 10


def status(folder: str | Path | Folder | None = None, as_json: bool = False) -> None:
    folder = folder_to_show(folder)
    state = present_state(folder)
    found = standings(folder, list_results(folder, state.shared)) | {"unchecked": state.unchecked}
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        say("\n\n".join(_paragraphs(folder, found)))


def _paragraphs(folder: Folder, found: Record) -> list[str]:
    submissions = found["submissions"]
    if found["models"]:
        paragraphs = [_table_with_remarks(*model_rows(found))]
    else:
        paragraphs = [f"No current models in {folder.oof}. `foldstack run` trains them."]
    if submissions:
        header, rows = submission_rows(submissions)
        paragraphs.append(_table_with_remarks(header, rows[:MOST_SUBMISSIONS]))
        if len(rows) > MOST_SUBMISSIONS:
            paragraphs[-1] += f"\nand {len(rows) - MOST_SUBMISSIONS} earlier; --json lists them all."
    if count := found["superseded"]:
        place = folder.history.relative_to(folder.root)
        paragraphs.append(f"{count} superseded result{'s' * (count > 1)} in {place}.")
    if found["unchecked"]:
        paragraphs.append(f"The results could not be fully checked: {found['unchecked']}")
    return paragraphs


def _table_with_remarks(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The last column is prose, so it hangs to the left."""
    lines = table(header[:-1], [row[:-1] for row in rows]).split("\n")
    return "\n".join(f"{line}  {row[-1]}".rstrip() for line, row in zip(lines, [header, *rows], strict=False))
