"""Starting a cluster, and starting a run on it, beside stock ipyparallel."""

from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import Program
from benchmarks.timing import after_a_pause

PEER = "stock ipyparallel"


def _stock():
    return Program("peers.with_ipyparallel", isolated=True).serving()


def cold_start(bench):
    """From a fresh Python to a first result on 4 workers."""

    def theirs():
        with _stock() as ask:
            return ask("start")

    bench.stop_cluster()
    work, ours = "Cold start to first result, 4 workers", Program("rows.first_run")
    bench.compare(work, lambda: ours("start"), PEER, theirs, repeats=3, must=2.5, aim=5)


def empty_run(bench):
    """An empty run on 4 workers, after a pause."""
    flow, count, cluster = one_module("", 4), bench.size(9, 2), bench.cluster(4)
    ranks = len(bench.run(flow, 4).results["m"])

    def ours():
        return after_a_pause(lambda: cluster.run(flow), count), ranks

    with _stock() as ask:
        ask("start")
        work = "An empty run, after a pause"
        bench.compare(work, ours, "an empty `%px`", lambda: ask("empty", count), must=2, aim=5)
