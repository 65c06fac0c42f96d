"""From the executive to a worker."""

from __future__ import annotations

from typing import Any, NamedTuple

from diel_ipy.executive.facts import (
    Address,
    Binding,
    Change,
    Counts,
    Dials,
    LaunchKey,
)
from diel_ipy.executive.messages.routes import for_side_thread
from diel_ipy.workflow.job import Options, PackedGroup
from diel_ipy.workflow.plan import Plan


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
    """Sent to each worker once."""
    group: PackedGroup | int
    """So is this; after that, its number."""
    dials: Dials | None = None
    change: Change | None = None
    """If the ring is running already, the resize in which this worker joins it."""
    ahead: int = 0
    """How many further launches the worker may start by itself. If any, it answers `Batched`."""
    sequels: tuple[tuple[int, PackedGroup | int], ...] = ()
    """The further groups that those reach, each with its code as in `group`."""


class Reply(NamedTuple):
    ticket: int
    found: list[Any]


class Close(NamedTuple):
    """Every rank of the ring has finished: drain it, and free its communicators."""

    expected: Counts
    failed: bool
    unsafe: bool
    """Whether something may still be in flight, so that nothing can be freed."""
    answer: bool = True
    """Whether to say `Closed`. A rank that has retired need not, nor one whose ring is Out."""


class Forget(NamedTuple):
    run: int


class Quit(NamedTuple):
    pass


@for_side_thread
class Stop(NamedTuple):
    key: LaunchKey
    delay: float


@for_side_thread
class Survey(NamedTuple):
    key: LaunchKey
    round: int


@for_side_thread
class Propose(NamedTuple):
    """Name a coming count of `counter`, and do not pass it before the decision."""

    key: LaunchKey
    counter: str
    ticket: int
    exact: bool
    """If not, a rank may pass it rather than be held up, and then reports that it missed."""


@for_side_thread
class Decide(NamedTuple):
    key: LaunchKey
    counter: str
    ticket: int
    at: int | None
    """The count at which to act; None if the proposal is dropped."""
    action: tuple[Any, ...]


@for_side_thread
class Release(NamedTuple):
    """Let a paused launch take one step, or else go on freely."""

    key: LaunchKey
    one_step: bool


@for_side_thread
class Discard(NamedTuple):
    """The crew has ended: drain its boundaries."""

    run: int
    crew: int
    expected: Counts
