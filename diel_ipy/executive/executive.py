"""The executive: one entry point that takes an event and returns instructions."""

from __future__ import annotations

from collections.abc import Mapping

from diel_ipy.errors import counted
from diel_ipy.executive import messages as m
from diel_ipy.executive.deadlock import Waits
from diel_ipy.executive.facts import Address, Deadlock, Pilot, Position
from diel_ipy.executive.run_state import RunState
from diel_ipy.executive.scheduler import Scheduler

TICK = 0.05
"""Seconds between calls of `tick`, while there is a run."""
SURVEY = 0.25
PATIENCE = 1.0
"""Seconds that someone must have waited for a run before the notebook is ruled out as a source."""


class Executive:
    def __init__(self, pilots: Mapping[Address, Pilot] | list[Address]) -> None:
        self._pilots = pilots if isinstance(pilots, dict) else dict.fromkeys(pilots, Pilot())
        self._scheduler = Scheduler(list(pilots))
        self._slots: set[int] = set()
        self._out: list[m.Instruction] = []
        self.runs: dict[int, RunState] = {}
        self._round = 0
        self._surveyed = False
        self._next_survey = 0.0
        self._stuck = False

    def handle(self, worker: Address | None, event: m.Message, now: float) -> list[m.Instruction]:
        """Take an event from a worker, or from the kernel if `worker` is None."""
        if isinstance(event, m.Submit):
            if not self.runs:
                self._next_survey = now + TICK
            self.runs[event.run] = RunState(event, self._scheduler, self._slots, self._out)
            self._out.append((None, m.Pilots(event.run, self._pilots)))
            self.runs[event.run].glances.sample(now)
            self._advance(now)
        elif (run := self.runs.get(m.run_of(event))) is not None:
            if worker is None:
                self._from_kernel(run, event, now)
            else:
                self._from_worker(run, worker, event, now)
        return self._take_instructions()

    def tick(self, now: float) -> list[m.Instruction]:
        for run in self.runs.values():
            run.steering.tick()
            run.glances.sample(now)
            if not self._stuck and (late := run.overdue(now)):
                self._stuck = True
                self._out.append((None, m.Stuck(run.number, late)))
        if now >= self._next_survey:
            self._next_survey = now + SURVEY
            self._look_for_deadlocks(now)
            self._advance(now)
            self._round += 1
            for run in self.runs.values():
                self._survey(run)
            self._surveyed = True
        elif self._surveyed:  # a tick later, so that it has the answers
            self._surveyed = False
            for run in self.runs.values():
                self._out.append((None, self._snapshot(run)))
                self._glance(run, now)
        return self._take_instructions()

    def _take_instructions(self) -> list[m.Instruction]:
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def _from_kernel(self, run: RunState, event: m.Message, now: float) -> None:
        match event:
            case m.Put():
                run.put(None, event, now)
            case m.WantFrame():
                run.steering.want(event.field, event.pixels)
            case m.WantTuples():
                self._out.append((None, m.Tuples(run.number, run.space.contents())))
            case m.Await():
                run.awaited_since = now if event.waiting else None
            case m.Steer():
                run.steering.steer(event)
            case m.FilterTuples():
                run.glances.filter(event.text)
                self._glance(run, now)
            case m.Deliver():
                self._out.append((event.worker, event.message))
            case m.Cancel():
                run.end(now)
                self._advance(now)

    def _from_worker(self, run: RunState, worker: Address, event: m.Message, now: float) -> None:
        match event:
            case m.Put():
                run.put(worker, event, now)
            case m.Fetch():
                if reply := (run.mailbox if event.mail else run.space).fetch(worker, event):
                    self._out.append((worker, reply))
            case m.Finished():
                run.finished(worker, event, now)
                self._advance(now)
            case m.Failed():
                run.failed(worker, event, now)
            case m.Closed():
                run.closed(worker, event, now)
                self._advance(now)
            case m.Discarded():
                run.discarded(worker, event)
                self._advance(now)
            case m.Withdraw():
                if run.space.withdraw(worker, event.ticket):
                    self._out.append((worker, m.Reply(event.ticket, [])))
            case m.Promise():
                run.steering.promise(worker, event)
            case m.Holding():
                run.steering.holding(worker, event)
            case m.Declared():
                run.steering.declared(event)
            case m.Captured():
                run.steering.captured(worker, event)
            case m.Arrive() | m.Offered() | m.Report():
                self._about_ring(run, worker, event)
            case _ if type(event) in m.FOR_KERNEL:
                self._out.append((None, event))

    def _about_ring(
        self, run: RunState, worker: Address, event: m.Arrive | m.Offered | m.Report
    ) -> None:
        member = run.member_on.get(worker)
        if member is None or (ring := member.ring).key != event.key or worker in ring.finished:
            return
        if isinstance(event, m.Arrive):
            self._out += run.barriers.arrive(member, worker, event.ticket, event.scope)
        elif isinstance(event, m.Report):
            ring.surveyed.discard(worker)
            ring.note_stamps(worker, event.stamps)
            if worker in ring.reports:
                ring.earlier_reports[worker] = ring.reports[worker]
            ring.reports[worker] = event
            run.steering.holds.reported(worker)
        else:
            run.steering.offered(ring, event)

    def _advance(self, now: float, relent: bool = False) -> bool:
        """Start what can start, and wind up the runs that are over. Return if any started."""
        started = False
        for placement in self._scheduler.place(relent) if not self._stuck else ():
            self.runs[placement.run].start(placement, now)
            started = True
        for run, group, action, reason in self._scheduler.remarks:
            self._out.append((None, m.Decided(run, group, now, action, reason)))
        self._scheduler.remarks.clear()
        for number in [number for number, run in self.runs.items() if run.is_over()]:
            self._glance(self.runs[number], now, last=True)
            self.runs.pop(number).wind_up()
        return started

    def _glance(self, run: RunState, now: float, last: bool = False) -> None:
        if glance := run.glances.take(now, last):
            self._out.append((None, m.Glanced(run.number, glance)))

    def _survey(self, run: RunState) -> None:
        for ring in run.rings():
            for worker in set(ring.running()) - ring.surveyed:
                ring.surveyed.add(worker)
                self._out.append((worker, m.Survey(ring.key, self._round)))

    def _snapshot(self, run: RunState) -> m.Snapshot:
        positions, activities = [], {}
        for ring in run.rings():
            for rank, worker in enumerate(ring.workers):
                if worker in ring.finished:
                    positions.append(Position(ring.key, rank, (), finished=True))
                elif report := ring.reports.get(worker):
                    where = ring.key, rank, report.stack, report.wait
                    positions.append(Position(*where, brief=report.brief))
                    if report.activity:
                        activities[ring.key, rank] = report.activity
                        ring.reports[worker] = report._replace(activity=None)
        rings = {r.key: tuple(zip(r.states, r.times, strict=True)) for r in run.rings()}
        waiting = self._scheduler.waiting(run.number)
        return m.Snapshot(run.number, rings, tuple(positions), activities, waiting)

    def _look_for_deadlocks(self, now: float) -> None:
        runs = list(self.runs.values())
        if any(map(_only_waits, runs)) and self._advance(now, relent=True):
            return
        moving = {run for run in runs if run.member_on and not Waits(run, False, False).stalled}
        for run in (run for run in runs if not run.ending and run.number in self.runs):
            awaited = run.awaited_since is not None and now - run.awaited_since >= PATIENCE
            waiting = self._scheduler.waiting(run.number)
            holders = [other for other in runs if other is not run and other.member_on]
            relief = any(other in moving or not awaited for other in holders)
            waits = Waits(run, notebook=not awaited, newcomers=bool(waiting) and relief)
            starved = bool(waiting) and waits.stalled
            if waits.stuck() or (starved and holders):
                shortage = self._shortage(run, waiting, holders) if starved else ""
                deadlock = Deadlock(waits.positions(), shortage)
                self._out.append((None, m.Deadlocked(run.number, deadlock)))
                if crews := [run.member_on[worker].crew for worker in waits.stuck()]:
                    run.fail(crews, now)
                else:
                    run.end(now)

    def _shortage(self, run: RunState, waiting: dict[int, str], holders: list[RunState]) -> str:
        number, lack = next(iter(waiting.items()))
        group, size = run.plan.groups[number], self._scheduler.size
        which = "A member of group" if group.members > 1 else "Group"
        text = f"{which} {group.name!r} cannot get workers: {lack}."
        if holders:
            names = ", ".join(f"run {other.number}" for other in holders)
            return f"{text} They are held by {names}, which cannot go on. Cancel it, or feed it."
        needed = run.barriers.workers_needed() or len(run.member_on) + group.width
        return (
            f"{text} It takes {counted(needed, 'worker')} to run these at once, and the cluster has"
            f" {size}. Start one with --workers {needed}."
        )


def _only_waits(run: RunState) -> bool:
    reports = [ring.reports.get(worker) for ring in run.rings() for worker in ring.running()]
    return bool(reports) and all(report and report.wait for report in reports)
