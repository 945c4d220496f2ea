"""Format 1's JSON records, in today's terms. Standard library only."""

import ast
from contextlib import suppress
from dataclasses import asdict
from glob import escape
from pathlib import Path
from typing import Any

from foldstack.competition.settings import read_settings
from foldstack.core.files import digest, ends_like_parquet, file_digest, read_record_or_empty
from foldstack.core.fingerprint import GLOB, SCRIPT, Files, Fingerprint, file_path, files_now, present_digest
from foldstack.core.folder import NUMBERED, Folder, script_name
from foldstack.store.records import MODELS_DIRECTORY, PREDICTION_FILES, RECORD_FILE, RunRecord, Variant, model_key

OUTDATED = "outdated"  # stands for an input that is no longer what the record says, and so has no digest of today's


def upgrade_run_record(folder: Folder, path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """A result's run.json in the present format. It may be written back once the result proves to be current."""
    if "inputs" in stored:
        return stored
    variant = Variant(**stored["variant"])
    values = {
        "data": stored["data_key"],
        "folds": stored["folds_key"],
        "seed": _seed(folder, stored),
        "model": model_key(stored["family"], stored["parameters"], variant),
    }
    files = _source_files(folder, stored)
    for parent, identity in stored.get("parents", {}).items():
        files |= _parent_files(folder, parent, identity)
    outputs = {name: _parquet_checksum(path / name) for name in PREDICTION_FILES}
    outputs |= {f"{MODELS_DIRECTORY}/{number:03}.bin": "" for number in range(stored["kept_models"])}
    if stored["fingerprint"] == "prior":  # the target's mean, which stood in when no model finished
        files["the stand-in for a model"] = OUTDATED
    upgraded = {"inputs": {"values": values, "files": files}, "outputs": outputs, "base_name": _base_name(stored)}
    return {"features_key": ""} | stored | upgraded


def is_own_format_1_result(folder: Folder, record: RunRecord) -> bool:
    """Format 1 kept no note of what was trained here. A result without its script stays in the stack, as then."""
    is_format_1 = record.fingerprint != record.inputs.key
    scripts = [name for name in record.inputs.files if name.startswith(SCRIPT)]
    return is_format_1 and all(file_path(folder, name) for name in scripts)


def _seed(folder: Folder, stored: dict[str, Any]) -> str:
    """The seed was only one part of the old fingerprint, so the present one is tried in it."""
    seed = read_settings(folder).seed
    shared = stored["data_key"], stored["folds_key"], seed
    model = stored["family"], stored["parameters"], stored["variant"]
    matches = digest(shared, stored["sources"], None, model, stored.get("parents")) == stored["fingerprint"]
    return str(seed) if matches or not stored["script"] else OUTDATED


def _source_files(folder: Folder, stored: dict[str, Any]) -> Files:
    files: Files = {}
    for old_name, old_digest in stored["sources"].items():
        if old_name != "the script":
            name = old_name if old_name.startswith("input/") else f"src/{old_name}"
        elif NUMBERED.fullmatch(stored["script"]):
            name = SCRIPT + script_name(Path(stored["script"]))
        elif (folder.src / stored["script"]).exists():
            name = f"src/{stored['script']}"
        else:  # it lay outside src/, where no script is watched
            continue
        is_unchanged = _old_digest(folder, name) == old_digest
        files[name] = present_digest(folder, name) if is_unchanged else OUTDATED
    return files


def _old_digest(folder: Folder, name: str) -> str | None:
    path = file_path(folder, name)
    if path is None or not path.is_file():
        return None
    if name.startswith("input/"):
        return present_digest(folder, name)
    with suppress(SyntaxError):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
                node.body = node.body[1:]
        return digest(ast.unparse(tree))
    return file_digest(path)


def _parent_files(folder: Folder, parent: str, old_identity: str | None) -> Files:
    path = folder.oof / parent
    if (path / RECORD_FILE).exists():
        identity = read_record_or_empty(path / RECORD_FILE).get("fingerprint")
    else:
        identity = digest([file_digest(file) for file in sorted(path.glob("*.*")) if file.is_file()])
    files = files_now(folder, (f"{GLOB}oof/{escape(parent)}/{part}.*" for part in ("oof", "test")))
    return files if identity == old_identity else dict.fromkeys(files, OUTDATED)


def _parquet_checksum(path: Path) -> str:
    """None was kept, so a file only has to end as Parquet does. An empty checksum is not compared."""
    return "" if ends_like_parquet(path) else OUTDATED


def _base_name(stored: dict[str, Any]) -> str:
    name: str = stored["name"]
    if not stored["derived"]:
        return name
    by_script = script_name(Path(stored["script"] or ""))
    return by_script if name.startswith(f"{by_script}-") else name.partition("-")[0]


def upgrade_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """oof/plan.json named each model by its script. Its budget counts as spent on other fingerprints than today's."""
    for entry in stored.get("models", {}).values():
        if "script" in entry:
            entry["base_name"] = entry.pop("script")
    return stored


def format_1_fingerprint(folder: Folder, inputs: Fingerprint, family: str, parameters: dict[str, Any]) -> str:
    """What format 1 called a script with these inputs. Its studies are named after that."""
    sources = {}
    for name in inputs.files:
        if name.startswith((SCRIPT, "src/", "input/")):
            old_name = "the script" if name.startswith(SCRIPT) else name.removeprefix("src/")
            sources[old_name] = _old_digest(folder, name)
    shared = inputs.values["data"], inputs.values["folds"], int(inputs.values["seed"])
    return digest(shared, sources, None, (family, parameters, asdict(Variant())), {})
