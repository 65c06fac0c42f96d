"""Looks at the boundaries of a rank that shows no field, and so has no frames to carry them."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import Any

from diel_ipy.engine.edges import edges_of
from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Edge
from diel_ipy.executive.messages import Sampled

_PERIOD = 0.25


class Samples:
    """The side thread takes them, so an exchange pays nothing. The last is taken at the end."""

    def __init__(
        self, seat: Seat, boundaries: Mapping[str, Any], fields: Mapping[str, Any]
    ) -> None:
        self._seat, self._boundaries, self._fields = seat, boundaries, fields
        self._due = monotonic() + _PERIOD
        self._last: tuple[Edge, ...] = ()
        if seat.key.member == 0:
            seat.worker.chores.append(self._chore)
            seat.closers.append(self._close)

    def _chore(self) -> bool:
        if (now := monotonic()) >= self._due:
            self._due = now + _PERIOD
            self._take()
        return False

    def _close(self, failed: bool) -> None:
        seat = self._seat
        seat.worker.chores.remove(self._chore)
        # A group of many brief iterations would otherwise send one for each.
        turns = seat.plan.groups[seat.key.group].iterations
        if failed or seat.key.iteration in (0, turns - 1):
            self._take()

    def _take(self) -> None:
        seat = self._seat
        if self._fields:
            return
        try:
            edges = tuple(e for held in list(self._boundaries.values()) for e in edges_of(held))
        except Exception:  # the user's thread may be reshaping the grid, or resizing the ring
            return
        if edges != self._last:
            self._last = edges
            seat.uplink.send(Sampled(seat.key, seat.rank, seat.size, edges))
