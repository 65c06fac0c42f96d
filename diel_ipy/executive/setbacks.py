"""What a run does when pilots fail it: a ring is not complete in time, or a site is lost."""

from __future__ import annotations

from diel_ipy.executive import messages as m
from diel_ipy.executive.meetings import WITHDRAWN
from diel_ipy.executive.members import Member
from diel_ipy.executive.run_state import RunState

ATTEMPTS = 3
"""How often a job is given a ring, if that is not complete in time."""


def withdraw_incomplete(run: RunState, now: float) -> None:
    """Fail the rings that have been Accumulating for too long, and queue their jobs again."""
    for member in [member for member in run.members() if not member.ring.formed]:
        ring, limit = member.ring, run.job.options.ring_timeout
        if ring.stopping or now < ring.times[1] + limit:
            continue
        absent = [worker for worker in ring.workers if worker not in ring.meeting]
        site, numbers = absent[0][0], ", ".join(str(number) for _, number in absent)
        reason = f"worker {numbers} of site {site!r} did not join its ring within {limit:g} s"
        # Its peers over boundaries have started, and hold messages for these very workers.
        final = member.attempts + 1 >= ATTEMPTS or len(member.crew.bindings) > 1
        final |= bool(member.crew.bindings) and any(ring.key[3:])
        run.scheduler.pool.absent.update(absent)
        run.out += ring.meeting.adjourn(WITHDRAWN)
        run.out.append((None, m.Withdrawn(ring.key, now, reason, final)))
        run.out.append((None, m.Unsafe(run.number, reason, site)))
        run.retries[ring.key.group, ring.key.member] = ring.key, member.attempts + 1
        run.scheduler.requeue(*ring.key[:2], range(ring.key.member, ring.key.member + 1))
        member.crew.wired.difference_update(absent)
        _drop(run, member)
        if final:
            run.end(now)


def lose(run: RunState, site: str, cause: str, now: float) -> None:
    """Go on without a site, or end if that was part of the run."""
    lost = [member for member in run.members() if member.workers[0][0] == site]
    run.told = {worker: told for worker, told in run.told.items() if worker[0] != site}
    needed = [worker for crew in run.crews if crew.members for worker in crew.wired]
    if lost or any(worker[0] == site for worker in (*needed, *run.directory.holders())):
        run.out.append((None, m.RunLost(run.number, site, cause)))
        run.end(now)
    run.crews.lose(site)
    for member in lost:
        _drop(run, member)


def uses(run: RunState, site: str) -> bool:
    """Whether workers of a site, though idle, may still have messages of this run to pass."""
    wired = [worker for crew in run.crews for worker in crew.wired]
    return any(worker[0] == site for worker in (*wired, *run.directory.holders()))


def _drop(run: RunState, member: Member) -> None:
    """Give up a member whose ring will never be Out by itself."""
    run.steering.forget(member.ring)
    run.elastic.pop(member, None)
    for worker in member.workers:
        run.space.withdraw_all(worker)
        run.mailbox.withdraw_all(worker)
        run.barriers.leave(member, worker)
    run.scheduler.take_back(run.number, member.workers, member.gpus)
    run.vacate(member)
