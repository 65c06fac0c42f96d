"""The crews of one run that have members yet to start."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field, replace

from diel_ipy.workflow.elasticity import Needs
from diel_ipy.workflow.plan import Plan

Shape = tuple[tuple[int, Needs], ...]
"""The width and the needs of each ring of a crew."""


@dataclass(order=True, slots=True)
class Queued:
    """A crew's members from `started` up to `members`."""

    priority: tuple[int, int, int, int]
    run: int = field(compare=False)
    groups: tuple[int, ...] = field(compare=False)
    """The hardest to place comes first."""
    shape: Shape = field(compare=False)
    width: int = field(compare=False)
    gpus: int = field(compare=False)
    members: int = field(compare=False)
    unmet: int = field(compare=False)
    started: int = field(default=0, compare=False)
    skipped: bool = field(default=False, compare=False)
    has_waited: bool = field(default=False, compare=False)


class Queue:
    def __init__(self, run: int, plan: Plan, gpus: tuple[str, ...]) -> None:
        self.plan, self.gpus, self.held = plan, gpus, 0
        self.unfinished = [group.members for group in plan.groups]
        self.followers: list[list[Queued]] = [[] for _ in plan.groups]
        self.ahead: dict[int, int] = {}
        self.crew_of: dict[int, Queued] = {}
        self.ready: dict[tuple[Shape, int], list[Queued]] = {}
        """Heaps by need, so that finding the best crew that fits does not scan them all."""
        self.open = len(plan.crews)
        for number, groups in reversed(list(enumerate(plan.crews))):
            crew = self._queued(run, number, groups)
            self.crew_of.update(dict.fromkeys(groups, crew))
            after = {before for group in groups for before in plan.groups[group].after}
            crew.unmet = len(after)
            for before in after:
                self.followers[before].append(crew)
            if not after:
                self.admit(crew)

    def admit(self, crew: Queued) -> None:
        heapq.heappush(self.ready.setdefault((crew.shape, crew.gpus), []), crew)

    def readmit(self, group: int, members: range) -> None:
        """Take back members that were handed out and have not run. They go before the rest."""
        crew = self.crew_of[group]
        priority = (*crew.priority[:3], members.start - self.plan.groups[group].members)
        self.admit(replace(crew, priority=priority, started=members.start, members=members.stop))
        self.open += 1

    def heads(self) -> list[Queued]:
        for need, heap in list(self.ready.items()):
            while heap and heap[0].started == heap[0].members:
                heapq.heappop(heap)
            if not heap:
                del self.ready[need]
        return sorted([heap[0] for heap in self.ready.values()])

    def waiting(self) -> list[Queued]:
        """Return the first crews that are ready and have members left."""
        return [c for heap in self.ready.values() for c in heap[:50] if c.started < c.members]

    def name(self, crew: Queued) -> str:
        return " with ".join(repr(self.plan.groups[group].name) for group in sorted(crew.groups))

    def _queued(self, run: int, number: int, groups: tuple[int, ...]) -> Queued:
        planned = self.plan.groups
        chain = max(
            planned[g].launches + max((-c.priority[0] for c in self.followers[g]), default=0)
            for g in groups
        )
        if len(groups) > 1:
            groups = tuple(
                sorted(groups, key=lambda g: (not any(planned[g].needs), -planned[g].width))
            )
        shape = tuple([(planned[g].width, planned[g].needs) for g in groups])
        width, gpus = self.plan.crew_width(groups), sum(planned[g].gpus for g in groups)
        members = planned[groups[0]].members
        return Queued((-chain, -width, number, 0), run, groups, shape, width, gpus, members, 0)
