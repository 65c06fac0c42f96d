"""A run's crews, from their start until their boundaries have been drained."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import WIRE, Address, Binding, Unreceived
from diel_ipy.executive.members import Crew, Member
from diel_ipy.executive.ring import expected_by


class Crews:
    """`slots` holds those that the crews of all runs are using for their boundaries."""

    def __init__(self, run: int, slots: set[int], out: list[m.Instruction]) -> None:
        self._run, self._slots, self._out = run, slots, out
        self._crews: dict[int, Crew] = {}
        self._numbers = count()

    def __iter__(self) -> Iterator[Crew]:
        return iter(self._crews.values())

    def __bool__(self) -> bool:
        return bool(self._crews)

    def new(self, bindings: dict[int, Binding]) -> Crew:
        crew = Crew(next(self._numbers), 0, bindings)
        if bindings:
            crew.slot = next(slot for slot in count() if slot not in self._slots)
            crew.wired.update(worker for one in bindings.values() for worker in one.workers)
            self._slots.add(crew.slot)
        self._crews[crew.number] = crew
        return crew

    def leave(self, member: Member) -> None:
        """After the last member, have each worker receive what is still due to it."""
        crew = member.crew
        crew.members.remove(member)
        if crew.members:
            return
        expected = expected_by(crew.tallies)
        for worker in crew.wired:
            received = crew.tallies[worker].received if worker in crew.tallies else {}
            due = {key: n for key, n in expected.get(worker, {}).items() if key[0] == WIRE}
            left = {key: n for key, n in due.items() if n != received.get(key)}
            self._out.append((worker, m.Discard(self._run, crew.number, left)))
            if left:
                crew.draining.add(worker)
        self._retire_if_drained(crew)

    def discarded(self, worker: Address, message: m.Discarded) -> None:
        crew = self._crews[message.crew]
        self.report(message.unreceived, crew)
        crew.draining.remove(worker)
        self._retire_if_drained(crew)

    def lose(self, site: str) -> None:
        for crew in list(self):
            crew.wired = {worker for worker in crew.wired if worker[0] != site}
            crew.draining &= crew.wired
            crew.tallies = {w: tally for w, tally in crew.tallies.items() if w[0] != site}
            if not crew.members:
                self._retire_if_drained(crew)

    def report(self, unreceived: tuple[Unreceived, ...], crew: Crew) -> None:
        if unreceived and not crew.failed:
            self._out.append((None, m.Leftovers(self._run, unreceived)))

    def _retire_if_drained(self, crew: Crew) -> None:
        if not crew.draining:
            del self._crews[crew.number]
            if crew.bindings:
                self._slots.remove(crew.slot)
