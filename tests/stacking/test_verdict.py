import pytest

from foldstack.stacking.summary import verdict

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
    assert words in verdict(RECORD | changes)
