"""Ordinary mpi4py programs give the same results as modules, beside another, as under mpiexec."""

import ast
import copy
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import one_module

import diel_ipy as dl
from diel_ipy.cluster import mpis

PREAMBLE = """
import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank, size = comm.Get_rank(), comm.Get_size()
left, right = (rank - 1) % size, (rank + 1) % size
"""

PROGRAMS = {
    "objects": """
        status = MPI.Status()
        comm.send({"from": rank}, dest=right, tag=11)
        out = [comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)]
        out += [status.Get_source(), status.Get_tag(), comm.sendrecv(rank, right, source=left)]
        receiving, sending = comm.irecv(source=left, tag=2), comm.isend([rank], right, 2)
        out += [receiving.wait(), sending.wait(), comm.recv(source=MPI.PROC_NULL)]
    """,
    "buffers": """
        data, got = np.arange(50_000.0) + rank, np.empty(50_000)
        comm.Sendrecv([data, MPI.DOUBLE], dest=right, recvbuf=got, source=left)
        comm.Sendrecv_replace(data, dest=left, source=right)
        comm.Send(data[:2], MPI.PROC_NULL)
        comm.Recv(got[:2], MPI.PROC_NULL)
        MPI.Attach_buffer(bytearray(10_000))
        comm.Bsend([data, 3, MPI.DOUBLE], right)
        comm.Recv([got, 3, MPI.DOUBLE], left)
        MPI.Detach_buffer()
        out = [float(got.sum()), float(data.sum())]
    """,
    "requests": """
        got, statuses = np.zeros((2, 1), "i"), [MPI.Status() for _ in range(4)]
        mine = np.array([rank], "i")
        requests = [comm.Irecv(got[0], left, 1), comm.Irecv(got[1], right, 2)]
        requests += [comm.Isend(mine, right, 1), comm.Issend(mine, left, 2)]
        MPI.Request.Waitall(requests, statuses)
        out = [got.tolist(), [s.source for s in statuses[:2]], requests[0] == MPI.REQUEST_NULL]
        requests = [MPI.REQUEST_NULL, comm.Irecv(got[0], left, 3)]
        comm.Send(mine, right, 3)
        out += [MPI.Request.Waitany(requests), MPI.Request.Waitany(requests) == MPI.UNDEFINED]
        never, status = comm.Irecv(got[0], left, 4), MPI.Status()
        out += [never.Test(), never.Cancel(), never.Wait(status), status.Is_cancelled()]
        out += MPI.Request.waitall([comm.irecv(source=left), comm.isend("x" * rank, right)])
    """,
    "object and buffer receives in turn": """
        got = np.zeros(1)
        requests = [comm.irecv(source=left), comm.Irecv(got, left)]
        comm.Barrier()
        comm.send("first", right)
        comm.Send(np.ones(1), right)
        requests[1].Wait()
        out = [requests[0].wait(), got.tolist()]
    """,
    "persistent requests": """
        mine, got, out = np.zeros(1), np.zeros(1), []
        requests = [comm.Send_init(mine, right), comm.Recv_init(got, left)]
        for step in range(3):
            mine[0] = 10 * step + rank
            MPI.Prequest.Startall(requests)
            MPI.Request.Waitall(requests)
            out.append(float(got[0]))
        for request in requests:
            request.Free()
    """,
    "some and any of several requests": """
        got, statuses, status = np.zeros((3, 1)), [], MPI.Status()
        requests = [comm.Irecv(got[tag], left, tag) for tag in range(3)]
        out = [MPI.Request.Testsome(requests), MPI.Request.Testany(requests)]
        comm.Barrier()
        comm.Send(np.full(1, 5.0), right, 1)
        out += [MPI.Request.Waitsome(requests, statuses), statuses[0].tag]
        comm.Barrier()
        comm.Send(np.full(1, 6.0), right, 2)
        while not (found := MPI.Request.Testany(requests, status))[1]:
            pass
        out += [found, status.tag]
        comm.Barrier()
        comm.Send(np.full(1, 4.0), right, 0)
        while not (found := MPI.Request.Testsome(requests)):
            pass
        out += [found, got.tolist(), MPI.Request.Waitsome(requests), MPI.Request.Testsome(requests)]
        out += [MPI.Request.Testany(requests) == (MPI.UNDEFINED, True)]
    """,
    "persistent synchronous and buffered sends": """
        mine, got, status, out = np.zeros(1), np.zeros(1), MPI.Status(), []
        MPI.Attach_buffer(bytearray(10_000))
        synchronous, buffered = comm.Ssend_init(mine, right, 1), comm.Bsend_init(mine, right, 2)
        receiving = comm.Recv_init(got, left)
        for step, sending in enumerate([synchronous, buffered] * 2):
            mine[0] = 10 * step + rank
            sending.Start()
            out.append(sending.Wait() if sending is buffered else sending.Test())
            comm.Barrier()
            receiving.Start()
            receiving.Wait(status)
            sending.Wait()
            out += [float(got[0]), status.tag]
        for request in (synchronous, buffered, receiving):
            request.Free()
        MPI.Detach_buffer()
    """,
    "polling for a later message": """
        large, small = np.zeros(100_000), np.zeros(1)
        if rank == 0:
            comm.Send(large + 1, 1, 1)
            comm.Send(small + 2, 1, 2)
        elif rank == 1:
            first, second = comm.Irecv(large, 0, 1), comm.Irecv(small, 0, 2)
            while not second.Test():
                pass
            first.Wait()
        out = [float(large.sum()), float(small[0])]
    """,
    "a datatype freed before its message comes": """
        grid, column = np.zeros((3, 4)), MPI.DOUBLE.Create_vector(3, 1, 4).Commit()
        request = comm.Irecv([grid, 1, column], left)
        column.Free()
        comm.Barrier()
        comm.Send(np.arange(3.0) + rank, right)
        request.Wait()
        out = grid.tolist()
    """,
    "probes": """
        status = MPI.Status()
        sends = [comm.Isend(np.arange(rank + 1, dtype="i"), right, 5), comm.isend("hi", right, 6)]
        comm.Probe(MPI.ANY_SOURCE, 5, status)
        got = np.empty(status.Get_count(MPI.INT), "i")
        comm.Recv(got, status.source, status.tag, status)
        out = [got.tolist(), status.Get_count(MPI.INT), comm.mprobe(left, 6).recv(), comm.Iprobe()]
        MPI.Request.Waitall(sends)
    """,
    "object collectives": """
        out = [comm.bcast({"a": 1} if rank == 1 else None, root=1), comm.gather(rank, root=2)]
        out += [comm.scatter(["x", "y", "z"] if rank == 0 else None), comm.allgather([rank])]
        out += [comm.alltoall([(rank, to) for to in range(size)]), comm.reduce(rank, root=1)]
        out += [comm.allreduce([rank]), comm.allreduce((rank % 2, rank), op=MPI.MAXLOC)]
        out += [comm.scan(rank + 1, MPI.PROD), comm.exscan(rank + 1), comm.barrier()]
    """,
    "buffer collectives": """
        counts, starts = [1, 2, 3], [0, 1, 3]
        mine, whole, total = np.empty(rank + 1), np.arange(6.0), np.array([rank + 1.0])
        comm.Scatterv([whole, counts, starts, MPI.DOUBLE], mine, root=0)
        comm.Allgatherv(mine * 2, [whole, counts, starts, MPI.DOUBLE])
        comm.Gatherv(mine + 1, (whole, counts), root=1)
        comm.Allreduce(MPI.IN_PLACE, total, op=MPI.PROD)
        each = np.empty(3 * (rank + 1))
        comm.Alltoallv([whole, counts], [each, [rank + 1] * 3])
        comm.Bcast(whole, root=1)
        out = [whole.tolist(), total.tolist(), each.tolist()]
    """,
    "equal shares": """
        mine, whole, out = np.full(2, rank + 1.0), np.zeros(6), []
        comm.Gather(mine, whole if rank == 1 else None, root=1)
        comm.Scatter(whole if rank == 1 else None, MPI.IN_PLACE if rank == 1 else mine, 1)
        comm.Allgather(sendbuf=[mine, 1, MPI.DOUBLE], recvbuf=[whole, 1, MPI.DOUBLE])
        out.append(whole.tolist())
        comm.Allgather(MPI.IN_PLACE, whole)
        comm.Alltoall(whole + rank, whole)
        comm.Bcast([mine, 1, MPI.DOUBLE], 2)
        out += [whole.tolist(), mine.tolist()]
    """,
    "nonblocking collectives": """
        total, word = np.zeros(1), np.array([rank])
        requests = [comm.Iallreduce(np.ones(1), total), comm.Ibcast(word, root=2)]
        if rank == 0:  # so the barrier must not hold the others at its start
            comm.recv(source=1)
        requests.append(comm.Ibarrier())
        if rank == 1:
            comm.send(None, 0)
        MPI.Request.Waitall(requests)
        out = [total.tolist(), word.tolist()]
    """,
    "datatypes and operations": """
        grid = np.arange(12.0).reshape(3, 4) + 100 * rank
        column = MPI.DOUBLE.Create_vector(3, 1, 4).Commit()
        got, total = np.empty(3), np.zeros(1)
        comm.Sendrecv([grid, 1, column], right, 0, got, left)
        column.Free()
        def twice(a, b, datatype):
            np.frombuffer(b)[:] += 2 * np.frombuffer(a)
        comm.Reduce(np.array([0.0 if rank else 1.0]), total, MPI.Op.Create(twice), root=0)
        out = [got.tolist(), bool(total[0])]
    """,
    "derived communicators": """
        half, twin = comm.Split(rank % 2, -rank), comm.Dup()
        pair = comm.Create_group(comm.group.Incl([2, 1])) if rank else None
        nobody = comm.Split(MPI.UNDEFINED if rank else 0)
        out = [half.rank, half.allreduce(rank), pair and pair.bcast(rank), nobody == MPI.COMM_NULL]
        out += [twin.sendrecv(rank, right), isinstance(half, MPI.Intracomm)]
        half.Free()
        for _ in range(1500):
            comm.Dup().Free()
        out += [bool(half), comm.Split_type(MPI.COMM_TYPE_SHARED).size]
    """,
    "mpi4py's own requests": """
        me = MPI.COMM_SELF
        requests = [me.irecv(source=0), me.isend("hello", 0)]
        out = [isinstance(requests[0], MPI.Request), MPI.Request.waitall(requests)]
        MPI.Request.Free(me.Send_init(b"", 0))
    """,
    "topologies": """
        cart = comm.Create_cart(MPI.Compute_dims(size, 2), periods=[False, True])
        source, dest = cart.Shift(0, 1)
        row, around = cart.Sub([True, False]), np.full(4, -1)
        cart.Neighbor_allgather(np.array([rank]), around)
        out = [cart.Get_coords(rank), cart.sendrecv(rank, dest, source=source), row.allgather(rank)]
        out += [around.tolist(), cart.neighbor_allgather(rank), isinstance(cart, MPI.Cartcomm)]
    """,
    "windows": """
        memory = np.zeros(2)
        window = MPI.Win.Create(memory, comm=comm)
        window.Fence()
        window.Put(np.full(2, rank + 1.0), right)
        window.Fence()
        window.Free()
        counter, old = MPI.Win.Allocate(8, 8, comm=comm), np.zeros(1, "l")
        np.frombuffer(counter.tomemory(), "l")[:] = 0
        comm.Barrier()
        counter.Lock(0)
        counter.Fetch_and_op(np.ones(1, "l"), old, 0)
        counter.Unlock(0)
        out = [memory.tolist(), sorted(comm.allgather(int(old[0])))]
        counter.Free()
    """,
    "files": """
        file = MPI.File.Open(comm, "data.bin", MPI.MODE_RDWR | MPI.MODE_CREATE)
        file.Write_at_all(8 * rank, np.array([rank + 0.5]))
        file.Sync()
        comm.Barrier()
        got = np.zeros(3)
        file.Iread_at(0, got).Wait()
        file.Close()
        out = got.tolist()
    """,
}


