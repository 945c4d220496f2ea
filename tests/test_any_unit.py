"""From the input files to the submission, the unit and offset of a column leave the ranking as it was."""

import numpy as np
import pandas as pd
import pytest
from helpers import rows
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from models.fitting import Problem

from foldstack import save_predictions, stack
from foldstack.features.dataset import FoldSpec
from foldstack.models import KNN, MLP, ExtraTrees, LightGBM, Linear, XGBoost

MODELS = {
    "lgbm": LightGBM(n_estimators=60, learning_rate=0.1),
    "xgb": XGBoost(n_estimators=60, learning_rate=0.1),
    "forest": ExtraTrees(n_estimators=15),
    "linear": Linear(),
    "mlp": MLP(hidden=(16,), epochs=4),
    "knn": KNN(),
}


def table():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 40, 700)
    made = rows(700).assign(x2=lambda t: np.exp(t.x2), shop=[f"s{number}" for number in shop])
    return made.assign(y=made.x1 + np.log(made.x2) + rng.normal(size=40)[shop] + 0.5 * rng.normal(size=700))


def predicted(folder, table):
    """Each model's test predictions, and the submission's."""
    problem, predictions = Problem.of(folder, table, "rmse"), {}
    for name, model in MODELS.items():
        results = [problem.fit(model, fold) for fold in range(3)]
        oof = np.empty_like(problem.data.y)
        for fold, result in enumerate(results):
            oof[problem.data.split(FoldSpec(fold))[1]] = result.valid
        predictions[name] = np.mean([result.test for result in results], axis=0)[:, 0]
        save_predictions(name, oof, predictions[name], folder)
    stack(trials=1, folder=folder)
    return pd.DataFrame(predictions).assign(submission=pd.read_csv(folder / "submissions/submission.csv").y)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return predicted(tmp_path_factory.mktemp("reference"), table())


@settings(max_examples=3, phases=[Phase.explicit, Phase.generate])
@given(
    column=st.sampled_from(["y", "x1", "x2"]),
    unit=st.integers(-12, 12).map(lambda exponent: 3.7 * 10.0**exponent),
    offset=st.sampled_from([0, -7, 300, 1.7e8]),
)
@example(column="y", unit=10, offset=1.7e8)
@example(column="x1", unit=10, offset=1.7e8)
@example(column="x2", unit=1e-11, offset=-7)
def test_the_ranking_of_test_predictions_stays(tmp_path_factory, reference, column, unit, offset):
    changed = table()
    changed[column] = (changed[column] + offset) * unit
    agreement = predicted(tmp_path_factory.mktemp("changed"), changed).corrwith(reference, method="spearman")
    # An offset can move the boosters' bins: LightGBM has an edge at 0, and float32 may merge two close values.
    assert (agreement[["lgbm", "xgb", "submission"]] > 0.995).all(), agreement
    assert (agreement.drop(["lgbm", "xgb", "submission"]) > 0.9999).all(), agreement
