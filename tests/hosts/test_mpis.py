"""Choosing an MPI on this machine."""

import os
import sys
from pathlib import Path

import psutil
import pytest
from hosts.sightings import where
from support import program, until

import diel_ipy as dl


def test_open_mpi_leaves_nothing_and_only_its_mpiexec_listens_beyond_loopback():
    program("mpiexec.openmpi")
    before = set(psutil.Process().children(recursive=True))
    with dl.Cluster(2, mpi="openmpi") as cluster:
        assert where(cluster)[1] == {"Open MPI"}
        family = set(psutil.Process().children(recursive=True)) - before
        sockets = [(p.name(), c) for p in family for c in p.net_connections() if not c.raddr]
        assert {name for name, one in sockets if one.laddr.ip != "127.0.0.1"} == {"mpiexec.openmpi"}
        segments = {m.path for p in family for m in p.memory_maps() if "/dev/shm/" in m.path}
    until(lambda: not any(process.is_running() for process in family))
    assert segments and not any(map(os.path.exists, segments))


def test_an_mpi_can_be_named_by_its_folder_and_set_up_lines_run_here_too():
    with dl.Cluster(2, mpi=sys.prefix, setup="export WORD=yes") as cluster:
        assert where(cluster, "WORD")[1:] == ({"MPICH"}, {"yes"})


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
