"""The members that hold workers now, and the crews that they started in."""

from __future__ import annotations

from dataclasses import dataclass, field

from diel_ipy.executive.facts import Address, Binding, LaunchKey, Tally
from diel_ipy.executive.ring import Ring
from diel_ipy.workflow.plan import PlannedGroup


@dataclass(eq=False, slots=True)
class Crew:
    """Members that started together. Their boundaries are drained when the last has ended."""

    number: int
    slot: int
    bindings: dict[int, Binding]
    members: list[Member] = field(default_factory=list)
    """Those that have not ended."""
    tallies: dict[Address, Tally] = field(default_factory=dict)
    """What each worker had sent and received at the end of its last launch."""
    wired: set[Address] = field(default_factory=set)
    """Every worker that has had a rank with access to its boundaries."""
    draining: set[Address] = field(default_factory=set)
    failed: bool = False


@dataclass(eq=False, slots=True)
class Member:
    """Its ring is on the first of its `workers`. They are more than its width if that grew."""

    group: PlannedGroup
    workers: tuple[Address, ...]
    gpus: tuple[str, ...]
    crew: Crew
    ring: Ring
    attempts: int = 0
    """How many of its rings have not been complete in time."""
    reserved: range = range(0)
    """Further members, which its worker may get to in a batch."""

    @property
    def module(self) -> str:
        return self.group.modules[self.ring.key.position]

    def next_key(self) -> LaunchKey | None:
        run, group, member, iteration, position = self.ring.key
        if position + 1 < len(self.group.modules):
            return LaunchKey(run, group, member, iteration, position + 1)
        if iteration + 1 < self.group.iterations:
            return LaunchKey(run, group, member, iteration + 1, 0)
        return None
