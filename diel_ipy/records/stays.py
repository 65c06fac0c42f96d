"""When each worker was in a ring, which may have grown and shrunk."""

from __future__ import annotations

import math
from typing import NamedTuple

from diel_ipy.records.launches import RingRecord


class Stay(NamedTuple):
    worker: int
    rank: int
    start: float
    end: float
    """Infinite if it stayed for as long as the ring."""


def stays(ring: RingRecord) -> list[Stay]:
    found: list[Stay] = []
    since: dict[tuple[int, int], float] = {}
    for number, (time, workers) in enumerate(ring.sizes or [(0.0, ring.workers)]):
        time = time if number else ring.times[0]
        now = {
            seat: since.pop(seat, time) for seat in zip(workers, range(len(workers)), strict=True)
        }
        found += [Stay(*seat, start, time) for seat, start in since.items()]
        since = now
    return found + [Stay(*seat, start, math.inf) for seat, start in since.items()]
