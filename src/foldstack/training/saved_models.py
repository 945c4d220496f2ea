"""Saved results as models: whether they can still predict, and how they were specified."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.fingerprint import Fingerprint, file_path
from foldstack.core.folder import Folder, script_name
from foldstack.core.user_code import working_in
from foldstack.features.dataset import Dataset
from foldstack.models.base import Model
from foldstack.store.migration import fitted_state
from foldstack.store.pickles import read_pickle
from foldstack.store.records import FUNCTIONS_FILE, UNFITTED_FILE, RunRecord
from foldstack.store.results import parent_of_change, read_run_record
from foldstack.training.model_script import model_script_run
from foldstack.training.saving import versions_of
from foldstack.training.spec import TrainSpec

# Leaving the model out mends these two. It is poor advice after an edit, which may outdate every model.
IS_EXTERNAL = "is external, so there are its predictions but no model"
LACKS_MODELS = "lacks its models (delete its folder in oof/, and `foldstack run` trains it again)"


@dataclass(frozen=True)
class SavedModel:
    name: str
    path: Path
    record: RunRecord
    changed_data_files: list[str]  # side tables, since it was trained

    @property
    def model_files(self) -> list[Path]:
        return [self.path / name for name in self.record.model_files]

    def read_models(self, folder: Folder, data: Dataset, generators: tuple[Any, ...]) -> list[bytes]:
        """The content of its model files. Those of an earlier format are converted, which unpickles them."""
        try:
            with working_in(folder):
                return fitted_state.read_fold_models(self.model_files, data, generators)
        except InputError:
            raise
        except Exception as fault:
            raise self.unusable(fault) from None

    @property
    def other_versions(self) -> list[str]:
        now = versions_of(self.record.versions)
        differing = {name: then for name, then in self.record.versions.items() if then != now[name]}
        return [f"{name} {then} (here: {now[name] or 'none'})" for name, then in differing.items()]

    def unusable(self, fault: Exception | str) -> InputError:
        cause = (str(fault).strip() or repr(fault)).splitlines()[-1]
        fix = f"delete oof/{self.name} and train it again here"
        if self.other_versions:
            fix = f"it was trained with {', '.join(self.other_versions)}, so install those, or {fix}"
        return InputError(f"{self.name} cannot predict ({cause}). To mend it: {fix}. {_how_to_exclude([self.name])}")


def saved_models(folder: Folder, needs: dict[str, str | None]) -> list[SavedModel]:
    """`needs` has the fingerprint of each that the stack was fitted on. Those they build on come too, and first."""
    found: dict[str, SavedModel] = {}
    refusals: dict[str, str] = {}

    def visit(name: str, fingerprint: str | None, needed_by: str) -> None:
        saved = _examine(folder, name, fingerprint)
        if isinstance(saved, str):
            refusals[needed_by] = saved if name == needed_by else f"builds on {name}, which {saved}"
            return
        for parent in saved.record.stack_on:
            visit(parent, None, needed_by)
        found[name] = saved

    for name, fingerprint in needs.items():
        visit(name, fingerprint, name)
    if refusals:
        raise _refusal(refusals)
    return list(found.values())


def _examine(folder: Folder, name: str, fingerprint: str | None) -> SavedModel | str:
    """Or what is wrong with it. The data and the folds may have changed: a saved model needs neither."""
    path = folder.oof / name
    if not path.is_dir():
        return "is no longer in oof/ (`foldstack run` stacks what there is now)"
    record = read_run_record(folder, path)
    if record is None:
        return IS_EXTERNAL
    if fingerprint not in (None, record.fingerprint):
        return "was trained again after the stack was made (`foldstack stack` takes that up)"
    changes = record.inputs.changes(folder, Fingerprint())
    is_copy = record.name != name  # set aside so that it outlives edits to its script
    for change in changes:
        if parent := parent_of_change(change, record):
            return f"was trained on other predictions of {parent} (`foldstack run` trains it again)"
        if change.is_code and not (is_copy and change.name == record.script_input):
            is_ours = (folder.installed / name).exists() or not folder.installed.exists()
            edited = (
                f"was trained before {change.subject} was edited (undo the edit, or `foldstack run` trains it again)"
            )
            return edited if is_ours else IS_EXTERNAL
    saved = SavedModel(name, path, record, [change.subject for change in changes if not change.is_code])
    if not saved.model_files or not all(file.exists() for file in saved.model_files):
        return LACKS_MODELS
    return saved


def _refusal(reasons: dict[str, str]) -> InputError:
    sentences = []
    for reason in dict.fromkeys(reasons.values()):
        first, *others = (name for name in reasons if reasons[name] == reason)
        sentences.append(f"{first} {reason}.")
        if others:
            sentences.append(f"The same goes for {', '.join(others)}.")
    if lost := [name for name, reason in reasons.items() if reason.endswith((IS_EXTERNAL, LACKS_MODELS))]:
        sentences.append(_how_to_exclude(lost))
    return InputError(f"The stack cannot predict new rows: {' '.join(sentences)}")


def _how_to_exclude(names: list[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names)
    them = "it" if len(names) == 1 else "them"
    return f"To stack without {them}, add exclude = [{listed}] to competition.toml and run `foldstack stack`."


def spec_for_refitting(folder: Folder, record: RunRecord, path: Path | None = None) -> TrainSpec | None:
    """What a current result was trained from, so that it can be fitted on other rows. None if that is lost."""
    path = path or folder.oof / record.name
    model = read_pickle(folder, path / UNFITTED_FILE, from_anywhere=False)
    if model is None or (path / FUNCTIONS_FILE).exists():  # its dataset is then known by its script's files
        from_script = spec_from_script(folder, record)
        if from_script:
            return from_script.as_variant(record.name, record.variant)
    return model and _spec_from_pickles(folder, path, record, model, from_anywhere=False)


def spec_for_predicting(folder: Folder, saved: SavedModel) -> TrainSpec:
    """Its features and options. The model in it only names the view."""
    record = saved.record
    model = Model(record.parameters.get("view", "raw").partition("|")[0])
    spec = _spec_from_pickles(folder, saved.path, record, model, from_anywhere=True)
    spec = spec or (spec_from_script(folder, record) if record.name == saved.name else None)
    if spec is None:
        raise saved.unusable("its features function does not load")
    return spec


def _spec_from_pickles(
    folder: Folder, path: Path, record: RunRecord, model: Model, from_anywhere: bool
) -> TrainSpec | None:
    functions = (
        read_pickle(folder, path / FUNCTIONS_FILE, from_anywhere) if (path / FUNCTIONS_FILE).exists() else (None, ())
    )
    if (path / fitted_state.FEATURE_FUNCTION_FILE).exists():
        function = fitted_state.read_feature_function(path, record) if from_anywhere else None
        functions = function and (function, ())
    if functions is None:
        return None
    features, generators = functions
    return TrainSpec(
        record.name,
        model,
        features=features,
        generators=generators,
        drop=tuple(record.drop),
        stack_on=tuple(record.stack_on),
        extra=None if record.extra is None else tuple(record.extra),
        extra_weight=record.extra_weight,
        pseudo=record.pseudo,
        variant=record.variant,
    )


def spec_from_script(folder: Folder, record: RunRecord) -> TrainSpec | None:
    """Runs the script up to the call that made this result. Earlier calls get their saved records."""
    path = file_path(folder, record.script_input) if record.script_input else None
    if path is None or not path.exists():
        return None
    run = model_script_run(folder, path)
    arguments = run.start()
    while arguments is not None:
        name = arguments["name"] or script_name(path)
        if name == record.base_name:
            spec = TrainSpec.from_arguments(arguments, run.module)
            run.stop()
            return spec
        earlier = read_run_record(folder, folder.oof / name)
        arguments = run.resume(earlier and earlier.to_dict())
    return None
