"""One run, as the executive holds it: its members' launches, from start to drain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from diel_ipy.executive import batches
from diel_ipy.executive import messages as m
from diel_ipy.executive.barriers import Barriers
from diel_ipy.executive.crews import Crews
from diel_ipy.executive.directory import Directory
from diel_ipy.executive.facts import (
    Address,
    Binding,
    Change,
    LaunchKey,
    Position,
    Rank,
    StoredTuple,
    Unreceived,
)
from diel_ipy.executive.glances import Glances
from diel_ipy.executive.meetings import STOPPED
from diel_ipy.executive.members import Crew, Member
from diel_ipy.executive.pacing import Pacing
from diel_ipy.executive.ring import Ring
from diel_ipy.executive.scheduler import Placement, Scheduler
from diel_ipy.executive.steering import Steering
from diel_ipy.executive.stretch import Stretch
from diel_ipy.executive.tuple_space import TupleSpace
from diel_ipy.workflow.job import PackedGroup

NOTEBOOK = "the notebook"

FOLDING_DELAY = 0.1
"""Seconds that other ranks go on after a failure, so that those about to fail alike can."""
FAILURE_DEADLINE = 0.65
STOP_DEADLINE = 1.2
"""Seconds that ranks have to stop, before their engines are replaced."""
KEEP_GOING_GRACE = 60.0
"""Further seconds, if members still wait for the workers of those that will not stop."""


class RunState:
    """Its methods append their instructions to `out`."""

    def __init__(
        self, submit: m.Submit, scheduler: Scheduler, slots: set[int], out: list[m.Instruction]
    ) -> None:
        self.number, self.job, self.plan = submit.run, submit.job, submit.job.plan
        self.scheduler, self.out = scheduler, out
        self.space, self.mailbox = TupleSpace(self.rank_on), TupleSpace()
        self.glances = Glances(self.space, self.rank_on)
        self.directory = Directory(self.plan)
        self.barriers = Barriers(self.plan)
        self.steering = Steering(self.rings, out)
        self.crews = Crews(self.number, slots, out)
        self.member_on: dict[Address, Member] = {}
        self.ended_groups: set[int] = set()
        """Those of which at least one member has ended."""
        self.awaited_since: float | None = None
        self.ending = self._overflowed = False
        self.told: dict[Address, set[int]] = {}
        """The groups whose code each worker has."""
        self.elastic: dict[Member, None] = {}
        """The members whose present ring can resize."""
        self.unlaunched: dict[Member, str] = {}
        """Those of them that the resource manager has yet to size, each with why it starts."""
        self.last_words: list[m.Instruction] = []
        """What is to be said after all else that an event leads to."""
        self.pinned: dict[str, int] = {}
        self.retries: dict[tuple[int, int], tuple[LaunchKey, int]] = {}
        """Where each member that went back to the queue is to go on, and its attempts so far."""
        scheduler.add(self.number, self.plan, self.job.options.gpus)
        self._pacing = Pacing(self.number, self.job, scheduler)
        for stored in submit.tuples:
            self.space.put(stored, NOTEBOOK)

    def members(self) -> Iterator[Member]:
        return (member for crew in self.crews for member in crew.members)

    def rings(self) -> Iterator[Ring]:
        return (member.ring for member in self.members())

    def rank_on(self, worker: Address) -> Rank | None:
        member = self.member_on.get(worker)
        return (member.ring.key, member.workers.index(worker)) if member else None

    def is_over(self) -> bool:
        return not self.crews and not self.scheduler.has_more(self.number)

    def start(self, placement: Placement, now: float) -> None:
        shares, talkers = placement.shares, self.plan.talkers
        crew = self.crews.new({g: Binding(0, shares[g][0]) for g in shares if g in talkers})
        for number, (workers, gpus) in shares.items():
            group = self.plan.groups[number]
            key = LaunchKey(self.number, number, placement.member, 0, 0)
            key, attempts = self.retries.pop((number, placement.member), (key, 0))
            ring = Ring(key, workers[: group.sizes[key.position]], now)
            member = Member(group, workers, gpus, crew, ring, attempts, placement.reserved)
            crew.members.append(member)
            self.member_on.update(dict.fromkeys(workers, member))
            self._begin(member, placement.reason, now)

    def launch(self, member: Member, reason: str, now: float) -> None:
        ring = member.ring
        self.out.append((None, m.Started(ring.key, ring.workers, now, reason)))
        ahead, sequels = (0, []) if self.steering.paused else self._pacing.allowance(member)
        if not ahead:
            self._hand_back(member)
        self.send_orders(member, ring.workers, ahead=ahead, sequels=sequels)

    def batched(self, worker: Address, message: m.Batched, now: float) -> None:
        """Catch up with a worker that has gone on by itself."""
        member, (run, group, first, *_) = self.member_on[worker], message.key
        if message.results:
            old, key = member.ring, batches.after(self.plan, message.key, len(message.results))
            self.out.append((None, m.Ran(*message)))
            member.ring = Ring(key, old.workers, message.times[-1])
            member.reserved = member.reserved[key.member - first :]
            reason = "" if key.group == group or key[3:] != (0, 0) else batches.SEQUEL
            self.out.append((None, m.Started(key, old.workers, message.times[-1], reason)))
            while group != key.group:
                self._note_ended(group, 0)
                self.scheduler.note_sequel(run, group, group := self.plan.sequels[group])
            member.group = self.plan.groups[group]
            self.scheduler.note_done(run, group, key.member - first)
            for number in range(first, key.member):
                self._note_ended(group, number)
            self.steering.replace(old, member.ring)
            if old.stopping:
                member.ring.stopping, member.ring.deadline = True, old.deadline
                self.out.append((worker, m.Stop(key, 0.0)))
        self._hand_back(member)

    def send_orders(
        self,
        member: Member,
        workers: tuple[Address, ...],
        change: Change | None = None,
        ahead: int = 0,
        sequels: Sequence[int] = (),
    ) -> None:
        ring, crew = member.ring, member.crew
        placed = (ring.workers, crew.number, crew.slot, crew.bindings, member.gpus)
        paused, dials = self.steering.paused, self.steering.dials
        for worker in workers:
            run = None if worker in self.told else (self.plan, self.job.options)
            code = self._code_for(worker, ring.key.group)
            further = tuple([(number, self._code_for(worker, number)) for number in sequels])
            order = m.Launch(ring.key, *placed, paused, run, code, dials, change, ahead, further)
            self.out.append((worker, order))

    def failed(self, worker: Address, message: m.Failed, now: float) -> None:
        self.out.append((None, message))
        self.fail([self.member_on[worker].crew], now, FOLDING_DELAY)

    def finished(self, worker: Address, message: m.Finished, now: float) -> None:
        member = self.member_on[worker]
        ring, crew = member.ring, member.crew
        everyone = ring.finish(worker, message, now)
        if message.closed:
            self._pacing.note(member, message)
        self.space.withdraw_all(worker)
        self.mailbox.withdraw_all(worker)
        self.directory.leave(worker)
        self.barriers.leave(member, worker)
        self.steering.rank_finished(ring)
        if message.tally and crew.bindings:
            crew.tallies[worker] = message.tally
        if message.stack is not None:
            position = Position(ring.key, ring.workers.index(worker), message.stack, message.wait)
            self.out.append((None, m.Stopped(position)))
        if everyone and (reason := ring.unsafe()):
            self.out.append((None, m.Unsafe(self.number, reason, worker[0])))
        if message.closed:
            self.closed(worker, message.closed, now)
        elif everyone:
            tidy = ring.is_tidy()
            closings = ring.closings(answer=not tidy)
            for each in ring.workers if tidy else ():
                self.closed(each, m.Closed(ring.key), now)
            self.last_words += closings.items()

    def closed(self, worker: Address, message: m.Closed, now: float) -> None:
        member = self.member_on[worker]
        if message.unsafe:
            self.out.append((None, m.Unsafe(self.number, message.unsafe, worker[0])))
        self.crews.report(message.unreceived, member.crew)
        if not member.ring.close(worker, message):
            return
        self.steering.ring_ended(member.ring)
        self.out.append((None, member.ring.out(now)))
        if member.ring.stretch:
            del self.elastic[member]
            self.discharge(member, member.group.width)
        key = member.next_key()
        if key and not member.crew.failed:
            member.ring = Ring(key, member.workers[: member.group.sizes[key.position]], now)
            self._begin(member, "", now)
        else:
            self._release(member, failed=key is not None or member.ring.failed)

    def put(self, worker: Address | None, message: m.Put, now: float) -> None:
        member = self.member_on.get(worker) if worker else None
        owner = member.module if member else NOTEBOOK
        space = self.mailbox if message.mail else self.space
        stored = StoredTuple._make(message[1:4])
        self.out += space.put(stored, owner, worker)
        if self.space.size + self.mailbox.size > self.job.options.tuple_memory and not self.ending:
            fuller = max(self.space, self.mailbox, key=lambda space: space.size)
            self.out.append((None, m.Overflowed(self.number, fuller.sizes_by_owner())))
            self._overflowed = True
            self.end(now)

    def fail(self, crews: list[Crew], now: float, delay: float = 0.0) -> None:
        """Stop these crews; and the whole run, unless it is to keep going."""
        if self.job.options.keep_going:
            for crew in crews:
                self._stop(crew, now, delay, STOP_DEADLINE)
        else:
            # Replacing the engines would cost other runs their lives, so then wait longer.
            alone = len(self.member_on) == self.scheduler.busy
            self.end(now, delay, FAILURE_DEADLINE if alone else STOP_DEADLINE)

    def end(self, now: float, delay: float = 0.0, deadline: float = STOP_DEADLINE) -> None:
        self.ending = True
        self.scheduler.drop(self.number)
        for crew in self.crews:
            self._stop(crew, now, delay, deadline)

    def overdue(self, now: float) -> tuple[tuple[LaunchKey, int, Address], ...]:
        """Return the ranks that should have stopped by now."""
        if not self.ending:  # killing them would lose the members that keep going
            grace = KEEP_GOING_GRACE * self.scheduler.has_more(self.number)
            if any(now <= ring.deadline + grace for ring in self.rings()):
                return ()
        return tuple(
            (ring.key, ring.workers.index(worker), worker)
            for ring in self.rings()
            if now > ring.deadline
            for worker in ring.running() or [w for w in ring.workers if w not in ring.closed]
        )

    def wind_up(self) -> None:
        if not self.ending:
            kept = [entry.stored.keys for entry in self.mailbox.entries.values()]
            lost = [Unreceived(keys[2], keys[3], f"on boundary {keys[0]!r}", 1) for keys in kept]
            lost += self.directory.unreceived()
            self.out += [(None, m.Leftovers(self.number, tuple(lost)))] if lost else []
        self.scheduler.drop(self.number)
        left = [] if self._overflowed else self.space.contents()
        self.out.append((None, m.RunOver(self.number, left)))
        self.out += [(worker, m.Forget(self.number)) for worker in self.told]

    def _begin(self, member: Member, reason: str, now: float) -> None:
        group = member.group
        if group.elastic and (elasticity := group.elastic[member.ring.key.position]):
            member.ring.stretch = Stretch(elasticity, group.needs)
            self.elastic[member], self.unlaunched[member] = None, reason
        else:
            self.launch(member, reason, now)

    def _code_for(self, worker: Address, group: int) -> PackedGroup | int:
        packed, told = self.job.groups[group], self.told.setdefault(worker, set())
        if packed.number in told:
            return packed.number
        told.add(packed.number)
        return packed

    def _note_ended(self, group: int, member: int) -> None:
        self.ended_groups.add(group)
        self.directory.ended(group, member)

    def _hand_back(self, member: Member) -> None:
        self.scheduler.requeue(self.number, member.ring.key.group, member.reserved)
        member.reserved = range(0)

    def discharge(self, member: Member, keep: int) -> None:
        member.workers, spare = member.workers[:keep], member.workers[keep:]
        for worker in spare:
            del self.member_on[worker]
        self.scheduler.take_back(self.number, spare)

    def vacate(self, member: Member) -> None:
        for worker in member.workers:
            del self.member_on[worker]
        self.crews.leave(member)

    def _stop(self, crew: Crew, now: float, delay: float, deadline: float) -> None:
        crew.failed = True
        for member in crew.members:
            if not (ring := member.ring).stopping:
                ring.stopping, ring.deadline = True, now + deadline
                self.out += [(worker, m.Stop(ring.key, delay)) for worker in ring.running()]
                self.out += ring.meeting.adjourn(STOPPED)

    def _release(self, member: Member, failed: bool) -> None:
        group = member.ring.key.group
        self.scheduler.release(self.number, group, member.workers, member.gpus, failed)
        self._note_ended(group, member.ring.key.member)
        self.vacate(member)
