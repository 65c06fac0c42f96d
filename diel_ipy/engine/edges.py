"""What a frame shows of a rank's boundaries."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from diel_ipy.engine.boundary import Boundary
from diel_ipy.engine.chain import Chain
from diel_ipy.engine.linked import Array
from diel_ipy.executive.facts import Edge

_POINTS = 256


def edges_of(held: Boundary | Chain) -> Iterator[Edge]:
    if held.dtype.kind not in "biufc":
        return
    if isinstance(held, Boundary):
        yield Edge(held.name, "", *_thinned(held.points, held._values.array))
        return
    for side, row, size, dropped in held.ghosts():
        yield Edge(held.name, side, *_thinned(range(row.size), row), size, dropped)


def _thinned(points: range, values: Array) -> tuple[range, bytes]:
    stride = -(-len(points) // _POINTS) or 1
    picked = values.flat[::stride]
    picked = abs(picked) if picked.dtype.kind == "c" else picked
    return points[::stride], picked.astype(np.float64).tobytes()
