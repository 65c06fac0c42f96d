"""Which members start next, and on which workers.

Ready crews go in order of the longest chain of launches that still hangs on them. If the first does
not fit, smaller ones fill the gap, but only while the work that was running when it began to wait
would keep it out anyway. So it is late by one filler at most, with no need to guess durations.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.executive.facts import Address
from diel_ipy.workflow.plan import Plan

FIRST = "it is ready, and no ready group has a longer chain of work after it"
WAITED = "enough workers have come free for it"


class Placement(NamedTuple):
    """One member of each group of a crew, with the workers and GPUs that each now holds."""

    run: int
    member: int
    shares: dict[int, tuple[tuple[Address, ...], tuple[str, ...]]]
    reason: str


class Remark(NamedTuple):
    """A choice not to start a group."""

    run: int
    group: int
    action: str
    reason: str


@dataclass(order=True)
class _Crew:
    priority: tuple[int, int, int]
    run: int = field(compare=False)
    groups: tuple[int, ...] = field(compare=False)
    width: int = field(compare=False)
    gpus: int = field(compare=False)
    members: int = field(compare=False)
    unmet: int = field(compare=False)
    started: int = field(default=0, compare=False)
    skipped: bool = field(default=False, compare=False)
    has_waited: bool = field(default=False, compare=False)


class _Queue:
    """The crews of one run that have members yet to start."""

    def __init__(self, run: int, plan: Plan, gpus: tuple[str, ...]) -> None:
        self.plan, self.gpus, self.held = plan, gpus, 0
        self.unfinished = [group.members for group in plan.groups]
        self.followers: list[list[_Crew]] = [[] for _ in plan.groups]
        self.ready: dict[tuple[int, int], list[_Crew]] = {}
        """Heaps by need, so that finding the best crew that fits does not scan them all."""
        self.open = len(plan.crews)
        for number, groups in reversed(list(enumerate(plan.crews))):
            planned = [plan.groups[group] for group in groups]
            chain = max(
                plan.groups[g].launches
                + max((-c.priority[0] for c in self.followers[g]), default=0)
                for g in groups
            )
            width, after = plan.crew_width(groups), {b for group in planned for b in group.after}
            need, members = sum(group.gpus for group in planned), planned[0].members
            crew = _Crew((-chain, -width, number), run, groups, width, need, members, len(after))
            for before in after:
                self.followers[before].append(crew)
            if not after:
                self.admit(crew)

    def admit(self, crew: _Crew) -> None:
        heapq.heappush(self.ready.setdefault((crew.width, crew.gpus), []), crew)

    def heads(self) -> list[_Crew]:
        for need, heap in list(self.ready.items()):
            while heap and heap[0].started == heap[0].members:
                heapq.heappop(heap)
            if not heap:
                del self.ready[need]
        return sorted(heap[0] for heap in self.ready.values())

    def name(self, crew: _Crew) -> str:
        return " with ".join(repr(self.plan.groups[group].name) for group in crew.groups)


class Scheduler:
    def __init__(self, workers: Sequence[Address]) -> None:
        self.size = len(workers)
        self._all = frozenset(workers)
        self._free = sorted(workers)
        self._busy_gpus: set[str] = set()
        self._queues: dict[int, _Queue] = {}
        self._first: _Crew | None = None
        self._in_its_way: set[Address | str] = set()
        self.remarks: list[Remark] = []
        """For the caller to take."""

    def add(self, run: int, plan: Plan, gpus: tuple[str, ...]) -> None:
        self._queues[run] = _Queue(run, plan, gpus)

    def drop(self, run: int) -> None:
        """Start nothing more of `run`. What it holds is still to be released."""
        self._queues.pop(run, None)
        if self._first and self._first.run == run:
            self._first = None

    def has_more(self, run: int) -> bool:
        """Whether any member of `run` is yet to start."""
        return run in self._queues and self._queues[run].open > 0

    def release(
        self, run: int, group: int, workers: Sequence[Address], gpus: Sequence[str], failed: bool
    ) -> None:
        """Take back what a member held. If it failed, what comes after its group is skipped."""
        for worker in workers:
            heapq.heappush(self._free, worker)
        self._busy_gpus.difference_update(gpus)
        self._in_its_way.difference_update(workers, gpus)
        if (queue := self._queues.get(run)) is None:
            return
        queue.held -= len(workers)
        queue.unfinished[group] -= 1
        if failed:
            self._skip_after(queue, group)
        elif not queue.unfinished[group]:
            for crew in queue.followers[group]:
                crew.unmet -= 1
                if not crew.unmet and not crew.skipped:
                    queue.admit(crew)

    def place(self, relent: bool = False) -> Iterator[Placement]:
        """Start what can start. With `relent`, keep no worker idle for a larger crew's sake."""
        while self._free and (choice := self._choose(relent)):
            yield self._start(*choice)

    def waiting(self, run: int) -> dict[int, str]:
        """Say why the first ready groups of `run` have not started."""
        queue = self._queues.get(run)
        crews = [c for heap in queue.ready.values() for c in heap[:50]] if queue else []
        return {g: self._lack(c) for c in crews if c.started < c.members for g in c.groups}

    def _choose(self, relent: bool) -> tuple[_Crew, str] | None:
        if self._first and self._fits(self._first):
            crew, self._first = self._first, None
            return crew, WAITED
        # The run that holds least goes first, so that an ensemble does not shut others out.
        for queue in sorted(self._queues.values(), key=lambda queue: queue.held):
            for crew in queue.heads():
                if not self._fits(crew):
                    self._make_wait(crew)
                elif self._first is None:
                    return crew, FIRST
                elif relent or self._kept_out(self._first):
                    name = self._queues[self._first.run].name(self._first)
                    return crew, f"it fills a gap while {name} waits for more"
        return None

    def _make_wait(self, crew: _Crew) -> None:
        if self._first is None:
            self._first = crew
            self._in_its_way = {*self._all.difference(self._free), *self._busy_gpus}
        if not crew.has_waited:
            crew.has_waited = True
            self.remarks += [Remark(crew.run, g, "wait", self._lack(crew)) for g in crew.groups]

    def _kept_out(self, crew: _Crew) -> bool:
        workers = self._all - self._in_its_way
        gpus = set(self._queues[crew.run].gpus) - self._in_its_way
        return len(workers) < crew.width or len(gpus) < crew.gpus

    def _free_gpus(self, crew: _Crew) -> list[str]:
        pool = self._queues[crew.run].gpus if crew.gpus else ()
        return [gpu for gpu in pool if gpu not in self._busy_gpus]

    def _fits(self, crew: _Crew) -> bool:
        return crew.width <= len(self._free) and crew.gpus <= len(self._free_gpus(crew))

    def _lack(self, crew: _Crew) -> str:
        who = "it needs" if len(crew.groups) == 1 else "with the groups it talks to, it needs"
        if crew.gpus > (gpus := len(self._free_gpus(crew))):
            return f"{who} {counted(crew.gpus, 'GPU')}, with {gpus} free"
        if crew.width > len(self._free) or self._first is None:
            return f"{who} {counted(crew.width, 'worker')}, with {len(self._free)} free"
        return f"the free workers are kept for {self._queues[self._first.run].name(self._first)}"

    def _start(self, crew: _Crew, reason: str) -> Placement:
        queue, gpus, shares = self._queues[crew.run], iter(self._free_gpus(crew)), {}
        for number in crew.groups:
            group = queue.plan.groups[number]
            own = tuple([next(gpus) for _ in range(group.gpus)])
            shares[number] = tuple([heapq.heappop(self._free) for _ in range(group.width)]), own
            self._busy_gpus.update(own)
        if len(shares) > 1:
            reason += f"; {queue.name(crew)} start together, as they share a boundary"
        queue.held += crew.width
        crew.started += 1
        queue.open -= crew.started == crew.members
        return Placement(crew.run, crew.started - 1, shares, reason)

    def _skip_after(self, queue: _Queue, failed: int) -> None:
        reason = f"it comes after {queue.plan.groups[failed].name!r}, which failed"
        crews = list(queue.followers[failed])
        while crews:
            if not (crew := crews.pop()).skipped:
                crew.skipped = True
                queue.open -= 1
                for group in crew.groups:
                    self.remarks.append(Remark(crew.run, group, "skip", reason))
                    crews += queue.followers[group]
