"""A fresh Python's way to its first result on four workers, as a program."""

from time import perf_counter

from benchmarks.timing import report

if __name__ == "__main__":
    began = perf_counter()
    import diel_ipy as dl

    flow = dl.Workflow()
    flow.module("m", lambda diel: 1, size=4)
    with dl.Cluster(4) as cluster:
        total = sum(cluster.run(flow, quiet=True).results["m"])
        report((perf_counter() - began, total))
