"""How much faster a module is on more workers: by its own model, or by one fitted to its steps."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import linear_regression
from typing import NamedTuple

from diel_ipy.workflow.elasticity import Elasticity

ASSUMED_SERIAL = 0.05
"""The serial share of a module that has given no model, and has run at one size only."""


class Model(NamedTuple):
    name: str
    speedup: Callable[[int], float]


def model_of(elasticity: Elasticity, timings: Mapping[int, float]) -> Model:
    """`timings` has the seconds that a step took, at each size that has been measured."""
    if elasticity.speedups:
        return Model("its table", partial(interpolated, elasticity.speedups))
    if elasticity.serial is not None:
        return Model("Amdahl's law", partial(amdahl, elasticity.serial))
    if len(timings) < 2:
        return Model("a first guess", partial(amdahl, ASSUMED_SERIAL))
    return Model("a fit to its step times", _fitted(timings))


def amdahl(serial: float, size: int) -> float:
    return 1 / (serial + (1 - serial) / size)


def interpolated(table: Sequence[tuple[int, float]], size: int) -> float:
    """Follow straight lines between the rows. Past the last, nothing more is gained.

    libADR's cubic through the same rows turns negative beyond them.
    """
    after = bisect(table, size, key=lambda row: row[0])
    if after == len(table):
        return table[-1][1]
    (left, low), (right, high) = table[after - 1] if after else (0, 0.0), table[after]
    return low + (high - low) * (size - left) / (right - left)


def _fitted(timings: Mapping[int, float]) -> Callable[[int], float]:
    """Trust the measurements between their bounds, and Amdahl's law fitted to them beyond."""
    parallel, serial = linear_regression([1 / size for size in timings], list(timings.values()))
    share = min(max(serial / (serial + parallel), 0.0), 1.0) if parallel > 0 else 1.0
    least, most = min(timings), max(timings)
    alone = timings[least] * amdahl(share, least)
    table = [(size, alone / seconds) for size, seconds in sorted(timings.items())]

    def speedup(size: int) -> float:
        nearest = min(max(size, least), most)
        # If it only got slower, that says nothing of sizes below those that it has had.
        law = partial(amdahl, ASSUMED_SERIAL if size < least and parallel < -1e-9 else share)
        return interpolated(table, nearest) * law(size) / law(nearest)

    return speedup
