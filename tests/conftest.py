import os

import pytest
from helpers import Contest
from hypothesis import settings

os.environ["FOLDSTACK_MLFLOW"] = "0"  # it costs seconds per command; the tests of MLflow clear this
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def contest(tmp_path):
    return Contest(tmp_path / "my contest")