@pytest.fixture(scope="module")
def under_mpiexec(tmp_path_factory):
    sources = {name: PREAMBLE + textwrap.dedent(text) for name, text in PROGRAMS.items()}
    script = f"""
from mpi4py import MPI
found = {{}}
for name, source in {sources!r}.items():
    exec(source, space := {{}})
    found[name] = MPI.COMM_WORLD.gather(space["out"])
if MPI.COMM_WORLD.rank == 0:
    print(found)
"""
    done = subprocess.run(
        [mpis.find("mpich").mpiexec, "-n", "3", sys.executable, "-c", script],
        env=os.environ | mpis.plain_environment(alone=True),
        cwd=tmp_path_factory.mktemp("mpiexec"),
        capture_output=True,
        text=True,
        check=True,
    )
    return ast.literal_eval(done.stdout.splitlines()[0])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_unchanged(cluster, under_mpiexec, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = (
        PREAMBLE + textwrap.dedent(PROGRAMS[name]) + "MPI.Finalize()\ndef main(diel): return out"
    )
    flow = one_module(source, 3)
    flow.module("beside", source=PREAMBLE + "assert comm.allreduce(1) == size == 1")
    run = cluster.run(flow)
    assert run.results["m"] == under_mpiexec[name]
    assert run.notes == []


def test_irecv_takes_an_object_of_any_size_and_keeps_its_turn(ranks):
    def code(diel):
        other = 1 - diel.rank
        first = diel.comm.irecv(source=other)
        diel.comm.send(b"x" * 3_000_000, other)
        diel.comm.send("second", other)
        return diel.comm.recv(source=other), len(first.wait())

    assert ranks(code, 2) == [("second", 3_000_000)] * 2


def test_users_operations_do_not_run_out(cluster):
    flow = one_module("from mpi4py import MPI\nMPI.Op.Create(lambda a, b, datatype: None)")
    flow.group("g", ["m"], iterations=40)
    assert cluster.run(flow).state == "done"


@pytest.mark.parametrize(
    ("op", "numbers", "expected"),
    [
        ("sum", [1, 2, 3], 6),
        ("sum", [1, np.float32(2), 0.5], 3.5),
        ("prod", [2, 3, 4.0], 24.0),
        ("max", [1, 5, 2], 5),
        ("min", [np.float32(4), np.float32(2), np.float32(3)], 2),
        ("max", [1.0, np.nan, 2.0], np.nan),
        ("min", [np.nan, 1.0, 2.0], np.nan),
        ("sum", [np.True_, np.True_, np.False_], 2),
    ],
)
def test_allreduce_takes_numbers_and_arrays(ranks, op, numbers, expected):
    def code(diel):
        mine = numbers[diel.rank]
        return [diel.allreduce(v, op) for v in (mine, [mine], np.full((300, 300), mine)[::2])]

    for number, small, large in ranks(code, 3):
        np.testing.assert_array_equal(number, expected)
        np.testing.assert_array_equal(small, [expected])
        np.testing.assert_array_equal(large, np.full((150, 300), expected))


def test_a_copy_of_a_derived_communicator_is_that_communicator(ranks):
    assert ranks(lambda diel: copy.deepcopy([diel.comm.Split(diel.rank)])[0].size, 2) == [1, 1]


def test_allreduce_keeps_a_mask(ranks):
    (total, _) = ranks(lambda diel: diel.allreduce(np.ma.array([1, 100], mask=[0, diel.rank])), 2)
    assert total.tolist() == [2, None]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("comm.Allreduce(*np.ones((2, 1 + comm.rank)))", "not of 8 and 16 bytes"),
        ("comm.recv() if comm.rank else comm.Send(np.zeros(1), 1)", "Pair send with recv"),
        ("diel.allreduce(1, MPI.SUM)", "op must be 'sum'"),
    ],
)
def test_a_students_usual_mistakes_are_explained(ranks, code, message):
    with pytest.raises(dl.ModuleError, match=message):
        ranks(PREAMBLE + code, 2)
