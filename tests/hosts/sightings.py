"""What the tests of launchers ask of a cluster and of its hosts."""

import contextlib
import subprocess
import sys

from support import one_module, until

_WHERE = """
import os, socket
from mpi4py import MPI

def main(diel, name="HOME"):
    assert diel.allreduce(1) == diel.size
    return socket.gethostname(), MPI.get_vendor()[0], os.environ.get(name)
"""


def where(cluster, variable="HOME"):
    """Return the workers' hosts, the names of their MPIs, and their values of a variable."""
    flow = one_module(_WHERE, cluster.workers, settings={"name": variable})
    hosts, vendors, values = zip(*cluster.run(flow, quiet=True).results["m"], strict=True)
    return sorted(hosts), set(vendors), set(values)


def leftovers(hosts):
    """Return the processes and temporary files that engines have on these hosts."""
    found = []
    for host in hosts:
        found += host.processes("diel_ipy", "ipyparallel")
        found += host.path("/dev/shm").iterdir()
        for pattern in ("diel-*", "ompi*", "hydra*"):
            found += host.path("/tmp").glob(pattern)
    return found


def until_clear(hosts):
    with contextlib.suppress(AssertionError):
        until(lambda: not leftovers(hosts))
    assert not (left := leftovers(hosts)), left


@contextlib.contextmanager
def kernel(options, until_state):
    """Start a cluster in a process of its own, and kill that process at the end of the block."""
    code = f"""
import time, diel_ipy as dl
cluster = dl.Cluster(**{options!r}).start(wait=False)
while cluster.status().state not in ({until_state!r}, "stopped"):
    time.sleep(0.02)
print(cluster.status().state, flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().decode().strip() == until_state
            yield
        finally:
            process.kill()
