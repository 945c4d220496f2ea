"""Records in the stored formats, so that the mirror is tested without training anything."""

from foldstack.core.files import write_record

CREATED = "2027-01-02T10:00:00+00:00"


def save_model(folder, name, score, **changes):
    directory = folder.oof / name
    record = {
        "name": name,
        "script": f"02_{name}.py",
        "metric": "map@3",
        "cv_score": score,
        "fold_scores": [score - 0.01, score + 0.01],
        "parameters": {"learning_rate": score / 10},
        "seconds": 2.5,
        "fingerprint": f"{name}-{score}",
        "created": CREATED,
        "commit": "ab12" * 10,
    }
    write_record(directory / "importances.json", {"importances": {"나이": 0.7, "<b>&": 0.3}})
    write_record(directory / "curves.json", {"curves": [[1 / (step + 1) for step in range(500)]] * 2})
    (directory / "script.py").write_text("model = None\n")
    write_record(directory / "run.json", record | changes)


def trials(count):
    return [{"number": n, "value": 1 / (n + 1), "state": "COMPLETE", "parameters": {"alpha": n}} for n in range(count)]


def save_submission(folder, identity, score):
    record = {
        "id": identity,
        "metric": "map@3",
        "greater_is_better": True,
        "cv_score": score,
        "fold_scores": [score, score],
        "models": ["lgbm", "xgb"],
        "weights": {"lgbm": 0.75, "xgb": 0.25},
        "model_scores": {"lgbm": 0.8, "xgb": 0.7, "teammate": 0.6},
        "method": "weighted mean",
        "trials": trials(40),
        "seconds": 1.0,
        "created": CREATED,
    }
    write_record(folder.earlier_submissions / f"20270102-100000-{identity}.json", record)
    write_record(folder.submission_record, record)
