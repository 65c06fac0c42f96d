"""Collectives whose buffers do not fit, under each MPI, with and without a leader at the gate."""

import textwrap

import pytest
from support import one_module, program

import diel_ipy as dl

SIZES = [2, 5]
CALLS = '''
import numpy as np
from mpi4py import MPI
rank, size, D = diel.rank, diel.size, MPI.DOUBLE
comm = diel.comm.Create_cart([size], [True])

def calls(n, odd):
    """Yield each collective, with room for n items where rank 1 sends `odd`; and its memory."""
    mine, root = odd if rank == 1 else n, 1
    out, memory = np.full(2 * size * n, rank + 1.0), np.zeros(2 * size * n)
    all_, two, one = memory[: size * n], memory[: 2 * n], memory[:n]
    steps, sent = [n * r for r in range(size)], [mine] * size
    def typed(data, counts):
        return [data, counts, [8 * step for step in steps[: len(counts)]], [D] * len(counts)]
    for name, *arguments in [
        ("Bcast", [out, odd, D] if rank == root else one, root),
        *[(name, out[:mine], memory[:mine]) for name in ("Reduce", "Allreduce", "Scan", "Exscan")],
        ("Reduce_scatter_block", out[: size * mine], memory[:mine]),
        ("Reduce_scatter", out[: size * mine], memory[:mine], sent),
        ("Gather", out[:mine], all_),
        ("Scatter", out[: size * odd], one, root),
        ("Allgather", out[:mine], all_),
        ("Alltoall", out[: size * mine], all_),
        ("Gatherv", out[:mine], all_),
        ("Scatterv", [out, ([odd] * size, None)], one, root),
        ("Allgatherv", [out, mine], [all_, n, D]),
        ("Alltoallv", [out, sent, steps, D], [all_, np.full(size, n), None, D]),
        ("Alltoallw", typed(out, sent), typed(all_, [n] * size)),
        ("Neighbor_allgather", out[:mine], two),
        ("Neighbor_allgatherv", out[:mine], [two, [n, n]]),
        ("Neighbor_alltoall", out[: 2 * mine], two),
        ("Neighbor_alltoallv", [out, [mine, mine]], two),
        ("Neighbor_alltoallw", typed(out, [mine, mine]), typed(two, [n, n])),
    ]:
        memory[:] = 0
        yield name, arguments, memory

def make(name, arguments, blocking):
    if blocking:
        return getattr(comm, name)(*arguments)
    getattr(comm, "I" + name.lower())(*arguments).Wait()

def outcomes(n, odd, blocking, only=None):
    found = {}
    for name, arguments, memory in calls(n, odd):
        if only is None or name in only:
            try:
                make(name, arguments, blocking)
                found[name] = memory.tolist() if n < 10 else memory.sum()
            except ValueError as error:
                found[name] = f"{error}; {'spoilt' if memory[size * n :].any() else 'intact'}"
    return found
'''


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def five(request):
    if request.param == "openmpi":
        program("mpiexec.openmpi")
    with dl.Cluster(5, mpi=request.param) as cluster:
        yield cluster


def run_of(cluster, body, size):
    lines = textwrap.indent(body, "    ")
    return cluster.run(one_module(f"{CALLS}\ndef main(diel):\n{lines}", size), timeout=90)


