"""How long a cell waits when something goes wrong, and what an idle cluster costs.

python benchmarks/promises.py [--repeats 3]
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

import diel_ipy as dl

WORKERS = 4
# Rank 0 prints the moment at which the trouble begins.
MARK = "import ctypes, os, time\ncomm = diel.comm\ndiel.barrier()\n"
MARK += "if not diel.rank: print(time.time())\n"
STUCK = "sum(range(10**12))"
ENDINGS = {
    "an exception on one rank (1 s)": "if not diel.rank: 1 / 0\ndiel.barrier()",
    "the same, another holding the GIL (1 s)": f"{STUCK} if diel.rank else 1 / 0",
    "a segfault (3 s)": "if not diel.rank: ctypes.string_at(0)\ndiel.barrier()",
    "a kill (3 s)": "if not diel.rank: os.kill(os.getpid(), 9)\ndiel.barrier()",
    "a receive cycle (2 s)": "comm.recv(source=(diel.rank + 1) % diel.size)",
    "a tuple that nobody puts (2 s)": "diel.tuples.take('x')",
}
STOPS = {
    "cancel: a Python loop (2 s)": "while True: pass",
    "cancel: a bare except (2 s)": "while True:\n try: time.sleep(9)\n except: pass",
    "cancel: a child program (2 s)": "os.system('sleep 99')",
    "cancel: raw MPI (2 s)": "from mpi4py import MPI; MPI.Intracomm.Recv(comm, bytearray(1))",
    "cancel: C holding the GIL (2 s)": STUCK,
}
KERNEL = f"import diel_ipy as dl; c = dl.Cluster({WORKERS}).start(); print(flush=True); input()"


def workflow(source):
    flow = dl.Workflow()
    flow.module("m", source=source, size=WORKERS)
    return flow


def ending(cluster, source):
    try:
        cluster.start().run(workflow(MARK + source), quiet=True)
    except dl.DielError as error:
        return time.time() - float(error.run.output.split()[2])
    raise AssertionError("the run did not fail")


def stop(cluster, source):
    run = cluster.start().submit(workflow(MARK + source), quiet=True)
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


def share_of_a_core(processes, seconds=5):
    def used():
        return sum(thread_time(process) for process in processes)

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def thread_time(process):
    times = process.cpu_times()
    return times.user + times.system


def footprint(cluster):
    family = psutil.Process().children(recursive=True)
    cluster.run(workflow("import numpy"), quiet=True)
    time.sleep(2)
    memory = sum(process.memory_full_info().pss for process in family)
    print(f"idle: {share_of_a_core(family):.1%} of a core, {memory / 1e6:.0f} MB (PSS)")
    slow = "import time\nif not diel.rank: time.sleep(99)\ndiel.barrier()"
    run = cluster.submit(workflow(slow), quiet=True)
    time.sleep(1)
    print(f"three ranks waiting for a fourth: {share_of_a_core(family):.1%} of a core in all")
    run.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats

    def report(name, measure, *arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            times = [measure(*arguments) for _ in range(repeats)]
        print(f"{name:45} median {statistics.median(times):.2f} s, worst {max(times):.2f} s")

    with dl.Cluster(WORKERS) as cluster:
        footprint(cluster)
        for name, source in ENDINGS.items():
            report(name, ending, cluster, source)
        for name, source in STOPS.items():
            report(name, stop, cluster, source)
    report("nothing left of a killed kernel (2 s)", killed_kernel)


if __name__ == "__main__":
    main()
