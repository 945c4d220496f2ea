import os
import shutil
import threading

import pytest
from helpers import Contest, rows, split
from kaggle_stand_in import StandIn


@pytest.fixture
def kaggle(tmp_path, monkeypatch):
    """Point the real CLI at a stand-in, with none of the user's own account in reach."""
    pytest.importorskip("kagglesdk")
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("KAGGLE", "XDG_"))]:
            monkeypatch.delenv(name)
        for name, value in server.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("trained"))
    table = rows(400)
    contest.write(*split(table.assign(y=(table.x1 + table.x2.shift(fill_value=0) > 0).astype(int))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOLDSTACK_MLFLOW", "0")
        done = contest.cli("run", "--metric", "auc", "--folds", "3", "--models", "lgbm", "linear")
    assert done.returncode == 0, done.stdout + done.stderr
    return contest


@pytest.fixture
def trained(_trained_once, contest):
    shutil.copytree(_trained_once.folder, contest.folder)
    return contest
