"""Saved runs, named outputs and recording. This needs about 3 GB of memory and 2 GB of disk."""

import numpy as np

import diel_ipy as dl
from benchmarks.harness.bench import one_module


def _exchange(diel, count):
    grid, edges = np.zeros((4, 256)), diel.boundary("edges")
    for _ in range(count):
        edges.exchange(grid)


def storage(bench):
    """Saving and loading a run, named outputs, and recording a boundary."""
    length, members, writers, count = bench.size((2**27, 20_000, 2000, 50_000), (2**17, 9, 9, 9))
    for what, flow in {
        "one number": one_module(lambda diel: 1),
        f"a result of {length // 2**17:,} MiB": one_module(lambda diel: np.ones(length)),
        f"{members:,} members with a small dict each": one_module(
            lambda diel: {"y": diel.member / 2, "v": np.arange(3)}, members=members
        ),
    }.items():
        run = bench.run(flow)
        bench.time(f"Save a run of {what}", lambda run=run: run.save("run.h5"), 1)
        bench.time("Load it", lambda: dl.load_run("run.h5"), 1)

    parts = one_module(lambda diel: diel.write("x", np.arange(3)), members=writers, outputs=["x"])
    run = bench.time(f"Run {writers:,} members that write an output", lambda: bench.run(parts), 1)
    bench.time("Read them all", lambda: run.read("x"), 1)

    for work, record in ((f"Run {count:,} exchanges of 2 kB", None), ("Record them", "edges.h5")):
        chain = one_module(_exchange, 2, settings={"count": count})
        chain.boundary("edges", chain="m", record=record)
        bench.time(work, lambda chain=chain: bench.run(chain), 1)
