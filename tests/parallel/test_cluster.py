import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing

import pandas as pd
import psutil
import pytest
from helpers import Contest, rows, split
from loopback import OWN_MODEL, Loopback, results_of, unpack, until, write_data

from foldstack.core.errors import InputError
from foldstack.core.folder import PACKAGE
from foldstack.parallel import dask_pool, dask_worker
from foldstack.parallel.dask_pool import DaskPool
from foldstack.parallel.jobs import Job, JobFailed, WorkerDied

distributed = pytest.importorskip("distributed", reason="needs the dask extra")


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with Loopback(tmp_path_factory.mktemp("cluster")) as loopback:
        loopback.workers = loopback.add_workers(2)
        yield loopback


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path)


def test_jobs_fail_alone_and_data_is_uploaded_once(two, data, monkeypatch):
    uploads, open_file = [], dask_worker.DataFile.open
    monkeypatch.setattr(dask_worker.DataFile, "open", lambda path: uploads.append(path) or open_file(path))
    with closing(DaskPool(two.address)) as pool:
        assert (pool.cores, pool.gpus) == (2, [])
        sums = [Job(lambda context, values, extra: values.sum() + extra, data, (extra,)) for extra in range(6)]
        *found, raised, died = results_of(
            pool, *sums, Job(lambda *_: 1 / 0, data, ()), Job(lambda *_: os._exit(3), data, ())
        )
        assert list(map(unpack, found)) == [4_999_950_000 + extra for extra in range(6)]
        assert isinstance(raised, JobFailed) and "ZeroDivisionError" in str(raised)
        assert isinstance(died, WorkerDied)
        assert [(folder / data.name).read_bytes() for folder in two.leftovers()] == [data.read_bytes()] * 2
    assert not two.leftovers()
    assert uploads == [data]
    with distributed.Client(two.address) as client:
        until(lambda: not any(client.has_what().values()))


def test_a_running_job_reports_progress_and_can_be_stopped(two, data):
    job = Job(lambda context, _: (context.report_progress(str(os.getpid())), __import__("time").sleep(600)), data, ())
    with closing(DaskPool(two.address)) as pool:
        pool.start(job)
        process = int(until(lambda: pool.notes.get(job)))
        pool.stop(job)
        until(lambda: not psutil.pid_exists(process))


def test_cuda_needs_a_worker_with_a_gpu(two):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine may have one")
    with pytest.raises(InputError, match="needs a worker with an NVIDIA GPU"):
        DaskPool(two.address, "cuda")


def test_a_killed_worker_changes_no_prediction(two, tmp_path):
    signals, local, remote = tmp_path / "signals", Contest(tmp_path / "local"), Contest(tmp_path / "remote")
    signals.mkdir()
    for contest in (local, remote):
        contest.write(*split(rows(400).assign(x1=lambda table: table["x1"] + table["x2"] ** 2)))
        (contest.folder / "src").mkdir()
        (contest.folder / "src/20_own.py").write_text(OWN_MODEL.format(signals=str(signals)))
        (contest.folder / "src/02_lgbm.py").write_text("from foldstack.models import LightGBM\nmodel = LightGBM()\n")
    (signals / "hold").touch()
    line = [sys.executable, "-m", "foldstack", "run", "--metric", "auc", "--folds", "3", "--scheduler", two.address]
    with subprocess.Popen(line, cwd=remote.folder) as driver:
        try:
            until(lambda: list(signals.glob(f"fit-{two.workers[0].pid}-*-1")))
            two.end(two.workers[0])
            (joiner,) = two.add_workers()
            until(lambda: list(signals.glob(f"fit-{joiner.pid}-*-1")))
        finally:
            (signals / "hold").unlink()
    assert driver.returncode == 0 and not two.leftovers()
    assert local.cli("run", "--metric", "auc", "--folds", 3, "--jobs", 1).returncode == 0
    for name in ("own/oof", "own/test", "lgbm/oof", "lgbm/test"):
        here, there = (pd.read_parquet(contest.folder / f"oof/{name}.parquet") for contest in (local, remote))
        pd.testing.assert_frame_equal(here, there, check_exact=True)
    assert len({(contest.folder / "submissions/submission.csv").read_bytes() for contest in (local, remote)}) == 1


