"""Starting over SSH, and files for hosts that do not see the caller's folder."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

import diel_ipy as dl
from benchmarks.cases.two_levels import ssh_hosts
from benchmarks.harness.bench import one_module

WRITE = """
from pathlib import Path

def main(diel, files, size):
    Path("out").mkdir(exist_ok=True)
    for number in range(files):
        Path(f"out/{number}").write_bytes(diel.rng.bytes(size))
"""


def far_hosts(bench):
    """A start over SSH, and files to and from a host that sees none of the caller's."""
    bench.stop_cluster()
    with ExitStack() as stack:
        cluster = dl.Cluster(2, **ssh_hosts(stack).options())
        stack.callback(cluster.stop)
        bench.time("Start 2 workers on 2 hosts", cluster.start, 1)

        def run(work, flow, repeats=1):
            bench.time(work, lambda: cluster.run(flow, quiet=True), repeats)

        run("A first empty run", one_module("pass", 2))
        run("Another", one_module("pass", 2), 3)
        for name, files, size in bench.size(
            [("2,000 files of 1 kB", 2000, 1000), ("a file of 200 MB", 1, 200_000_000)],
            [("2 files", 2, 10)],
        ):
            (folder := Path(f"in-{files}")).mkdir()
            for number in range(files):
                (folder / str(number)).write_bytes(np.random.default_rng(number).bytes(size))
            reader = one_module("pass", files=[str(folder)])
            run(f"A run that needs {name}", reader)
            run("The same again", reader)
            settings = {"files": files, "size": size}
            run(
                "A run that writes and returns as much",
                one_module(WRITE, settings=settings, returns=["out"]),
            )
