"""A real scheduler and two worker processes, on loopback."""

import os
import signal
import socket

import pytest

from lipscope import InputError
from lipscope.runtime import executors
from lipscope.runtime.runner import run

distributed = pytest.importorskip("distributed")


def loopback_cluster(workers):
    no_pages = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    return distributed.LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **no_pages)


def test_a_cluster_gives_the_same_results_and_survives_a_lost_worker(tmp_path):
    def square(n):
        if n == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n * n, os.getpid()

    with loopback_cluster(2) as cluster:
        results = run(square, [*range(16), 0], identity={}, executor=cluster.scheduler_address, out=tmp_path / "out")
    squares, processes = zip(*results)
    assert squares == (*(n * n for n in range(16)), 0)
    assert (tmp_path / "died").exists()
    assert os.getpid() not in processes


def test_an_unreachable_scheduler_is_an_error_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="dask scheduler"):
            run(abs, [1], identity={}, executor=f"tcp://127.0.0.1:{reserved.getsockname()[1]}", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_scheduler_without_workers_is_an_error(monkeypatch):
    monkeypatch.setattr(executors, "WORKER_SECONDS", 0.2)
    with loopback_cluster(0) as cluster, pytest.raises(InputError, match="dask worker"):
        run(abs, [1], identity={}, executor=cluster.scheduler_address)


@pytest.mark.parametrize("address", ["127.0.0.1:port", "pigeon://127.0.0.1:1"])
def test_a_malformed_address_is_an_error(address):
    with pytest.raises(InputError, match="Cannot reach"):
        run(abs, [1], identity={}, executor=address)
