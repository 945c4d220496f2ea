"""Fetching a competition's files."""

import filecmp
from pathlib import Path
from tempfile import TemporaryDirectory

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.kaggle.client import KaggleFailure, call


def download(folder: Folder, competition: str) -> None:
    """Add the files to input/, unzipped as a kernel sees them. A failed download leaves nothing behind."""
    folder.input.mkdir(parents=True, exist_ok=True)
    say(f"Downloading {competition}.")
    with TemporaryDirectory(prefix=".download-", dir=folder.input) as landing:
        call("competitions", "download", competition, f"--path={landing}", "--unzip", "--quiet")
        arrived = sorted(path for path in Path(landing).rglob("*") if path.is_file())
        if not arrived:
            raise KaggleFailure(f"Kaggle sent no files for {competition}.")
        places = {path: folder.input / path.relative_to(landing) for path in arrived}
        for path, place in places.items():
            if place.exists() and not filecmp.cmp(path, place, shallow=False):
                raise InputError(f"{place} differs from Kaggle's file of that name. Move it away and download again.")
        for path, place in places.items():
            if not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                path.replace(place)
    say(f"{folder.input} has all {len(places)} of its files.")
