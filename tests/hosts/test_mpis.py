"""Choosing an MPI on this machine."""

import errno
import mmap
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from hosts.sightings import where
from support import program, until

import diel_ipy as dl
from diel_ipy.engine import confinement
from diel_ipy.engine.leftovers import remove_leftovers

_CALL = "import socket, sys; print(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))))"


def wide_ports(processes):
    """Return the ports that are bound to every address."""
    sockets = [one for process in processes for one in process.net_connections() if not one.raddr]
    return {one.laddr.port for one in sockets if one.laddr.ip != "127.0.0.1"}


def refused(hosts, ports):
    """Return whether another host is refused by all these ports of ours, and not by an open one."""
    with socket.create_server((hosts.address, 0)) as control:
        call = shlex.join([sys.executable, "-c", _CALL, hosts.address])
        ports = [control.getsockname()[1], *ports]
        opened, *answers = (int(hosts["ant"].sh(f"{call} {port}")) for port in ports)
    return opened == 0 and set(answers) == {errno.ECONNREFUSED}


def test_open_mpi_leaves_nothing_and_no_mpiexec_of_ours_answers_another_host(hosts):
    program("mpiexec.openmpi")
    before = set(psutil.Process().children(recursive=True))
    with dl.Cluster(2, mpi="openmpi") as cluster:
        assert where(cluster)[1] == {"Open MPI"}
        family = set(psutil.Process().children(recursive=True)) - before
        assert refused(hosts, wide_ports(family))
        segments = {m.path for p in family for m in p.memory_maps() if "/dev/shm/" in m.path}
        (flow := dl.Workflow()).module("m", command="sh -c 'echo up; exec sleep 600'", mpiexec=True)
        run = cluster.submit(flow, quiet=True)
        until(lambda: "up" in run.output)
        programs = psutil.Process(cluster.status().pids[1]).children()
        programs += psutil.Process(cluster.status().pids[2]).children()
        until(lambda: refused(hosts, wide_ports(programs)))
    until(lambda: not any(process.is_running() for process in family))
    assert segments and not any(map(os.path.exists, segments))


def test_an_mpi_can_be_named_by_its_folder_and_set_up_lines_run_here_too(hosts):
    before = set(psutil.Process().children(recursive=True))
    with dl.Cluster(2, mpi=sys.prefix, setup="export WORD=yes") as cluster:
        assert where(cluster, "WORD")[1:] == ({"MPICH"}, {"yes"})
        assert refused(hosts, wide_ports(set(psutil.Process().children(recursive=True)) - before))


def test_a_system_that_cannot_confine_a_launcher_is_named_in_a_warning(monkeypatch):
    monkeypatch.setattr(confinement, "_PIDFD_GETFD", -1)  # as before Linux 5.6
    rank = "subprocess.run(['sh', '-c', 'echo; read _'], env={'PMI_RANK': '0'})"
    code = f"import socket, subprocess; port = socket.create_server(('', 0)); {rank}"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as launcher:
        launcher.stdout.readline()
        with pytest.warns(UserWarning, match=r"every interface.*not implemented.*--mpi mpich"):
            confinement.Confinement(launcher.pid).attend()


def test_shared_memory_is_left_to_any_job_that_has_it_even_before_it_is_mapped():
    since = time.time()
    opened, mapped = paths = [Path(f"/dev/shm/mpich_shm_test{os.getpid()}_{n}") for n in (0, 1)]
    with opened.open("w+b", 0) as starting, mapped.open("w+b", 0) as running:
        starting.write(b"x"), running.write(b"x")
        with mmap.mmap(running.fileno(), 1):
            running.close()
            remove_leftovers(since)
            assert all(map(Path.exists, paths))
    until(lambda: remove_leftovers(since) or not any(map(Path.exists, paths)))


@pytest.mark.parametrize(
    ("mpi", "library", "said"),
    [
        ("mpich", "libmpi.so.40", "loads Open MPI .* is MPICH's launcher"),
        ("openmpi", Path(sys.prefix, "lib/libmpi.so.12"), "loads MPICH .* is Open MPI's launcher"),
    ],
)
def test_a_library_of_the_other_mpi_is_caught_at_the_start(monkeypatch, mpi, library, said):
    program("mpiexec.openmpi")
    monkeypatch.setenv("MPI4PY_LIBMPI", str(library))
    with pytest.raises(dl.ClusterError, match=said):
        dl.Cluster(1, mpi=mpi).start()
