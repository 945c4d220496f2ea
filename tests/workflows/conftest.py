import pytest


@pytest.fixture(autouse=True)
def no_mlflow(monkeypatch):
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
