"""What to change, when stuck ranks wait for a group that cannot start."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from diel_ipy.errors import counted
from diel_ipy.executive.facts import Address
from diel_ipy.executive.messages import Stream
from diel_ipy.executive.run_state import RunState


def shortage(run: RunState, waiting: dict[int, str], holders: list[RunState]) -> str:
    """Explain why one of the `waiting` groups will never get workers."""
    running = {member.ring.key.group for member in run.members()}
    number = next((number for number in waiting if number not in running), next(iter(waiting)))
    group, size = run.plan.groups[number], len(run.scheduler.pool.pilots)
    which = "A member of group" if group.members > 1 else "Group"
    text = f"{which} {group.name!r} cannot get workers: {waiting[number]}."
    if holders:
        names = ", ".join(f"run {other.number}" for other in holders)
        return f"{text} They are held by {names}, which cannot go on. Cancel it, or feed it."
    if grown := [one.module for one in run.elastic if len(one.workers) > one.group.width]:
        return (
            f"{text} Module {grown[0]!r} has grown into them, and can give them back only"
            " between two steps. Ask for fewer ranks, or lower its MAX."
        )
    needed = run.barriers.workers_needed() or _workers_for(run, number, running)
    if needed <= size:
        return (
            f"{text} A ring forms within one site, from workers that meet its needs. Add a site"
            f" that suits it, or make one larger.\n{run.scheduler.pool.offer()}"
        )
    text += (
        f" It takes {counted(needed, 'worker')} to run these at once, and the cluster has"
        f" {size}. Start one with --workers {needed}."
    )
    for stream in _awaited(run, run.member_on):
        if stream.source_group in waiting and stream.source_group != stream.target_group:
            return (
                f"{text}\nOr, if {stream.source!r} needs nothing from {stream.target!r}, let it"
                f" send first: {_after(run, stream)}."
            )
    return text


def wrong_order(run: RunState, stuck: Iterable[Address]) -> str:
    """Explain a wait for an array from a module that comes later; or return ""."""
    for worker in stuck:
        for stream in _awaited(run, [worker]):
            head = f"{stream.source!r} cannot send, as it starts only when {stream.target!r} ends."
            key, source = run.member_on[worker].ring.key, stream.source_group
            group = run.plan.groups[source]
            if source == key.group and stream.source in group.modules[key.position + 1 :]:
                return f"{head} Put it first in group {group.name!r}."
            if run.plan.ordered(source, key.group) and source not in run.ended_groups:
                return f"{head} Turn their order round: {_after(run, stream)}."
    return ""


def _workers_for(run: RunState, number: int, running: set[int]) -> int:
    """Further workers may go to further members of the running groups first."""
    groups, members = run.plan.groups, run.scheduler.unfinished(run.number)
    ahead = sum(groups[other].width * members[other] for other in running)
    return ahead + groups[number].width * (number not in running)


def _awaited(run: RunState, workers: Iterable[Address]) -> Iterator[Stream]:
    return (s for worker in workers for s in run.directory.awaited(worker) if not s.boundary)


def _after(run: RunState, stream: Stream) -> str:
    source, target = (run.plan.groups[n].name for n in (stream.source_group, stream.target_group))
    return f"have group {target!r} come after {source!r}"
