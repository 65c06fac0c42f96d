"""Redistributing an array, beside mpi4py-fft."""

from functools import partial

from benchmarks import inputs
from benchmarks.harness.bench import one_module
from benchmarks.timing import timed


def redistribution(n, count, source="block,*", target="*,block"):
    """Return a workflow that times one, on two ranks, and checks where the values end up."""

    def main(diel):
        array = diel.array((n, n), source)
        array.local[...] = inputs.block(*array.indices)
        seconds = timed(lambda: array.redistribute(target), count)
        moved = array.redistribute(target)
        assert (moved.local == inputs.block(*moved.indices)).all()
        return seconds, inputs.digest(moved.local)

    return one_module(main, 2)


def redistribute(bench):
    """Redistribute rows to columns, at 256² and 4096²."""
    peer = bench.peer("with_mpi4py_fft", ranks=2)
    for n, count, must, aim in bench.size([(256, 1000, 2, 4), (4096, 10, 1.2, 2)], [(64, 3, 2, 4)]):
        work, ours = f"Rows to columns, {n}²", bench.first_result(redistribution(n, count))
        usual, planned = (partial(peer, "redistribute", n, count, keep) for keep in (False, True))
        bench.compare(work, ours, "mpi4py-fft", usual, must=must, aim=aim)
        bench.compare(work, ours, "mpi4py-fft with its plan kept", planned, repeats=3)
