"""Starts that meet bad luck."""

import socket

import ipyparallel
import pytest
import zmq
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cluster import controller, direct, engines, launcher
from diel_ipy.cluster.jobs.ranks import JobRanks


def test_a_port_that_the_controller_has_chosen_is_kept_for_it_and_is_not_open():
    address = "127.0.0.1", controller.reserve_port()
    with controller._held.pop(), socket.socket() as other:
        with pytest.raises(OSError, match="in use"):
            other.bind(address)
        with pytest.raises(ConnectionRefusedError):
            other.connect(address)
        with zmq.Context() as context, context.socket(zmq.ROUTER) as own:
            own.bind("tcp://{}:{}".format(*address))


def test_lost_announcements_and_a_lost_call_need_no_second_start(monkeypatch):
    apply, sent = ipyparallel.DirectView.apply_async, []

    def lossy(view, *call):
        assert engines._IPYPARALLEL.locked()  # or another start could be pickling too
        sent.append(view.client)
        return apply(view.client[:1] if len(sent) == 1 else view, *call)

    monkeypatch.setattr(ipyparallel.Client, "_register_engine", lambda *_: None)
    monkeypatch.setattr(ipyparallel.DirectView, "apply_async", lossy)
    monkeypatch.setattr(engines, "_SUSPECT", float("inf"))
    with dl.Cluster(1) as cluster:
        assert cluster.run(one_module(lambda diel: 7)).results["m"] == [7]
    assert len(sent) > 1 and len(set(sent)) == 1


@pytest.fixture
def stalls(monkeypatch, tmp_path):
    """`stalls(n)` gives the next n starts an mpiexec that only sleeps, and lists all starts."""
    (sleeper := tmp_path / "mpiexec").write_text("#!/bin/sh\necho dozing off\nexec sleep 600\n")
    sleeper.chmod(0o755)
    start, folders = launcher.Launchers.start_engines, []

    def arrange(times):
        def start_engines(self, mpi, ranks):
            folders.append(self.folder)
            if len(folders) > times:
                return start(self, mpi, ranks)
            start(self, mpi._replace(mpiexec=sleeper), ranks)
            until(lambda: self.connection("client") and self.logs()[1].read_text())

        monkeypatch.setattr(launcher.Launchers, "start_engines", start_engines)
        return folders

    return arrange


def with_patience(monkeypatch, seconds):
    patience = property(lambda _: seconds, lambda *_: None)
    monkeypatch.setattr(direct.DirectRanks, "patience", patience, raising=False)


def test_a_start_whose_processes_all_sleep_is_made_again_without_waiting_out_its_time(
    monkeypatch, stalls
):
    folders = stalls(1)
    with_patience(monkeypatch, 3600)
    monkeypatch.setattr(engines, "_SUSPECT", 0)
    monkeypatch.setattr(engines, "_IDLE_LOOKS", 3)
    cluster = dl.Cluster(1).start(wait=False)
    try:
        until(lambda: cluster.status().state == "running", limit=120)
        assert [folder.exists() for folder in folders] == [False, True]
    finally:
        cluster.stop()


def test_a_start_that_stalls_twice_quotes_the_logs(monkeypatch, stalls):
    folders = stalls(2)
    with_patience(monkeypatch, 0.01)
    said = r"(?s)engines did not start.* 0 of 2 ranks.*controller's log ends.*dozing off"
    with pytest.raises(dl.ClusterError, match=said):
        dl.Cluster(1).start()
    assert [folder.exists() for folder in folders] == [False, False]


def test_a_job_that_ends_between_two_looks_is_still_quoted(monkeypatch, tmp_path):
    check, gate = JobRanks.check_start, tmp_path / "gate"

    def check_start(self):
        check(self)
        gate.touch()
        until(self._launchers.ended)

    monkeypatch.setattr(JobRanks, "check_start", check_start)
    setup = [f"until [ -e {gate} ]; do sleep 0.01; done", "absent-command"]
    with pytest.raises(dl.ClusterError, match=r"(?s)command not found.*failed: absent-command"):
        dl.Cluster(1, setup=setup).start()
