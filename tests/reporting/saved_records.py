"""Records in the stored formats, so that MLflow tracking is tested without training anything."""

import tempfile
from pathlib import Path

from foldstack.core.files import write_record
from foldstack.core.fingerprint import Fingerprint
from foldstack.store.records import PREDICTION_FILES, RunRecord, Variant
from foldstack.store.results import install
from foldstack.store.submissions import SubmissionRecord

CREATED = "2027-01-02T10:00:00+00:00"


def save_model(folder, name, score, **changes):
    inputs = Fingerprint({"seed": "0", "model": f"{name}-{score}"})
    fields = {
        "name": name,
        "script": f"02_{name}.py",
        "base_name": name,
        "family": "LightGBM",
        "metric": "map@3",
        "metric_key": "map@3",
        "cv_score": score,
        "fold_scores": [score - 0.01, score + 0.01],
        "parameters": {"learning_rate": score / 10},
        "seconds": 2.5,
        "tuned": False,
        "stack_on": [],
        "drop": [],
        "variant": Variant(),
        "created": CREATED,
        "commit": "ab12" * 10,
        "versions": {},
        "fingerprint": inputs.key,
        "inputs": inputs,
        "features_key": "",
        "outputs": {},
    }
    folder.oof.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(dir=folder.root))
    overfitting = [0.25 + (step - 299) ** 2 / 1e6 for step in range(500)]
    write_record(directory / "curves.json", {"curves": [overfitting] * 2, "rounds": [300, 300]})
    write_record(directory / "importances.json", {"importances": {"나이": 0.7, "<b>&": 0.3}})
    write_record(directory / "run.json", RunRecord(**fields | changes).to_dict())
    (directory / "script.py").write_text("model = None\n")
    for file in PREDICTION_FILES:
        (directory / file).touch()
    install(folder, name, directory)


def trials(count):
    return [{"number": n, "value": 1 / (n + 1), "state": "COMPLETE", "parameters": {"alpha": n}} for n in range(count)]


def save_submission(folder, identity, score, **changes):
    fields = {
        "id": identity,
        "metric": "map@3",
        "greater_is_better": True,
        "cv_score": score,
        "fold_scores": [score, score],
        "models": ["lgbm", "xgb", "teammate"],
        "weights": {"lgbm": 0.75, "xgb": 0.25, "teammate": 0.0},
        "model_scores": {"lgbm": 0.8, "xgb": 0.7, "teammate": 0.6},
        "best_single": "lgbm",
        "gain": 0.1,
        "gain_error": 0.01,
        "method": "weighted mean",
        "parameters": {},
        "decision": "predictions as they are",
        "trials": [],
        "seconds": 1.0,
        "created": CREATED,
    }
    record = SubmissionRecord(**fields | changes).to_dict()
    write_record(folder.earlier_submissions / f"20270102-100000-{identity}.json", record)
    write_record(folder.submission_record, record)
