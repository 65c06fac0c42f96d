"""One run, as the executive holds it: its members' launches, from start to drain."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from diel_ipy.executive import batches
from diel_ipy.executive import messages as m
from diel_ipy.executive.barriers import Barriers
from diel_ipy.executive.directory import Directory
from diel_ipy.executive.facts import (
    WIRE,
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
from diel_ipy.executive.meetings import COMMITTING, GO, STOPPED, WITHDRAWN
from diel_ipy.executive.members import Crew, Member
from diel_ipy.executive.ring import Ring, expected_by
from diel_ipy.executive.scheduler import Placement, Scheduler
from diel_ipy.executive.steering import Steering
from diel_ipy.executive.stretch import Stretch
from diel_ipy.executive.tuple_space import TupleSpace

NOTEBOOK = "the notebook"

FOLDING_DELAY = 0.1
"""Seconds that other ranks go on after a failure, so that those about to fail alike can."""
FAILURE_DEADLINE = 0.65
STOP_DEADLINE = 1.2
"""Seconds that ranks have to stop, before their engines are replaced."""
ATTEMPTS = 3
"""How often a job is given a ring, if that is not complete in time."""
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
        self.directory = Directory(self.plan)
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
        self.elastic: dict[Member, None] = {}
        """The members whose present ring can resize."""
        self.unlaunched: dict[Member, str] = {}
        """Those of them that the resource manager has yet to size, each with why it starts."""
        self.pinned: dict[str, int] = {}
        self._retries: dict[tuple[int, int], tuple[LaunchKey, int]] = {}
        """Where each member that went back to the queue is to go on, and its attempts so far."""
        self._talkers = {route[0] for b in self.plan.boundaries.values() for route in b.routes}
        scheduler.add(self.number, self.plan, self.job.options.gpus)
        self._ahead = scheduler.ahead(self.number)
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
            key, attempts = self._retries.pop((number, placement.member), (key, 0))
            ring = Ring(key, workers[: group.sizes[key.position]], now)
            member = Member(group, workers, gpus, crew, ring, attempts, placement.reserved)
            crew.members.append(member)
            crew.wired.update(workers if number in bindings else ())
            self.member_on.update(dict.fromkeys(workers, member))
            self._begin(member, placement.reason, now)

    def enlist(self, member: Member, workers: tuple[Address, ...]) -> None:
        """Give a member further workers, which have been taken from the pool."""
        self._scheduler.hand_out(self.number, workers)
        member.workers += workers
        member.crew.wired.update(workers if member.ring.key.group in member.crew.bindings else ())
        self.member_on.update(dict.fromkeys(workers, member))

    def launch(self, member: Member, reason: str, now: float) -> None:
        ring = member.ring
        ring.formed = len(ring.workers) == 1
        self._out.append((None, m.Started(ring.key, ring.workers, now, reason)))
        ahead = 0 if self.steering.paused else self._ahead.get(ring.key.group, 0)
        if ahead:
            left = batches.left_of_member(member.group, ring.key)
            ahead = min(ahead, left + len(member.reserved) * member.group.launches)
        if not ahead:
            self._hand_back(member)
        self.send_orders(member, ring.workers, ahead=ahead)

    def batched(self, worker: Address, message: m.Batched, now: float) -> None:
        """Catch up with a worker that has gone on by itself."""
        member, (run, group, first, *_) = self.member_on[worker], message.key
        if message.results:
            old, key = member.ring, batches.after(member.group, message.key, len(message.results))
            self._out.append((None, m.Ran(*message)))
            member.ring = Ring(key, old.workers, message.times[-1])
            member.reserved = member.reserved[key.member - first :]
            self._out.append((None, m.Started(key, old.workers, message.times[-1], "")))
            self._scheduler.note_done(run, group, key.member - first)
            for number in range(first, key.member):
                self.ended_groups.add(group)
                self.directory.ended(group, number)
            self.steering.replace(old, member.ring)
            if old.stopping:
                member.ring.stopping, member.ring.deadline = True, old.deadline
                self._out.append((worker, m.Stop(key, 0.0)))
        self._hand_back(member)

    def send_orders(
        self,
        member: Member,
        workers: tuple[Address, ...],
        change: Change | None = None,
        ahead: int = 0,
    ) -> None:
        ring, crew = member.ring, member.crew
        group = ring.key.group
        placed = (ring.workers, crew.number, crew.slot, crew.bindings, member.gpus)
        paused, dials = self.steering.paused, self.steering.dials
        for worker in workers:
            run = None if worker in self._told else (self.plan, self.job.options)
            told = self._told.setdefault(worker, set())
            code = None if group in told else self.job.groups[group]
            told.add(group)
            order = m.Launch(ring.key, *placed, paused, run, code, dials, change, ahead)
            self._out.append((worker, order))

    def meet(self, worker: Address, message: m.Attend, now: float) -> None:
        member = self.member_on[worker]
        ring = member.ring
        ring.meeting[worker] = message.ticket
        if ring.stopping:
            self._out += ring.meeting.adjourn(STOPPED)
        elif message.purpose == COMMITTING:
            self._commit_if_ready(member, now)
        elif len(ring.meeting) == len(ring.workers):
            ring.formed = True
            self._out += ring.meeting.adjourn(GO)

    def withdraw_incomplete(self, now: float) -> None:
        """Fail the rings that have been Accumulating for too long, and queue their jobs again."""
        for member in [member for member in self.members() if not member.ring.formed]:
            ring, limit = member.ring, self.job.options.ring_timeout
            if ring.stopping or now < ring.times[1] + limit:
                continue
            absent = [worker for worker in ring.workers if worker not in ring.meeting]
            site, numbers = absent[0][0], ", ".join(str(number) for _, number in absent)
            reason = f"worker {numbers} of site {site!r} did not join its ring within {limit:g} s"
            # Its peers over boundaries have started, and hold messages for these very workers.
            final = member.attempts + 1 >= ATTEMPTS or len(member.crew.bindings) > 1
            final |= bool(member.crew.bindings) and any(ring.key[3:])
            self._scheduler.pool.absent.update(absent)
            self._out += ring.meeting.adjourn(WITHDRAWN)
            self._out.append((None, m.Withdrawn(ring.key, now, reason, final)))
            self._out.append((None, m.Unsafe(self.number, reason, site)))
            self._retries[ring.key.group, ring.key.member] = ring.key, member.attempts + 1
            self._scheduler.requeue(*ring.key[:2], range(ring.key.member, ring.key.member + 1))
            member.crew.wired.difference_update(absent)
            self._drop(member)
            if final:
                self.end(now)

    def lose(self, site: str, cause: str, now: float) -> None:
        """Go on without a site, or end if that was part of the run."""
        crews = list(self.crews.values())
        lost = [member for member in self.members() if member.workers[0][0] == site]
        self._told = {worker: told for worker, told in self._told.items() if worker[0] != site}
        needed = [worker for crew in crews if crew.members for worker in crew.wired]
        if lost or any(worker[0] == site for worker in (*needed, *self.directory.holders())):
            self._out.append((None, m.RunLost(self.number, site, cause)))
            self.end(now)
        for crew in crews:
            crew.wired = {worker for worker in crew.wired if worker[0] != site}
            crew.draining &= crew.wired
            crew.tallies = {w: tally for w, tally in crew.tallies.items() if w[0] != site}
            if not crew.members:
                self._retire_if_drained(crew)
        for member in lost:
            self._drop(member)

    def uses(self, site: str) -> bool:
        """Whether workers of a site, though idle, may still have messages of this run to pass."""
        wired = [worker for crew in self.crews.values() for worker in crew.wired]
        return any(worker[0] == site for worker in (*wired, *self.directory.holders()))

    def failed(self, worker: Address, message: m.Failed, now: float) -> None:
        self._out.append((None, message))
        self.fail([self.member_on[worker].crew], now, FOLDING_DELAY)

    def finished(self, worker: Address, message: m.Finished, now: float) -> None:
        member = self.member_on[worker]
        ring, crew = member.ring, member.crew
        everyone = ring.finish(worker, message, now)
        if message.closed and member.group.members * member.group.launches > 1:
            self._pace(member, message)
        self.space.withdraw_all(worker)
        self.mailbox.withdraw_all(worker)
        self.directory.leave(worker)
        self.barriers.leave(member, worker)
        self.steering.rank_finished(ring)
        if message.tally and crew.bindings:
            crew.tallies[worker] = message.tally
        if message.stack is not None:
            position = Position(ring.key, ring.workers.index(worker), message.stack, message.wait)
            self._out.append((None, m.Stopped(position)))
        if everyone and (reason := ring.unsafe()):
            self._out.append((None, m.Unsafe(self.number, reason, worker[0])))
        if ring.stretch and ring.stretch.change and not everyone:
            self._commit_if_ready(member, now)
        elif message.closed:
            self.closed(worker, message.closed, now)
        elif everyone:
            self._out += ring.closings().items()

    def closed(self, worker: Address, message: m.Closed, now: float) -> None:
        member = self.member_on[worker]
        if message.unsafe:
            self._out.append((None, m.Unsafe(self.number, message.unsafe, worker[0])))
        self._report(message.unreceived, member.crew)
        if not member.ring.close(worker, message):
            return
        self.steering.ring_ended(member.ring)
        self._out.append((None, member.ring.out(now)))
        if member.ring.stretch:
            del self.elastic[member]
            self._discharge(member, member.group.width)
        key = member.next_key()
        if key and not member.crew.failed:
            member.ring = Ring(key, member.workers[: member.group.sizes[key.position]], now)
            self._begin(member, "", now)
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
            lost += self.directory.unreceived()
            self._out += [(None, m.Leftovers(self.number, tuple(lost)))] if lost else []
        self._scheduler.drop(self.number)
        left = [] if self._overflowed else self.space.contents()
        self._out.append((None, m.RunOver(self.number, left)))
        self._out += [(worker, m.Forget(self.number)) for worker in self._told]

    def _begin(self, member: Member, reason: str, now: float) -> None:
        group = member.group
        if group.elastic and (elasticity := group.elastic[member.ring.key.position]):
            member.ring.stretch = Stretch(elasticity, group.needs)
            self.elastic[member], self.unlaunched[member] = None, reason
        else:
            self.launch(member, reason, now)

    def _pace(self, member: Member, message: m.Finished) -> None:
        group, number = member.group, member.ring.key.group
        lone = group.width == 1 and not (group.elastic or member.crew.bindings)
        if lone and message.silent and message.activity:
            length = self._ahead.get(number, 0)
            self._ahead[number] = batches.next_length(length, message.activity.seconds)
        else:
            self._ahead.pop(number, None)

    def _hand_back(self, member: Member) -> None:
        self._scheduler.requeue(self.number, member.ring.key.group, member.reserved)
        member.reserved = range(0)

    def _commit_if_ready(self, member: Member, now: float) -> None:
        """A resize is over when the ranks that stay have committed, and the others have left."""
        ring = member.ring
        assert ring.stretch is not None and ring.stretch.change is not None
        size, grew = len(ring.stretch.change.ring), ring.stretch.change.old_size < len(ring.workers)
        if ring.failed or len(ring.meeting) < size or len(ring.finished) < len(ring.workers) - size:
            return
        gone = ring.retire(size)
        for worker, message in gone.items():
            self._out.append((worker, m.Close({}, False, bool(message.unsafe), answer=False)))
            if message.unsafe:
                self._out.append((None, m.Unsafe(self.number, message.unsafe, worker[0])))
        self._discharge(member, max(size, member.group.width))
        ring.stretch.settle(grew, now)
        retired = tuple(message.activity for message in gone.values())
        self._out.append((None, m.Resized(ring.key, now, ring.workers, retired)))
        self._out += ring.meeting.adjourn(GO)
        self.steering.end_resize(ring)

    def _discharge(self, member: Member, keep: int) -> None:
        member.workers, spare = member.workers[:keep], member.workers[keep:]
        for worker in spare:
            del self.member_on[worker]
        self._scheduler.take_back(self.number, spare)

    def _drop(self, member: Member) -> None:
        """Give up a member whose ring will never be Out by itself."""
        self.steering.forget(member.ring)
        self.elastic.pop(member, None)
        for worker in member.workers:
            self.space.withdraw_all(worker)
            self.mailbox.withdraw_all(worker)
            self.barriers.leave(member, worker)
        self._scheduler.take_back(self.number, member.workers, member.gpus)
        self._leave_crew(member)

    def _stop(self, crew: Crew, now: float, delay: float, deadline: float) -> None:
        crew.failed = True
        for member in crew.members:
            if not (ring := member.ring).stopping:
                ring.stopping, ring.deadline = True, now + deadline
                self._out += [(worker, m.Stop(ring.key, delay)) for worker in ring.running()]
                self._out += ring.meeting.adjourn(STOPPED)

    def _release(self, member: Member, failed: bool) -> None:
        group = member.ring.key.group
        self._scheduler.release(self.number, group, member.workers, member.gpus, failed)
        self.ended_groups.add(group)
        self.directory.ended(group, member.ring.key.member)
        self._leave_crew(member)

    def _leave_crew(self, member: Member) -> None:
        crew = member.crew
        for worker in member.workers:
            del self.member_on[worker]
        crew.members.remove(member)
        if crew.members:
            return
        expected = expected_by(crew.tallies)
        for worker in crew.wired:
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
