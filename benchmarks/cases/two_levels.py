"""An allreduce in two levels beside the flat one, on the tests' two SSH hosts.

They are network namespaces of this machine. Making them needs root and openssh-server.
"""

import sys
from contextlib import ExitStack

import pytest

import diel_ipy as dl
from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import ROOT, Unavailable

# As text, since the hosts cannot import the benchmarks.
CELL = """
import time
import numpy as np

def main(diel, two_levels, length, count):
    comm, node, leaders = diel.comm, diel.comm.node, diel.comm.leaders
    assert 1 < node.size < comm.size
    mine, partial, total = np.arange(length) + diel.rank + 1.0, np.empty(length), np.empty(length)

    def flat():
        comm.Allreduce(mine, total)

    def by_host():
        node.Reduce(mine, partial)
        if leaders:
            leaders.Allreduce(partial, total)
        node.Bcast(total)

    allreduce = by_host if two_levels else flat
    allreduce()
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(count):
        allreduce()
    comm.Barrier()
    return (time.perf_counter() - began) / count, total.sum()
"""


def ssh_hosts(stack):
    sys.path.append(str(ROOT / "tests"))
    from hosts.machines import Hosts

    try:
        return Hosts(stack)
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        raise Unavailable(str(reason)) from None


def two_levels(bench):
    """An allreduce by way of comm.node and comm.leaders, beside the flat one, on two hosts."""
    bench.stop_cluster()
    with ExitStack() as stack, dl.Cluster(4, **ssh_hosts(stack).options()) as cluster:
        for size, length, count in bench.size(
            [("8 B", 1, 40), ("1 MB", 125_000, 8)], [("8 B", 1, 2)]
        ):

            def side(two_levels, length=length, count=count):
                settings = {"two_levels": two_levels, "length": length, "count": count}
                flow = one_module(CELL, 4, settings=settings)
                return lambda: cluster.run(flow, quiet=True).results["m"][0]

            work = f"`Allreduce` of {size} in two levels, 2 hosts of 2 ranks"
            bench.compare(work, side(True), "flat", side(False), repeats=3)
