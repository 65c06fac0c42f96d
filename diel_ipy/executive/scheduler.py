"""Which members start next, and on which workers.

Ready crews go in order of the longest chain of launches that still hangs on them. If the first does
not fit, smaller ones fill the gap, but only while the work that was running when it began to wait
would keep it out anyway. So it is late by one filler at most, with no need to guess durations.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.executive.pool import Pool
from diel_ipy.executive.queue import Queue, Queued, Shape
from diel_ipy.workflow.plan import Plan

FIRST = "it is ready, and no ready group has a longer chain of work after it"
WAITED = "enough workers have come free for it"

Rings = list[tuple[Address, ...]]


class Placement(NamedTuple):
    """One member of each group of a crew, with the workers and GPUs that each now holds."""

    run: int
    member: int
    shares: dict[int, tuple[tuple[Address, ...], tuple[str, ...]]]
    reason: str
    reserved: range = range(0)
    """Further members that have been handed out with it, for a batch."""


class Remark(NamedTuple):
    """A choice not to start a group."""

    run: int
    group: int
    action: str
    reason: str


class Demand(NamedTuple):
    """The workers that waiting members could use on a site: the fewest of any use, and all."""

    least: int
    total: int
    who: str


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._busy_gpus: set[str] = set()
        self._queues: dict[int, Queue] = {}
        self._busy: set[Address] = set()
        self._first: Queued | None = None
        self._in_its_way: set[Address | str] = set()
        self.remarks: list[Remark] = []
        """For the caller to take."""

    @property
    def busy(self) -> int:
        return len(self._busy)

    def add(self, run: int, plan: Plan, gpus: tuple[str, ...]) -> None:
        self._queues[run] = Queue(run, plan, gpus)

    def drop(self, run: int) -> None:
        """Start nothing more of `run`. What it holds is still to be released."""
        self._queues.pop(run, None)
        if self._first and self._first.run == run:
            self._first = None

    def has_more(self, run: int) -> bool:
        """Whether any member of `run` is yet to start."""
        return run in self._queues and self._queues[run].open > 0

    def unfinished(self, run: int) -> list[int]:
        """Return, for each group, how many of its members are running or will yet run."""
        queue = self._queues[run]
        return [0 if queue.crew_of[g].skipped else n for g, n in enumerate(queue.unfinished)]

    def release(
        self, run: int, group: int, workers: Sequence[Address], gpus: Sequence[str], failed: bool
    ) -> None:
        """Take back what a member held. If it failed, what comes after its group is skipped."""
        self.take_back(run, workers, gpus)
        if (queue := self._queues.get(run)) is None:
            return
        queue.unfinished[group] -= 1
        if failed:
            self._skip_after(queue, group)
        elif not queue.unfinished[group]:
            for crew in queue.followers[group]:
                crew.unmet -= 1
                if not crew.unmet and not crew.skipped:
                    queue.admit(crew)

    def requeue(self, run: int, group: int, members: range) -> None:
        if members and (queue := self._queues.get(run)):
            queue.readmit(group, members)

    def ahead(self, run: int) -> dict[int, int]:
        """For each group, the launches that a batch may go on to. The caller keeps this current."""
        return self._queues[run].ahead

    def note_done(self, run: int, group: int, members: int) -> None:
        """Count members that have ended within a batch, which goes on with another."""
        if queue := self._queues.get(run):
            queue.unfinished[group] -= members

    def note_sequel(self, run: int, group: int, sequel: int) -> None:
        """A group has ended within a batch, and its only follower has started in its place."""
        if queue := self._queues.get(run):
            queue.unfinished[group] -= 1
            queue.crew_of[sequel].unmet, queue.crew_of[sequel].started = 0, 1
            queue.open -= 1

    def is_wanted(self) -> bool:
        """Whether any member of any run is ready, and has no worker."""
        return any(queue.heads() for queue in self._queues.values())

    def hand_out(self, run: int, workers: Sequence[Address]) -> None:
        """Note that a run now holds workers that were taken from the pool."""
        self._busy.update(workers)
        if queue := self._queues.get(run):
            queue.held += len(workers)

    def take_back(self, run: int, workers: Sequence[Address], gpus: Sequence[str] = ()) -> None:
        self.pool.give_back(workers)
        self._busy.difference_update(workers)
        self._busy_gpus.difference_update(gpus)
        self._in_its_way.difference_update(workers, gpus)
        if queue := self._queues.get(run):
            queue.held -= len(workers)

    def place(self, relent: bool = False) -> Iterator[Placement]:
        """Start what can start. With `relent`, keep no worker idle for a larger crew's sake."""
        while self.pool.free and (placement := self._choose(relent)):
            yield placement

    def waiting(self, run: int) -> dict[int, str]:
        """Say why the first ready groups of `run` have not started."""
        crews = queue.waiting() if (queue := self._queues.get(run)) else []
        return {group: self._lack(crew) for crew in crews for group in sorted(crew.groups)}

    def demand(self, site: str) -> Demand | None:
        crews = [
            crew
            for queue in self._queues.values()
            for crew in queue.waiting()
            if site in self._sites_of(crew) and crew.gpus <= len(self._free_gpus(crew))
        ]
        if not crews:
            return None
        first = self._first if self._first in crews else min(crews, key=lambda crew: crew.width)
        total = sum(crew.width * (crew.members - crew.started) for crew in crews)
        return Demand(first.width, total, self._queues[first.run].name(first))

    def hopeless(self, run: int) -> str:
        """Explain why a ready crew of `run` could not start even on idle sites, if there is one."""
        if self._first and not _could_start(self.pool, self._first.shape):
            self._first = None
        return self.lack_in(self.pool, run)

    def lack_in(self, pool: Pool, run: int) -> str:
        return _misfit(pool, queue, queue.heads()) if (queue := self._queues.get(run)) else ""

    def shapes(self, run: int) -> list[Shape]:
        """Return those of the ready crews of `run`."""
        return [crew.shape for crew in queue.heads()] if (queue := self._queues.get(run)) else []

    def _choose(self, relent: bool) -> Placement | None:
        if (first := self._first) and (rings := self._take(first)):
            self._first = None
            return self._start(first, rings, WAITED)
        # The run that holds least goes first, so that an ensemble does not shut others out.
        for queue in sorted(self._queues.values(), key=lambda queue: queue.held):
            for crew in queue.heads():
                first = self._first
                kept = (
                    self._sites_of(first) if first and not (relent or self._kept_out(first)) else ()
                )
                if not (rings := self._take(crew, kept)):
                    self._make_wait(crew)
                elif first is None:
                    return self._start(crew, rings, FIRST)
                else:
                    name = self._queues[first.run].name(first)
                    return self._start(crew, rings, f"it fills a gap while {name} waits for more")
        return None

    def _take(self, crew: Queued, avoid: Collection[str] = ()) -> Rings:
        if crew.width > self.pool.free or (crew.gpus and crew.gpus > len(self._free_gpus(crew))):
            return []
        return _rings(self.pool, crew.shape, avoid)

    def _sites_of(self, crew: Queued) -> set[str]:
        pool = self.pool
        return {s for n, needs in crew.shape for s in pool.sites_for(needs) if pool.size_of(s) >= n}

    def _make_wait(self, crew: Queued) -> None:
        if self._first is None and _could_start(self.pool, crew.shape):
            self._first = crew
            self._in_its_way = {*self._busy, *self._busy_gpus}
        if not crew.has_waited:
            crew.has_waited = True
            self.remarks += [Remark(crew.run, g, "wait", self._lack(crew)) for g in crew.groups]

    def _kept_out(self, crew: Queued) -> bool:
        held = Counter(thing[0] for thing in self._in_its_way if type(thing) is tuple)
        workers = [self.pool.size_of(site) - held[site] for site in self._sites_of(crew)]
        gpus = set(self._queues[crew.run].gpus) - self._in_its_way
        widest = max(width for width, _ in crew.shape)
        return (
            sum(workers) < crew.width or max(workers, default=0) < widest or len(gpus) < crew.gpus
        )

    def _free_gpus(self, crew: Queued) -> list[str]:
        pool = self._queues[crew.run].gpus if crew.gpus else ()
        return [gpu for gpu in pool if gpu not in self._busy_gpus]

    def _lack(self, crew: Queued) -> str:
        who = "it needs" if len(crew.groups) == 1 else "with the groups it talks to, it needs"
        if crew.gpus > (gpus := len(self._free_gpus(crew))):
            return f"{who} {counted(crew.gpus, 'GPU')}, with {gpus} free"
        if crew.width > self.pool.free:
            return f"{who} {counted(crew.width, 'worker')}, with {self.pool.free} free"
        if self._first is None or self._first is crew:
            return f"no site has {counted(crew.width, 'free worker')} to meet its needs"
        return f"the free workers are kept for {self._queues[self._first.run].name(self._first)}"

    def _start(self, crew: Queued, rings: Rings, reason: str) -> Placement:
        queue, gpus, shares = self._queues[crew.run], iter(self._free_gpus(crew)), {}
        for number, ring in sorted(zip(crew.groups, rings, strict=True)):
            own = tuple([next(gpus) for _ in range(queue.plan.groups[number].gpus)])
            shares[number] = ring, own
            self._busy_gpus.update(own)
            self.hand_out(crew.run, ring)
        if len(shares) > 1:
            reason += f"; {queue.name(crew)} start together, as they share a boundary"
        first = crew.started
        crew.started += 1
        if ahead := queue.ahead.get(crew.groups[0]):  # fewer near the end, so that all end together
            left, rest = crew.members - crew.started, queue.crew_of[crew.groups[0]]
            behind = 0 if crew is rest else rest.members - rest.started  # if it was handed back
            fair = min((left + behind) // (2 * len(self.pool.pilots)), left)
            crew.started += min(ahead // queue.plan.groups[crew.groups[0]].launches, fair)
        queue.open -= crew.started == crew.members
        return Placement(crew.run, first, shares, reason, range(first + 1, crew.started))

    def _skip_after(self, queue: Queue, failed: int) -> None:
        reason = f"it comes after {queue.plan.groups[failed].name!r}, which failed"
        crews = list(queue.followers[failed])
        while crews:
            if not (crew := crews.pop()).skipped:
                crew.skipped = True
                queue.open -= 1
                for group in crew.groups:
                    self.remarks.append(Remark(crew.run, group, "skip", reason))
                    crews += queue.followers[group]


def misfit(plan: Plan, pilots: Mapping[Address, Pilot], now: float) -> str:
    """Explain why one of the groups could never start on `pilots`; or return ""."""
    queue = Queue(0, plan, ())
    return _misfit(Pool(pilots, now), queue, queue.crew_of.values())


def _misfit(pool: Pool, queue: Queue, crews: Iterable[Queued]) -> str:
    for shape, crew in {crew.shape: crew for crew in crews}.items():
        if not _could_start(pool, shape):
            asked = [
                counted(width, "worker") + "".join(f", {k}={v!r}" for k, v in needs.given().items())
                for width, needs in shape
            ]
            return (
                f"no site has what group {queue.name(crew)} needs: {'; and '.join(asked)}."
                f" A ring forms within one site.\n{pool.offer()}"
            )
    return ""


def _could_start(pool: Pool, shape: Shape) -> bool:
    plain = not pool.absent and not any(any(needs) for _, needs in shape)
    width = sum(width for width, _ in shape)
    if plain and any(pool.size_of(site) >= width for site in pool.sites_for(shape[0][1])):
        return True
    return bool(_rings(pool.when_idle(), shape, ()))


def _rings(pool: Pool, shape: Shape, avoid: Collection[str]) -> Rings:
    """Take all the rings of a crew from `pool`, or none."""
    rings: Rings = []
    for width, needs in shape:
        if not (ring := pool.take(width, needs, avoid)):
            pool.give_back(worker for taken in rings for worker in taken)
            return []
        rings.append(ring)
    return rings
