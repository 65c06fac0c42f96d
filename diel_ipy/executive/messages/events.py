"""From the executive to the kernel."""

from __future__ import annotations

from array import array
from typing import NamedTuple

from diel_ipy.executive.facts import (
    Activity,
    Address,
    Block,
    Deadlock,
    Failure,
    Glance,
    LaunchKey,
    Pilot,
    Position,
    Unreceived,
)
from diel_ipy.serialise import Packed


class Started(NamedTuple):
    key: LaunchKey
    workers: tuple[Address, ...]
    time: float
    reason: str
    """Why the scheduler chose it; "" for a member's later launches."""


class Decided(NamedTuple):
    run: int
    group: int
    time: float
    action: str
    reason: str
    member: int | None = None
    workers: tuple[Address, ...] = ()
    numbers: dict[str, float] = {}  # noqa: RUF012


class Resized(NamedTuple):
    key: LaunchKey
    time: float
    workers: tuple[Address, ...]
    retired: tuple[Activity | None, ...]
    """Of the ranks that have left, which were the highest."""


class Withdrawn(NamedTuple):
    """A ring was not complete in time. It has failed, and is Out; `Started` may come again."""

    key: LaunchKey
    time: float
    reason: str
    final: bool
    """Whether the run has been given up."""


class Hopeless(NamedTuple):
    """A group is ready, and none of the present sites could ever start it."""

    run: int
    reason: str


class Failed(NamedTuple):
    """From the rank that failed, and passed on."""

    key: LaunchKey
    rank: int
    failure: Failure


class Ended(NamedTuple):
    """A ring is Out."""

    key: LaunchKey
    states: tuple[str, ...]
    times: tuple[float, ...]
    results: tuple[Packed | None, ...] | None
    activities: tuple[Activity | None, ...]
    variables: tuple[Packed | None, ...] | None


class Ran(NamedTuple):
    """A batch's launches are Out. Of them, only the first has been `Started`."""

    key: LaunchKey
    times: array[float]
    results: list[Packed]


class Frame(NamedTuple):
    key: LaunchKey
    field: str
    blocks: tuple[Block, ...]
    final: bool


class Snapshot(NamedTuple):
    """How a run stands, a few times a second."""

    run: int
    rings: dict[LaunchKey, tuple[tuple[str, float], ...]]
    positions: tuple[Position, ...]
    activities: dict[tuple[LaunchKey, int], Activity]
    waiting: dict[int, str]
    """Why groups that are ready have not started."""


class Stopped(NamedTuple):
    """Where a rank was when it was stopped."""

    position: Position


class Deadlocked(NamedTuple):
    run: int
    deadlock: Deadlock


class Overflowed(NamedTuple):
    """The tuple space has passed its limit. `users` has the bytes that each module holds there."""

    run: int
    users: dict[str, int]


class Paused(NamedTuple):
    """Every `Steer` up to `serial` has been carried out."""

    run: int
    paused: bool
    serial: int = 0


class Glanced(NamedTuple):
    run: int
    glance: Glance


class Tuples(NamedTuple):
    run: int
    tuples: list[Packed]


class Leftovers(NamedTuple):
    run: int
    unreceived: tuple[Unreceived, ...]


class RunOver(NamedTuple):
    run: int
    tuples: list[Packed]


class Unsafe(NamedTuple):
    """The engines should be replaced when they are next idle."""

    run: int
    reason: str
    site: str = ""


class Stuck(NamedTuple):
    """Ranks did not stop in time. The executive starts nothing more, and must be replaced."""

    run: int
    ranks: tuple[tuple[LaunchKey, int, Address], ...]


class Pilots(NamedTuple):
    """All the pilots that there are: sent when a run begins, and when they change."""

    run: int
    pilots: dict[Address, Pilot]


class RunLost(NamedTuple):
    """The run had ranks on a site that is gone. Its other ranks are being stopped."""

    run: int
    site: str
    cause: str


class SiteLeft(NamedTuple):
    """No ring is on the site, and none will form there. Like `SiteJoined`, it is about no run."""

    site: str
    reason: str
