"""The resource manager: it asks elastic rings to check, and changes them when they do.

Nothing is reserved while a ring is on its way to the agreed step. The size is chosen again when
its ranks are there and say that they can move.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from diel_ipy.executive import messages as m
from diel_ipy.executive.allotment import Claim, Verdict, allot
from diel_ipy.executive.facts import Address, Change
from diel_ipy.executive.meetings import GO
from diel_ipy.executive.members import Member
from diel_ipy.executive.reserves import reserve_for
from diel_ipy.executive.run_state import RunState
from diel_ipy.executive.scheduler import Scheduler
from diel_ipy.executive.speedups import model_of
from diel_ipy.executive.stretch import Stretch


class ResourceManager:
    def __init__(
        self, scheduler: Scheduler, runs: Mapping[int, RunState], out: list[m.Instruction]
    ) -> None:
        self._scheduler, self._pool, self._runs, self._out = scheduler, scheduler.pool, runs, out

    def review(self, now: float) -> None:
        """Give new elastic rings their first size, and ask others to check if they should move."""
        for member, verdict in self._verdicts(now).items():
            ring, stretch, run = member.ring, _stretch(member), self._runs[member.ring.key.run]
            size = self._within_reach(member, verdict.size, now)
            if member in run.unlaunched:
                if wider := size > len(ring.workers):
                    self._widen(run, member, size)
                run.launch(member, run.unlaunched.pop(member), now)
                if wider:
                    self._moved(member, verdict, ring.workers, now, first=True)
                elif verdict.claim.reserve and verdict.reason:
                    self._remark(member, "keep", verdict.text(), verdict.numbers, now)
            elif size != len(ring.workers):
                if not stretch.asked:
                    stretch.asked = True
                    run.steering.ask_to_adapt(ring)
            elif verdict.size != size and member.module in run.pinned:
                self.postponed(member, f"too few workers are free for {verdict.size} ranks", now)
            elif verdict.size == size and verdict.reason and member.module not in run.pinned:
                self._remark(member, "keep", verdict.text(), verdict.numbers, now)

    def postponed(self, member: Member, why: str, now: float) -> None:
        self._remark(member, "wait", f"its resize waits, as {why}", {}, now)

    def _remark(
        self, member: Member, action: str, text: str, numbers: dict[str, float], now: float
    ) -> None:
        """Record a choice not to move, unless it only repeats an earlier one in other figures."""
        key, stretch, gist = member.ring.key, _stretch(member), "".join(filter(str.isalpha, text))
        if gist not in stretch.remarked:
            stretch.remarked.add(gist)
            where = key.member, member.ring.workers
            self._out.append((None, m.Decided(*key[:2], now, action, text, *where, numbers)))

    def adaptable(self, run: RunState, member: Member, message: m.Adaptable, now: float) -> None:
        """Answer rank 0, whose ring waits between two steps."""
        ring, stretch, before = member.ring, _stretch(member), member.ring.workers
        stretch.asked = False
        stretch.measure(len(before), message.progress)
        verdict = None if run.steering.is_agreeing(ring) else self._verdicts(now).get(member)
        size = self._within_reach(member, verdict.size, now) if verdict else len(before)
        if verdict is None or size == len(before):
            self._out.append((before[0], m.Reply(message.ticket, [])))
            return
        releases = run.steering.begin_resize(ring)
        after = self._widen(run, member, size) if size > len(before) else before[:size]
        change = Change(stretch.epoch + 1, len(before), after, message.loop, releases)
        stretch.begin(change, now)
        self._moved(member, verdict, after, now)
        run.send_orders(member, after[len(before) :], change)
        self._out.append((before[0], m.Reply(message.ticket, [change])))

    def commit_if_ready(self, run: RunState, member: Member, now: float) -> None:
        """A resize is over when the ranks that stay have committed, and the others have left."""
        ring = member.ring
        if ring.stretch is None or ring.stretch.change is None:
            return
        # Old waits may name a rank that has now retired, and so would look like a deadlock.
        ring.reports.clear()
        ring.earlier_reports.clear()
        size, grew = len(ring.stretch.change.ring), ring.stretch.change.old_size < len(ring.workers)
        if ring.failed or len(ring.meeting) < size or len(ring.finished) < len(ring.workers) - size:
            return
        gone = ring.retire(size)
        for worker, message in gone.items():
            self._out.append((worker, m.Close({}, False, bool(message.unsafe), answer=False)))
            if message.unsafe:
                self._out.append((None, m.Unsafe(run.number, message.unsafe, worker[0])))
        run.discharge(member, max(size, member.group.width))
        ring.stretch.settle(grew, now)
        retired = tuple(message.activity for message in gone.values())
        self._out.append((None, m.Resized(ring.key, now, ring.workers, retired)))
        self._out += ring.meeting.adjourn(GO)
        run.steering.end_resize(ring)

    def _verdicts(self, now: float) -> dict[Member, Verdict]:
        by_site: dict[str, list[Member]] = defaultdict(list)
        for run in self._runs.values():
            for member in run.elastic:
                if not (member.ring.stopping or member.ring.finished or _stretch(member).change):
                    by_site[member.workers[0][0]].append(member)
        verdicts: dict[Member, Verdict] = {}
        for site, members in by_site.items():
            leaving = sum(
                len(member.workers) - max(len(change.ring), member.group.width)
                for run in self._runs.values()
                for member in run.elastic
                if (change := _stretch(member).change) and member.workers[0][0] == site
            )
            claims = [self._claim(member, now) for member in members]
            allotted = allot(
                claims, self._pool.free_on(site) + leaving, self._scheduler.demand(site)
            )
            verdicts.update(zip(members, allotted, strict=True))
        return verdicts

    def _claim(self, member: Member, now: float) -> Claim:
        stretch, run = _stretch(member), self._runs[member.ring.key.run]
        needs, new = stretch.needs, member in run.unlaunched
        most, reserve = stretch.elasticity.most, reserve_for(run, member, now)
        bounded = needs.memory or needs.ranks_per_host or reserve
        return Claim(
            stretch.elasticity,
            model_of(stretch.elasticity, stretch.timings),
            size=len(member.ring.workers),
            floor=member.group.width,
            ceiling=self._within_reach(member, most, now) if bounded else most,
            pinned=run.pinned.get(member.module),
            calm=now < stretch.calm_until,
            remaining=stretch.remaining,
            cost=0.0 if new else stretch.cost,
            reserve=reserve,
        )

    def _within_reach(self, member: Member, size: int, now: float) -> int:
        """Return the allowed size nearest to `size` that the ring could have at this moment."""
        stretch, present = _stretch(member), len(member.ring.workers)
        if size <= present:
            return size
        run, held = self._runs[member.ring.key.run], member.workers
        room = self._pool.room_beside(held, stretch.needs)
        if member.module in run.pinned:
            return size if size <= len(held) + room else present
        spare = max(self._pool.free_on(held[0][0]) - reserve_for(run, member, now), 0)
        most = len(held) + min(room, spare)
        return next(filter(stretch.elasticity.allows, range(min(size, most), present, -1)), present)

    def _widen(self, run: RunState, member: Member, size: int) -> tuple[Address, ...]:
        stretch, held = _stretch(member), member.workers
        spread = stretch.elasticity.mapping == "spread"
        more = self._pool.extend(held, size - len(held), stretch.needs, held[0][0], spread)
        self._scheduler.hand_out(run.number, more)
        member.workers += more
        member.crew.wired.update(more if member.ring.key.group in member.crew.bindings else ())
        run.member_on.update(dict.fromkeys(more, member))
        member.ring.workers = member.workers[:size]
        return member.ring.workers

    def _moved(
        self,
        member: Member,
        verdict: Verdict,
        ring: tuple[Address, ...],
        now: float,
        first: bool = False,
    ) -> None:
        key, done = member.ring.key, verdict._replace(size=len(ring))
        action = "grow" if done.size > done.claim.size else "shrink"
        decided = m.Decided(*key[:2], now, action, done.text(first), key.member, ring, done.numbers)
        self._out.append((None, decided))


def _stretch(member: Member) -> Stretch:
    assert member.ring.stretch is not None
    return member.ring.stretch
