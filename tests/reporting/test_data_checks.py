import numpy as np
import pandas as pd
import pytest

from foldstack.folds.folds import Folds, SplitKind
from foldstack.metrics.target import Task
from foldstack.report.data_checks import ROW_ORDER, check_columns
from foldstack.store.feature_samples import sample_features


def noise(count, seed, columns=3):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, columns))).add_prefix("x")
    return table.assign(
        name=pd.array([f"{seed}-{row}" for row in range(count)], "string[pyarrow]"),
        city=pd.array(rng.choice([*map(str, range(300)), None], count), "string[pyarrow]"),
        day=pd.to_datetime(rng.integers(0, 900, count), unit="D"),
        empty=np.nan,
    )


def check(train, test, y, task=Task.BINARY, groups=None):
    y = np.asarray(y, float).reshape(len(train), -1)
    folds = Folds(np.arange(len(train)) % 5, SplitKind.STRATIFIED, groups=groups)
    return check_columns(sample_features(train, test), y, task, folds)


TARGETS = {
    Task.BINARY: lambda rng: rng.random(3000) < 0.03,
    Task.MULTICLASS: lambda rng: rng.integers(0, 40, 3000),
    Task.REGRESSION: lambda rng: rng.lognormal(0, 3, 3000),
}


@pytest.mark.parametrize("task", TARGETS)
def test_a_copy_of_the_target_is_marked_and_noise_is_not(task):
    y = TARGETS[task](np.random.default_rng(5))
    checks = check(noise(3000, 0).assign(leak=y * 3.0), noise(1000, 1).assign(leak=y[:1000] * 3.0), y, task)
    assert list(checks.leaks) == ["leak"]
    assert checks.adversarial_auc < 0.56


def test_a_strong_column_that_test_lacks_and_a_sorted_file_are_marked():
    y = np.arange(2000) >= 1000
    after = y + np.random.default_rng(3).normal(0, 0.6, 2000)
    checks = check(noise(2000, 0).assign(after=after), noise(500, 1).assign(after=np.nan), y)
    assert set(checks.leaks) == {"after", ROW_ORDER} and "blank in test" in checks.leaks["after"]


def test_a_group_is_no_leak_when_the_folds_keep_it_together():
    groups = np.random.default_rng(0).integers(0, 100, 2000)
    train, test, y = noise(2000, 0).assign(group=groups * 1.0), noise(500, 1).assign(group=-1.0), groups % 2
    assert "group" in check(train, test, y).leaks
    assert not check(train, test, y, groups=groups).leaks


def test_one_shifted_column_is_found_among_many_and_many_alone_are_no_shift():
    train, test, y = noise(1000, 0, 300), noise(1000, 1, 300), np.arange(1000) % 2
    assert abs(check(train, test, y).adversarial_auc - 0.5) < 0.04
    checks = check(train, test.assign(x7=test.x7 + 2), y)
    assert checks.adversarial_auc > 0.85 and max(checks.column_aucs, key=checks.column_aucs.get) == "x7"


def test_a_single_test_row_is_handled():
    assert 0 <= check(noise(60, 0), noise(1, 1), np.arange(60) % 2).adversarial_auc <= 1


@pytest.mark.parametrize("task", [Task.MULTILABEL, Task.MULTITARGET])
def test_a_leak_is_found_in_a_target_that_some_rows_lack(task):
    rng = np.random.default_rng(2)
    y = rng.integers(0, 2, (2000, 3)).astype(float)
    leak = y[:, 1].copy()
    y[rng.random(2000) < 0.4, 1] = y[:, 2] = np.nan
    checks = check(noise(2000, 0).assign(leak=leak), noise(500, 1).assign(leak=leak[:500]), y, task)
    assert list(checks.leaks) == ["leak"] and np.isfinite(list(checks.target_scores.values())).all()