@pytest.mark.parametrize("size", SIZES)
def test_buffers_that_fit_give_what_mpi_itself_does_without_comparing_whole_claims(five, size):
    body = """
from diel_ipy.transport import gate, nonblocking
from unittest import mock
expected = {}
for name, arguments, memory in calls(3, 3):
    getattr(MPI.Cartcomm, name)(comm, *arguments)
    expected[name] = memory.tolist()
with mock.patch.object(gate, "misfit") as a, mock.patch.object(nonblocking, "misfit") as b:
    return expected, outcomes(3, 3, True), outcomes(3, 3, False), a.called or b.called
"""
    run = run_of(five, body, size)
    for expected, blocking, nonblocking, compared in run.results["m"]:
        assert (len(expected), compared) == (21, False)
        assert blocking == nonblocking == expected
    assert not run.notes


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_other_ways_to_give_buffers_that_fit_need_no_comparison_either(five, size, blocking):
    body = f"""
from diel_ipy.transport import gate, nonblocking
from unittest import mock
line = diel.comm.Create_cart([size], [False])
star = diel.comm.Create_dist_graph_adjacent([0] * bool(rank), [] if rank else range(1, size))
counts, HERE, first = list(range(size)), MPI.IN_PLACE, rank == 0
def calls():
    a, b = np.arange(40.0) + 100 * rank, np.zeros(40)
    yield comm, "Bcast", [a, 2, D] if first else [b[:2], MPI.DOUBLE]
    yield comm, "Bcast", bytearray(3)
    yield comm, "Allreduce", HERE, a
    yield comm, "Allreduce", None, [a, 3, "d"]
    yield comm, "Reduce", *((HERE, a) if first else (a, None))
    yield comm, "Gather", *((HERE, a[:size]) if first else (a[:1], None))
    yield comm, "Gather", [a, 2, D], [b, 2, D]
    yield comm, "Scatter", *((a[:size], HERE) if first else (None, b[:1]))
    yield comm, "Gatherv", *((HERE, [a, counts]) if first else (a[:rank], None))
    yield comm, "Gatherv", a[:rank] if rank else None, [b, (counts, None), D]
    yield comm, "Scatterv", *(([a, counts], HERE) if first else (None, b[:rank]))
    yield comm, "Allgather", HERE, a[: 2 * size]
    yield comm, "Allgather", a[:0], b[:0]
    yield comm, "Allgatherv", HERE, [a, counts]
    yield comm, "Allgatherv", a[:rank], [b, np.array(counts), None, D]
    yield comm, "Alltoall", HERE, a[:size]
    yield comm, "Alltoallv", [a, counts], [b, [rank] * size]
    yield comm, "Alltoallv", HERE, [a, [1] * size]
    yield comm, "Reduce_scatter_block", HERE, a[: 2 * size]
    yield comm, "Reduce_scatter", a[: sum(counts)], b[:rank], counts
    yield line, "Neighbor_alltoall", a[:2], b[:2]
    yield star, "Neighbor_allgather", a[:2], [b, 2, D]  # with a count of 0, Open MPI 4 hangs
    yield a, b
def outcome(call):
    *made, memory = calls()
    for on, name, *arguments in made:
        call(on, name, arguments)
    return np.concatenate(memory).tolist()
def ours(on, name, arguments):
    request = getattr(on, name if {blocking} else "I" + name.lower())(*arguments)
    request is None or request.Wait()
native = outcome(lambda on, name, arguments: getattr(on._book.raw, name)(*arguments))
with mock.patch.object(gate, "misfit") as x, mock.patch.object(nonblocking, "misfit") as y:
    return native, outcome(ours), x.call_args_list + y.call_args_list == []
"""
    for native, ours, unhindered in run_of(five, body, size).results["m"]:
        assert (ours, unhindered) == (native, True)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize(("size", "n"), [(2, 2), (2, 50_000), (5, 2), (5, 50_000)])
def test_a_message_too_long_is_an_error_on_all_ranks_and_stays_in_its_buffer(
    five, size, n, blocking
):
    run = run_of(five, f"return outcomes({n}, {2 * n}, {blocking})", size)
    said, *others = run.results["m"]
    assert others == [said] * (size - 1)
    assert len(said) == 21
    for name, text in said.items():
        assert name.lower() in text.lower() and text.endswith("; intact")
        assert f"{16 * n:,}" in text or str([16 * n] * size) in text
    assert bool(run.notes) == (not blocking and five.setup.mpi == "mpich")  # it had begun


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("size", SIZES)
def test_a_message_that_goes_straight_to_its_rank_may_be_shorter_than_its_room(
    five, size, blocking
):
    body = f"return outcomes(2, 1, {blocking}, ['Gatherv', 'Neighbor_allgatherv'])"
    run = run_of(five, body, size)
    found, gathered = run.results["m"][0], [1, 1, 2, 0, 3, 3, 4, 4, 5, 5][: 2 * size]
    assert found["Gatherv"][: 2 * size] == gathered
    assert found["Neighbor_allgatherv"][2:4] == [2, 0]
    assert not run.notes


@pytest.mark.parametrize("blocking", [True, False])
def test_parts_of_one_size_may_not_be_short_since_they_would_land_in_wrong_places(five, blocking):
    body = f"return outcomes(2, 1, {blocking}, ['Gather', 'Scatter', 'Allgather', 'Alltoall'])"
    said = [text for found in run_of(five, body, 5).results["m"] for text in found.values()]
    assert [text.partition(", ")[2] for text in said] == [
        "a rank sends 8 bytes to one that expects 16; intact"
    ] * 20


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("Allgather(np.ones(2, 'f4'), np.zeros(4))", "sends 8 bytes to one that expects 16"),
        ("Allgatherv(np.ones(2 - rank), np.zeros(4))", r"not of \[16, 8\] and \[16, 16\] bytes"),
    ],
)
def test_an_allgather_that_would_leave_rubbish_in_its_gaps_is_an_error(five, call, complaint):
    with pytest.raises(dl.ModuleError, match=complaint):
        run_of(five, f"comm.{call}", 2)


