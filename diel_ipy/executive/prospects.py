"""The sites that are on their way, and what they could do for the crews that wait."""

from __future__ import annotations

from collections.abc import Iterable

from diel_ipy.executive import setbacks
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.executive.pool import Pool
from diel_ipy.executive.run_state import RunState
from diel_ipy.executive.scheduler import Scheduler


class Prospects:
    def __init__(self, scheduler: Scheduler, home: str) -> None:
        self._scheduler, self._pool, self._home = scheduler, scheduler.pool, home
        self.announced: dict[Address, Pilot] = {}
        """What the kernel has last said is coming."""

    def helpers(self, run: int) -> tuple[str, ...]:
        """Return the coming sites that could take a ring which `run` is waiting to start."""
        if not (pilots := self._pilots()):
            return ()
        coming = Pool(pilots, self._pool.now)
        rings = {ring for shape in self._scheduler.shapes(run) for ring in shape}
        return tuple(sorted({site for ring in rings for site in coming.sites_with(*ring)}))

    def relievers(self, run: int, runs: Iterable[RunState]) -> tuple[str, ...]:
        """Return the helpers that will come whatever the runs do. To restart, one must be idle."""
        return tuple(
            site
            for site in self.helpers(run)
            if not any(
                setbacks.uses(other, site) or any(name == site for name, _ in other.member_on)
                for other in runs
            )
        )

    def would_do(self, run: int) -> bool:
        """Whether all the ready crews of `run` could start, once the coming sites are there."""
        pool = self._pool
        pilots = self._pilots()
        return bool(pilots) and not self._scheduler.lack_in(pool.when_idle(pilots), run)

    def _pilots(self) -> dict[Address, Pilot]:
        # The kernel is about to hear of an absent worker, and will restart its site.
        faulty = {site for site, _ in self._pool.absent} - {self._home}
        if not faulty:
            return self.announced
        return {w: p for w, p in self._pool.pilots.items() if w[0] in faulty} | self.announced
