"""About arrays on their way between modules."""

from __future__ import annotations

from typing import NamedTuple

from diel_ipy.executive.facts import Address, LaunchKey
from diel_ipy.executive.messages.routes import for_kernel, for_side_thread


class Stream(NamedTuple):
    """The transfers from one module to another, which arrive in order."""

    source: str
    source_group: int
    target: str
    target_group: int
    member: int
    boundary: str = ""
    source_rank: int | None = None
    """Over a boundary, each rank of a module of fixed size has streams of its own."""
    target_rank: int | None = None


class Portion(NamedTuple):
    """One rank's part in one call of its module. The call is whole once `span`s cover `whole`.

    Over a boundary they count points, and otherwise ranks.
    """

    key: LaunchKey
    stream: Stream
    number: int
    """How many such calls this launch has made before. Those for a proxy are not counted."""
    rank: int
    span: range
    whole: int
    text: str
    """What all ranks must agree on."""
    proxy: bool = False


# From a worker to the executive's directory.


class ArrayOffered(NamedTuple):
    """A rank keeps its part of an array in its worker's depot, as `item`."""

    key: LaunchKey
    portion: Portion
    item: int
    description: bytes


class ArrayWanted(NamedTuple):
    """Answered by one `ArrayGranted`, when the senders have all offered."""

    key: LaunchKey
    portion: Portion
    ticket: int


class ArrayTaken(NamedTuple):
    """The rank has pulled all of the transfer that it asked for with `ticket`."""

    key: LaunchKey
    ticket: int


class ArraysHeld(NamedTuple):
    """A sender waits for what it holds to be taken: of `stream`, or else of any.

    It gets a `Reply` when some has been.
    """

    key: LaunchKey
    ticket: int
    stream: Stream | None


class Holder(NamedTuple):
    worker: Address
    item: int
    span: range


class ArrayGranted(NamedTuple):
    """Pickled, inside a `Reply`."""

    description: bytes
    holders: dict[int, Holder]
    """By the rank that sent."""
    complaint: str = ""


# From worker to worker.


@for_side_thread
class ArrayPull(NamedTuple):
    """Asks a depot for some of an item, or for the table of a custom layout, in one `Reply`."""

    run: int
    asker: Address
    ticket: int
    item: int | str
    selection: bytes


# To the kernel.


class Ownership(NamedTuple):
    module: str
    layout: str
    ranks: int
    owners: tuple[int, ...]
    """The rank that owns each sampled element, row by row."""


@for_kernel
class ArrayMoved(NamedTuple):
    """A new plan, from the launch that receives. Within one module, both sides name it."""

    key: LaunchKey
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[int, ...]
    """The one or two axes that are sampled. The others are at index 0."""
    samples: tuple[tuple[int, ...], ...]
    """For each of `axes`, up to 96 rising indices: all of them, if there are no more."""
    source: Ownership
    target: Ownership
    moves: tuple[tuple[int, int, int], ...]
    """The source's rank, the target's rank and the bytes, for the first 32 ranks of each."""
