"""Forecasts and baselines, from the files to the predictions."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack import InputError, load_competition, train
from foldstack.features.dataset import ALL_ROWS, FoldSpec, build_dataset
from foldstack.features.fold_table import fold_table
from foldstack.features.generators.custom import custom_generators
from foldstack.features.generators.lags import without_vanishing_columns
from foldstack.folds.fold_file import ensure_folds
from foldstack.metrics.losses import Loss
from foldstack.models import ExponentialSmoothing, GlobalBooster, LightGBM, Linear, SeasonalNaive, View, as_model
from foldstack.parallel.jobs import WorkerContext
from foldstack.report.data_checks import check_columns
from foldstack.store.feature_samples import FeatureSample
from foldstack.training.fit import FitSpec, fit_fold

MANUAL = Path(__file__).parents[2] / "docs/forecasting.md"


def sales(days=200):
    """Shops of very different sizes that grow, with a weekly season."""
    table = pd.DataFrame({"day": range(days)}).merge(pd.DataFrame({"shop": list("abcd")}), how="cross")
    size = table.shop.map({"a": 10, "b": 50, "c": 200, "d": 1000})
    noise = np.random.default_rng(0).normal(1, 0.02, len(table))
    y = size * (1 + table.day / 50) * np.where(table.day % 7 > 4, 1.5, 1) * noise
    date = pd.Timestamp("2023-01-02") + pd.to_timedelta(table.day, "D")
    return pd.DataFrame({"id": table.index, "date": date, "shop": table.shop, "y": y})


def dataset_of(contest, train_rows, test, sample=None, metric="mae"):
    contest.write(train_rows, test, sample)
    competition = load_competition(contest.folder, metric=metric)
    frame = pd.concat([competition.train, competition.test], ignore_index=True)
    return build_dataset("key", competition, ensure_folds(competition), frame, True)


def predictions_of(model, data, tmp_path):
    spec = FitSpec(model, FoldSpec(ALL_ROWS), range(1), iterations=[60] * data.y.shape[1])
    return data.transform.inverse(fit_fold(WorkerContext(1, "cpu", tmp_path / "scratch", print), data, spec).test)


@pytest.mark.parametrize("metric", ["mae", "rmsle"])
@pytest.mark.parametrize("model", [LightGBM(), GlobalBooster(), ExponentialSmoothing()], ids=type)
def test_models_follow_a_trend_beyond_the_training_range(contest, tmp_path, model, metric):
    train_rows, test = split(sales(), 112)
    data = dataset_of(contest, train_rows, test, metric=metric)

    def error(model):
        return np.abs(predictions_of(model, data, tmp_path)[:, 0] / test.y - 1).mean()

    assert error(model) < 0.75 * error(SeasonalNaive())


def test_a_folds_features_and_baseline_ignore_its_validation_targets(contest):
    data = dataset_of(contest, *split(sales(), 56))
    generators = custom_generators({"add_lag_features": lambda rows, history: {"mine": history.lag(1)}})

    def features():
        table = fold_table(data, FoldSpec(2), View.ENCODED, generators, baseline=LightGBM().baseline)
        baseline = table.baseline_values
        columns = [table.take(np.arange(data.row_count)), baseline.offsets, baseline.shocks, baseline.weights]
        return np.column_stack(columns)

    before = features()
    data.y[data.folds.labels >= 2] *= 5
    assert np.array_equal(before, features(), equal_nan=True)
    data.y[data.folds.labels == 1] *= 5
    assert not np.array_equal(before, features(), equal_nan=True)


def weekly_sales_with_dips(*years):
    """Five years of 12 shops. In these years, all lose a third for ten weeks."""
    table = pd.DataFrame({"week": range(260)}).merge(pd.DataFrame({"shop": list("abcdefghijkl")}), how="cross")
    in_dip = (table.week // 52).isin(years) & (table.week % 52).between(12, 21)
    noise = np.random.default_rng(0).normal(0, 2, len(table))
    y = 100 + 10 * np.sin(table.week * np.pi / 26) - 33 * in_dip + noise
    date = pd.Timestamp("2017-01-02") + pd.to_timedelta(7 * table.week, "D")
    return pd.DataFrame({"id": table.index, "date": date, "shop": table.shop, "closed": 1.0 * in_dip, "y": y})


@pytest.mark.parametrize("model", [LightGBM(), GlobalBooster()], ids=type)
@pytest.mark.parametrize(
    ("years", "columns"),
    [((3,), []), ((0, 1, 2, 3, 4), []), ((2, 4), ["closed"])],
    ids=["last year only", "every year", "with a covariate"],
)
def test_a_shock_is_repeated_only_if_it_is_seasonal_or_a_column_says_so(contest, tmp_path, model, years, columns):
    train_rows, test = split(weekly_sales_with_dips(*years)[["id", "date", "shop", *columns, "y"]], 52 * 12)
    errors = predictions_of(model, dataset_of(contest, train_rows, test), tmp_path)[:, 0] - test.y
    assert abs(errors[12 * 12 : 22 * 12].mean()) < 33 / 3


def test_a_quantile_is_learnt_with_the_shocks(contest):
    data = dataset_of(contest, *split(weekly_sales_with_dips(3).drop(columns="closed"), 52 * 12))

    def shocks(data):
        return fold_table(data, FoldSpec(ALL_ROWS), View.PLAIN, baseline=LightGBM().baseline).baseline_values.shocks

    assert shocks(data).min() < -20 and not shocks(replace(data, loss=Loss.QUANTILE)).any()


def test_several_targets_a_new_series_and_missing_steps(contest, tmp_path):
    table = sales().assign(returns=lambda t: t.y / 10 - 20)
    train_rows, test = split(table, 56)
    train_rows = train_rows[(train_rows.shop != "b") & (train_rows.id % 11 > 0)]
    data = dataset_of(contest, train_rows, test.drop(columns="returns"), test[["id", "y", "returns"]])
    predictions = predictions_of(LightGBM(), data, tmp_path)
    is_known = (test.shop != "b").to_numpy()
    errors = np.abs(predictions - test[["y", "returns"]].to_numpy())[is_known].mean(axis=0)
    assert (errors < [150, 15]).all() and (predictions[~is_known, 0] > 0).all()


def test_a_fold_trains_only_on_extra_rows_that_come_before_it(contest):
    table = sales().assign(year=lambda t: t.date.dt.year, month=lambda t: t.date.dt.month, day=lambda t: t.date.dt.day)
    train_rows, test = split(table.drop(columns="date"), 56)
    contest.write(train_rows, test)
    train_rows[::7].assign(shop="e").to_csv(contest.folder / "input/more.csv", index=False)
    competition = load_competition(contest.folder, metric="mae", extra="more.csv")
    frame = pd.concat([competition.train, competition.extra, competition.test], ignore_index=True)
    data = build_dataset("key", competition, ensure_folds(competition), frame, False)
    training, validation = data.split(FoldSpec(0))
    assert training.max() >= data.train_count
    assert data.timeline.steps[training].max() < data.timeline.steps[validation].min()


def test_a_target_that_only_its_covariates_explain_gets_no_baseline(contest, tmp_path):
    table = rows(600).assign(date=pd.date_range("2020-01-01", periods=600), y=lambda t: 3 * t.x1)
    train_rows, test = split(table, 50)
    predictions = predictions_of(Linear(), dataset_of(contest, train_rows, test, metric="rmse"), tmp_path)
    assert np.abs(predictions[:, 0] - test.y).mean() < 0.3


def test_a_model_that_needs_the_target_itself_gets_it(contest, tmp_path):
    train_rows, test = split(sales(), 56)
    data = dataset_of(contest, train_rows, test)

    def geometric_mean(x, y, x_new):
        assert list(x) == ["date", "shop"]
        return x_new.shop.map(np.exp(pd.Series(np.log(y)).groupby(x.shop).mean()))

    for model in (LightGBM(objective="tweedie"), as_model(geometric_mean, View.RAW)):
        assert np.corrcoef(predictions_of(model, data, tmp_path)[:, 0], test.y)[0, 1] > 0.9


def test_the_report_takes_the_name_of_a_series_for_no_leak(contest):
    table = sales().assign(y=lambda t: 1000.0 * (t.id % 4), hint=lambda t: t.y + 0.5)
    contest.write(*split(table, 56))
    competition = load_competition(contest.folder, metric="mae")
    sample = FeatureSample(np.arange(len(competition.train)), pd.concat([competition.train, competition.test]))
    checks = check_columns(sample, competition.y, competition.target.task, ensure_folds(competition))
    assert list(checks.leaks) == ["hint"]


def test_a_lag_that_test_lacks_is_named_and_left_out(contest, capsys):
    contest.write(*split(sales(), 56))
    competition = load_competition(contest.folder, metric="mae")
    frame = pd.concat([competition.train, competition.test], ignore_index=True)
    y = pd.Series(competition.y[:, 0]).reindex(frame.index)
    frame = frame.assign(yesterday=y.shift(4), fortnight=y.shift(56))
    assert list(without_vanishing_columns(frame, competition, ensure_folds(competition))) == [
        "date",
        "shop",
        "fortnight",
    ]
    said = capsys.readouterr()
    assert "'yesterday'" in said.out + said.err


def test_the_manuals_examples_train_stack_and_predict(contest):
    train_rows, test = split(sales(), 56)
    contest.write(train_rows, test)
    (contest.folder / "src").mkdir()
    for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        (contest.folder / code.splitlines()[0].removeprefix("# ")).write_text(code)
    script = "from foldstack import train\nfrom foldstack.models import *\n"
    (contest.folder / "src/21_smooth.py").write_text(script + "train(ExponentialSmoothing())")
    (contest.folder / "src/22_top.py").write_text(script + "train(LightGBM(), baseline='smooth')")
    done = contest.cli("run", "--metric", "mae", "--folds", "2")
    assert done.returncode == 0, done.stdout + done.stderr

    submission = pd.read_csv(contest.folder / "submissions/submission.csv")
    record = json.loads((contest.folder / "submissions/submission.json").read_text())
    assert record["method"] == "trimmed mean"
    hidden_score = np.abs(submission.y - test.y.to_numpy()).mean()
    assert hidden_score < 0.04 * test.y.mean() and 0.5 < record["cv_score"] / hidden_score < 2

    test.drop(columns="y")[::-3].to_csv(contest.folder / "some.csv", index=False)
    done = contest.cli("predict", "some.csv", "--out", "again.csv")
    assert done.returncode == 0, done.stdout + done.stderr
    assert np.allclose(pd.read_csv(contest.folder / "again.csv").y, submission.y[::-3], rtol=1e-5)


def test_a_baseline_serves_any_numeric_target_and_mistakes_are_refused(contest):
    table = rows().assign(price=lambda t: np.exp(3 * t.x2), y=lambda t: t.price + t.x1)
    contest.write(*split(table))
    load_competition(contest.folder, metric="rmse", folds=2)

    def score(name, baseline):
        return train(LightGBM(), name=name, baseline=baseline, folder=contest.folder, jobs=1)["cv_score"]

    assert score("with", lambda rows: rows["price"]) < 0.5 and score("without", None) > 5
    for baseline, advice in (
        (SeasonalNaive(), "needs a forecast"),
        (3, "Give a function"),
        (lambda rows: [1], "each row"),
    ):
        with pytest.raises(InputError, match=advice):
            score("wrong", baseline)
    assert train(SeasonalNaive(), name="naive", folder=contest.folder) is None
