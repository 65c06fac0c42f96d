"""A run as a Chrome trace, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
import math
from itertools import accumulate, pairwise
from typing import Any

from diel_ipy.executive.facts import Address, Rank
from diel_ipy.records.launches import RESIZINGS, launch_label
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.stays import stays

_THREADS = 100_000


def chrome_trace(mirror: Mirror, now: float) -> str:
    """A process for each site, and a thread for each worker: launches, states and long waits.

    What has not ended is drawn up to `now`, in seconds since the run began.
    """
    with mirror.changed:
        rings = {key: (ring, ring.states, stays(ring)) for key, ring in mirror.rings.items()}
        spans, decisions = list(mirror.observed.spans), list(mirror.decisions)
    events: list[dict[str, Any]] = []
    running: dict[Rank, list[tuple[Address, float, float]]] = {}
    sites: dict[str, int] = {}
    workers: set[Address] = set()

    def track(worker: Address) -> dict[str, int]:
        # A thread's id must be unique among processes, and 0 is the idle thread of each CPU.
        process = sites.setdefault(worker[0], len(sites) + 1)
        return {"pid": process, "tid": process * _THREADS + worker[1]}

    def add(worker: Address, kind: str, name: str, start: float, end: float) -> None:
        first, last = round(start * 1e6), round(end * 1e6)
        when = {"ts": first, "dur": max(last - first, 0)}
        events.append({"ph": "X", "cat": kind, "name": name, **track(worker), **when})
        workers.add(worker)

    for key, (ring, states, seats) in rings.items():
        # Events on one track must nest, and the ranks' clocks differ a little.
        times = [*(time for _, time in states), states[-1][1] if ring.state == "Out" else now]
        times = list(accumulate(times, max))
        for number, rank, came, left in seats:
            worker = ring.site, number
            add(worker, "launch", launch_label(mirror.plan, key, rank), came, min(left, times[-1]))
            for (state, _), (start, end) in zip(states, pairwise(times), strict=True):
                if (end := min(end, left)) > (start := max(start, came)):
                    add(worker, "state", state, start, end)
                    if state == "Running":
                        running.setdefault((key, rank), []).append((worker, start, end))
    for span in spans:
        for worker, first, last in running.get(span.rank, ()):
            start, end = max(span.start - mirror.began, first), min(span.end - mirror.began, last)
            if end > start:
                add(worker, "wait", span.call, start, end)
    for decision in (one for one in decisions if one.action in RESIZINGS):
        numbers = {word: n for word, n in decision.numbers.items() if math.isfinite(n)}
        place = {"pid": 1, "tid": _THREADS, "ts": max(round(decision.time * 1e6), 0), "s": "g"}
        told = {"name": f"{decision.action} {decision.group}", "cat": "size"}
        events.append({"ph": "i", **told, **place, "args": {**numbers, "why": decision.reason}})
    names = [("process_name", (site, 0), f"run {mirror.number}, site {site}") for site in sites]
    names += [("thread_name", worker, f"worker {worker[1]}") for worker in sorted(workers)]
    titles = [
        {"ph": "M", "name": kind, **track(worker), "args": {"name": name}}
        for kind, worker, name in names
    ]
    return json.dumps({"traceEvents": titles + events, "displayTimeUnit": "ms"})
