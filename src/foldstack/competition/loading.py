"""Reading a competition, its side tables, and new rows to predict."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.competition.caching import cached
from foldstack.competition.competition import Competition
from foldstack.competition.ids import checked_ids
from foldstack.competition.settings import update_settings, with_options
from foldstack.competition.settling import settle
from foldstack.competition.sheet import Sheet, listed
from foldstack.competition.splitting import check_fold_settings
from foldstack.competition.stamps import input_stamp
from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.reading.inputs import find_source
from foldstack.reading.schema import Schema, infer_and_convert


def load_competition(folder: str | Path | Folder | None = None, **options: Any) -> Competition:
    """Options are keys of competition.toml. They are saved there once they have proved to fit the data."""
    home = find_folder(folder)
    settings = with_options(home, options)
    stamp = input_stamp(home, settings)
    competition = cached(home, "competition", stamp, lambda: settle(home, settings, stamp))
    competition = replace(competition, folder=home, settings=settings)
    if any(options.get(key) is not None for key in ("folds", "group", "time")):
        check_fold_settings(competition)
    update_settings(home, options)
    return competition


def read_input(name: str) -> pd.DataFrame:
    """A table in input/, with numbers, dates and text typed as they are in train."""
    sheet = Sheet.read(find_source(find_folder(), name))
    return infer_and_convert({sheet.name: sheet.frame}, sheet.columns)[1][0]


def read_new_rows(competition: Competition, path: Path, schema: Schema) -> tuple[pd.Index, pd.DataFrame]:
    """The ids and the typed columns of a file that is laid out like test."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a table with the test file's columns.")
    sheet = Sheet.read(Path(path)).spelled_like(dict.fromkeys([*schema.kinds, *competition.naming.columns]))
    if lacking := [name for name in schema.kinds if name not in sheet.frame.columns]:
        hint = suggestion(lacking[0], [name for name in sheet.columns if name not in schema.kinds])
        raise InputError(
            f"{sheet.name} lacks the feature {listed(lacking)}.{hint} Add it to the header, blank if unknown."
        )
    ids = pd.Index(checked_ids(competition.naming, sheet), name=competition.id_column)
    return ids, schema.convert(sheet.frame, sheet.name)
