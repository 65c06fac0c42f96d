"""Finding the ranks of a run that can never go on.

A rank counts as blocked only if two surveys running found it in the same wait, having polled in
between. Nothing is sent from inside a wait, so there was one moment when all blocked ranks were as
they reported, and their counts of messages show exactly what is still in flight. Every other rank
counts as running. A blocked rank can go on if what it needs is in flight, or may yet come from a
rank that can go on; the rest are deadlocked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from diel_ipy.executive.facts import ANY_TAG, WIRE, Address, LaunchKey, Need, Position, Tally
from diel_ipy.executive.members import Member
from diel_ipy.executive.messages import Report
from diel_ipy.executive.run_state import RunState

_SURE, _ANYONE = "sure", "anyone"
Suppliers = list[Hashable]
"""Any one of these, if it can go on, may meet a need: workers, members, `_ANYONE` or `_SURE`."""


class Waits:
    """Who waits for whom in `run`.

    `notebook` says whether tuples may still come from outside, and `newcomers` whether members
    that have not started may still get workers from other runs.
    """

    def __init__(self, run: RunState, notebook: bool, newcomers: bool) -> None:
        self._run, self._notebook = run, notebook
        self._blocked = dict(self._find_blocked())
        self._needs: dict[Hashable, list[Suppliers]] = {_SURE: []}
        self._needs[_ANYONE] = [[*run.member_on, *run.members(), *[_SURE] * newcomers]]
        for member in run.members():
            running = member.ring.running()
            self._needs[member] = [[worker] for worker in running]  # to end its present launch
            for worker in running:
                self._needs[worker] = self._needs_of(member, worker)
        self._free = self._spread()

    @property
    def stalled(self) -> bool:
        """Whether nothing at all in the run can go on."""
        return _ANYONE not in self._free

    def stuck(self) -> list[Address]:
        return [worker for worker in self._blocked if worker not in self._free]

    def positions(self) -> tuple[Position, ...]:
        """Describe the stuck ranks, and the finished ones that they wait for."""
        found: dict[tuple[LaunchKey, int], Position] = {}
        for worker in self.stuck():
            member, report = self._run.member_on[worker], self._blocked[worker]
            assert report.wait is not None
            peers = {peer for need in report.wait.needs for peer in need.peers} - {worker}
            ranks = [rank for peer in sorted(peers) for rank in self._rank_on(member, peer)]
            for key, rank, finished in ranks:
                if finished:
                    found[key, rank] = Position(key, rank, (), finished=True)
            here = (member.ring.key, member.ring.workers.index(worker))
            remarks = (*report.remarks, *self._remarks(member, worker, report))
            waits_for = tuple((key, rank) for key, rank, _ in ranks)
            found[here] = Position(*here, report.stack, report.wait, False, remarks, waits_for)
        return tuple(found[key] for key in sorted(found))

    def _find_blocked(self) -> Iterator[tuple[Address, Report]]:
        for ring in self._run.rings():
            for worker in () if ring.stopping else ring.running():
                new, old = ring.reports.get(worker), ring.earlier_reports.get(worker)
                if not (new and old and new.wait and old.wait and new.wait.certain):
                    continue
                if (
                    new.round == old.round + 1
                    and new.serial == old.serial
                    and new.polls > old.polls
                ):
                    yield worker, new

    def _spread(self) -> set[Hashable]:
        """Return all that can go on, starting from what needs nothing."""
        supplies = defaultdict(list)
        for node, needs in self._needs.items():
            for number, suppliers in enumerate(needs):
                for supplier in suppliers:
                    supplies[supplier].append((node, number))
        unmet = {node: set(range(len(needs))) for node, needs in self._needs.items()}
        todo = [node for node, needs in unmet.items() if not needs]
        free = set(todo)
        while todo:
            for node, number in supplies[todo.pop()]:
                unmet[node].discard(number)
                if not unmet[node] and node not in free:
                    free.add(node)
                    todo.append(node)
        return free

    def _needs_of(self, member: Member, worker: Address) -> list[Suppliers]:
        if (report := self._blocked.get(worker)) is None:
            return []
        assert report.wait is not None
        each = [self._clauses(member, worker, need) for need in report.wait.needs]
        if report.wait.every or len(each) == 1:
            return [suppliers for clauses in each for suppliers in clauses]
        if not all(each):
            return []
        return [[supplier for clauses in each for suppliers in clauses for supplier in suppliers]]

    def _clauses(self, member: Member, worker: Address, need: Need) -> list[Suppliers]:
        """Return what it takes to meet `need`: one supplier from each list."""
        if need.kind == "reply":
            return self._reply_clauses(member, worker, need.number)
        if need.kind == "collective":
            absent = [p for p in need.peers if not self._has_joined(member, p, need)]
            return [self._suppliers(member, need, peer) for peer in absent]
        under_way = self._has_arrived if need.kind == "receive" else self._is_received
        if any(under_way(member, worker, need, peer) for peer in need.peers):
            return []
        return [[s for peer in need.peers for s in self._suppliers(member, need, peer)]]

    def _suppliers(self, member: Member, need: Need, peer: Address) -> Suppliers:
        if need.book != WIRE:
            return [] if peer in member.ring.finished else [peer]
        other = self._run.member_on.get(peer)
        if other is None or other.crew is not member.crew:
            return []
        if peer in other.ring.running():
            return [peer]
        return [other] if other.next_key() else []

    def _tally(self, member: Member, need: Need, peer: Address) -> Tally | None:
        """Return the counts of `peer` if they stand still, as it is blocked or has finished."""
        other = self._run.member_on.get(peer)
        if other and other.crew is member.crew and peer in other.ring.running():
            return self._blocked[peer].tally if peer in self._blocked else None
        if need.book == WIRE:
            return member.crew.tallies.get(peer, Tally({}, {}, {}, {}))
        return member.ring.finished[peer].tally

    def _has_arrived(self, member: Member, worker: Address, need: Need, peer: Address) -> bool:
        mine, theirs = self._blocked[worker].tally, self._tally(member, need, peer)
        if mine is None or theirs is None:
            return True
        if need.number != ANY_TAG:
            tags = [need.number]
        else:
            tags = [tag for book, to, tag in theirs.sent if book == need.book and to == worker]
        return any(
            theirs.sent.get((need.book, worker, tag), 0)
            > mine.received.get((need.book, peer, tag), 0)
            for tag in tags
        )

    def _is_received(self, member: Member, worker: Address, need: Need, peer: Address) -> bool:
        mine, theirs = self._blocked[worker].tally, self._tally(member, need, peer)
        if mine is None or theirs is None:
            return True
        book, tag = need.book, need.number
        if mine.sent.get((book, peer, tag), 0) <= theirs.received.get((book, worker, tag), 0):
            return True
        return any(
            post.kind == "receive" and worker in post.peers and post.number in (ANY_TAG, tag)
            for post in self._posted(peer, book)
        )

    def _has_joined(self, member: Member, peer: Address, need: Need) -> bool:
        tally = self._tally(member, need, peer)
        if tally is None or tally.started.get(need.book, 0) < need.number:
            return False
        return not any(
            post.kind == "collective" and post.number == need.number and post.call != need.call
            for post in self._posted(peer, need.book)
        )

    def _posted(self, peer: Address, book: str) -> list[Need]:
        if (report := self._blocked.get(peer)) is None or report.wait is None:
            return []
        return [need for need in (*report.posted, *report.wait.needs) if need.book == book]

    def _reply_clauses(self, member: Member, worker: Address, ticket: int) -> list[Suppliers]:
        run = self._run
        if (found := run.directory.suppliers(worker, ticket, run.members(), _ANYONE)) is not None:
            return found
        if (worker, ticket) in run.space.pending:
            return [] if self._notebook else [[_ANYONE]]
        if (worker, ticket) in run.mailbox.pending:
            return [[]]  # its sender has ended, or starts only when this module has
        if (scope := run.barriers.scopes.get(worker)) is None:
            return []
        group = member.ring.key.group
        if group in run.ended_groups:
            return [[]]
        clauses: list[Suppliers] = [[_ANYONE]]
        for other in (other for other in run.members() if other.ring.key.group == group):
            for peer in other.ring.workers:
                if peer in other.ring.finished:
                    clauses.append([other] if other.next_key() else [])
                elif run.barriers.scopes.get(peer) != scope:
                    clauses.append([peer])
        return clauses

    def _rank_on(self, member: Member, peer: Address) -> list[tuple[LaunchKey, int, bool]]:
        """Return the launch and rank that `peer` has in `member`'s crew, and if it has finished."""
        other = self._run.member_on.get(peer)
        if other and other.crew is member.crew:
            ring = other.ring
            if peer not in ring.workers:
                return []
            return [(ring.key, ring.workers.index(peer), peer in ring.finished)]
        for number, binding in member.crew.bindings.items():
            group = self._run.plan.groups[number]
            if peer in binding.workers[: group.sizes[-1]]:
                last = {"iteration": group.iterations - 1, "position": len(group.modules) - 1}
                key = member.ring.key._replace(group=number, **last)
                return [(key, binding.workers.index(peer), True)]
        return []

    def _remarks(self, member: Member, worker: Address, report: Report) -> Iterator[str]:
        run = self._run
        for need in report.wait.needs if report.wait else ():
            if found := run.space.pending.get(
                (worker, need.number if need.kind == "reply" else -1)
            ):
                near = run.space.near_misses(found[1].pattern)
                yield f"nearest in the space: {', '.join(near)}" if near else "the space is empty"
        if scope := run.barriers.scopes.get(worker):
            group = member.ring.key.group
            for number in sorted(run.ended_groups):
                if number == group or (scope == "all" and not run.plan.ordered(number, group)):
                    name = run.plan.groups[number].name
                    yield f"a member of group {name!r} has finished without calling it"
            for peer in member.ring.finished:
                yield f"{member.module}[{member.ring.workers.index(peer)}] has finished without it"
