"""A run as a Chrome trace, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from typing import Any

from diel_ipy.records.launches import launch_label
from diel_ipy.records.mirror import Mirror


def chrome_trace(mirror: Mirror, now: float) -> str:
    """One track for each worker: its launches, their states, and the long waits within them.

    What has not ended is drawn up to `now`, in seconds since the run began.
    """
    with mirror.changed:
        rings = {key: (ring, ring.states) for key, ring in mirror.rings.items()}
        spans = list(mirror.observed.spans)
    events: list[dict[str, Any]] = []
    running = {}

    def add(worker: int, kind: str, name: str, start: float, end: float) -> None:
        first, last = round(start * 1e6), round(end * 1e6)
        place = {"pid": mirror.number, "tid": worker, "ts": first, "dur": last - first}
        events.append({"ph": "X", "cat": kind, "name": name, **place})

    for key, (ring, states) in rings.items():
        ends = [*(time for _, time in states[1:]), states[-1][1] if ring.state == "Out" else now]
        for rank, worker in enumerate(ring.workers):
            add(worker, "launch", launch_label(mirror.plan, key, rank), states[0][1], ends[-1])
            for (state, start), end in zip(states, ends, strict=True):
                if end > start:
                    add(worker, "state", state, start, end)
                if state == "Running":
                    running[key, rank] = worker, start, end
    for span in spans:
        if span.rank in running:
            worker, first, last = running[span.rank]
            # Events on one track must nest, and the ranks' clocks differ a little.
            start, end = max(span.start - mirror.began, first), min(span.end - mirror.began, last)
            if end > start:
                add(worker, "wait", span.call, start, end)
    names = [("process_name", 0, f"run {mirror.number}")]
    names += [("thread_name", n, f"worker {n}") for n in sorted({e["tid"] for e in events})]
    titles = [
        {"ph": "M", "name": kind, "pid": mirror.number, "tid": worker, "args": {"name": name}}
        for kind, worker, name in names
    ]
    return json.dumps({"traceEvents": titles + events, "displayTimeUnit": "ms"})
