"""The records that messages are made of."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from diel_ipy.serialise import Packed

Address = tuple[str, int]
"""A worker: its site, and its number there."""

ANY_TAG = -1
WIRE = "wire"
"""The name of the book that counts messages over boundaries."""


class LaunchKey(NamedTuple):
    run: int
    group: int
    member: int
    iteration: int
    position: int


Rank = tuple[LaunchKey, int]
"""One rank of one launch."""


class Pilot(NamedTuple):
    """What a rank reports of itself when it starts."""

    host: str = ""
    pid: int = 0
    cores: int = 1
    """Those of its host that the site may use; and so for `memory`, in bytes."""
    memory: int = 0
    mpi: str = ""
    ends_at: float = math.inf
    """When its allocation is over, by the clock."""
    details: dict[str, Any] = {}  # noqa: RUF012
    """What the machine view draws."""


class Binding(NamedTuple):
    """Where a group's member is. What is derived from it is stale once `epoch` changes."""

    epoch: int
    workers: tuple[Address, ...]


class Place(NamedTuple):
    """One frame of a user's stack."""

    filename: str
    line: int
    function: str
    text: str


class Failure(NamedTuple):
    """An exception, as text. `cause` is the one that it was raised from or while handling."""

    kind: str
    message: str
    stack: tuple[Place, ...]
    cause: Failure | None = None


Counts = dict[tuple[str, Address, int], int]
"""Numbers of messages, by the name of their communicator's book, the peer, and the tag."""


class Tally(NamedTuple):
    """All that one rank has sent and received."""

    sent: Counts
    received: Counts
    started: dict[str, int]
    """How many nonblocking collectives it has started, by book."""
    order: dict[str, int]
    """A checksum of which they were."""


class Need(NamedTuple):
    """One thing that a rank waits for."""

    kind: str
    """"receive", "send", "collective" (a nonblocking one), or "reply" (from the executive)."""
    book: str = ""
    peers: tuple[Address, ...] = ()
    number: int = ANY_TAG
    """The tag, the count of the collective, or the ticket of the request."""
    call: str = ""


class Wait(NamedTuple):
    """What a rank is blocked in."""

    text: str
    """For people: "recv from ring[1]"."""
    needs: tuple[Need, ...] = ()
    every: bool = False
    """Whether it takes all of the needs, not just one, for the wait to end."""
    certain: bool = True
    """False if it may end regardless: it is timed or paused, or the user has other threads."""
    collective: bool = False


class Progress(NamedTuple):
    """How far a rank's main loop has come since its ring last changed size."""

    epoch: int
    steps: int
    seconds: float
    """From the start of the first of those steps to that of the last, less the time held."""
    left: int | None


class Change(NamedTuple):
    """One resize. Ranks keep their numbers: new ones are appended, and the highest retire."""

    epoch: int
    old_size: int
    ring: tuple[Address, ...]
    loop: int
    """How many loops over `steps()` the module had finished."""
    releases: int
    """How many `Release`s the ring has been sent."""


class Activity(NamedTuple):
    """Where one rank's time and messages have gone, in one launch."""

    seconds: float
    waited: float
    heard: dict[tuple[str, int], tuple[int, int]]
    """The messages and bytes that came from each module and rank."""
    spans: tuple[tuple[float, float, str], ...]
    """Its longer waits since the last report: start, end and call."""
    progress: Progress | None = None


class Dials(NamedTuple):
    """What the user has set while the run goes on."""

    controls: dict[str, float] = {}  # noqa: RUF012
    pace: float = 0.0
    """The least number of seconds from one step to the next."""
    slowed: tuple[str, int, float] | None = None
    """A module, one of its ranks, and the seconds added to each of that rank's steps."""
    dropped: tuple[str, int] | None = None
    """A chain, and the seam of it that nothing crosses."""


class Edge(NamedTuple):
    """What one rank holds of a boundary, in one frame."""

    boundary: str
    side: str
    """"up" or "down" for a chain's ghost row, and "" for the rank's points of another boundary."""
    points: range
    """The points that `values` are of."""
    values: bytes
    """Float64."""
    size: int = 0
    """The bytes that crossed the seam towards this rank in this step."""
    dropped: bool = False


class Block(NamedTuple):
    """One rank's part of one frame."""

    rank: int
    offer: int
    """Which of the rank's calls of `show` for this field it is, from 1."""
    shape: tuple[int, ...]
    at: tuple[int, ...] | None
    values: Packed
    """The array, thinned by `strides`."""
    strides: tuple[int, ...]
    numbers: dict[str, float]
    history: dict[str, list[tuple[float, float]]]
    """Earlier values of the numbers, each with its step."""
    edges: tuple[Edge, ...] = ()
    limits: tuple[float, float] | None = None
    """If given, `values` are bytes: 0 is the first of these, and 255 the second."""


class Unreceived(NamedTuple):
    source: str
    target: str
    what: str
    messages: int


class StoredTuple(NamedTuple):
    keys: tuple[Any, ...]
    """For each field, the value that patterns are compared with, or an `Opaque`."""
    types: tuple[str, ...]
    """For each field, the names of its type and of its bases, each between spaces."""
    fields: Packed


class Opaque(NamedTuple):
    """The key of a field that only a type or `...` can match, or of a long text, by its digest."""

    preview: str
    digest: bytes = b""
    mark: Any = ...
    """No pattern can hold this, so no tuple in a pattern equals an `Opaque`."""

    def __repr__(self) -> str:
        return self.preview


class Pattern(NamedTuple):
    shape: tuple[str, ...]
    """For each field, "=" for a value, "" for anything, or the name of a type between spaces."""
    values: tuple[Any, ...]

    def __str__(self) -> str:
        values = iter(self.values)
        fields = [
            repr(next(values)) if part == "=" else part.strip().rpartition(".")[2] or "..."
            for part in self.shape
        ]
        return f"({', '.join(fields)})"


class TupleRow(NamedTuple):
    keys: tuple[Any, ...]
    putter: Rank | None
    """None is the notebook."""


class Glance(NamedTuple):
    """As much of a tuple space as a view shows."""

    held: int
    size: int
    puts: int
    rows: tuple[TupleRow, ...]
    """The oldest tuples that pass the `filter`."""
    filter: str
    searching: bool
    blocked: tuple[tuple[Rank | None, str], ...]
    recent: tuple[tuple[str, Rank | None, str], ...]
    """The last few of "put", "take" and "read", with who did it and a preview, oldest first."""
    sizes: tuple[tuple[float, int], ...]
    """Times since the last glance, and the count at each."""


class Position(NamedTuple):
    """Where one rank is."""

    key: LaunchKey
    rank: int
    stack: tuple[Place, ...]
    wait: Wait | None = None
    finished: bool = False
    remarks: tuple[str, ...] = ()
    """What may explain the wait: messages that have arrived, or tuples that nearly match."""
    waits_for: tuple[tuple[LaunchKey, int], ...] = ()
    brief: bool = False
    """Whether it is in a wait that has been too short to have a description."""


class Deadlock(NamedTuple):
    positions: tuple[Position, ...]
    shortage: str = ""
    """Which group cannot start, and the cure, if that is part of it."""
