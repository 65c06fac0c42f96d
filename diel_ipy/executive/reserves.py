"""The idle workers that an elastic ring must leave alone.

A ring gives workers back only between two steps. If it waited within a step for a group that lacks
them, neither could go on. So a module that may wait for others grows only into what is left when
all that can run beside it runs at once.
"""

from __future__ import annotations

from diel_ipy.executive.members import Member
from diel_ipy.executive.run_state import RunState

_STALE = 0.25
"""Seconds for which a peak is used again. It is dear in a large plan, and it only ever falls."""


def reserve_for(run: RunState, member: Member, now: float) -> int:
    """Return how many of its site's idle workers the groups that have yet to start may need."""
    stretch, site = member.ring.stretch, member.workers[0][0]
    if not (stretch and member.module in run.plan.listeners and run.scheduler.has_more(run.number)):
        return 0
    if now >= stretch.peak[1]:
        stretch.peak = _peak(run, member.ring.key.group, site), now + _STALE
    held = sum(other.group.width for other in run.members() if other.workers[0][0] == site)
    return max(stretch.peak[0] - held, 0)


def _peak(run: RunState, own: int, site: str) -> int:
    plan, pool = run.plan, run.scheduler.pool
    members = run.scheduler.unfinished(run.number)
    for other in run.members():
        members[other.ring.key.group] -= other.workers[0][0] != site
    for number, group in enumerate(plan.groups):
        if plan.ordered(number, own) or group.needs.site not in (None, site):
            members[number] = 0
    widths = [group.width * (group.width <= pool.size_of(site)) for group in plan.groups]
    return plan.width([width * max(n, 0) for width, n in zip(widths, members, strict=True)])
