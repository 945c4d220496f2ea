import pytest

from foldstack.stacking.summary import describe_stack
from foldstack.store.submissions import SubmissionRecord

RECORD = {
    "method": "linear",
    "decision": "predictions as they are",
    "metric": "f1",
    "cv_score": 0.8,
    "models": ["lgbm", "mlp"],
    "best_single": "lgbm",
    "gain": 0.002,
    "gain_error": 0.001,
    "left_out": {},
    "suspicious": [],
    "cut": [],
    "fold_scores": [0.79, 0.81],
    "greater_is_better": True,
    "parameters": {},
    "weights": {"lgbm": 0.6, "mlp": 0.4},
    "model_scores": {"lgbm": 0.798, "mlp": 0.79},
    "seconds": 0.4,
    "created": "2026-01-01T00:00:00+00:00",
    "id": "0123456789abcdef",
    "fingerprint": "fedcba9876543210",
    "format": 1,
}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "submitting predictions as they are. Nested CV f1 0.80000, a gain of 0.00200 ± 0.00100 on the best"),
        ({"gain": -0.002}, ", 0.00200 ± 0.00100 worse than the best single model, lgbm."),
        ({"gain": -0.002, "models": ["lgbm"]}, "Nested CV f1 0.80000."),
        ({"decision": "threshold 0.4"}, "submitting labels by threshold 0.4."),
    ],
)
def test_it_reads_as_a_sentence(changes, words):
    assert words in describe_stack(SubmissionRecord.from_dict(RECORD | changes))
