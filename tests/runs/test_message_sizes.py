"""Messages that are longer than their buffer, or than a 32-bit count, under each MPI."""

import os
from unittest import mock

import psutil
import pytest
from support import missing, one_module, program

import diel_ipy as dl

PREAMBLE = """
import numpy as np
from mpi4py import MPI
comm, rank = diel.comm, diel.rank
"""


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def pair(request):
    if request.param == "openmpi":
        program("mpiexec.openmpi")
    with mock.patch.dict(os.environ, DIEL_MPI=request.param), dl.Cluster(2) as cluster:
        vendor = one_module(PREAMBLE + "def main(diel): return MPI.get_vendor()[0]")
        assert cluster.run(vendor).results["m"][0].replace(" ", "").lower() == request.param
        yield cluster


@pytest.mark.parametrize("length", [10, 100_000])
def test_an_oversized_message_is_an_error_that_touches_nothing_beyond_the_buffer(pair, length):
    def code(diel):
        import numpy as np
        from mpi4py import MPI

        comm, memory = diel.comm, np.zeros(2 * length)
        room = memory[:length]

        def persistent():
            (request := comm.Recv_init(room, 0)).Start()
            request.Wait()

        ways = [
            lambda: comm.Recv(room, 0),
            lambda: comm.Recv([memory, length, MPI.DOUBLE], 0),
            lambda: comm.Recv([memory, (length - 1, 1), "d"], 0),
            lambda: comm.Recv([room, MPI.BYTE], 0),
            lambda: comm.Irecv(room, 0).Wait(),
            lambda: MPI.Request.Waitall([comm.Irecv([memory, length], 0)]),
            lambda: comm.Sendrecv(room, MPI.PROC_NULL, 0, room, 0),
            lambda: comm.Sendrecv_replace(room, MPI.PROC_NULL, 0, 0),
            lambda: comm.Mprobe(0).Recv(room),
            lambda: comm.Mprobe(0).Irecv(room).Wait(),
            persistent,
        ]
        errors = []
        for receive in ways:
            try:
                receive() if diel.rank else comm.Send(np.ones(2 * length), 1)
            except MPI.Exception as error:
                errors.append(error.Get_error_class())
        refused = errors == [MPI.ERR_TRUNCATE] * len(ways)
        return refused, memory[length:].any(), comm.bcast("in step")

    assert pair.run(one_module(code, 2)).results["m"][1] == (True, False, "in step")


@pytest.mark.parametrize(
    "call",
    [
        "comm.Bcast([np.ones(200_000), 200_000 // (1 + rank), MPI.DOUBLE])",
        "comm.Gather(np.ones(100_000 * (1 + rank)), np.ones(200_000))",
        "comm.Scatter(np.ones(400_000), np.ones(200_000 // (1 + rank)))",
        "comm.Allgather(np.ones(100_000 * (1 + rank)), np.ones(200_000 * (1 + rank)))",
        "comm.Alltoall(*np.ones((2, 200_000 * (1 + rank))))",
    ],
)
def test_a_collective_that_would_overflow_a_buffer_is_an_error(pair, call):
    with pytest.raises(dl.ModuleError, match=r"with room for 800,000|equal buffers"):
        pair.run(one_module(PREAMBLE + call, 2))


def test_an_uneven_collective_that_would_overflow_names_both_ranks_and_sizes(pair):
    code = """
def calls(k):
    "Rank 1 sends k items where there is room for 2."
    ring, D, k1 = comm.Create_cart([2], [True]), MPI.DOUBLE, k if rank else 2
    out, room = np.ones(8), np.zeros(4)
    typed = [room, ([2, 2], [0, 16]), [D, D]]
    yield comm.Gatherv, out[:k1], room
    yield comm.Scatterv, [out, ([k, 2], None)], room[:2], 1
    yield comm.Allgatherv, [out, k1], [room, 2, D]
    yield comm.Alltoallv, [out, [k1, 2], [0, 4], D], [room, np.array([2, 2]), None, D]
    yield comm.Alltoallw, [out, [k1, 2], [0, 32], [D, D]], typed
    yield ring.Neighbor_allgather, out[:k1], room
    yield ring.Neighbor_allgatherv, out[:k1], [room, [2, 2]]
    yield ring.Neighbor_alltoall, out[: 2 * k1], room
    yield ring.Neighbor_alltoallv, [out, [k1, 2]], room
    yield ring.Neighbor_alltoallw, [out, [k1, 2], [0, 32], [D, D]], typed

def main(diel):
    for call, *arguments in calls(2):
        call(*arguments)
    said = []
    for call, *arguments in calls(3):
        try:
            call(*arguments)
        except ValueError as error:
            said.append(str(error).partition(", ")[2])
    return said
"""
    run = pair.run(one_module(PREAMBLE + code, 2), timeout=60)
    said = ["rank 1 sends 24 bytes to rank 0, with room for 16"] * 10
    assert run.results["m"] == [said] * 2
    assert not run.notes


def test_what_is_no_buffer_is_refused_at_the_call(pair):
    def code(diel):
        refused = 0
        for wrong in (b"read-only", 3.5):
            try:
                diel.comm.Irecv(wrong, 0)
            except (TypeError, BufferError):
                refused += 1
        return refused

    assert pair.run(one_module(code)).results["m"] == [2]


def test_more_than_2_gib_arrives_whole_or_is_drained(pair):
    if psutil.virtual_memory().available < 10 * 2**30:
        missing("this needs 10 GiB of free memory")
    size = 2**31 + 8

    def code(diel):
        import numpy as np
        from mpi4py import MPI

        comm, status = diel.comm, MPI.Status()
        if diel.rank == 0:
            comm.send(bytes(size - 3) + b"end", 1)
            comm.Send(zeros := np.zeros(size // 8), 1)
            comm.Isend(zeros, 1)
            return None
        text = comm.recv(source=0)
        found = len(text), text[-3:]
        del text
        comm.Irecv(np.empty(size // 8), 0).Wait(status)
        return *found, status.Get_count(MPI.DOUBLE)

    run = pair.run(one_module(code, 2))
    assert run.results["m"][1] == (size, b"end", size // 8)
    assert [note for note in run.notes if "never received" in note] == run.notes != []
