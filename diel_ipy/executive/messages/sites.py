"""Between sites, and between the kernel and each site's rank 0."""

from __future__ import annotations

from typing import Any, NamedTuple

from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.executive.messages.routes import Message, for_side_thread
from diel_ipy.serialise.packed import Blob

# From a worker to its rank 0.


class Forward(NamedTuple):
    """Pass `message` on to a worker of another site."""

    target: Address
    message: Message


class Confirm(NamedTuple):
    """Give `message` to the executive, which is on another site, and then send a `Reply`."""

    ticket: int
    message: Message


# From a worker to a worker of another site.


@for_side_thread
class Carried(NamedTuple):
    """A boundary's values. With `sync`, the sender waits to hear that they are `Taken`."""

    run: int
    crew: int
    source: Address
    tag: int
    values: Blob
    sync: bool


@for_side_thread
class Taken(NamedTuple):
    run: int
    crew: int
    receiver: Address
    tag: int
    messages: int


# From rank 0 to its workers.


@for_side_thread
class Reachable(NamedTuple):
    """Whether anything more can come from a site."""

    site: str
    reachable: bool


# From the kernel to a rank 0.


class Listen(NamedTuple):
    """Be ready for a call from `peer`, on the interface that leads to the address `toward`."""

    peer: str
    toward: str
    ids: tuple[int, int]
    """This site's and the peer's. The executive's site has 0."""


class Meet(NamedTuple):
    """How to dial `peer`."""

    peer: str
    invitation: Any


class Part(NamedTuple):
    """`peer` is gone. If the executive was there, it had not seen the end of `runs`."""

    peer: str
    runs: tuple[int, ...] = ()


class SitesComing(NamedTuple):
    """The pilots to be hoped for, from all the sites that are queued, starting or to restart."""

    pilots: dict[Address, Pilot]


# From a rank 0 to the kernel.


class AwaitsSites(NamedTuple):
    """A run can go no further until one of these has joined."""

    run: int
    sites: tuple[str, ...]


class Listening(NamedTuple):
    peer: str
    ids: tuple[int, int]
    invitation: Any


class Joined(NamedTuple):
    """The executive has the site's pilots."""

    site: str
    ids: tuple[int, int]


class Broken(NamedTuple):
    """The link to `peer` cannot be opened, or may have lost messages."""

    peer: str
    ids: tuple[int, int]
    cause: str


class Spoiled(NamedTuple):
    """The executive has gone while this site's workers held something of a run."""

    run: int


class Handshake(NamedTuple):
    """One step of one site in opening its link to another."""

    run: int
    """The kernel gives each run the steps of all the links that are open while it runs."""
    time: float
    site: str
    peer: str
    ids: tuple[int, int]
    """The site's and the peer's."""
    event: str
    """"need" (it has something to send), or the word that it heard: "hello", "yes" or "no"."""
    before: str
    after: str
    """Each is "idle", "dialling", "refused" or "open"."""
    actions: tuple[str, ...]
    """What it did: "dial" (and say hello), "accept" (say yes), "refuse" (say no), "hang up"."""
