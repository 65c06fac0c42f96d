"""Memory: of an idle cluster, over many runs, in a long live run, and during a transfer."""

import gc
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness.bench import one_module

NO_GROWTH = 5
"""Megabytes. The allocators of seven processes move by this much with no leak at all."""


def family():
    return psutil.Process().children(recursive=True)


def megabytes(processes):
    gc.collect()
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def _in_all():
    return megabytes([psutil.Process(), *family()])


def _idle(bench, workers):
    bench.stop_cluster()
    bench.run(one_module("import numpy", workers), workers)
    time.sleep(0.5)
    work = f"An idle cluster of {workers} workers, with NumPy (PSS)"
    bench.record(work, [megabytes(family())], unit="MB", must=100 * workers)


def _many_runs(bench, count):
    flow = one_module("def main(diel): return diel.allreduce(1)", 2)

    def after(runs):
        for _ in range(runs):
            bench.run(flow, 4)
        return _in_all()

    before = after(min(count // 10, 300))
    work = f"Growth over {count:,} runs, kernel included"
    bench.record(work, [after(count) - before], unit="MB", must=NO_GROWTH)


def _shows(diel, steps):
    block = np.zeros((64, 64))
    for step in diel.steps(steps):
        diel.show("field", block, residual=1 / (step + 1))
        if step in (steps // 5, steps - 1):
            diel.tuples.put("measure", step)
            diel.tuples.take("go on", step)


def _long_run(bench, steps):
    run = bench.cluster(4).submit(one_module(_shows, settings={"steps": steps}), quiet=True)
    sizes = []
    for step in (steps // 5, steps - 1):
        while ("measure", step) not in run.tuples and run.state == "running":
            run.ask_for_frames()  # as a view does
            time.sleep(0.05)
        sizes.append(_in_all())
        run.put("go on", step)
    run.wait()
    work = f"Growth over {steps:,} shown steps"
    bench.record(work, [sizes[1] - sizes[0]], unit="MB", must=NO_GROWTH)


def _resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def _transfers(diel, length):
    """Return each transfer's peak memory here, in copies of its data beyond what is received."""
    comm, rank, data, found = diel.comm, diel.rank, np.ones(length), {}
    edges, grid, array = diel.boundary("edges"), np.ones((4, length)), diel.array((2, length))
    array.local[...] = 1
    for name, transfer in {
        "`Send`": lambda: comm.Recv(data, 0) if rank else comm.Send(data, 1),
        "`send`": lambda: comm.recv(source=0) if rank else comm.send(data, 1),
        "`bcast`": lambda: comm.bcast(data),
        "a chain's `exchange`": lambda: edges.exchange(grid),
        "a tuple": lambda: diel.tuples.take(...)[0] if rank else diel.tuples.put(data),
        "`redistribute`": lambda: array.redistribute("*,block").local,
    }.items():
        comm.Barrier()
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        before = _resident("VmRSS")
        received = getattr(transfer(), "nbytes", 0)
        found[name] = (_resident("VmHWM") - before - received) / data.nbytes
    return found


def _extra_copies(bench, length):
    flow = one_module(_transfers, 2, settings={"length": length})
    flow.boundary("edges", chain="m")
    sides = bench.run(flow, 4).results["m"]
    for name in sides[0]:
        copies = round(max(0, *(side[name] for side in sides)), 1)
        work = f"Extra copies of {length * 8 / 1e6:,.0f} MB in {name}, on the worse side"
        bench.record(work, [copies], unit="copies", must=1)


def measure(bench, times):
    """Measure each kind of memory at `times` the usual size."""
    _idle(bench, 4 * bench.size(times, 1))
    _many_runs(bench, bench.size(3000, 3) * times)
    _long_run(bench, bench.size(500_000, 100) * times)
    _extra_copies(bench, bench.size(8_000_000, 500_000) * times)
    bench.stop_cluster()


def memory(bench):
    """Idle memory, growth over 3,000 runs and in a long run, and a transfer's copies."""
    measure(bench, 1)
