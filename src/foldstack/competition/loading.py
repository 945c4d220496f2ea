"""Reading a competition, its side tables, and new rows to predict."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.ids import checked_ids
from foldstack.competition.inference import infer_competition
from foldstack.competition.keys import settings_fingerprint
from foldstack.competition.settings import Settings, read_settings, update_settings
from foldstack.competition.side_tables import join_new_rows, with_joined_columns
from foldstack.core.cache import cached_with_fingerprint
from foldstack.core.errors import InputError
from foldstack.core.file_log import not_recording, record_file
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.folds.fold_file import wanted_folds
from foldstack.folds.folds import Split
from foldstack.io.discovery import find_source
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema
from foldstack.metrics.builtin import find_metric


def load_competition(folder: str | Path | Folder | None = None, **options: Any) -> Competition:
    """Read and check the files in input/, and work out the id, target, task and submission shape.

    Args:
        folder: The competition's folder. By default the one above the script, or the working directory.
        **options: Keys of competition.toml, such as `metric`. They are saved there once they prove to fit the data.
    """
    home = find_folder(folder)
    with not_recording():  # whatever is made from a Competition depends on its key, not on these files
        competition = _read(home, read_settings(home, options))
        if any(options.get(key) is not None for key in ("folds", "group", "time")):
            wanted_folds(competition, Split())  # refuses them if they cannot split the data
        update_settings(home, options)
    return competition


def _read(folder: Folder, settings: Settings) -> Competition:
    """Large files are parsed once. The cache holds only data, so the metric is looked up again by its name."""

    def infer() -> dict[str, Any]:
        competition = infer_competition(folder, settings)
        stored = {
            name: value for name, value in vars(competition).items() if name not in ("folder", "settings", "inputs")
        }
        return stored | {"metric": (competition.metric.name, competition.metric.transform)}

    path = folder.cache / "competition.bin"
    inputs, stored = cached_with_fingerprint(folder, path, settings_fingerprint(folder, settings), infer)
    name, transform = stored["metric"]
    metric = replace(find_metric(settings.metric or name, folder), transform=transform)
    stored = stored | {"metric": metric}
    return Competition(folder=folder, settings=settings, inputs=inputs, **stored)


def read_input(name: str) -> pd.DataFrame:
    """Read a table in input/, with numbers, dates and text typed as they are in train.

    Args:
        name: Its path below input/, its file name, or that without the endings.
    """
    with not_recording():  # the other files there are not the caller's inputs
        folder = find_folder()
        source, encoding = find_source(folder, name), read_settings(folder).encoding
    record_file(source.path)
    table = RawTable.read(source, encoding)
    return table.typed(table.columns)


def read_new_rows(competition: Competition, path: Path, schema: Schema) -> tuple[pd.Index, pd.DataFrame]:
    """The ids and the typed columns of a file that is laid out like test."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a table with the test file's columns.")
    table = RawTable.read(path, competition.code_page).match_columns([*schema.types, *competition.id_spec.columns])
    table, joined = join_new_rows(competition.folder, competition.joins, table, competition.code_page)
    ids = pd.Index(checked_ids(competition.id_spec, table), name=competition.id_column)
    return ids, with_joined_columns(schema.convert(table.frame, table.name), joined)
