"""`foldstack status`: the models and submissions. It trains nothing and moves nothing."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from foldstack.commands.reporting import folder_to_show
from foldstack.competition.stamps import known_keys
from foldstack.core.console import say, table
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.report.leaderboard import model_rows, standings, submission_rows
from foldstack.report.records import Record
from foldstack.store.results import list_results

MOST_SUBMISSIONS = 10


def status(folder: str | Path | Folder | None = None, as_json: bool = False) -> None:
    folder = folder_to_show(folder)
    data_key, folds_key, unchecked = _keys(folder)
    found = standings(folder, list_results(folder, data_key, folds_key)) | {"unchecked": unchecked}
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        say("\n\n".join(_paragraphs(folder, found)))


def _keys(folder: Folder) -> tuple[str | None, str | None, str | None]:
    """Of the data and the folds, and why either is unknown. The data is read only when the cache cannot tell."""
    if not folder.folds.exists():
        return None, None, None
    if known := known_keys(folder):
        return *known, None
    from foldstack.competition.loading import load_competition
    from foldstack.folds.fold_file import ensure_folds

    data_key = None
    try:
        with redirect_stdout(sys.stderr):  # keeps --json clean
            competition = load_competition(folder)
            data_key = competition.key
            return data_key, ensure_folds(competition).key, None
    except InputError as mistake:
        return data_key, None, str(mistake)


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
