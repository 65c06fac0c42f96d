"""What ranks tell the views alone: calls that are recorded for teaching, and boundaries."""

from __future__ import annotations

from typing import NamedTuple

from diel_ipy.executive.facts import Edge, LaunchKey, Place
from diel_ipy.executive.messages.routes import for_kernel

RECORDED_CALLS, RECORDED_RANKS = 200, 8
"""The first calls of the first ranks of a module are recorded."""


@for_kernel
class Called(NamedTuple):
    """One rank's part in one call. A `sendrecv` is two of these."""

    key: LaunchKey
    rank: int
    size: int
    name: str
    """As the user spelt it."""
    role: str
    """"send", "receive", or the collective's name in lower case."""
    peer: int
    """The other rank, or the root. It is negative if there is none, or any will do."""
    tag: int
    """A message's tag, or which of the ring's collectives it is."""
    op: str
    before: tuple[str, ...]
    """A short text for each piece of the rank's data; of a list for all ranks, the first few."""
    after: tuple[str, ...] | None
    """None if the call did not return, or did so before its data came."""
    start: float
    end: float
    line: Place | None
    epoch: int = 0


@for_kernel
class Sampled(NamedTuple):
    """What a rank that shows no field holds of its boundaries."""

    key: LaunchKey
    rank: int
    size: int
    edges: tuple[Edge, ...]
