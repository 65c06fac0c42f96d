"""How far a run's batches may go, from how brief its launches have been."""

from __future__ import annotations

from diel_ipy.executive import batches
from diel_ipy.executive.members import Member
from diel_ipy.executive.messages import Finished
from diel_ipy.executive.scheduler import Scheduler
from diel_ipy.serialise.packed import LARGE, packed_size
from diel_ipy.workflow.job import Job

STREAK, BRIEF = 10, 0.001
"""A chain is batched after so many silent launches in a row, each of fewer seconds than this.

A worker that dies takes its batch's results with it, which a short chain should not risk.
"""


class Pacing:
    def __init__(self, run: int, job: Job, scheduler: Scheduler) -> None:
        self._job, self._scheduler = job, scheduler
        self._ahead = scheduler.ahead(run)
        self._streak = 0

    def allowance(self, member: Member) -> tuple[int, list[int]]:
        """Return how many further launches its worker may start, and the further groups."""
        group, key = member.group, member.ring.key
        sequels = self._sequels_of(member) if self._streak >= STREAK else []
        if not (ahead := self._ahead.get(key.group, 0)) and not sequels:
            return 0, sequels
        left = batches.left_of_member(group, key)
        if sequels:
            return left + sum(self._job.plan.groups[one].launches for one in sequels), sequels
        return min(ahead, left + len(member.reserved) * group.launches), sequels

    def note(self, member: Member, finished: Finished) -> None:
        """Learn from the end of a ring of one."""
        group, number = member.group, member.ring.key.group
        lone = group.width == 1 and not (group.elastic or member.crew.bindings)
        silent = finished.activity if lone and finished.silent else None
        brief = silent and silent.seconds < BRIEF and number in self._job.plan.sequels
        self._streak = self._streak + 1 if brief else 0
        if silent and group.members * group.launches > 1:
            self._ahead[number] = batches.next_length(self._ahead.get(number, 0), silent.seconds)
        else:
            self._ahead.pop(number, None)

    def _sequels_of(self, member: Member) -> list[int]:
        """Large code is sent only when it is due, and no other member is kept waiting.

        The site may have begun to leave, or have too little time left, since the member started.
        """
        found: list[int] = []
        group, (site, _) = member.ring.key.group, member.workers[0]
        suits = site in self._scheduler.pool.sites_for(member.group.needs)
        sequels = self._job.plan.sequels if suits and not self._scheduler.is_wanted() else {}
        while len(found) < batches.MOST and group in sequels:
            code = self._job.groups[group := sequels[group]]
            if code.sweep or any(packed_size(one.objects) > LARGE for one in code.modules.values()):
                break
            found.append(group)
        return found
