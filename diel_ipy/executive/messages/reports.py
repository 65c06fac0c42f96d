"""From a worker to the executive."""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

from diel_ipy.executive.facts import (
    Activity,
    Block,
    LaunchKey,
    Need,
    Pattern,
    Place,
    Progress,
    Tally,
    Unreceived,
    Wait,
)
from diel_ipy.executive.messages.routes import for_kernel
from diel_ipy.serialise import Packed
from diel_ipy.workflow.elasticity import Elasticity, Needs


class Fetch(NamedTuple):
    """A request for tuples, which gets exactly one `Reply`. `shape` and `values` are a pattern."""

    run: int
    ticket: int
    shape: tuple[str, ...]
    values: tuple[Any, ...]
    take: bool
    all: bool
    mail: bool = False

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.shape, self.values)


class Withdraw(NamedTuple):
    run: int
    ticket: int


class Arrive(NamedTuple):
    """A rank is at a barrier that is wider than its module."""

    key: LaunchKey
    ticket: int
    scope: str


class Report(NamedTuple):
    """The answer to a `Survey`."""

    key: LaunchKey
    round: int
    stamps: tuple[float, ...]
    stack: tuple[Place, ...]
    activity: Activity | None = None
    wait: Wait | None = None
    serial: int = 0
    """Which of the launch's waits it is."""
    polls: int = 0
    tally: Tally | None = None
    posted: tuple[Need, ...] = ()
    """Its receives and nonblocking collectives that have not completed."""
    remarks: tuple[str, ...] = ()
    looping: bool = False
    """Whether it is inside `diel.steps()`."""
    brief: bool = False


class Attend(NamedTuple):
    """A rank is at one of its ring's `meetings`, and waits for a `Reply`."""

    key: LaunchKey
    ticket: int
    purpose: str
    base: LaunchKey | None = None
    """The launch whose communicator it has kept, if that was of the same workers."""


class Adaptable(NamedTuple):
    """From rank 0: all ranks are between two steps, and could resize. It may get a `Change`."""

    key: LaunchKey
    ticket: int
    loop: int
    progress: Progress


class Postponed(NamedTuple):
    key: LaunchKey
    why: str


class Advise(NamedTuple):
    key: LaunchKey
    elasticity: Elasticity
    needs: Needs


class Holding(NamedTuple):
    """A rank is paused, having used up all the `Release`s that it has had."""

    key: LaunchKey
    releases: int


class Declared(NamedTuple):
    """A rank has called `diel.control` for the first time. Passed on to the kernel."""

    key: LaunchKey
    name: str
    default: float
    low: float
    high: float
    whole: bool


class Offered(NamedTuple):
    """A rank has shown a field for the first time. The kernel hears of it without the block."""

    key: LaunchKey
    field: str
    block: Block | None


class Promise(NamedTuple):
    key: LaunchKey
    ticket: int
    limit: int | None
    """None from a rank that takes no part."""


class Captured(NamedTuple):
    key: LaunchKey
    field: str
    ticket: int
    frame: int
    """How many of its series are to follow."""
    block: Block | None
    """None if the rank missed the agreed count."""


class Closed(NamedTuple):
    key: LaunchKey
    unreceived: tuple[Unreceived, ...] = ()
    variables: Packed | None = None
    unsafe: str = ""


class Finished(NamedTuple):
    """A rank has left the user's code. With no result, it has failed or was stopped."""

    key: LaunchKey
    stamps: tuple[float, ...]
    """When the rank saw its ring Starting, in RingInit, Ready and Running."""
    result: Packed | None
    stack: tuple[Place, ...] | None
    """Where it was stopped, if it was."""
    wait: Wait | None
    tally: Tally | None
    activity: Activity | None
    blocks: dict[str, Block]
    unsafe: str
    """Why its communicators cannot be freed, if so."""
    closed: Closed | None
    """A ring of one closes at once."""
    silent: bool = False
    """Whether it was a ring of one, which has nothing to report but its result."""
    tidy: bool = False
    """Whether nothing that others could notice is left to do when its ring closes."""


class Batched(NamedTuple):
    """The launches from `key` on that a worker has finished by itself. It is now in the next."""

    key: LaunchKey
    times: array[float]
    """For each, when it was Starting, in RingInit, Ready, Running and Done."""
    results: list[Packed]


class Discarded(NamedTuple):
    run: int
    crew: int
    unreceived: tuple[Unreceived, ...]


@for_kernel
class Output(NamedTuple):
    """What a rank printed or displayed."""

    key: LaunchKey
    rank: int
    stream: str
    """"stdout", "stderr" or "display"."""
    content: Any
    """Text; for a display, its data and metadata."""
    skipped: int = 0
    """How many bytes were left out before this."""
