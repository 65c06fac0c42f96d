"""Cyclic layouts, and resizing."""

from benchmarks.harness.bench import one_module
from benchmarks.rows.arrays import redistribution
from benchmarks.timing import once

CHANGES = [
    ("block,*", "cyclic,*"),
    ("block,*", "*,cyclic"),
    ("cyclic,*", "*,cyclic"),
    ("cyclic(7),*", "cyclic(3),*"),
    ("cyclic(4),block", "block,cyclic(5)"),
]


def cyclic(bench):
    """Redistributing between cyclic layouts, at sizes that divide evenly by nothing."""
    for n, count in bench.size([(251, 100), (3001, 2)], [(31, 1)]):
        for source, target in [("block,*", "*,block"), *CHANGES]:
            side = bench.first_result(redistribution(n, count, source, target))
            times = [side()[0] for _ in range(bench.repeats(2))]
            bench.record(f"`{source}` to `{target}`, {n}²", times)


def _elastic(diel, length):
    array, known = diel.array(length), {"size": 0}
    array.local[...] = 0 if diel.is_dynamic else array.indices[0]
    for _ in diel.steps(carry=[array, known]):
        diel.barrier()
        if known["size"] != diel.size:
            known["size"] = diel.size
            assert array.local[-1] == array.indices[0][-1]
            if diel.rank == 0:
                diel.tuples.put("size", diel.size)


def resize(bench):
    """From run.resize to the first step at the new size."""
    for length in bench.size((1000, 12_500_000), (1000,)):
        flow = one_module(_elastic, (2, 4), settings={"length": length})
        run = bench.cluster(4).submit(flow, quiet=True)

        def reach(size, run=run):
            run.resize("m", size)
            while run.tuples[-1:] != [("size", size)]:
                if run.state != "running":
                    raise RuntimeError(f"the run is {run.wait().state}")

        reach(2)
        rounds = range(bench.repeats(3))
        times = [[once(lambda size=size: reach(size))[0] for size in (4, 2)] for _ in rounds]
        run.cancel()
        grow, shrink = zip(*times, strict=True)
        bench.record(f"Grow from 2 ranks to 4, with {length:,} values", grow)
        bench.record("Shrink again", shrink)
