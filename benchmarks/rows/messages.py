"""Boundaries between two ranks, beside bare mpi4py and MUSCLE3."""

from functools import partial

from benchmarks import inputs
from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import Program
from benchmarks.timing import timed

BARE = Program("peers.with_mpi4py", ranks=2)


def _sizes(bench):
    """Return each size's name, its length, and the swaps in a sample of ours and of MUSCLE3's."""
    return bench.size(
        [("10 kB", 1250, 20_000, 500), ("24 MB", 3_000_000, 50, 2)], [("10 kB", 1250, 20, 5)]
    )


def _swap(diel, length, count):
    wall = diel.boundary("wall")
    seconds = timed(wall.move, count)
    wall.insert(inputs.values(length, diel.module != "m"))
    wall.move()
    return seconds, inputs.digest(wall.copy())


def _exchange(diel, length, count):
    edges, grid = diel.boundary("edges"), inputs.rows(length, diel.rank)
    return timed(lambda: edges.exchange(grid), count), inputs.digest(grid)


def boundary(bench):
    """Two modules swap a boundary of 10 kB, and of 24 MB."""
    for name, length, count, fewer in _sizes(bench):
        settings = {"length": length, "count": count}
        flow = one_module(_swap, settings=settings)
        flow.module("n", _swap, settings=settings)
        flow.boundary("wall", length=length, between=("m", "n"))
        work, ours = f"Swap a boundary of {name}", bench.first_result(flow)
        theirs = partial(BARE, "swap", length, count)
        bench.compare(work, ours, "bare mpi4py", theirs, must=0.5, aim=0.9)
        theirs = partial(bench.peer("with_muscle3", isolated=True), "swap", length, fewer)
        must = 30 if name == "10 kB" else None
        bench.compare(work, ours, "MUSCLE3", theirs, repeats=3, must=must)


def chain(bench):
    """A chain's exchange of rows of 10 kB, and of 24 MB."""
    for name, length, count, _ in _sizes(bench):
        flow = one_module(_exchange, 2, settings={"length": length, "count": count})
        flow.boundary("edges", chain="m")
        work, theirs = f"A chain's `exchange` of {name}", partial(BARE, "exchange", length, count)
        bench.compare(work, bench.first_result(flow), "bare mpi4py", theirs, must=0.7, aim=1)
