"""A mixed workload on 8 workers: elastic modules against every choice of fixed sizes.

Two cores cannot give eight ranks a real speed-up, so the work is MODELLED: a step sleeps for the
time that Amdahl's law gives it at the present size. The workers, the resizes, the carried array
(8 MB) and the resource manager are real, and the manager is told no model: it measures.

One long solver scales well and one short solver scales badly. An ensemble of serial members comes
after the short one.
"""

from __future__ import annotations

import time
from typing import Any

import diel_ipy as dl

WORKERS = 8


def solver(diel: Any, steps: int, seconds: float, serial: float) -> None:
    state = diel.array(1_000_000)
    for _ in diel.steps(steps, carry=[state]):
        time.sleep(seconds * (serial + (1 - serial) / diel.size))
        diel.barrier()


def checks(diel: Any, n: int = 300_000) -> float:
    began = time.perf_counter()
    for _ in range(n):
        diel.adapt_check()
    return (time.perf_counter() - began) / n


def workload(long: Any, short: Any) -> dl.Workflow:
    flow = dl.Workflow()
    flow.module("long", solver, size=long, settings={"steps": 150, "seconds": 0.16, "serial": 0.02})
    flow.module("short", solver, size=short, settings={"steps": 30, "seconds": 0.1, "serial": 0.3})
    flow.module("member", lambda diel: time.sleep(0.5))
    flow.group("ensemble", ["member"], members=8, after=["short"])
    return flow


def main() -> None:
    with dl.Cluster(WORKERS) as cluster:
        flow = dl.Workflow()
        flow.module("checks", checks, size=(1, 1))
        print(f"a check with nothing to do: {cluster.run(flow).results['checks'][0] * 1e6:.2f} µs")
        cluster.run(workload(WORKERS, 1), only=["short"], quiet=True)
        fixed = {}
        for sizes in [(5, 3), (6, 2), (7, 1), (8, 4), (8, 8)]:
            fixed[sizes] = cluster.run(workload(*sizes), quiet=True).seconds
            print(f"fixed at {sizes}: {fixed[sizes]:.2f} s")
        run = cluster.run(workload((1, WORKERS), (1, WORKERS)), quiet=True)
        print(*(d for d in run.decisions if d.action in ("grow", "shrink")), sep="\n")
        print(f"elastic: {run.seconds:.2f} s, {min(fixed.values()) / run.seconds:.2f}x the best")


if __name__ == "__main__":
    main()
