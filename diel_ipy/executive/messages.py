"""Every message between the kernel, the executive and the workers."""

from __future__ import annotations

from typing import Any, NamedTuple

from diel_ipy.executive.facts import (
    Activity,
    Address,
    Binding,
    Block,
    Counts,
    Deadlock,
    Dials,
    Failure,
    Glance,
    LaunchKey,
    Need,
    Pattern,
    Place,
    Position,
    StoredTuple,
    Tally,
    Unreceived,
    Wait,
)
from diel_ipy.serialise import Packed
from diel_ipy.workflow.job import Job, Options, PackedGroup
from diel_ipy.workflow.plan import Plan

# From the kernel to the executive.


class Submit(NamedTuple):
    run: int
    job: Job
    tuples: list[StoredTuple]


class Cancel(NamedTuple):
    run: int


class Await(NamedTuple):
    """Someone now waits for the run, or no longer does, so the notebook will put no tuple."""

    run: int
    waiting: bool


class Steer(NamedTuple):
    run: int
    action: str
    """"pause", "step", "resume", or "adjust", which sets the `dials`."""
    serial: int = 0
    dials: Dials = Dials()


class WantFrame(NamedTuple):
    run: int
    field: str
    pixels: int | None
    """How many values along an axis are worth sending; None for all of them."""


class WantTuples(NamedTuple):
    run: int


class FilterTuples(NamedTuple):
    run: int
    text: str


class Put(NamedTuple):
    """Also from a worker. The other fields are a `StoredTuple`'s."""

    run: int
    keys: tuple[Any, ...]
    types: tuple[str, ...]
    fields: Packed
    mail: bool = False
    """Whether it is a boundary's values, kept for a module that starts later."""


# From the executive to a worker's main thread.


class Launch(NamedTuple):
    key: LaunchKey
    ring: tuple[Address, ...]
    crew: int
    slot: int
    """A small number that no other crew has until this one's boundaries are drained."""
    bindings: dict[int, Binding]
    gpus: tuple[str, ...]
    paused: bool
    run: tuple[Plan, Options] | None
    """Sent to each worker once, like `group`."""
    group: PackedGroup | None
    dials: Dials | None = None


class Reply(NamedTuple):
    ticket: int
    found: list[Packed]


class Close(NamedTuple):
    """Every rank of the ring has finished: drain it, and free its communicators."""

    expected: Counts
    failed: bool
    unsafe: bool
    """Whether something may still be in flight, so that nothing can be freed."""


class Forget(NamedTuple):
    run: int


class Quit(NamedTuple):
    pass


# From the executive to a worker's side thread.


class Stop(NamedTuple):
    key: LaunchKey
    delay: float


class Survey(NamedTuple):
    key: LaunchKey
    round: int


class Propose(NamedTuple):
    """Name a coming count of `counter`, and do not pass it before the decision."""

    key: LaunchKey
    counter: str
    ticket: int
    exact: bool
    """If not, a rank may pass it rather than be held up, and then reports that it missed."""


class Decide(NamedTuple):
    key: LaunchKey
    counter: str
    ticket: int
    at: int | None
    """The count at which to act; None if the proposal is dropped."""
    action: tuple[Any, ...]


class Release(NamedTuple):
    """Let a paused launch take one step, or else go on freely."""

    key: LaunchKey
    one_step: bool


class Discard(NamedTuple):
    """The crew has ended: drain its boundaries."""

    run: int
    crew: int
    expected: Counts


FOR_SIDE_THREAD = (Stop, Survey, Propose, Decide, Release, Discard)

# From a worker to the executive.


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
    ticket: int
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


class Discarded(NamedTuple):
    run: int
    crew: int
    unreceived: tuple[Unreceived, ...]


class Output(NamedTuple):
    """What a rank printed or displayed. Passed on to the kernel."""

    key: LaunchKey
    rank: int
    stream: str
    """"stdout", "stderr" or "display"."""
    content: Any
    """Text; for a display, its data and metadata."""
    skipped: int = 0
    """How many bytes were left out before this."""


# From the executive to the kernel.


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


class Stuck(NamedTuple):
    """Ranks did not stop in time. The executive starts nothing more, and must be replaced."""

    run: int
    ranks: tuple[tuple[LaunchKey, int, Address], ...]


Message = tuple[Any, ...]
Instruction = tuple[Address | None, Message]
"""A message, and the worker to send it to; None is the kernel."""

KINDS: tuple[Any, ...] = tuple(
    kind for kind in list(globals().values()) if getattr(kind, "__module__", "") == __name__
)


def run_of(message: Any) -> int:
    """Return the number of the run that a message to the executive or the kernel is about."""
    first = message[0]
    return first if type(first) is int else run_of(first)
