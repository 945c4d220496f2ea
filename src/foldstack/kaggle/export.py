"""Writing the folder that `kaggle push` uploads."""

import json
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foldstack.core import serialization
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import FORMAT, digest, file_digest, read_record, replacing, write_bytes, write_record
from foldstack.core.folder import Folder
from foldstack.kaggle.code_file import code_file
from foldstack.kaggle.runtime import KernelConfig
from foldstack.kaggle.submitting import current_submission
from foldstack.stacking.fitted import load_stack
from foldstack.store.migration import fitted_state
from foldstack.store.records import FUNCTIONS_FILE, PREDICTION_FILES, RECORD_FILE
from foldstack.store.submissions import is_stack_script_unchanged
from foldstack.training.datasets import SharedFeatures, dataset_path
from foldstack.training.saved_models import SavedModel, saved_models

MAX_SLUG_LENGTH = 50
FUNCTION_FILES = (FUNCTIONS_FILE, fitted_state.FEATURE_FUNCTION_FILE)
GPU = "NvidiaTeslaT4"
# `push` tells by these two that a dataset on Kaggle is ours, so they must never change.
ARCHIVE_NAME = re.compile(r"models-[0-9a-f]{16}\.bin")
DATASET_SUBTITLE = "Fitted models, uploaded by foldstack"


@dataclass(frozen=True)
class ExportFolder:
    """Every path inside an exported kernel's folder."""

    root: Path

    @property
    def code(self) -> Path:
        return self.root / "kernel.py"

    @property
    def metadata(self) -> Path:
        return self.root / "kernel-metadata.json"

    @property
    def dataset(self) -> Path:
        return self.root / "models"

    @property
    def dataset_metadata(self) -> Path:
        return self.dataset / "dataset-metadata.json"

    @property
    def record(self) -> Path:
        """The local submission at the time of export, and the kernel's version once it is pushed."""
        return self.root / ".foldstack.json"

    def archives(self) -> list[Path]:
        return list(self.dataset.glob("models-*.bin"))

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            raise InputError(f"{self.root} holds no exported kernel. Make one with `foldstack kaggle export`.")
        return read_record(self.record)


def export(folder: Folder, out: ExportFolder, config: KernelConfig, owner: str, name: str, inference: bool) -> None:
    """Write a private kernel with no internet.

    Args:
        folder: the competition's.
        out: where to write it.
        config: the competition, and how the kernel runs.
        owner: the Kaggle user.
        name: the start of the kernel's and the dataset's names on Kaggle.
        inference: predict with the saved models, which become a dataset, instead of training.
    """
    if out.root.is_relative_to(folder.src) or out.root.is_relative_to(folder.input):
        raise InputError(f"--out {out.root} lies inside the files that foldstack reads. Try --out kernel.")
    if not out.record.exists() and any(path.exists() for path in (out.code, out.metadata, out.dataset)):
        raise InputError(f"{out.root} holds a kernel or models that foldstack did not write. Choose another --out.")
    submission = current_submission(folder) if inference or folder.submission_record.exists() else None
    model_files = _model_files(folder) if inference else []
    if inference:
        # Named by content: a kernel that starts before Kaggle has the new version cannot use the old one.
        archive = f"models-{digest(*map(file_digest, model_files))}.bin"
        config = replace(config, models_dataset=f"{owner}/{_slug(name, 'models')}", models_archive=archive)
    code = code_file(folder, config)
    kernel = f"{owner}/{_slug(name, 'inference' if inference else 'foldstack')}"

    write_record(out.record, {"competition": config.competition, "submission": submission, "version": None})
    write_bytes(out.code, code)
    _write_json(out.metadata, _kernel_metadata(kernel, out, config))
    for earlier in (*out.archives(), out.dataset_metadata):
        earlier.unlink(missing_ok=True)
    if config.models_dataset:
        _write_dataset(folder, out, model_files, config.models_dataset, config.models_archive)
    say(f"Wrote the private kernel {kernel} ({len(code) // 1000} kB) to {out.root}. Nothing was uploaded.")


def _slug(name: str, suffix: str) -> str:
    stem = name.lower().replace("_", "-")[: MAX_SLUG_LENGTH - len(suffix) - 1]
    words = [word for word in stem.split("-") if word]
    return "-".join([*words, suffix])


def _title(reference: str) -> str:
    """Kaggle makes the slug of owner/slug from the title."""
    return reference.partition("/")[2].replace("-", " ")


