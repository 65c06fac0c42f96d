"""Starting a cluster, and starting a run on it, beside stock ipyparallel."""

from IPython import get_ipython

from benchmarks.cases.ways import notebook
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

    with _stock() as ask, notebook(cluster):
        ask("start")
        shell = get_ipython()

        def magic():
            return after_a_pause(
                lambda: shell.run_cell_magic("diel", "run --size 4", "pass"), count
            ), ranks

        work = "An empty `%%diel run`, after a pause"
        bench.compare(work, magic, "an empty `%px`", lambda: ask("px", count), 9, must=2, aim=5)
        work, peer = "An empty `cluster.run`, after a pause", "ipyparallel's `execute`"
        bench.compare(work, ours, peer, lambda: ask("empty", count), 9, must=2, aim=5)
