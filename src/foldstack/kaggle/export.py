"""Writing the folder that `kaggle push` uploads."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, replacing, write_bytes, write_record
from foldstack.core.folder import Folder
from foldstack.kaggle.code_file import code_file
from foldstack.kaggle.layout import Export
from foldstack.kaggle.runtime import Job
from foldstack.kaggle.submitting import current_submission
from foldstack.stacking.fitted import load_stack
from foldstack.store.results import RECORD
from foldstack.training.datasets import dataset_path
from foldstack.training.saved_models import kept_models
from foldstack.training.saving import KEPT_MODELS

LONGEST_SLUG = 50
GPU = "NvidiaTeslaT4"


def export(folder: Folder, out: Export, owner: str, job: Job, inference: bool) -> None:
    """A private kernel with no internet. For inference it predicts with the kept models instead of training."""
    if out.root.is_relative_to(folder.src) or out.root.is_relative_to(folder.input):
        raise InputError(f"--out {out.root} lies inside the files that foldstack reads. Try --out kernel.")
    if not out.record.exists() and any(path.exists() for path in (out.code, out.metadata, out.dataset)):
        raise InputError(f"{out.root} holds a kernel or models that foldstack did not write. Choose another --out.")
    made_from = current_submission(folder) if inference or folder.submission_record.exists() else None
    model_files = _model_files(folder) if inference else []
    if inference:
        # Named by content: a kernel that starts before Kaggle has the new version cannot use the old one.
        dataset = f"{owner}/{_slug(job.competition, 'models')}"
        archive = f"models-{digest(*map(file_digest, model_files))}.bin"
        job = replace(job, models=(dataset, archive))
    code = code_file(folder, job)

    write_record(out.record, {"competition": job.competition, "submission": made_from, "version": None})
    write_bytes(out.code, code)
    slug = _slug(job.competition, "inference" if inference else "foldstack")
    _write_json(out.metadata, _kernel_metadata(owner, slug, out, job))
    for earlier in out.dataset.glob("models-*.bin"):
        earlier.unlink()
    out.dataset_metadata.unlink(missing_ok=True)
    if job.models:
        _write_dataset(folder, out, model_files, *job.models)
    say(f"Wrote the private kernel {owner}/{slug} ({len(code) // 1000} kB) to {out.root}. Nothing was uploaded.")


def _slug(competition: str, ending: str) -> str:
    stem = competition.lower().replace("_", "-")[: LONGEST_SLUG - len(ending) - 1]
    return "-".join(filter(None, [*stem.split("-"), ending]))


def _kernel_metadata(owner: str, slug: str, out: Export, job: Job) -> dict[str, Any]:
    on_gpu = "--device=cuda" in job.options
    return (
        {
            "id": f"{owner}/{slug}",
            "title": slug.replace("-", " "),
            "code_file": out.code.name,
            "language": "python",
            "kernel_type": "script",
            "is_private": True,
            "enable_internet": False,  # the CLI takes a missing key for true
            "enable_gpu": on_gpu,
            "competition_sources": [job.competition],
            "dataset_sources": [*job.datasets, *(job.models or ())[:1]],
        }
        | ({"machine_shape": GPU} if on_gpu else {})
    )


def _model_files(folder: Folder) -> list[Path]:
    """What `foldstack predict` reads, for only the models that the stack uses."""
    files, versions = {folder.fitted_stack}, set[str]()
    for kept in kept_models(folder, load_stack(folder).needs):
        features = dataset_path(folder, kept.record["features_key"])
        if not features.exists():
            raise InputError(f"{features} is gone. Delete {kept.path}, and `foldstack run` trains it again.")
        models = (path for path in (kept.path / KEPT_MODELS).rglob("*") if path.is_file())
        files |= {kept.path / RECORD, features, *models}
        versions |= {f"{name} {version}" for name, version in kept.record["versions"].items()}
    say(f"The models need the versions that trained them: {', '.join(sorted(versions))}.")
    say("Unless those are Kaggle's, first train them under Python 3.12 with requirements-kaggle.txt.")
    return sorted(files)


def _write_dataset(folder: Folder, out: Export, files: list[Path], dataset: str, archive: str) -> None:
    # One file, and not called .zip: the CLI skips folders, and Kaggle unpacks what it knows for an archive.
    with replacing(out.dataset / archive) as path, zipfile.ZipFile(path, "w", strict_timestamps=False) as packed:
        for file in files:
            packed.write(file, file.relative_to(folder.root))
    title = dataset.split("/")[1].replace("-", " ")
    _write_json(out.dataset_metadata, {"id": dataset, "title": title, "licenses": [{"name": "unknown"}]})
    say(f"Packed {(out.dataset / archive).stat().st_size / 1e6:.1f} MB of models as the private dataset {dataset}.")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, f"{json.dumps(content, indent=2)}\n".encode())
