"""`Plan`: a checked workflow, as plain data that the executive and the workers can hold."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.workflow.declarations import Boundary
from diel_ipy.workflow.elasticity import Elasticity, Needs
from diel_ipy.workflow.order import ancestors, widest
from diel_ipy.workflow.who import Who


class PlannedGroup(NamedTuple):
    name: str
    modules: tuple[str, ...]
    sizes: tuple[int, ...]
    iterations: int
    members: int
    after: tuple[int, ...]
    """The numbers of the groups that must have ended first."""
    gpus: int
    elastic: tuple[Elasticity | None, ...] = ()
    """For each module, if any of them can resize. Their `sizes` are then the smallest allowed."""
    needs: Needs = Needs()

    @property
    def width(self) -> int:
        """The workers that one member holds."""
        return max(self.sizes)

    @property
    def widest(self) -> int:
        """The most workers that one member can use."""
        return max([*self.sizes, *(one.largest for one in self.elastic if one)])

    @property
    def launches(self) -> int:
        """The launches of one member."""
        return self.iterations * len(self.modules)


class Route(NamedTuple):
    """How one module in one group reaches another over one boundary."""

    group: int
    """The peer's group."""
    direct: bool
    """Whether both hold workers at once. If not, messages wait on the executive."""
    concurrent: bool
    """Whether both run at once."""
    channel_out: int
    channel_in: int


class PlannedBoundary(NamedTuple):
    declared: Boundary
    points: dict[Who, range]
    routes: dict[tuple[int, str, str], Route]
    """By this side's group and module, and the peer's module."""


@dataclass(frozen=True, repr=False)
class Plan:
    groups: tuple[PlannedGroup, ...]
    """In the order of their declaration; a group's number is its place here."""
    crews: tuple[tuple[int, ...], ...]
    """Groups that start together, member by member, because they talk through a boundary.

    Every group is in one crew, and a crew comes later here than any that it waits for.
    """
    boundaries: dict[str, PlannedBoundary]
    listeners: frozenset[str] = frozenset()
    """The elastic modules that may wait for another module."""

    @cached_property
    def workers(self) -> int:
        """How many workers it takes to run as much at once as the workflow allows."""
        return self.width([group.widest * group.members for group in self.groups])

    @property
    def least_workers(self) -> int:
        """With fewer workers than this, some group could never start."""
        return max(map(self.crew_width, self.crews))

    @property
    def launches(self) -> int:
        return sum(group.members * group.launches for group in self.groups)

    @property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.modules))

    @cached_property
    def talkers(self) -> set[int]:
        """The groups that use a boundary."""
        return {route[0] for boundary in self.boundaries.values() for route in boundary.routes}

    @cached_property
    def sequels(self) -> dict[int, int]:
        """For a group on one worker, the group that alone follows it, and could keep the worker."""
        followers = Counter(before for group in self.groups for before in group.after)
        lone = {
            number: group
            for number, group in enumerate(self.groups)
            if group.members == group.width == 1
            and not (group.gpus or group.elastic or number in self.talkers)
        }
        return {
            before: number
            for number, group in lone.items()
            if len(group.after) == 1 and (before := group.after[0]) in lone
            if followers[before] == 1 and lone[before].needs == group.needs
        }

    def crew_width(self, crew: tuple[int, ...]) -> int:
        return sum(self.groups[number].width for number in crew)

    def width(self, weights: list[int]) -> int:
        """Return the greatest total of `weights` over groups with no order between them."""
        return widest([group.after for group in self.groups], weights)

    def mismatch(self, joint: str, a: tuple[str, list[int]], b: tuple[str, list[int]]) -> str:
        """Say why `joint` cannot pair two modules of different groups, or return "".

        Each is given with the numbers of the groups that run it.
        """
        for module, homes in (a, b):
            if len(homes) > 1:
                return (
                    f"{joint} joins {a[0]!r} and {b[0]!r}, but {module!r} runs in both"
                    f" {self.groups[homes[0]].name!r} and {self.groups[homes[1]].name!r}, so it is"
                    " not clear which is meant. Declare it twice, under two names."
                )
        x, y = self.groups[a[1][0]], self.groups[b[1][0]]
        if x.members != y.members:
            return (
                f"{joint} joins groups {x.name!r} and {y.name!r}, which have {x.members} and"
                f" {y.members} members. Member k talks to member k, so they need the same number."
            )
        return ""

    def ordered(self, a: int, b: int) -> bool:
        """Whether one of two groups ends before the other starts."""
        return bool(self._ancestors[a] >> b & 1 or self._ancestors[b] >> a & 1)

    @cached_property
    def _ancestors(self) -> list[int]:
        return ancestors([group.after for group in self.groups])

    def __repr__(self) -> str:
        return (
            f"<Plan: {counted(len(self.groups), 'group')}, {counted(self.workers, 'worker')}"
            f" to run all that it can at once, {self.least_workers} at the least>"
        )
