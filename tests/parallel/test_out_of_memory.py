"""Real workers and the real scheduler, on a machine whose free memory is made up."""

import time

import numpy as np
import pytest
from helpers import rows, split

import foldstack


@pytest.mark.parametrize("fits_alone", [True, False])
def test_a_job_is_stopped_then_retried_alone_and_only_then_skipped(contest, tmp_path, monkeypatch, capsys, fits_alone):
    contest.write(*split(rows(200), 50))
    (contest.folder / "competition.toml").write_text('metric = "auc"\nfolds = 2\n')
    log = tmp_path / "events"
    log.touch()

    def events():
        return log.read_text().split()

    def record(event):
        with log.open("a") as file:
            print(event, file=file)

    def model(x, y, x_new):
        is_retry = "full" in events()
        record("retry" if is_retry else "start")
        while "full" not in events() or (is_retry and not fits_alone):
            time.sleep(0.01)
        time.sleep(0.5)  # long enough for a retry that did not wait to show
        record("end")
        return 1 / (1 + np.exp(-np.asarray(x_new["x1"])))

    def free_memory():
        is_full = events() == ["start", "start"] or (events()[-1:] == ["retry"] and not fits_alone)
        if is_full:
            record("full")
        return 0 if is_full else 1e12

    monkeypatch.setattr("foldstack.parallel.local_pool.free_memory", free_memory)
    result = foldstack.train(model, name="big", folder=contest.folder, jobs=2)

    assert events() == ["start", "start", "full", "end", "retry", "end" if fits_alone else "full"]
    if fits_alone:
        assert result["cv_score"] == 1
    else:
        assert result is None and not (contest.folder / "oof/big").exists()
        assert "big: skipped, because it needs more memory than there is." in capsys.readouterr().out
