"""One launch's ring, and its way through DIRAC's states."""

from __future__ import annotations

import math
from typing import Any

from diel_ipy.executive.facts import Address, Block, Counts, LaunchKey, Tally
from diel_ipy.executive.meetings import AGAIN, COMMITTING, GO, STOPPED, Meeting
from diel_ipy.executive.messages import Attend, Close, Closed, Ended, Finished, Instruction, Report
from diel_ipy.executive.stretch import Stretch

STATES = (
    "Empty",
    "Accumulating",
    "Starting",
    "RingInit",
    "Ready",
    "Running",
    "Done",
    "Failed",
    "Out",
)
CLOSING_DEADLINE = 60.0
_SEEN_BY_MASTER = STATES[2:6]


class Ring:
    def __init__(self, key: LaunchKey, workers: tuple[Address, ...], now: float) -> None:
        self.key, self.workers = key, workers
        self.states, self.times = ["Empty", "Accumulating"], [now, now]
        self.finished: dict[Address, Finished] = {}
        self.closed: dict[Address, Closed] = {}
        self.failed = False
        self.stopping = False
        self.deadline = math.inf
        """When its ranks must have closed, once they have finished or been told to stop."""
        self.reports: dict[Address, Report] = {}
        self.earlier_reports: dict[Address, Report] = {}
        self.surveyed: set[Address] = set()
        self.meeting = Meeting()
        self._bases: set[LaunchKey | None] = set()
        self._met = False
        self.stretch: Stretch | None = None
        self.retired_blocks: dict[tuple[str, int], Block] = {}
        """What ranks that have retired last showed, by field and rank."""
        self.fields: dict[str, list[Block]] = {}
        """The fields that it shows, with the first block of each rank until all have come."""

    @property
    def formed(self) -> bool:
        """Whether its first workers have all come. A lone one meets nobody, and may grow later."""
        return self._met or len(self.workers) == 1 or bool(self.stretch and self.stretch.epoch)

    def running(self) -> list[Address]:
        return [worker for worker in self.workers if worker not in self.finished]

    def attend(self, worker: Address, message: Attend) -> list[Instruction]:
        """Note that a worker is at a meeting, and return the replies if that ends it."""
        self.meeting[worker] = message.ticket
        self._bases.add(message.base)
        if self.stopping:
            return self.meeting.adjourn(STOPPED)
        if message.purpose == COMMITTING or len(self.meeting) < len(self.workers):
            return []
        self._met = True
        return self.meeting.adjourn(GO if None in self._bases or len(self._bases) > 1 else AGAIN)

    def note_stamps(self, worker: Address, stamps: tuple[float, ...]) -> None:
        """Enter the states that the master, which is the first worker, has seen so far."""
        if worker == self.workers[0]:
            known = len(self.states) - 2
            for state, time in zip(_SEEN_BY_MASTER[known:], stamps[known:], strict=False):
                self._enter(state, time)

    def finish(self, worker: Address, message: Finished, now: float) -> bool:
        """Note that a rank has left the user's code, and return whether all have."""
        self.note_stamps(worker, message.stamps)
        self.finished[worker] = message
        self.failed |= message.result is None
        if len(self.finished) < len(self.workers):
            return False
        self._enter("Failed" if self.failed else "Done", now)
        self.deadline = min(self.deadline, now + CLOSING_DEADLINE)
        return True

    def retire(self, size: int) -> dict[Address, Finished]:
        """Drop the ranks from `size` up, which have finished, and return their last words."""
        gone = {worker: self.finished.pop(worker) for worker in self.workers[size:]}
        self.workers = self.workers[:size]
        for worker, message in gone.items():
            self.surveyed.discard(worker)
            self.reports.pop(worker, None)
            self.earlier_reports.pop(worker, None)
            self.retired_blocks |= {(name, b.rank): b for name, b in message.blocks.items()}
        return gone

    def last_blocks(self, name: str) -> tuple[Block, ...]:
        """Return what the ranks last showed. One that has retired counts if none has since."""
        offers = (self.finished[worker].blocks for worker in self.workers)
        blocks = {offer[name].rank: offer[name] for offer in offers if name in offer}
        latest = max((block.offer for block in blocks.values()), default=0)
        for (field, rank), block in self.retired_blocks.items():
            if field == name and block.offer == latest:
                blocks.setdefault(rank, block)
        return tuple(blocks[rank] for rank in sorted(blocks))

    def unsafe(self) -> str:
        """Return why the ring's communicators can never be freed, or ""."""
        tallies = [message.tally for message in self.finished.values() if message.tally]
        for book in {book for tally in tallies for book in tally.order}:
            if len({tally.order[book] for tally in tallies if book in tally.order}) > 1:
                return "the ranks did not all start the same nonblocking collectives"
        return next((message.unsafe for message in self.finished.values() if message.unsafe), "")

    def closings(self, answer: bool) -> dict[Address, Close]:
        unsafe = bool(self.unsafe())
        expected = expected_by({w: f.tally for w, f in self.finished.items() if f.tally})
        return {w: Close(expected.get(w, {}), self.failed, unsafe, answer) for w in self.workers}

    def is_tidy(self) -> bool:
        """Whether it can be Out before it has closed, as no user's message or file is left."""
        ranks = self.finished.values()
        if self.failed or not all(rank.tidy for rank in ranks):
            return False
        balance = 0
        for tally in filter(None, (rank.tally for rank in ranks)):
            for sign, counts in ((1, tally.sent), (-1, tally.received)):
                balance += sign * sum(n for key, n in counts.items() if key[0] in tally.started)
        return not balance and not self.unsafe()

    def close(self, worker: Address, message: Closed) -> bool:
        """Note that a rank has drained, and return whether all have."""
        self.closed[worker] = message
        return len(self.closed) == len(self.workers)

    def out(self, now: float) -> Ended:
        self._enter("Out", now)
        ranks: list[Any] = [self.finished[worker] for worker in self.workers]
        return Ended(
            self.key,
            tuple(self.states),
            tuple(self.times),
            None if self.failed else tuple([rank.result for rank in ranks]),
            tuple([rank.activity for rank in ranks]),
            tuple([self.closed[w].variables for w in self.workers]) if self.failed else None,
        )

    def _enter(self, state: str, time: float) -> None:
        self.states.append(state)
        self.times.append(max(time, self.times[-1]))  # hosts' clocks differ


def expected_by(tallies: dict[Address, Tally]) -> dict[Address, Counts]:
    """Turn what each rank has sent into what each must receive."""
    expected: dict[Address, Counts] = {}
    for source, tally in tallies.items():
        for (book, target, tag), count in tally.sent.items():
            expected.setdefault(target, {})[book, source, tag] = count
    return expected
