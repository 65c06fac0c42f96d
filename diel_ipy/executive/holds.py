"""Whether a run that was told to pause has come to rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from diel_ipy.executive.facts import Address, LaunchKey
from diel_ipy.executive.messages import Holding
from diel_ipy.executive.ring import Ring

_PATIENCE = 8
"""The surveys for which a rank outside `diel.steps()` is expected to get there yet."""


class Holds:
    """A rank is at rest if it holds between two steps, or waits for one that does.

    One that computes outside `diel.steps()` may never get there, so it is not waited for long.
    """

    def __init__(self) -> None:
        self._releases: Counter[LaunchKey] = Counter()
        self._holding: dict[Address, Holding] = {}
        self._reports: Counter[Address] = Counter()
        """How often each rank has reported since anything last moved."""

    def stirred(self) -> None:
        self._reports.clear()

    def released(self, ring: Ring) -> None:
        self._releases[ring.key] += 1

    def releases(self, ring: Ring) -> int:
        return self._releases[ring.key]

    def holding(self, worker: Address, message: Holding) -> None:
        self._holding[worker] = message
        self.stirred()

    def reported(self, worker: Address) -> None:
        self._reports[worker] += 1

    def forget(self, ring: Ring) -> None:
        self._releases.pop(ring.key, None)
        self.stirred()

    def at_rest(self, rings: Iterable[Ring]) -> bool:
        return all(
            (running := ring.running()) and all(self._rests(ring, worker) for worker in running)
            for ring in rings
        )

    def _rests(self, ring: Ring, worker: Address) -> bool:
        if self._holding.get(worker) == (ring.key, self._releases[ring.key]):
            return True
        new, old = ring.reports.get(worker), ring.earlier_reports.get(worker)
        if not (new and old) or self._reports[worker] < 2:
            return False
        blocked = bool(new.wait and old.wait) and new.serial == old.serial
        return blocked or (not new.looping and self._reports[worker] >= _PATIENCE)
