"""All that is stored. This needs about 3 GB of memory and 2 GB of disk."""

from pathlib import Path

import numpy as np

import diel_ipy as dl
from benchmarks.cases.ways import diel as command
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


def _carry(diel, shape, layout, steps):
    array = diel.array(shape, layout)
    array.local[...] = 1
    for _ in diel.steps(steps, carry=[array]):
        pass


def checkpoints(bench):
    """Writing a checkpoint on 2 ranks, and resuming from it."""
    for name, n, count in bench.size([("80 kB", 101, 50), ("200 MB", 5001, 2)], [("1 kB", 11, 2)]):
        for layout in ("block,*", "*,cyclic"):
            settings = {"shape": (n, n), "layout": layout, "steps": count}
            flow = one_module(_carry, 2, settings=settings, checkpoint="state.h5", every=1)
            seconds = [bench.run(flow).seconds / count for _ in range(bench.repeats(2))]
            bench.record(f"A checkpoint of {name}, `{layout}`", seconds)
            bench.time(
                "A run that only resumes from it", lambda flow=flow: bench.run(flow, resume=True), 2
            )
            Path("state.h5").unlink()


def history(bench):
    """Reading the job database after many runs, and after a large one."""
    for _ in range(count := bench.size(2000, 3)):
        bench.run(one_module("pass"))
    bench.time(f"`dl.history()` after {count:,} runs", dl.history)
    bench.time("`diel history`", lambda: command("history"))
    bench.run(one_module("pass", members=(members := bench.size(20_000, 3))))
    bench.time(
        f"The entry of a run of {members:,} members", lambda: dl.history(dl.history()[-1].id)
    )
