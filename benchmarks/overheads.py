"""Messages, tuples, scheduling and start-up, beside bare mpi4py, its futures, and ipyparallel.

python benchmarks/overheads.py [ROW...]
"""

import os
import statistics
import subprocess
import sys
import time

import diel_ipy as dl
from diel_ipy.cluster.launcher import find_mpiexec, mpi_environment

REPEATS = 5
TIMER = """
import time, numpy as np
def timed(action, count):
    for _ in range(max(count // 10, 2)): action()
    began = time.perf_counter()
    for _ in range(count): action()
    return (time.perf_counter() - began) / count
"""
BARE = "from mpi4py import MPI; comm = MPI.COMM_WORLD; rank = comm.rank; other = 1 - rank\n"
ROWS = {}


def row(function):
    ROWS[function.__name__] = function
    return function


def under_mpiexec(ranks, *arguments):
    command = [find_mpiexec(), "-n", str(ranks), sys.executable, *arguments]
    return float(subprocess.check_output(command, env=os.environ | mpi_environment()).split()[0])


def bare(setup, action, count):
    code = (
        f"{TIMER}{BARE}{setup}\nseconds = timed(lambda: {action}, {count})\nrank or print(seconds)"
    )
    return under_mpiexec(2, "-c", code)


def timing_module(setup, action, count):
    return f"{TIMER}{setup}\ndef main(diel): return timed(lambda: {action}, {count})"


def compare(name, ours, peer, theirs):
    """Run the two in turn, and print medians, ranges and how many times as fast ours is."""
    pairs = [(ours(), theirs()) for _ in range(REPEATS)]
    texts, medians = [], []
    for times in zip(*pairs, strict=True):
        medians.append(statistics.median(times))
        texts.append(f"{medians[-1] * 1e6:,.1f} ({min(times) * 1e6:,.1f}-{max(times) * 1e6:,.1f})")
    print(
        f"{name}: ours {texts[0]} us, {peer} {texts[1]} us, {medians[1] / medians[0]:.2f}x",
        flush=True,
    )


def first_result(cluster, flow):
    return lambda: next(iter(cluster.run(flow, quiet=True).results.values()))[0]


def lengths():
    return [("10 kB", 1250, 20_000), ("24 MB", 3_000_000, 30)]


@row
def boundary(cluster):
    for label, length, count in lengths():
        flow = dl.Workflow()
        for name in "ab":
            flow.module(name, source=timing_module("b = diel.boundary('b')", "b.move()", count))
        flow.boundary("b", length=length, between=["a", "b"])
        setup = f"a, b = np.ones((2, {length}))"
        peer = lambda: bare(setup, "comm.Sendrecv(a, other, 0, b, other)", count)  # noqa: B023, E731
        compare(f"swap a boundary of {label}", first_result(cluster, flow), "bare mpi4py", peer)


@row
def chain(cluster):
    for label, length, count in lengths():
        flow, grid = dl.Workflow(), f"g = np.ones((4, {length}))\n"
        source = timing_module(grid + "b = diel.boundary('b')", "b.exchange(g)", count)
        flow.module("m", source=source, size=2)
        flow.boundary("b", chain="m")
        setup = grid + "up, down = (0, MPI.PROC_NULL) if rank else (MPI.PROC_NULL, 1)"
        action = (
            "(comm.Sendrecv(g[1], up, 0, g[-1], down), comm.Sendrecv(g[-2], down, 0, g[0], up))"
        )
        peer = lambda: bare(setup, action, count)  # noqa: B023, E731
        compare(f"exchange rows of {label}", first_result(cluster, flow), "bare mpi4py", peer)


@row
def comm(cluster):
    setup = "small, large = np.ones((2, 1)), np.ones((2, 2_000_000))\n"
    for action, count in (
        ("comm.sendrecv(1, other)", 20_000),
        ("comm.Sendrecv(small[0], other, 0, small[1], other)", 20_000),
        ("comm.Sendrecv(large[0], other, 0, large[1], other)", 30),
        ("comm.allreduce(1.0)", 20_000),
        ("comm.Allreduce(small[0], small[1])", 20_000),
        ("comm.Allreduce(large[0], large[1])", 30),
        ("comm.bcast(large[0])", 30),
    ):
        flow = dl.Workflow()
        flow.module("m", source=timing_module(BARE + setup, action, count), size=2)
        peer = lambda: bare(setup, action, count)  # noqa: B023, E731
        compare(action, first_result(cluster, flow), "bare mpi4py", peer)


