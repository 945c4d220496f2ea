"""oof/folds.csv: made when absent, replaced only by the first stage, and never when the competitor wrote it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import pandas as pd

from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.keys import Keys, remember_keys
from foldstack.competition.submission import csv_bytes
from foldstack.core.cache import cached_with_fingerprint
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.file_log import not_recording
from foldstack.core.files import (
    bytes_digest,
    digest,
    file_digest,
    locked,
    read_record_or_empty,
    replacing,
    write_record,
)
from foldstack.core.fingerprint import file_name, files_now
from foldstack.core.folder import FIRST_STAGE, Folder
from foldstack.core.scripts import ScriptRun
from foldstack.folds.custom import custom_folds, own_fold_file, read_labels
from foldstack.folds.folds import Folds, Split, SplitKind
from foldstack.folds.strategy import (
    SMALL_DATA_FOLDS,
    USUAL_FOLDS,
    compute_folds,
    default_fold_count,
    split_column,
    with_structure,
)

RUN_FIRST_STAGE = "Run `foldstack run` or src/01_folds.py to make them anew"


@dataclass(frozen=True)
class FoldRecord:
    """oof/folds.json: how the fold file was made."""

    data_key: str
    settings: str
    split: str
    kind: str
    column: str | None
    reason: str
    file: str  # its digest, which tells whether it has been edited since

    @classmethod
    def of(cls, fold_file: Path) -> "FoldRecord | None":
        """None when the file was not made here, or has been edited since."""
        stored = read_record_or_empty(_record_path(fold_file))
        try:
            record = cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
            return record if record.file == file_digest(fold_file) else None
        except (OSError, TypeError):
            return None


def ensure_folds(competition: Competition) -> Folds:
    """The folds on disk. When there are none, or ours may be damaged, the first stage makes them."""
    folder = competition.folder
    with not_recording(), _lock(folder):
        record = FoldRecord.of(folder.folds)
        is_by_hand = folder.folds.exists() and not _record_path(folder.folds).exists()
        folds = _read(competition, record) if record or is_by_hand else None
    if folds is None:
        return first_stage(competition)
    if record and record.settings not in _accepted_settings(competition):
        say(f"The folds were made under other settings, and are kept. {RUN_FIRST_STAGE}.")
    return folds


def first_stage(competition: Competition) -> Folds:
    """Run the script that calls `make_folds`."""
    path = competition.folder.script(FIRST_STAGE)
    assert path is not None
    run = ScriptRun(competition.folder, path, "make_folds")
    folds = run.serve(lambda arguments: update_folds(competition, arguments["split"]))
    return folds or update_folds(competition, None)  # it may have written a fold file of its own


def update_folds(competition: Competition, split: Split | None) -> Folds:
    """The folds that the data, the settings and the split call for. Prints them in one line."""
    if not isinstance(split, Split | None):
        raise InputError(f"make_folds was given {split!r}. Give it a Split, such as Split(SplitKind.TIME).")
    with not_recording(), _lock(competition.folder):
        folds = _update(competition, split or Split())
    say(folds.describe())
    return folds


def wanted_folds(competition: Competition, split: Split) -> Folds:
    """Computed, or read from the file that the settings name. Nothing is written."""
    if not isinstance(count := competition.settings.folds, str):
        return compute_folds(competition, split, count or default_fold_count(competition, split))
    path = own_fold_file(competition)
    return custom_folds(competition, read_labels(competition, path), f"they come from {path.name}")


def _update(competition: Competition, split: Split) -> Folds:
    folder, record = competition.folder, FoldRecord.of(competition.folder.folds)
    accepted = _accepted_settings(competition)

    def is_wanted(record: FoldRecord) -> bool:
        return (record.data_key, record.split) == (competition.key, str(split.kind)) and record.settings in accepted

    if record and is_wanted(record):
        return _read(competition, record)
    names_a_file = isinstance(competition.settings.folds, str) and own_fold_file(competition) != folder.folds
    if record is None and folder.folds.exists() and not names_a_file and not _is_ours_but_damaged(competition, split):
        _record_path(folder.folds).unlink(missing_ok=True)
        return _read(competition, None)

    # Earlier folds come back as they were, even if a later release would make them in another way.
    for earlier in sorted(folder.history.glob("folds-*.csv"), reverse=True):
        if (record := FoldRecord.of(earlier)) and is_wanted(record):
            _write(folder, earlier.read_bytes(), record)
            return _read(competition, record)

    folds = wanted_folds(competition, split)
    content = _file_content(competition, folds)
    count = competition.settings.folds or max(folds.count, USUAL_FOLDS)
    inputs = {"data_key": competition.key, "settings": _settings_key(competition, count), "split": str(split.kind)}
    record = FoldRecord(**inputs, kind=folds.kind, column=folds.column, reason=folds.reason, file=bytes_digest(content))
    _write(folder, content, record)
    return _cached(competition, lambda: folds)


def _is_ours_but_damaged(competition: Competition, split: Split) -> bool:
    """Whether the file, which no record vouches for, is what we would write or a piece of that."""
    path = competition.folder.folds
    if not _record_path(path).exists() or isinstance(competition.settings.folds, str):
        return False
    content = path.read_bytes()
    try:
        read_labels(competition, path)
    except InputError:
        content = content.partition(b"\0")[0]
    return _file_content(competition, wanted_folds(competition, split)).startswith(content)


def _accepted_settings(competition: Competition) -> list[str]:
    """Without a count in the settings, a folder keeps the default count that it started with."""
    given = competition.settings.folds
    return [_settings_key(competition, count) for count in ([given] if given else [USUAL_FOLDS, SMALL_DATA_FOLDS])]


def _settings_key(competition: Competition, folds: int | str) -> str:
    settings = competition.settings
    own = file_digest(own_fold_file(competition)) if isinstance(folds, str) else folds
    # The data's key does not cover a group or time column that only train has.
    values = [values_digest(column) for column in (competition.group, competition.time)]
    return digest(own, settings.seed, settings.group, settings.time, values)


def _file_content(competition: Competition, folds: Folds) -> bytes:
    table = pd.DataFrame({"id": competition.train_ids, "fold": folds.labels})
    return csv_bytes(table.set_axis([competition.id_column, "fold"], axis=1))


def _write(folder: Folder, content: bytes, record: FoldRecord) -> None:
    if folder.folds.exists() and folder.folds.read_bytes() != content:
        earlier = folder.history / f"folds-{time.strftime('%Y%m%d-%H%M%S')}-{file_digest(folder.folds)[:6]}.csv"
        earlier.parent.mkdir(exist_ok=True)
        if its_record := FoldRecord.of(folder.folds):
            write_record(_record_path(earlier), asdict(its_record))
        folder.folds.replace(earlier)
        say(f"The folds have changed. The earlier ones are in {earlier.relative_to(folder.root)}.")
    # The record lands first, so that a crash never leaves a file of ours that looks hand-written.
    with replacing(folder.folds) as draft:
        draft.write_bytes(content)
        write_record(_record_path(folder.folds), asdict(record))


def _read(competition: Competition, record: FoldRecord | None) -> Folds:
    return _cached(competition, lambda: _parse(competition, record))


def _parse(competition: Competition, record: FoldRecord | None) -> Folds:
    path = competition.folder.folds
    if record is None:
        reason = "oof/folds.csv is your own (delete it to have them made)"
        return custom_folds(competition, read_labels(competition, path), reason)
    try:
        labels = read_labels(competition, path)
    except InputError:
        raise InputError(f"{path} was made for other training rows. {RUN_FIRST_STAGE}.") from None
    if record.column is not None and split_column(competition, record.column) is None:
        raise InputError(f"{path} was made by {record.column!r}, which is gone. {RUN_FIRST_STAGE}.")
    return with_structure(competition, labels, SplitKind(record.kind), record.column, record.reason)


def _cached(competition: Competition, compute: Callable[[], Folds]) -> Folds:
    """The fold file's folds with their key, computed only when the file or the input has changed."""
    folder, metric = competition.folder, competition.metric
    own_files = [file_name(folder, path) for path in (folder.folds, _record_path(folder.folds))]
    inputs = competition.inputs.with_files(files_now(folder, own_files))
    inputs, folds = cached_with_fingerprint(folder, folder.cache / "folds.bin", inputs, lambda: _with_key(compute()))
    remember_keys(folder, inputs, Keys(competition.key, folds.key, metric.name, metric.key, metric.greater_is_better))
    return folds


def _with_key(folds: Folds) -> Folds:
    parts = [values_digest(part) for part in (folds.labels, folds.groups, folds.times)]
    return replace(folds, key=digest(folds.kind, parts))


def _record_path(fold_file: Path) -> Path:
    return fold_file.with_suffix(".json")


def _lock(folder: Folder) -> AbstractContextManager[None]:
    return locked(folder.oof / ".folds.lock")