def test_a_gpu_job_sees_only_a_gpu_of_its_own(two, data, tmp_path):
    """With a stand-in for nvidia-smi, and two workers on one machine that both see its two GPUs."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0; echo GPU 1; echo GPU 2\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    two.add_workers(2, PATH=f"{tmp_path}:{os.environ['PATH']}", CUDA_VISIBLE_DEVICES="2,1")
    asking = lambda context, _: (context.device, os.environ["CUDA_VISIBLE_DEVICES"])  # noqa: E731
    with closing(DaskPool(two.address, "cuda")) as pool:
        assert len(pool.gpus) == 2
        jobs = [Job(asking, data, (), wants_gpu=True, device=gpu) for gpu in pool.gpus]
        assert sorted(map(unpack, results_of(pool, *jobs))) == [("cuda:0", "1"), ("cuda:0", "2")]


def test_a_driver_that_falls_silent_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_worker, "DRIVER_TIMEOUT", 0.2)
    dask_worker.heartbeat("run", type("Worker", (), {"local_directory": tmp_path}))
    until(lambda: not list(tmp_path.iterdir()))


def test_an_unreachable_scheduler_is_one_message(monkeypatch):
    monkeypatch.setattr(dask_pool, "CONNECT_TIMEOUT", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for _ in ("it refuses", "it accepts and says nothing"):
            with pytest.raises(InputError, match="No Dask scheduler answered at 127.0.0.1"):
                DaskPool(f"127.0.0.1:{silent.getsockname()[1]}")
            silent.listen()


def test_mismatched_workers_and_a_lost_scheduler_are_named(tmp_path, data, monkeypatch):
    (tmp_path / "none").mkdir()
    (tmp_path / "none/foldstack.py").write_text("raise ModuleNotFoundError(\"No module named 'foldstack'\")")
    (tmp_path / "other/lightgbm-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "other/lightgbm-1.0.dist-info/METADATA").write_text("Name: lightgbm\nVersion: 1.0\n")
    with Loopback(tmp_path / "cluster") as loopback:
        with monkeypatch.context() as patch, pytest.raises(InputError, match="no workers"):
            patch.setattr(dask_pool, "CONNECT_TIMEOUT", 1.5)
            DaskPool(loopback.address)
        for path, message in (("none", "lacks foldstack"), ("other", "has lightgbm 1.0, but here it is")):
            (worker,) = loopback.add_workers(PYTHONPATH=f"{tmp_path / path}:{PACKAGE.parent}")
            with pytest.raises(InputError, match=f"The worker .* {message}"):
                DaskPool(loopback.address)
            loopback.end(worker)
        (only_worker,) = loopback.add_workers()
        with closing(DaskPool(loopback.address)) as pool:
            assert unpack(*results_of(pool, Job(lambda _, values: values[7], data, ()))) == 7
            loopback.end(only_worker)  # and with it the cluster's only copy of the data
            loopback.add_workers()
            assert unpack(*results_of(pool, Job(lambda _, values: values[8], data, ()))) == 8
            loopback.end(loopback.scheduler)
            with pytest.raises(ConnectionError, match="stopped answering"):
                results_of(pool, Job(lambda *_: 1, data, ()))


def test_tls_admits_only_those_with_the_certificate(tmp_path, data, monkeypatch):
    import dask

    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=foldstack"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    variables = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        variables[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate)
        variables[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with Loopback(tmp_path / "cluster", "tls") as loopback:
        loopback.add_workers()
        settings = {name[5:].lower().replace("__", "."): value for name, value in variables.items()}
        with dask.config.set(settings), closing(DaskPool(loopback.address)) as pool:
            assert unpack(*results_of(pool, Job(lambda _, values: values[7], data, ()))) == 7
        monkeypatch.setattr(dask_pool, "CONNECT_TIMEOUT", 0.5)
        with pytest.raises(InputError, match="TLS certificates"):
            DaskPool(loopback.address)