def _kernel_metadata(kernel: str, out: ExportFolder, config: KernelConfig) -> dict[str, Any]:
    on_gpu = "--device=cuda" in config.options
    metadata: dict[str, Any] = {
        "id": kernel,
        "title": _title(kernel),
        "code_file": out.code.name,
        "language": "python",
        "kernel_type": "script",
        "is_private": True,
        "enable_internet": False,  # the CLI takes a missing key for true
        "enable_gpu": on_gpu,
        "competition_sources": [config.competition],
        "dataset_sources": list(config.datasets),
    }
    if config.models_dataset:
        metadata["dataset_sources"].append(config.models_dataset)
    if on_gpu:
        metadata["machine_shape"] = GPU
    return metadata


def _model_files(folder: Folder) -> list[Path]:
    """What `foldstack predict` reads, for only the models that the stack uses."""
    stack = load_stack(folder)
    models = saved_models(folder, stack.needs)
    # A pickled function can crash another version of Python.
    if stack.postprocess and not is_stack_script_unchanged(folder):
        raise InputError(
            "The kernel takes the stack's postprocess function from its script, and this stack was not made by "
            "the script as it is now. Pass the function to stack() in src/90_stack.py, and run `foldstack stack`."
        )
    files = {folder.fitted_stack, folder.submission_record}
    for saved in models:
        features = dataset_path(folder, saved.record.features_key)
        if not features.exists():
            raise InputError(f"{features} is gone. Delete {saved.path}, and `foldstack run` trains it again.")
        _upgrade(folder, saved, features)
        files |= {saved.path / RECORD_FILE, features, *saved.model_files}
        files |= {saved.path / name for name in FUNCTION_FILES if (saved.path / name).exists()}
        files |= {folder.oof / parent / name for parent in saved.record.parents for name in PREDICTION_FILES}
    _warn_about_pickles(folder, models)
    return sorted(files)


def _upgrade(folder: Folder, saved: SavedModel, features: Path) -> None:
    """Convert format 1 here, since that needs the Python and the libraries that wrote it."""
    if any(map(fitted_state.is_format_1, [features, *saved.model_files])):
        saved.read_models(folder, fitted_state.read_dataset(features), SharedFeatures(folder).generators(()))
    if read_record(saved.path / RECORD_FILE).get("format") != FORMAT:
        write_record(saved.path / RECORD_FILE, saved.record.to_dict())


def _warn_about_pickles(folder: Folder, models: list[SavedModel]) -> None:
    """Everything else is stored as data, which loads under Kaggle's library versions."""
    pickled = [saved for saved in models if _holds_pickle(saved.model_files[0]) or _has_pickled_functions(saved)]
    names = [saved.name for saved in pickled]
    if _holds_pickle(folder.fitted_stack):
        names.append("the stack's meta-model")
    if not names:
        return
    versions = {f"{name} {version}" for saved in pickled or models for name, version in saved.record.versions.items()}
    say(f"Saved as pickles, which may load only under the versions that wrote them: {', '.join(names)}.")
    say(f"Those are {', '.join(sorted(versions))}. Unless they are Kaggle's, before you export again:")
    if pickled:
        excluded = json.dumps([saved.name for saved in pickled])
        say(f"- add exclude = {excluded} to competition.toml, and run `foldstack stack`; or")
    say("- train under Python 3.12 with requirements-kaggle.txt, as docs/kaggle.md shows")


def _holds_pickle(path: Path) -> bool:
    try:
        serialization.loads(path.read_bytes(), allow_pickle=False)
    except serialization.UnreadableError:
        return True
    return False


def _has_pickled_functions(saved: SavedModel) -> bool:
    """Its own feature functions, unless a script in the kernel defines them again."""
    has_script = saved.record.script is not None and saved.record.name == saved.name
    return not has_script and any((saved.path / name).exists() for name in FUNCTION_FILES)


def _write_dataset(folder: Folder, out: ExportFolder, files: list[Path], dataset: str, archive: str) -> None:
    # One file, and not called .zip: the CLI skips folders, and Kaggle unpacks what it knows for an archive.
    with replacing(out.dataset / archive) as path, zipfile.ZipFile(path, "w", strict_timestamps=False) as packed:
        for file in files:
            packed.write(file, file.relative_to(folder.root))
    names = {"id": dataset, "title": _title(dataset), "subtitle": DATASET_SUBTITLE}
    _write_json(out.dataset_metadata, names | {"licenses": [{"name": "unknown"}]})
    say(f"Packed {(out.dataset / archive).stat().st_size / 1e6:.1f} MB of models as the private dataset {dataset}.")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, f"{json.dumps(content, indent=2)}\n".encode())
