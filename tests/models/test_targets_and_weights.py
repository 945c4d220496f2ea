"""Units, offsets, gaps, weights and narrow tables must not decide what a model learns."""

import numpy as np
import pandas as pd
import pytest
from fitting import Problem, explained
from helpers import rows
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldstack import models
from foldstack.metrics.losses import Loss, training_loss
from foldstack.models import MLP, FitContext, LightGBM, XGBoost, as_model
from foldstack.models.base import LabelledRows
from foldstack.models.targets import fit_targets, target_groups

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)).astype(np.float32)
Y = X[:, :1] + np.sin(2 * X[:, 1:2]) + RNG.normal(0, 0.5, (300, 1))
QUICK = [
    LightGBM(n_estimators=20),
    XGBoost(n_estimators=20, max_depth=3),
    models.CatBoost(iterations=20, depth=3),
    models.GradientBoosting(max_iter=20),
    MLP(hidden=(8,)),
    models.Linear(C=[0.1, 1]),
    models.GaussianProcess(updates=3),
    models.ExtraTrees(n_estimators=5),
    models.RandomForest(n_estimators=5),
    models.AdaBoost(n_estimators=5, max_depth=2),
    models.Tree(),
    models.KNN(),
    models.SVM(),
]


def name_of(model):
    return type(model).__name__


def fit(model, y, **fields):
    context = FitContext(LabelledRows(X[:200], y[:200]), LabelledRows(X[200:], y[200:]), **fields)
    fitted, result = fit_targets(as_model(model), context, [0], False)
    return fitted.predict(X[200:]), result


@pytest.mark.parametrize("model", QUICK, ids=name_of)
@settings(max_examples=4)
@given(
    st.sampled_from([2.0**-40, 1e-5, 37.0, 1e9]),
    st.sampled_from([0, -3, 1e5]),
    st.sampled_from([Loss.SQUARED, Loss.ABSOLUTE]),
)
def test_predictions_follow_the_unit_and_offset_of_the_target(model, unit, offset, loss):
    expected, predictions = fit(model, Y, loss=loss)[0], fit(model, (Y + offset) * unit, loss=loss)[0]
    assert np.allclose(predictions / unit - offset, expected, atol=1e-4)


@pytest.mark.parametrize("model", [Ridge(), LightGBM(reg_alpha=1), XGBoost(objective="reg:pseudohubererror")])
def test_a_large_offset_is_kept_apart_even_where_the_unit_matters(model):
    assert explained(Y[200:], fit(model, Y + 1.7e9)[0] - 1.7e9) > 0.5


@pytest.mark.parametrize("model", QUICK[:5], ids=name_of)
@pytest.mark.parametrize("loss", [Loss.SQUARED, Loss.ABSOLUTE, Loss.QUANTILE])
def test_a_curve_is_in_the_targets_units(model, loss):
    predictions, result = fit(model, 1000 * Y, loss=loss, quantile=0.9)
    expected = training_loss(loss, 1000 * Y[200:], predictions, quantile=0.9)
    is_root = loss is Loss.SQUARED and name_of(model) in ("XGBoost", "CatBoost")
    assert result.stopping.curve[-1] == pytest.approx(expected**0.5 if is_root else expected, rel=1e-3)


@pytest.mark.parametrize("model", QUICK[:5], ids=name_of)
@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_the_quantile_loss_predicts_that_quantile(model, quantile):
    predictions, _ = fit(model, Y, loss=Loss.QUANTILE, quantile=quantile)
    assert (Y[200:] < predictions).mean() == pytest.approx(quantile, abs=0.17)


@pytest.mark.parametrize(
    "model", [LightGBM(monotone_constraints=[]), LightGBM(linear_tree=True), XGBoost(booster="gblinear")]
)
def test_the_objective_yields_to_an_option_that_needs_the_squared_loss(model):
    assert explained(Y[200:], fit(model, Y, loss=Loss.ABSOLUTE)[0]) > 0.4


