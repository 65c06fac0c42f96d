"""The bindings of array transfers: which worker holds each part of each, until it is taken.

Only descriptions pass through here. A module's n-th send on a stream meets the other module's n-th
receive, whatever the launch, size, layout or place of either by then.
"""

from __future__ import annotations

import pickle
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, LaunchKey, Unreceived
from diel_ipy.executive.members import Member
from diel_ipy.layouts import overlap
from diel_ipy.workflow import Who
from diel_ipy.workflow.plan import Plan

Ticket = tuple[Address, int]
Call = m.ArrayOffered | m.ArrayWanted


@dataclass(eq=False, slots=True)
class _Transfer:
    number: int
    first_offer: m.ArrayOffered | None = None
    first_want: m.Portion | None = None
    holders: dict[int, m.Holder] = field(default_factory=dict)
    waiting: dict[Ticket, tuple[m.Portion, int]] = field(default_factory=dict)
    """The receivers that have not been answered, and how much has been offered of their needs."""
    offered: int = 0
    taken: int = 0
    complaint: str = ""


@dataclass(slots=True)
class _End:
    """The calls of one side of a stream."""

    count: int = 0
    open: dict[tuple[LaunchKey, int], tuple[_Transfer, int]] = field(default_factory=dict)
    """Those that some ranks have yet to make, and how much of each is still missing."""
    early: dict[tuple[LaunchKey, int], list[tuple[Address, Call]]] = field(default_factory=dict)
    """Made before rank 0's, which alone knows how many calls for a proxy came between."""


@dataclass(slots=True)
class _Queue:
    sends: _End = field(default_factory=_End)
    receives: _End = field(default_factory=_End)
    transfers: dict[int, _Transfer] = field(default_factory=dict)
    holders: Counter[Address] = field(default_factory=Counter)
    pulling: int = 0

    def is_idle(self) -> bool:
        calls = any(end.open or end.early for end in (self.sends, self.receives))
        return not (calls or self.transfers or self.pulling)


@dataclass(slots=True)
class _Want:
    portion: m.Portion
    transfer: _Transfer | None = None
    granted: bool = False


