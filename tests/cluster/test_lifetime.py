"""Clusters of their own: starting, growing, privacy, and what is left afterwards."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import zmq
from support import missing, one_module, program, until

import diel_ipy as dl
from diel_ipy.executive.messages import Cancel
from diel_ipy.transport.control import ControlSocket


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]


def shared_memory():
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    return {*Path("/dev/shm").iterdir(), *(line.split()[1] for line in segments)}


def test_a_cluster_grows_as_runs_need_and_starting_twice_gives_one(cluster):
    other = cluster.submit(one_module("diel.tuples.take('go')"))
    growing = dl.Cluster()
    try:
        holder = growing.submit(one_module("diel.tuples.take('go')"))
        pids = growing.start().status().pids
        assert (growing.workers, growing.start().status().pids) == (1, pids)
        larger = growing.submit(one_module(lambda diel: diel.size, 3))
        until(lambda: larger.notes)
        holder.put("go")
        assert larger.wait().results["m"] == [3, 3, 3]
        assert holder.state == "done"
        endless = growing.submit(one_module("while True: pass"))
        processes = [psutil.Process(pid) for pid in growing.status().pids]
    finally:
        growing.stop()
    assert (alive(processes), endless.state) == ([], "cancelled")
    with pytest.raises(dl.ClusterError, match="has been stopped"):
        growing.run(one_module("pass"))
    other.put("go")
    assert other.wait().state == "done"


def test_it_is_private_encrypted_and_listens_on_loopback_alone(cluster):
    engines = cluster.start()._conductor.engines
    assert stat.S_IMODE(engines.folder.stat().st_mode) == 0o700
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for p in alive(processes) for one in p.net_connections() if not one.raddr]
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
    info = json.loads((engines.folder / "security/ipcontroller-client.json").read_text())
    assert info["curve_serverkey"]
    assert engines.control.socket.mechanism == zmq.CURVE


def test_the_control_socket_hears_only_the_holder_of_its_token():
    kernel, invitation = ControlSocket.listen()
    stranger = ControlSocket.dial(invitation._replace(token=b"guess"))
    stranger.send([Cancel(1)])
    assert kernel.socket.poll(30_000) and list(kernel.receive()) == []
    executive = ControlSocket.dial(invitation)
    executive.send([Cancel(2)])
    assert until(lambda: list(kernel.receive())) == [Cancel(2)]
    for end in (stranger, executive, kernel):
        end.close()


KERNEL = """
import os, time, diel_ipy as dl
from mpi4py import MPI   # this must do no harm
flow = dl.Workflow()
flow.module("m", size=2, source='''
import subprocess
subprocess.Popen("setsid sleep 600 &", shell=True).wait()
print("size", diel.comm.size)
sum(range(10**12))''')
cluster = dl.Cluster(2)
run = cluster.submit(flow)
while not run.mirror.snapshot.rings and not run.error:
    time.sleep(0.01)
print(run.state, flush=True)
if os.fork() == 0:   # a forked child keeps the kernel's pipes open
    print(os.getpid(), flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("moment", ["while starting", "while running"])
def test_nothing_outlives_a_killed_kernel(tmp_path, moment):
    before = shared_memory()
    environment = os.environ | {
        "TMPDIR": str(tmp_path),
        "PATH": "/usr/bin:/bin",
        "UCX_TLS": "self,sysv",
    }
    with subprocess.Popen(
        [sys.executable, "-c", KERNEL], env=environment, stdout=subprocess.PIPE, text=True
    ) as kernel:
        process, forked = psutil.Process(kernel.pid), None
        try:
            if moment == "while starting":
                until(lambda: len(process.children(recursive=True)) >= 9)
            else:
                lines = (line.strip() for line in kernel.stdout if "|" not in line)
                assert next(lines) == "running"
                forked = int(next(lines))
                until(lambda: "sleep" in [p.name() for p in process.children(recursive=True)])
            family = [p for p in process.children(recursive=True) if p.pid != forked]
            mapped = {m.path for p in family for m in p.memory_maps() if "/dev/shm" in m.path}
            for own in (m.path for m in process.memory_maps() if "/dev/shm/mpich" in m.path):
                os.unlink(own)  # of the MPI that the kernel itself has imported
            kernel.kill()
            until(lambda: not alive(family) and not list(tmp_path.iterdir()))
        finally:
            kernel.kill()
            if forked:
                os.kill(forked, signal.SIGKILL)
    assert mapped.isdisjoint(map(str, shared_memory() - before))


def test_idle_workers_and_ranks_that_wait_sleep(cluster):
    def sleeps(processes):
        """A rank that spins gives up its core only when it is made to."""
        before = [process.num_ctx_switches().voluntary for process in processes]
        until(
            lambda: all(
                p.num_ctx_switches().voluntary > n + 20
                for p, n in zip(processes, before, strict=True)
            )
        )

    processes = [psutil.Process(pid) for pid in cluster.start().status().pids]
    code = "import time\nif diel.rank == 0: time.sleep(600)\ndiel.comm.Bcast(bytearray(10**6))"
    run = cluster.submit(one_module(code, 4))
    until(lambda: sum(bool(position.wait) for position in run.mirror.snapshot.positions) == 3)
    sleeps(processes[2:])
    run.cancel()
    until(lambda: all(process.status() == psutil.STATUS_SLEEPING for process in processes))


def test_a_start_that_fails_gives_the_cause(monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "/nowhere/libmpi.so")
    with pytest.raises(
        dl.ClusterError, match=r"cannot load an MPI library: .*/nowhere/libmpi.so"
    ) as caught:
        dl.Cluster(1).start()
    assert len(str(caught.value).splitlines()) == 2


def test_a_launcher_of_another_mpi_is_caught(monkeypatch, tmp_path):
    fake = tmp_path / "mpiexec"
    fake.write_text('#!/bin/sh\n[ "$1" = -n ] || exit\nshift 2\n"$@" &\n"$@"\n')
    fake.chmod(0o755)
    monkeypatch.setenv("DIEL_MPI", str(fake))
    with pytest.raises(dl.ClusterError, match="MPI world of 1, not 2"):
        dl.Cluster(1).run(one_module("pass"))


def test_more_workers_than_memory_allows_are_refused_with_the_numbers():
    with pytest.raises(dl.ClusterError, match=r"100,000 workers would need about 7,000 GB .* free"):
        dl.Cluster(100_000).start()


def test_sixteen_workers_start_with_a_small_dev_shm():
    mount = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    namespace = [program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*namespace, mount], capture_output=True, check=False).returncode:
        missing("a mount namespace cannot be made here")
    code = (
        "import diel_ipy as dl; f = dl.Workflow();"
        "f.module('m', lambda diel: sum(diel.comm.alltoall([1] * 16)), size=16);"
        "print(sum(dl.Cluster(16).run(f).results['m']))"
    )
    command = [*namespace, f'{mount} && exec "$0" -c "$1"', sys.executable, code]
    assert subprocess.check_output(command, text=True) == "256\n"