def test_targets_share_a_fit_only_if_the_same_rows_have_them():
    y = np.array([[1, np.nan, 2, np.nan], [3, 4, 5, 6]])
    assert target_groups(MLP(), y) == [[0, 2], [1, 3]] and target_groups(LightGBM(), y) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("model", [LightGBM(), MLP(hidden=(32,)), Ridge()], ids=name_of)
def test_a_row_that_lacks_one_target_still_trains_the_others(tmp_path, model):
    table = rows(600).assign(y=lambda t: t.x1, z=lambda t: 100 + t.x2)
    problem = Problem.of(tmp_path, table.assign(z=table.z.where(table.id % 4 == 0)), "rmse", targets=("y", "z"))
    assert len(problem.data.y) == 500
    predictions = problem.fit(model).test
    assert explained(table.y[500:], predictions[:, :1]) > 0.9 and explained(table.z[500:], predictions[:, 1:]) > 0.6


def test_a_fit_ends_when_no_validation_row_has_the_target():
    _, result = fit(LightGBM(), np.where(np.arange(300)[:, None] < 200, Y, np.nan))
    assert result.stopping.iterations == 100 and result.stopping.curve == []


@pytest.mark.parametrize("model", [LightGBM(feature_fraction=0.35), XGBoost(colsample_bytree=0.4)], ids=name_of)
def test_a_booster_learns_how_two_columns_interact(tmp_path, model):
    problem = Problem.of(tmp_path, rows(900).assign(y=lambda t: np.sin(3 * t.x1) * np.sign(t.x2)), "rmse")
    model = as_model(model, models.View.PLAIN)
    assert explained(problem.valid_y(), problem.fit(model).valid) > 0.7
    assert explained(problem.valid_y(), problem.fit(model.changed(min_columns=0)).valid) < 0.2


def piped(final):
    return make_pipeline(StandardScaler(), final)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize(
    ("estimator", "is_reached"),
    [
        (piped(piped(Ridge())), True),
        (GridSearchCV(piped(Ridge()), {"ridge__alpha": [1, 2]}, cv=2), True),
        (piped(GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2)), True),
        (VotingRegressor([("ridge", Ridge())]), True),
        (StackingRegressor([("ridge", Ridge())], cv=2), True),
        (TransformedTargetRegressor(piped(Ridge()), transformer=StandardScaler()), True),
        (TransformedTargetRegressor(), True),
        (VotingRegressor([("ridge", Ridge()), ("near", KNeighborsRegressor())]), False),
        (VotingRegressor([("ridge", piped(Ridge()))]), False),
        (piped(KNeighborsRegressor()), False),
        (models.KNN(), False),
        (lambda x, y, x_new: Ridge().fit(x, y).predict(x_new), False),
        (lambda x, y, x_new, sample_weight: Ridge().fit(x, y, sample_weight).predict(x_new), True),
    ],
    ids=name_of,
)
def test_row_weights_reach_an_estimator_or_a_note_says_that_they_do_not(estimator, is_reached):
    weights = np.resize([0.02, 1.98], len(X))
    y = np.where(weights > 1, X[:, 0], -X[:, 0]).astype(float)
    model = as_model(estimator)
    predictions = model.fit(FitContext(LabelledRows(X, y, weights))).fitted.predict(X)
    assert (explained(X[:, 0], predictions[:, None]) > 0.9) == is_reached
    assert ["weight" in note for note in model.notes(is_weighted=True)] == ([] if is_reached else [True])
    assert model.notes(is_weighted=False) == []


def test_a_function_gets_a_holdout_that_keeps_to_the_groups_and_is_not_the_fold(tmp_path):
    table = rows(600).assign(patient=lambda t: "p" + (t.id // 5).astype(str))
    problem, seen = Problem.of(tmp_path, table, "auc", group="patient"), {}

    def model(x, y, x_new, x_valid, y_valid):
        assert ((x_valid.x1 > 0) == y_valid).all()
        seen.update(train=set(x.patient), holdout=set(x_valid.patient), predicted=set(x_new.patient))
        return (x_new.x1 > 0).astype(float)

    problem.fit(as_model(model, models.View.RAW))
    patients = pd.Series([patient for part in seen.values() for patient in part])
    assert patients.is_unique and len(patients) == 120 and 5 < len(seen["holdout"]) < 12