def test_a_nonblocking_reduction_keeps_a_buffer_that_the_user_has_dropped(five):
    body = """
import weakref
watched = weakref.ref(mine := np.ones(3))
request = comm.Iallreduce(mine, total := np.zeros(3))
del mine
kept = watched() is not None
request.Wait()
return kept, watched() is None, total.tolist()
"""
    assert run_of(five, body, 2).results["m"] == [(True, True, [2, 2, 2])] * 2


def test_a_nonblocking_collective_keeps_the_counts_and_datatypes_that_it_was_given(five):
    body = """
pair, counts, got = D.Create_contiguous(2).Commit(), [1, 1], np.zeros(4)
if rank == 0:
    comm.recv(source=1)
request = comm.Iallgatherv(np.full(2, rank + 1.0), [got, counts, pair])
pair.Free()
counts.clear()
if rank == 1:
    comm.send(None, 0)
request.Wait()
return got.tolist()
"""
    assert run_of(five, body, 2).results["m"] == [[1, 1, 2, 2]] * 2


def test_many_nonblocking_collectives_end_in_any_order_and_past_other_calls(five):
    body = """
totals = np.zeros((200, 1))
requests = [comm.Iallreduce(np.full(1, float(k)), totals[k]) for k in range(200)]
comm.Allreduce(MPI.IN_PLACE, count := np.ones(1))
if rank == 0:
    comm.recv(source=1)
for request in requests[:: 1 if rank % 2 else -1]:
    request.Wait()
if rank == 1:
    comm.send(None, 0)
return totals.ravel().tolist(), count[0]
"""
    run = run_of(five, body, 5)
    assert run.results["m"] == [([5.0 * k for k in range(200)], 5)] * 5
    assert not run.notes


def test_a_rank_that_ends_without_waiting_holds_nobody_up(five):
    body = """
got = np.zeros((2, 1))
if rank:
    comm.recv(source=0)
requests = [comm.Iallreduce(np.ones(1), row) for row in got]
if rank == 0:
    return comm.send(None, 1)
MPI.Request.Waitall(requests)
return got.tolist()
"""
    run = run_of(five, body, 2)
    assert (run.results["m"][1], run.notes) == ([[2], [2]], [])


def test_nonblocking_collectives_with_different_operations_are_an_error(five):
    with pytest.raises(dl.ModuleError, match=r"rank 1 has begun Iallreduce\(op=MAX\) in its"):
        run_of(five, "comm.Iallreduce(np.ones(1), np.ones(1), [MPI.SUM, MPI.MAX][rank]).Wait()", 2)


def test_those_who_wait_for_a_rank_whose_buffer_was_refused_are_found_deadlocked(five):
    body = """
try:
    comm.Ibcast(bytes(8) if rank == 0 else np.ones(1), 1).Wait()
    comm.Iallreduce(np.ones(1), np.ones(1)).Wait()
except BufferError:
    pass
"""
    with pytest.raises(dl.DeadlockError, match=r"m\[1\] waits in I"):
        run_of(five, body, 2)


def test_a_persistent_collective_is_compared_when_it_is_made(five):
    with pytest.raises(dl.ModuleError, match=r"Bcast_init\(root=0\) needs equal buffers"):
        run_of(five, "comm.Bcast_init(np.ones(2 - rank))", 2)


def test_a_persistent_reduction_keeps_a_buffer_that_the_user_has_dropped():
    body = """
import weakref
watched = weakref.ref(mine := np.ones(3))
request = comm.Allreduce_init(mine, total := np.zeros(3))
del mine
request.Start()
request.Wait()
request.Free()
return watched() is not None, total.tolist()
"""
    with dl.Cluster(2, mpi="mpich") as cluster:  # Open MPI 4 has none
        assert run_of(cluster, body, 2).results["m"] == [(True, [2, 2, 2])] * 2


def test_a_missing_argument_is_named(five):
    with pytest.raises(dl.ModuleError, match="missing a required argument: 'recvbuf'"):
        run_of(five, "comm.Igather(np.ones(1))", 2)