class Directory:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._queues: dict[m.Stream, _Queue] = defaultdict(_Queue)
        self._wants: dict[Address, dict[int, _Want]] = defaultdict(dict)
        self._full: dict[Address, m.ArraysHeld] = {}
        self._ended: dict[int, set[int]] = defaultdict(set)

    def handle(self, worker: Address, message: m.Message) -> list[m.Instruction]:
        if isinstance(message, m.ArrayTaken):
            return self._taken(worker, message.ticket)
        if isinstance(message, m.ArraysHeld):
            self._full[worker] = message
            return []
        assert isinstance(message, m.ArrayOffered | m.ArrayWanted)
        if isinstance(message, m.ArrayWanted):
            self._wants[worker][message.ticket] = _Want(message.portion)
        return list(self._file(worker, message))

    def leave(self, worker: Address) -> None:
        """Forget what a rank was waiting for, as it has left its launch. What it sent stays."""
        self._full.pop(worker, None)
        for ticket, want in self._wants.pop(worker, {}).items():
            self._queues[want.portion.stream].pulling -= want.granted
            if want.transfer:
                want.transfer.waiting.pop((worker, ticket), None)

    def ended(self, group: int, member: int) -> None:
        self._ended[group].add(member)

    def holders(self) -> set[Address]:
        """Return the workers that keep something which has not been taken."""
        return {worker for queue in self._queues.values() for worker in queue.holders}

    def awaited(self, worker: Address) -> list[m.Stream]:
        """Return the streams on which a rank has asked for what has not been sent."""
        wants = self._wants.get(worker, {}).values()
        return [want.portion.stream for want in wants if not want.granted]

    def unreceived(self) -> list[Unreceived]:
        found: Counter[tuple[str, str, str]] = Counter()
        for stream, queue in self._queues.items():
            source = Who(stream.source, stream.source_rank)
            target = Who(stream.target, stream.target_rank)
            what = f"on boundary {stream.boundary!r}" if stream.boundary else "by send_array"
            for transfer in queue.transfers.values():
                begun = transfer.first_want is not None and not stream.boundary
                why = ", whose recv_array was not waited for on all ranks," * begun
                found[str(source), str(target), what + why] += bool(transfer.holders)
            found[str(source), str(target), what] += len(queue.sends.early)
        return [Unreceived(*what, count) for what, count in found.items() if count]

    def suppliers(
        self, worker: Address, ticket: int, members: Iterable[Member], anyone: Hashable
    ) -> list[list[Hashable]] | None:
        """Return who could end a wait, as `deadlock` has it; None if it does not wait for us."""
        if (full := self._full.get(worker)) and full.ticket == ticket:
            held = [s for s, queue in self._queues.items() if worker in queue.holders]
            held = [stream for stream in held if full.stream in (None, stream)]
            if any(self._queues[stream].pulling for stream in held):
                return []
            places = _places(members)
            ends = {(s.target, s.target_group, s.member, s.target_rank) for s in held}
            return [[one for end in ends for one in self._who(*end, full.key, places, anyone)]]
        if (want := self._wants.get(worker, {}).get(ticket)) is None or want.granted:
            return None
        places, key, stream = _places(members), want.portion.key, want.portion.stream
        if want.transfer is None:
            ring = places[key.group, key.member].ring
            return [[peer for peer in ring.running() if peer == ring.workers[0]]]
        if (offer := want.transfer.first_offer) is None:
            end = stream.source, stream.source_group, stream.member, stream.source_rank
            return [self._who(*end, key, places, anyone)]
        sender = places.get((stream.source_group, stream.member))
        if sender is None or sender.ring.key != offer.key:
            return [[]]
        done = {holder.worker for holder in want.transfer.holders.values()}
        return [[peer for peer in sender.ring.running() if peer not in done]]

    def _who(
        self,
        module: str,
        group: int,
        number: int,
        rank: int | None,
        waiter: LaunchKey,
        places: dict[tuple[int, int], Member],
        anyone: Hashable,
    ) -> list[Hashable]:
        """Return those of whom one must go on, if `module` is to make another call."""
        if (member := places.get((group, number))) is None:
            never = number in self._ended[group] or self._plan.ordered(group, waiter.group)
            return [] if never else [anyone]
        ring, found = member.ring, list[Hashable]()
        if member.module == module:
            found += [w for w in ring.running() if rank is None or w == ring.workers[rank]]
        again = ring.key.iteration + 1 < member.group.iterations
        if again or module in member.group.modules[ring.key.position + 1 :]:
            found.append(member)
        return found

    def _file(self, worker: Address, call: Call) -> Iterator[m.Instruction]:
        portion = call.portion
        queue, name = self._queues[portion.stream], (portion.key, portion.number)
        end = queue.sends if isinstance(call, m.ArrayOffered) else queue.receives
        if name in end.open and not portion.proxy:
            transfer, missing = end.open.pop(name)
        elif portion.rank == 0 or portion.stream.boundary:
            transfer = queue.transfers.setdefault(end.count, _Transfer(end.count))
            missing, end.count = portion.whole, end.count + 1
        else:
            end.early.setdefault(name, []).append((worker, call))
            return
        if missing > len(portion.span):
            end.open[name] = transfer, missing - len(portion.span)
        if isinstance(call, m.ArrayOffered):
            yield from self._offer(queue, transfer, worker, call)
        elif want := self._wants[worker].get(call.ticket):
            yield from self._want(transfer, (worker, call.ticket), want)
        for early in () if portion.proxy else end.early.pop(name, ()):
            yield from self._file(*early)

    def _offer(
        self, queue: _Queue, transfer: _Transfer, worker: Address, offer: m.ArrayOffered
    ) -> Iterator[m.Instruction]:
        portion = offer.portion
        first = transfer.first_offer = transfer.first_offer or offer
        if portion.text != first.portion.text:
            transfer.complaint = _differ(portion.stream.source, "send", first.portion, portion)
        transfer.holders[portion.rank] = m.Holder(worker, offer.item, portion.span)
        transfer.offered += len(portion.span)
        queue.holders[worker] += 1
        if portion.stream.boundary or transfer.offered >= portion.whole:
            for ticket, (wanted, come) in list(transfer.waiting.items()):
                come += len(overlap(wanted.span, portion.span))
                transfer.waiting[ticket] = wanted, come
                yield from self._grant(transfer, ticket)

    def _want(self, transfer: _Transfer, ticket: Ticket, want: _Want) -> Iterator[m.Instruction]:
        portion, want.transfer = want.portion, transfer
        first = transfer.first_want = transfer.first_want or portion
        if portion.text != first.text:
            transfer.complaint = _differ(portion.stream.target, "receive", first, portion)
        come = sum(len(overlap(portion.span, holder.span)) for holder in transfer.holders.values())
        transfer.waiting[ticket] = portion, come
        yield from self._grant(transfer, ticket)

    def _grant(self, transfer: _Transfer, ticket: Ticket) -> Iterator[m.Instruction]:
        """Answer a receiver once all senders have offered; over a boundary, all of its points."""
        portion, come = transfer.waiting[ticket]
        offer, holders = transfer.first_offer, transfer.holders
        if offer is None:
            return
        if portion.stream.boundary:
            if come < len(portion.span) and not transfer.complaint:
                return
            holders = {r: held for r, held in holders.items() if overlap(held.span, portion.span)}
        elif transfer.offered < offer.portion.whole:
            return
        del transfer.waiting[ticket]
        self._wants[ticket[0]][ticket[1]].granted = True
        self._queues[portion.stream].pulling += 1
        granted = m.ArrayGranted(offer.description, holders, transfer.complaint)
        yield ticket[0], m.Reply(ticket[1], [(pickle.dumps(granted),)])

    def _taken(self, worker: Address, ticket: int) -> list[m.Instruction]:
        if (want := self._wants[worker].pop(ticket, None)) is None or want.transfer is None:
            return []
        portion, transfer = want.portion, want.transfer
        queue, keepers = self._queues[portion.stream], [h.worker for h in transfer.holders.values()]
        queue.pulling -= 1
        transfer.taken += len(portion.span)
        if transfer.taken >= portion.whole and queue.transfers.get(transfer.number) is transfer:
            del queue.transfers[transfer.number]
            queue.holders -= Counter(keepers)
            if queue.is_idle():
                del self._queues[portion.stream]  # both sides have made as many calls
        return [(w, m.Reply(self._full.pop(w).ticket, [])) for w in keepers if w in self._full]


def _places(members: Iterable[Member]) -> dict[tuple[int, int], Member]:
    return {(member.ring.key.group, member.ring.key.member): member for member in members}


def _differ(module: str, verb: str, a: m.Portion, b: m.Portion) -> str:
    return (
        f"all ranks of {module!r} must {verb} alike, but"
        f"\n  rank {a.rank} has {a.text}\n  rank {b.rank} has {b.text}"
    )
