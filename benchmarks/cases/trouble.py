"""How long a cell waits when something goes wrong, and what waiting costs."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time

import psutil

import diel_ipy as dl
from benchmarks.harness.bench import one_module
from benchmarks.rows.memory import family

WORKERS = 4
# Rank 0 prints the moment at which the trouble begins.
MARK = "import ctypes, os, time\ncomm = diel.comm\ndiel.barrier()\n"
MARK += "if not diel.rank: print(time.time())\n"
STUCK = "sum(range(10**12))"
ENDINGS = [
    ("An exception on one rank", 1, "if not diel.rank: 1 / 0\ndiel.barrier()"),
    ("The same, while the others hold the GIL", 1, f"{STUCK} if diel.rank else 1 / 0"),
    ("A segfault", 3, "if not diel.rank: ctypes.string_at(0)\ndiel.barrier()"),
    ("A kill", 3, "if not diel.rank: os.kill(os.getpid(), 9)\ndiel.barrier()"),
    ("A cycle of receives", 2, "comm.recv(source=(diel.rank + 1) % diel.size)"),
    ("A wait for a tuple that nobody puts", 2, "diel.tuples.take('x')"),
]
STOPS = {
    "a Python loop": "while True: pass",
    "a bare `except`": "while True:\n try: time.sleep(9)\n except: pass",
    "a child program": "os.system('sleep 99')",
    "raw MPI": "from mpi4py import MPI; MPI.Intracomm.Recv(comm, bytearray(1))",
    "C that holds the GIL": STUCK,
}
KERNEL = f"import diel_ipy as dl; c = dl.Cluster({WORKERS}).start(); print(flush=True); input()"


def ending(cluster, source):
    try:
        cluster.start().run(one_module(MARK + source, WORKERS), quiet=True)
    except dl.DielError as error:
        return time.time() - float(error.run.output.split()[2])
    raise AssertionError("the run did not fail")


def stop(cluster, source):
    run = cluster.start().submit(one_module(MARK + source, WORKERS), quiet=True)
    time.sleep(0.5)
    began = time.time()
    run.cancel()
    assert run.state == "cancelled"
    return time.time() - began


def killed_kernel():
    with tempfile.TemporaryDirectory() as folder:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | {"TMPDIR": folder}
        with subprocess.Popen([sys.executable, "-c", KERNEL], env=environment, **pipes) as kernel:
            kernel.stdout.readline()
            family = psutil.Process(kernel.pid).children(recursive=True)
            began = time.time()
            kernel.kill()
        while os.listdir(folder) or any(map(is_alive, family)):
            time.sleep(0.005)
        return time.time() - began


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def share_of_a_core(seconds):
    processes = family()

    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    time.sleep(seconds / 2)
    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds


def trouble(bench):
    """From a failure or a stop to the end of the cell, and the cost of waiting."""
    cluster, seconds = bench.cluster(WORKERS), bench.size(2, 0.1)
    bench.record("An idle cluster", [share_of_a_core(seconds)], unit="% of a core")
    slow = "import time\nif not diel.rank: time.sleep(99)\ndiel.barrier()"
    run = cluster.submit(one_module(slow, WORKERS), quiet=True)
    bench.record(
        "Three ranks that wait for a fourth", [share_of_a_core(seconds)], unit="% of a core"
    )
    run.cancel()

    def record(work, limit, measure, *arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            times = [measure(*arguments) for _ in range(bench.repeats(1))]
        bench.record(work, times, must=limit)

    for work, limit, source in ENDINGS[: bench.size(None, 1)]:
        record(work, limit, ending, cluster, source)
    for what, source in list(STOPS.items())[: bench.size(None, 1)]:
        record(f"Stopping {what}", 2, stop, cluster, source)
    bench.stop_cluster()
    record("Until nothing is left of a killed kernel", 2, killed_kernel)
