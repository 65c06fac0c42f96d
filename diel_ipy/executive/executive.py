"""The executive: one entry point that takes an event and returns instructions."""

from __future__ import annotations

import math
from collections.abc import Mapping

from diel_ipy.executive import cures, setbacks, surveys
from diel_ipy.executive import messages as m
from diel_ipy.executive.deadlock import Waits
from diel_ipy.executive.facts import Address, Deadlock, LaunchKey, Pilot
from diel_ipy.executive.meetings import COMMITTING, WITHDRAWN
from diel_ipy.executive.pool import Pool
from diel_ipy.executive.prospects import Prospects
from diel_ipy.executive.resizing import ResourceManager
from diel_ipy.executive.run_state import RunState
from diel_ipy.executive.scheduler import Scheduler

TICK = 0.05
"""Seconds between calls of `tick`, while there is a run."""
SURVEY = 0.25
_SURVEYED = 100
"""With more busy workers than this, surveys are rarer, so that they cost no more."""
PATIENCE = 1.0
"""Seconds that someone must have waited for a run before the notebook is ruled out as a source."""


class Executive:
    """The site of the first of `pilots` is its own."""

    def __init__(self, pilots: Mapping[Address, Pilot]) -> None:
        self._home, self._first_pilots = next(iter(pilots), ("",))[0], pilots
        self._pool = Pool({})
        self._scheduler = Scheduler(self._pool)
        self._prospects = Prospects(self._scheduler, self._home)
        self._slots: set[int] = set()
        self._out: list[m.Instruction] = []
        self.runs: dict[int, RunState] = {}
        self._resources = ResourceManager(self._scheduler, self.runs, self._out)
        self._round = 0
        self._surveyed = False
        self._next_survey = 0.0
        self._stuck = False

    def handle(self, worker: Address | None, event: m.Message, now: float) -> list[m.Instruction]:
        """Take an event from a worker, or from the kernel if `worker` is None."""
        self._pool.now = now
        if worker is None:
            self._from_kernel(event, now)
        elif worker in self._pool.absent:
            self._from_latecomer(worker, event, now)
        elif (run := self.runs.get(m.run_of(event))) is not None:
            self._from_worker(run, worker, event, now)
            if run.last_words:
                self._out += run.last_words
                run.last_words.clear()
        return self._take_instructions()

    def tick(self, now: float) -> list[m.Instruction]:
        self._pool.now = now
        self._see_to_sites()
        for run in self.runs.values():
            run.steering.tick(now)
            run.glances.sample(now)
            if not self._stuck and (late := run.overdue(now)):
                self._give_up_on(run, late)
        if now >= self._next_survey:
            self._next_survey = now + SURVEY * max(self._scheduler.busy / _SURVEYED, 1)
            for run in self.runs.values():
                setbacks.withdraw_incomplete(run, now)
            self._look_for_deadlocks(now)
            self._advance(now)
            self._round += 1
            for run in self.runs.values():
                self._out += surveys.ask(run, self._round)
                self._judge_hope(run.number)
            self._surveyed = True
        elif self._surveyed:  # a tick later, so that it has the answers
            self._surveyed = False
            for run in self.runs.values():
                self._out.append((None, surveys.snapshot(run)))
                self._glance(run, now)
        return self._take_instructions()

    def _take_instructions(self) -> list[m.Instruction]:
        if not self._out:
            return []
        instructions, known = self._out.copy(), self._pool.pilots
        if self._pool.has_shrunk:
            instructions = [each for each in instructions if each[0] is None or each[0] in known]
        self._out.clear()
        return instructions

    def _see_to_sites(self) -> None:
        if self._first_pilots:  # only now is the time known
            self._pool.add(self._first_pilots)
            self._first_pilots = {}
        for site, reason in self._pool.departures(
            lambda s: any(setbacks.uses(r, s) for r in self.runs.values())
        ):
            self._out.append((None, m.SiteLeft(site, reason)))
            for run in self.runs.values():
                setbacks.lose(run, site, reason, self._pool.now)

    def _judge_hope(self, run: int) -> None:
        if reason := self._scheduler.hopeless(run):
            if self._prospects.would_do(run):
                self._out.append((None, m.AwaitsSites(run, self._prospects.helpers(run))))
            else:
                self._out.append((None, m.Hopeless(run, reason)))

    def _give_up_on(self, run: RunState, late: tuple[tuple[LaunchKey, int, Address], ...]) -> None:
        self._out.append((None, m.Stuck(run.number, late)))
        for _, _, worker in late:
            self._stuck |= worker[0] == self._home
            run.member_on[worker].ring.deadline = math.inf  # the kernel now ends its site

    def _from_latecomer(self, worker: Address, event: m.Message, now: float) -> None:
        if isinstance(event, m.Attend):
            self._out.append((worker, m.Reply(event.ticket, [WITHDRAWN])))
            self._pool.absent.remove(worker)
            self._pool.give_back([worker])
            self._advance(now)

    def _from_kernel(self, event: m.Message, now: float) -> None:
        if self._first_pilots:
            self._see_to_sites()
        match event:
            case m.Submit():
                if not self.runs:
                    self._next_survey = now + TICK
                self.runs[event.run] = RunState(event, self._scheduler, self._slots, self._out)
                self._out.append((None, m.Pilots(event.run, self._pool.pilots)))
                self.runs[event.run].glances.sample(now)
            case m.SiteJoined():
                self._pool.add(event.pilots)
                self._out += [(None, m.Pilots(number, self._pool.pilots)) for number in self.runs]
            case m.SitesComing():
                self._prospects.announced = event.pilots
            case m.SiteLeaving():
                self._pool.dismiss(event.site, "it was asked to")
            case m.SiteLost():
                self._pool.remove(event.site)
                for each in self.runs.values():
                    setbacks.lose(each, event.site, event.cause, now)
            case _:
                if (run := self.runs.get(m.run_of(event))) is not None:
                    self._about_run(run, event, now)
                return
        self._see_to_sites()
        self._advance(now)

    def _about_run(self, run: RunState, event: m.Message, now: float) -> None:
        match event:
            case m.Resize():
                run.pinned.pop(event.module, None)
                run.pinned |= {event.module: event.size} if event.size else {}
                self._advance(now)
            case m.Put():
                run.put(None, event, now)
            case m.WantFrame():
                run.steering.frames.want(event, now)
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
                member = run.member_on[worker]
                run.finished(worker, event, now)
                if run.elastic:
                    self._resources.commit_if_ready(run, member, now)
                self._advance(now)
            case m.Batched():
                run.batched(worker, event, now)
                self._advance(now)
            case m.Attend():
                self._out += run.member_on[worker].ring.attend(worker, event)
                if event.purpose == COMMITTING:
                    self._resources.commit_if_ready(run, run.member_on[worker], now)
                    self._advance(now)
            case m.Adaptable():
                self._resources.adaptable(run, run.member_on[worker], event, now)
            case m.Postponed():
                self._resources.postponed(run.member_on[worker], event.why, now)
            case m.Advise():
                if stretch := run.member_on[worker].ring.stretch:
                    stretch.elasticity, stretch.needs = event.elasticity, event.needs
                    self._advance(now)
            case m.Failed():
                run.failed(worker, event, now)
            case m.Closed():
                run.closed(worker, event, now)
                self._advance(now)
            case m.Discarded():
                run.crews.discarded(worker, event)
                self._advance(now)
            case m.ArrayOffered() | m.ArrayWanted() | m.ArrayTaken() | m.ArraysHeld():
                self._out += run.directory.handle(worker, event)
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
                run.steering.frames.captured(event, now)
            case m.Arrive() | m.Offered() | m.Report():
                self._about_ring(run, worker, event, now)
            case _ if type(event) in m.FOR_KERNEL:
                self._out.append((None, event))

    def _about_ring(
        self, run: RunState, worker: Address, event: m.Arrive | m.Offered | m.Report, now: float
    ) -> None:
        member = run.member_on.get(worker)
        if member is None or (ring := member.ring).key != event.key or worker in ring.finished:
            return
        if isinstance(event, m.Arrive):
            self._out += run.barriers.arrive(member, worker, event.ticket, event.scope)
        elif isinstance(event, m.Report):
            surveys.note(run, ring, worker, event)
        else:
            run.steering.frames.offered(ring, event, now)

    def _advance(self, now: float, relent: bool = False) -> bool:
        """Start what can start, and wind up the runs that are over. Return if any started."""
        started = False
        for placement in self._scheduler.place(relent) if not self._stuck else ():
            self.runs[placement.run].start(placement, now)
            started = True
        if any(run.elastic for run in self.runs.values()):
            self._resources.review(now)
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

    def _look_for_deadlocks(self, now: float) -> None:
        runs = list(self.runs.values())
        if any(map(surveys.only_waits, runs)) and self._advance(now, relent=True):
            return
        moving = {run for run in runs if run.member_on and not Waits(run, False, False).stalled}
        for run in (run for run in runs if not run.ending and run.number in self.runs):
            awaited = run.awaited_since is not None and now - run.awaited_since >= PATIENCE
            waiting = self._scheduler.waiting(run.number)
            holders = [other for other in runs if other is not run and other.member_on]
            relief = any(other in moving or not awaited for other in holders)
            if run not in moving and (sites := self._prospects.relievers(run.number, runs)):
                relief = True
                if run.member_on:
                    self._out.append((None, m.AwaitsSites(run.number, sites)))
            waits = Waits(run, notebook=not awaited, newcomers=bool(waiting) and relief)
            starved = bool(waiting) and waits.stalled
            if waits.stuck() or (starved and holders):
                cure = cures.wrong_order(run, waits.stuck())
                if starved and not cure:
                    cure = cures.shortage(run, waiting, holders)
                deadlock = Deadlock(waits.positions(), cure)
                self._out.append((None, m.Deadlocked(run.number, deadlock)))
                if crews := [run.member_on[worker].crew for worker in waits.stuck()]:
                    run.fail(crews, now)
                else:
                    run.end(now)
