"""Each call of `diel.comm` beside bare mpi4py. A collective's size is that of its whole buffer."""

from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import Program


def _main(diel, length, budget):
    from benchmarks.calls import time_calls  # the kernel must not start MPI

    return time_calls(length, budget)


def _compare(bench, ranks, repeats):
    bare, budget = Program("calls", ranks=ranks), bench.size(0.02, 0.0001)
    for size, length in (("8 B", 1), bench.size(("16 MB", 2_000_000), ("8 kB", 1000))):
        flow = one_module(_main, ranks, settings={"length": length, "budget": budget})
        ours = bench.first_result(flow, ranks)
        rounds = [(ours(), bare("calls", length, budget)) for _ in range(bench.repeats(repeats))]
        for call in rounds[0][0]:
            pairs = [(mine[call], theirs[call]) for mine, theirs in rounds]
            bench.record_pairs(f"`{call}`, {size}", "bare mpi4py", pairs)


def comm(bench):
    """Each call of diel.comm at 8 B and 16 MB, on 2 ranks."""
    _compare(bench, 2, repeats=3)


def crowded(bench):
    """The same on 8 ranks, which share the cores."""
    _compare(bench, bench.size(8, 6), repeats=1)