@row
def tuples(cluster):
    stored = [("other", n) for n in range(50_000)]
    for label, value, count in (
        ("a number", "np.ones(1)", 10_000),
        ("64 MiB", "np.ones(2**23)", 8),
    ):
        flow = dl.Workflow()
        setup = f"t, value = diel.tuples, {1.0 if count > 8 else value}"
        flow.module(
            "m", source=timing_module(setup, "(t.put('k', value), t.take('k', ...))", count)
        )
        trip = "(comm.Recv(v, 0), comm.Send(v, 0)) if rank else (comm.Send(v, 1), comm.Recv(v, 1))"
        compare(
            f"put and take {label}",
            lambda: cluster.run(flow, tuples=stored, quiet=True).results["m"][0],  # noqa: B023
            "a bare round trip",
            lambda: bare(f"v = {value}", trip, count),  # noqa: B023
        )


def per_launch(cluster, flow):
    def measure():
        began = time.perf_counter()
        launches = len(cluster.run(flow, quiet=True).rings)
        return (time.perf_counter() - began) / launches

    return measure


def futures(action, count):
    code = (
        "import time; from mpi4py.futures import MPICommExecutor\n"
        "with MPICommExecutor() as pool:\n"
        " if pool:\n"
        f"  pool.submit(abs, 1).result(); began = time.perf_counter(); {action}\n"
        f"  print((time.perf_counter() - began) / {count})"
    )
    return lambda: under_mpiexec(3, "-c", code)


@row
def scheduling(cluster):
    flow = dl.Workflow()
    flow.module("m", lambda diel: None)
    flow.group("g", ["m"], members=20_000)
    peer = futures("list(pool.map(abs, range(20000)))", 20_000)
    compare("a member of an ensemble", per_launch(cluster, flow), "mpi4py.futures", peer)
    flow.remove("g")
    for n in range(2000):
        flow.group(f"g{n}", ["m"], after=[f"g{n - 1}"] * bool(n))
    peer = futures("[pool.submit(abs, n).result() for n in range(2000)]", 2000)
    compare("a step in a chain of groups", per_launch(cluster, flow), "mpi4py.futures", peer)


@row
def start(cluster):
    pause = "\ntimes = []\nfor _ in range(20):\n time.sleep(.1); t = time.time(); {};"
    pause += "times.append(time.time() - t)"
    ours = (
        "import diel_ipy as dl; c = dl.Cluster(4); f = dl.Workflow();"
        "f.module('m', source='', size=4); c.run(f)"
    )
    stock = (
        "import ipyparallel as ipp; c = ipp.Cluster(engines='mpi', n=4, log_level=50);"
        f"c.config.MPILauncher.mpi_cmd = [{str(find_mpiexec())!r}];"
        "v = c.start_and_connect_sync()[:]; v.execute('', block=True)"
    )

    def script(body, result):
        code = f"import time; began = time.time()\n{body}\nprint({result})"
        environment = os.environ | mpi_environment()
        options = {"env": environment, "stderr": subprocess.DEVNULL, "text": True}
        return lambda: float(
            subprocess.check_output([sys.executable, "-c", code], **options).split()[-1]
        )

    cold, median = "time.time() - began", "sorted(times)[10]"
    compare("cold start, 4 workers", script(ours, cold), "ipyparallel", script(stock, cold))
    ours, stock = ours + pause.format("c.run(f)"), stock + pause.format("v.execute('', block=True)")
    compare("an empty run", script(ours, median), "ipyparallel", script(stock, median))


if __name__ == "__main__":
    with dl.Cluster(2) as two_workers:
        for name in sys.argv[1:] or ROWS:
            ROWS[name](two_workers)
