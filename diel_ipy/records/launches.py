"""What a run's record holds about its launches and about the scheduler's choices."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from diel_ipy.executive.facts import Activity, LaunchKey
from diel_ipy.workflow.plan import Plan


class _Missing(Enum):
    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "MISSING"

    __str__ = __repr__

    def __bool__(self) -> bool:
        return False


MISSING = _Missing.MISSING
"""Stands in the results for a rank whose launch failed or was skipped."""


@dataclass(slots=True, repr=False)
class RingRecord:
    """One launch. `workers` are the numbers, within `site`, of the workers of its ranks."""

    module: str
    group: str
    member: int
    iteration: int
    site: str
    workers: tuple[int, ...]
    names: tuple[str, ...]
    times: array[float]
    sizes: tuple[tuple[float, tuple[int, ...]], ...] = ()
    """If it was resized: its workers from the start and from each resize, with the seconds."""

    @property
    def states(self) -> list[tuple[str, float]]:
        """Each state that the ring entered, and when: in seconds since the run began."""
        return list(zip(self.names, self.times, strict=True))

    @property
    def state(self) -> str:
        return self.names[-1]

    @property
    def outcome(self) -> str:
        """ "done", "failed", or "running"."""
        return "done" if "Done" in self.names else "failed" if "Failed" in self.names else "running"

    @property
    def seconds(self) -> float:
        """How long the user's code ran."""
        at = self.names.index("Running") if "Running" in self.names[:-1] else None
        return 0.0 if at is None else self.times[at + 1] - self.times[at]

    def __repr__(self) -> str:
        return (
            f"<Ring of {self.module!r} in group {self.group!r}, member {self.member}, iteration"
            f" {self.iteration}, on workers {list(self.workers)}: {self.outcome}, {self.state}>"
        )


RESIZINGS = ("grow", "shrink", "keep")
"""The actions of the resource manager's decisions."""


class Decision(NamedTuple):
    time: float
    action: str
    """"start", "wait", "skip" or "requeue"; or one of `RESIZINGS`."""
    group: str
    member: int | None
    workers: tuple[int, ...]
    reason: str
    numbers: dict[str, float] = {}  # noqa: RUF012
    """What the resource manager went by."""

    def __str__(self) -> str:
        who = f"{self.group!r}" + (f" member {self.member}" if self.member else "")
        where = f" on workers {list(self.workers)}" if self.workers else ""
        return f"{self.time:.3f} s: {self.action} {who}{where}: {self.reason}"


class Traffic(NamedTuple):
    """What one rank received from another, over all launches of their modules."""

    source: str
    target: str
    messages: int
    bytes: int


def module_of(plan: Plan, key: LaunchKey) -> str:
    return plan.groups[key.group].modules[key.position]


def launch_label(plan: Plan, key: LaunchKey, ranks: object = None) -> str:
    """Return "plate[2]", with the member and iteration if there can be others."""
    group = plan.groups[key.group]
    label = module_of(plan, key) + ("" if ranks is None else f"[{ranks}]")
    extras = [f"member {key.member}"] * (group.members > 1)
    extras += [f"iteration {key.iteration}"] * (group.iterations > 1)
    return f"{label} ({', '.join(extras)})" if extras else label


def add_traffic(
    traffic: dict[tuple[tuple[str, int], tuple[str, int]], list[int]],
    target: tuple[str, int],
    activity: Activity,
) -> None:
    for source, (messages, size) in activity.heard.items():
        before = traffic.get((source, target), [0, 0])
        traffic[source, target] = [before[0] + messages, before[1] + size]
