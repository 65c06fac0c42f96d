"""Collectives among a few ranks, which all tell each other, and among more, which have a leader."""

import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl

FEW, MANY = 3, 5
PREAMBLE = "from mpi4py import MPI; import numpy as np; comm, rank = diel.comm, diel.rank\n"

pytestmark = pytest.mark.parametrize("size", [FEW, MANY])


@pytest.fixture(scope="module")
def five():
    with dl.Cluster(MANY) as cluster:
        yield cluster


@pytest.mark.parametrize("lengths", [[1], [200_000], [1, 200_000]], ids=["small", "large", "mixed"])
def test_objects_reach_the_right_ranks_from_every_root(five, size, lengths):
    def code(diel):
        comm, rank, everyone = diel.comm, diel.rank, range(diel.size)

        def item(number):
            return [f"{number}" * lengths[number % len(lengths)]]

        items = [item(number) for number in everyone]
        joined = [text for (text,) in items]
        for root in everyone:
            here = rank == root
            assert comm.bcast(item(root) if here else None, root) == item(root)
            assert comm.scatter(items if here else None, root) == item(rank)
            assert comm.gather(item(rank), root) == (items if here else None)
            assert comm.reduce(item(rank), root=root) == (joined if here else None)
        assert comm.allgather(item(rank)) == items
        assert comm.alltoall([item(rank + to) for to in everyone]) == [
            item(rank + source) for source in everyone
        ]
        assert comm.allreduce(item(rank)) == joined
        assert comm.scan(item(rank)) == joined[: rank + 1]
        assert comm.exscan(item(rank)) == (joined[:rank] or None)

    run = five.run(one_module(code, size))
    assert (run.state, run.notes) == ("done", [])


def test_a_reduction_leaves_each_ranks_own_value_alone(five, size):
    def code(diel):
        mine = [diel.rank]
        total = diel.comm.allreduce(mine, lambda a, b: a.extend(b) or a)
        array = diel.allreduce(np.full(2, diel.rank, np.float32 if diel.rank else int))
        array += 1
        return mine, total, array.tolist()

    expected = [sum(range(size)) + 1] * 2
    results = five.run(one_module(code, size)).results["m"]
    assert results == [([rank], list(range(size)), expected) for rank in range(size)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("if rank: comm.Bcast(np.ones(1))", ["m[0] has finished", "m[1] waits in Bcast"]),
        ("if rank != 2: comm.Bcast(np.ones(1))", ["m[2] has finished", "m[0] waits in Bcast"]),
        ("comm.recv() if rank == 1 else comm.Allreduce(*np.ones((2, 1)))", ["in Allreduce"]),
        ("comm.Dup() if rank == 2 else comm.allgather(1)", ["m[2] waits in Dup", "in allgather"]),
    ],
)
def test_a_rank_that_stays_away_is_a_deadlock_that_costs_no_engine(five, size, code, expected):
    pids = one_module("import os\ndef main(diel): return os.getpid()", MANY)
    before = five.run(pids).results["m"]
    with pytest.raises(dl.DeadlockError) as caught:
        five.run(one_module(f"{PREAMBLE}diel.barrier()\n{code}", size))  # none still imports
    assert [part for part in expected if part not in str(caught.value)] == []
    assert sorted(five.run(pids).results["m"]) == sorted(before)


def test_a_stop_among_collectives_lets_all_ranks_or_none_enter_one(five, size):
    loop = """
diel.tuples.put("begun", os.getpid())
while True:
    comm.Allreduce(*np.ones((2, 9000)))
    comm.Bcast(np.ones(1), 1)
    comm.bcast(bytes(50_000), 2)
"""
    check = one_module("def main(diel): return diel.allreduce(diel.rank)", size)
    pids = set()
    for _ in range(8):
        run = five.submit(one_module(f"import os\n{PREAMBLE}{loop}", size))
        until(lambda: len(run.tuples) == size)  # noqa: B023
        pids |= {pid for _, pid in run.tuples}
        run.cancel()
        assert five.run(check).results["m"] == [sum(range(size))] * size
    assert len(pids) <= MANY
