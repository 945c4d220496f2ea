import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldstack.core import mapped
from foldstack.models import LightGBM
from foldstack.models.base import FoldSize
from foldstack.parallel.jobs import Job
from foldstack.parallel.local_pool import LocalPool
from foldstack.parallel.scheduler import Scheduler, Task
from foldstack.training.allocation import Bid, allocate
from foldstack.training.lines import Line
from foldstack.training.spec import TrainSpec, is_model_script

seconds = st.floats(0.01, 100)
bids = st.builds(lambda value, a, b: Bid(value, min(a, b), max(a, b)), st.floats(0.001, 1), seconds, seconds)


@given(st.dictionaries(st.text(max_size=3), bids, max_size=8), seconds)
def test_shares_fit_the_budget_and_each_bid(offered, budget):
    shares = allocate(offered, budget)
    assert sum(shares.values()) <= budget * 1.0001
    assert all(offered[name].least * 0.99 <= share <= offered[name].most for name, share in shares.items())
    assert shares or all(bid.least > budget for bid in offered.values())


def test_time_that_one_model_cannot_use_goes_to_the_others():
    assert allocate({"cheap": Bid(1, 0, 1), "costly": Bid(1, 0, 100)}, 10) == pytest.approx(
        {"cheap": 1, "costly": 9}, rel=1e-3
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from foldstack import train\nmodel = f()\ntrain(model)", True),
        ("model = Ridge()", True),
        ("from foldstack import train\nclass M:\n def go(s): s.inner.fit(1)\nmodel = M()\ntrain(model)", True),
        ("class M:\n def fit(s, x, y): s.inner.fit(x, y)\nmodel = M()", True),
        ("model = Ridge()\nmodel.fit(x, y)\nsave_predictions('a', 1, 2)", False),
        ("import lightgbm\nmodel = lightgbm.train({}, data)", False),
        ("from foldstack import train\nmodel = f()\nfor n in 1, 2: train(model, name=str(n))", False),
        ("print('hello')", False),
    ],
)
def test_model_scripts_are_told_from_others_without_running_them(tmp_path, text, expected):
    (tmp_path / "20_a.py").write_text(text)
    assert is_model_script(tmp_path / "20_a.py") is expected


@given(st.lists(st.lists(st.floats(allow_nan=False)), max_size=4))
def test_a_mapped_file_gives_back_what_went_in(tmp_path_factory, lists):
    path = tmp_path_factory.mktemp("mapped") / "value.bin"
    mapped.dump({"arrays": [np.array(values) for values in lists]}, path)
    assert [array.tolist() for array in mapped.load(path)["arrays"]] == lists


def test_stopping_a_job_that_has_just_ended_is_harmless(tmp_path):
    mapped.dump(0, tmp_path / "data.bin")
    pool, job = LocalPool(1, tmp_path), Job(lambda context, data: 1 / data, tmp_path / "data.bin", ())
    pool.start(job)
    [(_, ending)] = pool.finished(60)
    pool.stop(job)
    pool.close()
    assert "ZeroDivisionError" in str(ending)


def test_the_refit_is_left_its_time_and_does_not_share_it_with_predictions(tmp_path):
    scheduler = Scheduler(LocalPool(2, tmp_path), [])
    fits = [Job(print, tmp_path, (), checkpoint=tmp_path / str(fold)) for fold in range(2)]
    scheduler.tasks = [Task("first batch", None, print, later_fits=1.4, predicting=0.2, batch=fits)]
    assert scheduler._turn(fits[0]).share < 1 / 2.4
    scheduler.tasks = [
        Task("second batch", None, print, batch=[fits[0], *(Job(print, tmp_path, ()) for _ in range(5))])
    ]
    assert scheduler._turn(fits[0]).share > 0.8


def test_a_large_test_set_is_left_time_to_be_predicted():
    small, large = (Line(TrainSpec("lgbm", LightGBM()), FoldSize(1000, asked, 10, 1), 5, 1) for asked in (500, 3000))
    assert small.predicting < 0.3 and large.predicting > 1


def test_few_rows_get_few_tries():
    few, many = (
        Line(TrainSpec("lgbm", LightGBM()), FoldSize(count, 500, 10, 1), 5, 1, started=3) for count in (1000, 50_000)
    )
    assert not few.has_more and many.has_more
