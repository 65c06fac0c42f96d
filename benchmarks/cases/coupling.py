"""What passes between two modules: on one site, across two, and when one of them may resize."""

from time import perf_counter

import numpy as np

import diel_ipy as dl
from benchmarks.harness.bench import one_module


def _seconds(there_and_back, count):
    there_and_back()
    began = perf_counter()
    for _ in range(count):
        there_and_back()
    return (perf_counter() - began) / count


def _arrays(diel, length, count):
    array = diel.array(length)
    array.local[...] = 1

    def ask():
        diel.send_array(array, to="n")
        diel.recv_array(array, source="n").wait()

    def answer():
        diel.recv_array(array, source="m").wait()
        diel.send_array(array, to="m")

    return _seconds(ask if diel.module == "m" else answer, count)


def _boundary(diel, length, count):
    return _seconds(diel.boundary("wall").move, count)


def _tuples(diel, length, count):
    values, other = np.ones(length), {"m": "n", "n": "m"}[diel.module]

    def swap():
        diel.tuples.put(other, values)
        diel.tuples.take(diel.module, np.ndarray)

    return _seconds(swap, count)


WAYS = {
    "An array there and back": _arrays,
    "A boundary's `move`": _boundary,
    "A tuple each way": _tuples,
}


def _time(bench, cluster, ways, size=1, site="local"):
    sizes = bench.size([("8 kB", 1000, 300), ("40 MB", 5_000_000, 3)], [("8 kB", 1000, 2)])
    for work, function in ways.items():
        for name, length, count in sizes:
            settings = {"length": length, "count": count}
            flow = one_module(function, size, settings=settings, needs={"site": "local"})
            flow.module("n", function, settings=settings, needs={"site": site})
            flow.boundary("wall", length=length, between=("m", "n"))
            runs = (cluster.run(flow, quiet=True) for _ in range(bench.repeats(3)))
            bench.record(f"{work}, {name}", [run.results["m"][0] for run in runs])


def coupling(bench):
    """Arrays, boundaries and tuples between two modules of one rank."""
    _time(bench, bench.cluster(), WAYS)
    _time(bench, bench.cluster(), {"A `move` with a module that may resize": _boundary}, (1, 2))


def across_sites(bench):
    """The same between two sites on this machine, over their encrypted link."""
    bench.stop_cluster()
    with dl.Cluster(1) as cluster:
        bench.time("Add a site", lambda: cluster.add_site("far", 1), 1)
        _time(bench, cluster, WAYS, site="far")
