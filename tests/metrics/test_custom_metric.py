import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.metrics.builtin import built_in, find_metric
from foldstack.metrics.losses import Loss
from foldstack.metrics.target import Target, Task

VALUE = Target(Task.REGRESSION, ("y",))
Y = np.arange(10.0)[:, None]
WORST = '@metric(like="mae")\ndef score(y_true, y_pred):\n    return abs(y_true - y_pred).max()\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "src").mkdir()

    def write_and_find(source, name="my_metric:score"):
        (tmp_path / "src/my_metric.py").write_text(
            f"import numpy as np\nfrom foldstack.metrics.custom import metric\n{source}"
        )
        return find_metric(name, Folder(tmp_path))

    return write_and_find


@pytest.mark.parametrize("name", ["my_metric:score", "src/my_metric.py:score", "my_metric.py:score"])
def test_a_function_takes_after_the_metric_it_is_like(load, name):
    metric = load(WORST, name)
    assert (metric.name, metric.loss, metric.greater_is_better) == ("my_metric:score", Loss.ABSOLUTE, False)
    assert metric.score(VALUE, Y, 2 * Y) == 9


def test_an_edit_changes_the_key_and_the_score(load):
    first, same, edited = load(WORST), load(WORST), load(WORST.replace("max", "sum"))
    assert first.key == same.key != edited.key
    assert edited.score(VALUE, Y, 2 * Y) == 45


def test_a_neighbouring_module_is_in_the_key_and_travels_by_value(load, tmp_path):
    helper = tmp_path / "src/distances.py"
    source = 'import distances\n@metric(like="mae")\ndef score(y, p):\n    return distances.worst(y, p)'
    helper.write_text("def worst(y, p):\n    return 0")
    before = load(source).key
    helper.write_text("def worst(y, p):\n    return abs(y - p).max()")
    metric = load(source)
    assert metric.key != before
    elsewhere = "import pickle; m, *a = pickle.loads(open(0, 'rb').read()); print(m.score(*a))"
    packed = cloudpickle.dumps((metric, VALUE, Y, 2 * Y))
    assert subprocess.run([sys.executable, "-c", elsewhere], input=packed, capture_output=True).stdout == b"9.0\n"


def test_a_borrowed_direction_is_checked(load):
    closeness = '@metric(like="mae"%s)\ndef score(y, p):\n    return 1 / (1 + abs(y - p).mean())'
    with pytest.raises(InputError, match="greater_is_better=True"):
        load(closeness % "").check(VALUE, Y)
    stated = load(closeness % ", greater_is_better=True")
    stated.check(VALUE, Y)
    assert stated.greater_is_better and stated.score(VALUE, Y, Y + 1) == 0.5


def test_weights_reach_the_function_or_are_refused(load):
    metric = load('@metric(like="mae")\ndef score(y, p, sample_weight):\n    return abs(y - p) @ sample_weight')
    assert metric.score(VALUE, Y, Y + 1) == 10
    assert metric.score(VALUE, Y, Y + 1, np.full(10, 2.0)) == 20
    with pytest.raises(InputError, match="sample_weight"):
        load(WORST).check(VALUE, Y, np.ones(10))


def test_a_function_cannot_change_the_predictions(load):
    predictions = Y + 1
    load('@metric(like="mae")\ndef score(y, p):\n    p -= y\n    return abs(p).mean()').score(VALUE, Y, predictions)
    assert (predictions == Y + 1).all()


@pytest.mark.parametrize("weights", ["", ", sample_weight=None"])
def test_the_threshold_is_fitted_to_the_function_itself(load, weights):
    average = "np.average(costs, weights=sample_weight)" if weights else "costs.mean()"
    metric = load(
        f'@metric(like="accuracy", greater_is_better=False)\ndef score(y, p{weights}):\n'
        f"    costs = 9 * (y > p) + (y < p)\n    return {average}"
    )
    random = np.random.default_rng(0)
    p = random.random((3000, 1))
    y = 1.0 * (random.random(p.shape) < p)
    assert metric.fit_decision(Target(Task.BINARY, ("y",), ("0", "1")), y, p).values == pytest.approx([0.1], abs=0.03)


@pytest.mark.parametrize(
    ("like", "target", "y", "p", "seen"),
    [
        ("logloss", Target(Task.MULTICLASS, ("y",), tuple("abc")), [[2]], [[0.1, 0.2, 0.7]], "[[0.1, 0.2, 0.7]]"),
        ("macro_f1", Target(Task.MULTICLASS, ("y",), tuple("abc")), [[2]], [[0.1, 0.2, 0.7]], "[2]"),
        ("map@2", Target(Task.MULTICLASS, ("y",), tuple("abc")), [[2]], [[0.1, 0.2, 0.7]], "[[2, 1]]"),
        ("f1", Target(Task.MULTILABEL, ("a", "b"), ("0", "1")), [[0, 1]], [[0.1, 0.7]], "[[0, 1]]"),
        ("qwk", Target(Task.ORDINAL, ("y",), ("3", "5"), (3.0, 5.0)), [[5]], [[4.4]], "[5.0]"),
    ],
)
def test_a_function_sees_what_would_be_submitted(load, like, target, y, p, seen):
    metric = load(f'@metric(like="{like}")\ndef score(y, p):\n    return str(p.tolist()) == "{seen}"')
    assert metric.score(target, np.array(y, float), np.array(p)) == 1
    assert metric.fit_decision(target, np.array(y, float), np.array(p)).describe()


@pytest.mark.parametrize(
    ("source", "name", "advice"),
    [
        ("def score(y, p): return 0", "my_metric:score", "@metric"),
        ("@metric\ndef score(y, p): return 0", "my_metric:score", "line 3.*like="),
        (WORST.replace("mae", "mea"), "my_metric:score", "Unknown metric"),
        (WORST, "my_metrc:score", "Did you mean 'my_metric'"),
        (WORST, "my_metric:scor", "Did you mean 'score'"),
        (WORST, "src/my_metric.py", "my_metric:function"),
        (WORST, "../my_metric.py:score", "in src/"),
        ("def score(:", "my_metric:score", "line 3"),
        (WORST.replace(".max()", ".nope()"), "my_metric:score", "line 5: AttributeError"),
        (WORST.replace(".max()", ""), "my_metric:score", "one number"),
        (WORST.replace(".max()", ".max() * np.nan"), "my_metric:score", "finite"),
    ],
)
def test_a_mistake_is_named_with_its_fix(load, source, name, advice):
    with pytest.raises(InputError, match=advice):
        load(source, name).score(VALUE, Y, Y + 1)


def test_a_function_gets_only_the_rows_that_have_every_target(load):
    metric, target = load(WORST), Target(Task.MULTITARGET, ("a", "b"))
    y = np.c_[Y, np.where(Y > 4, np.nan, Y)]
    metric.check(target, y)
    assert metric.score(target, y, 2 * np.c_[Y, Y]) == 4
    with pytest.raises(InputError, match="every target"):
        metric.check(target, y[5:])


def test_a_function_takes_the_quantile_of_the_metric_it_is_like(load):
    assert load(WORST.replace("mae", "pinball@0.9")).training_key == built_in("pinball@0.9").training_key
