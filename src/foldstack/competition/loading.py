"""Reading a competition, its side tables, and new rows to predict."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.competition.caching import cached
from foldstack.competition.competition import Competition
from foldstack.competition.ids import checked_ids
from foldstack.competition.inference import infer_competition
from foldstack.competition.settings import read_settings, update_settings
from foldstack.competition.stamps import input_stamp
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.folds.fold_file import wanted_folds
from foldstack.folds.folds import Split
from foldstack.io.discovery import find_source
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema


def load_competition(folder: str | Path | Folder | None = None, **options: Any) -> Competition:
    """Options are keys of competition.toml. They are saved there once they have proved to fit the data."""
    home = find_folder(folder)
    settings = read_settings(home, options)
    stamp = input_stamp(home, settings)
    competition = cached(home, "competition", stamp, lambda: infer_competition(home, settings, stamp))
    competition = replace(competition, folder=home, settings=settings)
    if any(options.get(key) is not None for key in ("folds", "group", "time")):
        wanted_folds(competition, Split())  # refuses them if they cannot split the data
    update_settings(home, options)
    return competition


def read_input(name: str) -> pd.DataFrame:
    """A table in input/, with numbers, dates and text typed as they are in train."""
    sheet = RawTable.read(find_source(find_folder(), name))
    return sheet.typed(sheet.columns)


def read_new_rows(competition: Competition, path: Path, schema: Schema) -> tuple[pd.Index, pd.DataFrame]:
    """The ids and the typed columns of a file that is laid out like test."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a table with the test file's columns.")
    sheet = RawTable.read(path).match_columns([*schema.types, *competition.id_spec.columns])
    ids = pd.Index(checked_ids(competition.id_spec, sheet), name=competition.id_column)
    return ids, schema.convert(sheet.frame, sheet.name)
