"""One run, as the executive holds it: its members' launches, from start to drain."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from diel_ipy.executive import messages as m
from diel_ipy.executive.barriers import Barriers
from diel_ipy.executive.facts import (
    WIRE,
    Address,
    Binding,
    LaunchKey,
    Position,
    Rank,
    StoredTuple,
    Unreceived,
)
from diel_ipy.executive.glances import Glances
from diel_ipy.executive.members import Crew, Member
from diel_ipy.executive.ring import Ring, expected_by
from diel_ipy.executive.scheduler import Placement, Scheduler
from diel_ipy.executive.steering import Steering
from diel_ipy.executive.tuple_space import TupleSpace

NOTEBOOK = "the notebook"

FOLDING_DELAY = 0.1
"""Seconds that other ranks go on after a failure, so that those about to fail alike can."""
FAILURE_DEADLINE = 0.65
STOP_DEADLINE = 1.2
"""Seconds that ranks have to stop, before their engines are replaced."""
KEEP_GOING_GRACE = 60.0
"""Further seconds, if members still wait for the workers of those that will not stop."""


class RunState:
    """Its methods append their instructions to `out`. `slots` holds those that crews are using."""

    def __init__(
        self, submit: m.Submit, scheduler: Scheduler, slots: set[int], out: list[m.Instruction]
    ) -> None:
        self.number, self.job, self.plan = submit.run, submit.job, submit.job.plan
        self._scheduler, self._slots, self._out = scheduler, slots, out
        self.space, self.mailbox = TupleSpace(self.rank_on), TupleSpace()
        self.glances = Glances(self.space, self.rank_on)
        self.barriers = Barriers(self.plan)
        self.steering = Steering(self.rings, out)
        self.crews: dict[int, Crew] = {}
        self._crew_numbers = count()
        self.member_on: dict[Address, Member] = {}
        self.ended_groups: set[int] = set()
        """Those of which at least one member has ended."""
        self.awaited_since: float | None = None
        self.ending = self._overflowed = False
        self._told: dict[Address, set[int]] = {}
        """The groups whose code each worker has."""
        self._talkers = {route[0] for b in self.plan.boundaries.values() for route in b.routes}
        scheduler.add(self.number, self.plan, self.job.options.gpus)
        for stored in submit.tuples:
            self.space.put(stored, NOTEBOOK)

    def members(self) -> Iterator[Member]:
        return (member for crew in self.crews.values() for member in crew.members)

    def rings(self) -> Iterator[Ring]:
        return (member.ring for member in self.members())

    def rank_on(self, worker: Address) -> Rank | None:
        member = self.member_on.get(worker)
        return (member.ring.key, member.workers.index(worker)) if member else None

    def is_over(self) -> bool:
        return not self.crews and not self._scheduler.has_more(self.number)

    def start(self, placement: Placement, now: float) -> None:
        slot = next(n for n in range(len(self._slots) + 1) if n not in self._slots)
        self._slots.add(slot)
        shares = placement.shares
        bindings = {g: Binding(0, shares[g][0]) for g in shares if g in self._talkers}
        crew = Crew(next(self._crew_numbers), slot, bindings)
        self.crews[crew.number] = crew
        for number, (workers, gpus) in shares.items():
            group = self.plan.groups[number]
            key = LaunchKey(self.number, number, placement.member, 0, 0)
            member = Member(group, workers, gpus, crew, Ring(key, workers[: group.sizes[0]], now))
            crew.members.append(member)
            self.member_on.update(dict.fromkeys(workers, member))
            self._launch(member, placement.reason, now)

    def failed(self, worker: Address, message: m.Failed, now: float) -> None:
        self._out.append((None, message))
        self.fail([self.member_on[worker].crew], now, FOLDING_DELAY)

    def finished(self, worker: Address, message: m.Finished, now: float) -> None:
        member = self.member_on[worker]
        ring, crew = member.ring, member.crew
        everyone = ring.finish(worker, message, now)
        self.space.withdraw_all(worker)
        self.mailbox.withdraw_all(worker)
        self.barriers.leave(member, worker)
        self.steering.rank_finished(ring)
        if message.tally and crew.bindings:
            crew.tallies[worker] = message.tally
        if message.stack is not None:
            position = Position(ring.key, ring.workers.index(worker), message.stack, message.wait)
            self._out.append((None, m.Stopped(position)))
        if everyone and (reason := ring.unsafe()):
            self._out.append((None, m.Unsafe(self.number, reason)))
        if message.closed:
            self.closed(worker, message.closed, now)
        elif everyone:
            self._out += ring.closings().items()

    def closed(self, worker: Address, message: m.Closed, now: float) -> None:
        member = self.member_on[worker]
        if message.unsafe:
            self._out.append((None, m.Unsafe(self.number, message.unsafe)))
        self._report(message.unreceived, member.crew)
        if not member.ring.close(worker, message):
            return
        self.steering.ring_ended(member.ring)
        self._out.append((None, member.ring.out(now)))
        key = member.next_key()
        if key and not member.crew.failed:
            member.ring = Ring(key, member.workers[: member.group.sizes[key.position]], now)
            self._launch(member, "", now)
        else:
            self._release(member, failed=key is not None or member.ring.failed)

    def discarded(self, worker: Address, message: m.Discarded) -> None:
        crew = self.crews[message.crew]
        self._report(message.unreceived, crew)
        crew.draining.remove(worker)
        self._retire_if_drained(crew)

    def put(self, worker: Address | None, message: m.Put, now: float) -> None:
        owner = self.member_on[worker].module if worker in self.member_on else NOTEBOOK
        space = self.mailbox if message.mail else self.space
        stored = StoredTuple(message.keys, message.types, message.fields)
        self._out += space.put(stored, owner, worker)
        if self.space.size + self.mailbox.size > self.job.options.tuple_memory and not self.ending:
            fuller = max(self.space, self.mailbox, key=lambda space: space.size)
            self._out.append((None, m.Overflowed(self.number, fuller.sizes_by_owner())))
            self._overflowed = True
            self.end(now)

    def fail(self, crews: list[Crew], now: float, delay: float = 0.0) -> None:
        """Stop these crews; and the whole run, unless it is to keep going."""
        if self.job.options.keep_going:
            for crew in crews:
                self._stop(crew, now, delay, STOP_DEADLINE)
        else:
            # Replacing the engines would cost other runs their lives, so then wait longer.
            alone = len(self._slots) == len(self.crews)
            self.end(now, delay, FAILURE_DEADLINE if alone else STOP_DEADLINE)

    def end(self, now: float, delay: float = 0.0, deadline: float = STOP_DEADLINE) -> None:
        self.ending = True
        self._scheduler.drop(self.number)
        for crew in self.crews.values():
            self._stop(crew, now, delay, deadline)

    def overdue(self, now: float) -> tuple[tuple[LaunchKey, int, Address], ...]:
        """Return the ranks that should have stopped by now."""
        if not self.ending:  # killing them would lose the members that keep going
            grace = KEEP_GOING_GRACE * self._scheduler.has_more(self.number)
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
            self._out += [(None, m.Leftovers(self.number, tuple(lost)))] if lost else []
        self._scheduler.drop(self.number)
        left = [] if self._overflowed else self.space.contents()
        self._out.append((None, m.RunOver(self.number, left)))
        self._out += [(worker, m.Forget(self.number)) for worker in self._told]

    def _launch(self, member: Member, reason: str, now: float) -> None:
        ring, crew = member.ring, member.crew
        group = ring.key.group
        self._out.append((None, m.Started(ring.key, ring.workers, now, reason)))
        for worker in ring.workers:
            run = None if worker in self._told else (self.plan, self.job.options)
            told = self._told.setdefault(worker, set())
            code = None if group in told else self.job.groups[group]
            told.add(group)
            placed = (ring.workers, crew.number, crew.slot, crew.bindings, member.gpus)
            paused, dials = self.steering.paused, self.steering.dials
            self._out.append((worker, m.Launch(ring.key, *placed, paused, run, code, dials)))

    def _stop(self, crew: Crew, now: float, delay: float, deadline: float) -> None:
        crew.failed = True
        for member in crew.members:
            if not (ring := member.ring).stopping:
                ring.stopping, ring.deadline = True, now + deadline
                self._out += [(worker, m.Stop(ring.key, delay)) for worker in ring.running()]

    def _release(self, member: Member, failed: bool) -> None:
        crew, group = member.crew, member.ring.key.group
        for worker in member.workers:
            del self.member_on[worker]
        self._scheduler.release(self.number, group, member.workers, member.gpus, failed)
        self.ended_groups.add(group)
        crew.members.remove(member)
        if crew.members:
            return
        expected = expected_by(crew.tallies)
        for worker in (worker for binding in crew.bindings.values() for worker in binding.workers):
            received = crew.tallies[worker].received if worker in crew.tallies else {}
            due = {key: n for key, n in expected.get(worker, {}).items() if key[0] == WIRE}
            left = {key: n for key, n in due.items() if n != received.get(key)}
            self._out.append((worker, m.Discard(self.number, crew.number, left)))
            if left:
                crew.draining.add(worker)
        self._retire_if_drained(crew)

    def _retire_if_drained(self, crew: Crew) -> None:
        if not crew.draining:
            del self.crews[crew.number]
            self._slots.remove(crew.slot)

    def _report(self, unreceived: tuple[Unreceived, ...], crew: Crew) -> None:
        if unreceived and not crew.failed:
            self._out.append((None, m.Leftovers(self.number, unreceived)))
