"""Time saved runs, named outputs and recording. It needs about 3 GB of memory and 2 GB of disk."""

import contextlib
import tempfile
import time

import numpy as np

import diel_ipy as dl


def timed(label, action):
    began = time.perf_counter()
    value = action()
    print(f"{label}: {time.perf_counter() - began:.2f} s", flush=True)
    return value


def ensemble(function, members, **declaration):
    flow = dl.Workflow()
    flow.module("m", function, **declaration)
    flow.group("g", ["m"], members=members)
    return flow


def save_and_load(label, run):
    timed(f"save {label}", lambda: run.save("run.h5"))
    timed(f"load {label}", lambda: dl.load_run("run.h5"))


def exchange(diel):
    grid, edges = np.zeros((4, 256)), diel.boundary("edges")
    began = time.perf_counter()
    for _ in range(100_000):
        edges.exchange(grid)
    return time.perf_counter() - began


def main(cluster):
    def run(flow):
        return cluster.run(flow, quiet=True)

    save_and_load("a result of 1 GiB", run(ensemble(lambda diel: np.ones(2**27), 1)))
    rows = ensemble(lambda diel: {"y": diel.member / 2, "v": np.arange(3)}, 100_000)
    save_and_load("100,000 members", run(rows))

    parts = ensemble(lambda diel: diel.write("x", np.arange(3)), 10_000, outputs=["x"])
    written = timed("run 10,000 members that write", lambda: run(parts))
    timed("read their outputs", lambda: written.read("x"))

    for record in (None, "edges.h5"):
        chain = ensemble(exchange, 1, size=2)
        chain.boundary("edges", chain="m", record=record)
        done = timed(f"run 100,000 exchanges of 2 kB, record={record}", lambda: run(chain))  # noqa: B023
        print(f"  of which exchanging: {max(done.results['m']):.2f} s")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        dl.Cluster(2) as cluster,
    ):
        main(cluster)
