"""From the kernel to the executive."""

from __future__ import annotations

from typing import Any, NamedTuple

from diel_ipy.executive.facts import (
    Address,
    Dials,
    Pilot,
    StoredTuple,
)
from diel_ipy.executive.messages.routes import Message
from diel_ipy.serialise import Packed
from diel_ipy.workflow.job import Job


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


class Resize(NamedTuple):
    """Hold a module at a size; with None, leave it to the resource manager again."""

    run: int
    module: str
    size: int | None


class WantFrame(NamedTuple):
    run: int
    field: str
    pixels: int | None
    """How many values along an axis are worth sending; None for all of them."""
    frames: int = 1
    interval: float = 0.0
    """If given, it is a standing order for `frames` this far apart, and replaces the last."""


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


class Deliver(NamedTuple):
    """Pass `message` on to a worker."""

    run: int
    worker: Address
    message: Message


class SiteJoined(NamedTuple):
    site: str
    pilots: dict[Address, Pilot]


class SiteLeaving(NamedTuple):
    """Start nothing more there, and say `SiteLeft` once it is idle."""

    site: str


class SiteLost(NamedTuple):
    site: str
    cause: str
