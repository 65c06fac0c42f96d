"""Who sends what to whom, in pieces of bounded size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

from diel_ipy.layouts.distribution import Distribution
from diel_ipy.layouts.help import Assembly, Help, Part, Relation, consult, relate
from diel_ipy.layouts.indices import Box, shape_of
from diel_ipy.layouts.selection import Selection


class Side(NamedTuple):
    """One side of a move: how many ranks it has, and the global indices of each one's memory."""

    size: int
    box: Callable[[int], Box]

    @classmethod
    def of(cls, distribution: Distribution) -> Side:
        return cls(distribution.size, distribution.box)


class Piece(NamedTuple):
    take: Selection
    put: Selection
    at: tuple[slice, ...]
    """Where it lies in the whole message."""


class Share(NamedTuple):
    """All that goes between this rank and `peer`, in one direction."""

    peer: int
    shape: tuple[int, ...]
    pieces: list[Piece]
    assembly: Assembly | None


class Planner(NamedTuple):
    """No piece has more than `most` elements, unless it is assembled and `whole` is set."""

    source: Side
    target: Side
    most: int
    help: Help | None = None
    hint: Any = None
    whole: bool = False
    apart: bool = False
    """Whether to leave out what a rank shares with itself."""

    def outgoing(self, rank: int) -> list[Share]:
        if rank >= self.source.size:
            return []
        mine = Part(rank, self.source.box(rank))
        others = (Part(peer, self.target.box(peer)) for peer in range(self.target.size))
        return self._checked(mine, [self._share(mine, other, other.rank) for other in others])

    def incoming(self, rank: int) -> list[Share]:
        if rank >= self.target.size:
            return []
        mine = Part(rank, self.target.box(rank))
        others = (Part(peer, self.source.box(peer)) for peer in range(self.source.size))
        return self._checked(mine, [self._share(other, mine, other.rank) for other in others])

    def _share(self, source: Part, target: Part, peer: int) -> Share | None:
        if not all(map(len, source.indices + target.indices)):
            return None
        if self.apart and source.rank == target.rank:
            return None
        if self.help:
            relation, assembly = consult(self.help, source, target, self.hint)
        else:
            relation, assembly = relate(source.indices, target.indices), None
        if relation is None:
            return None
        shape = shape_of(relation.take)
        most = math.prod(shape) if assembly and self.whole else self.most
        return Share(peer, shape, [_piece(relation, at) for at in _cuts(shape, most)], assembly)

    def _checked(self, mine: Part, found: list[Share | None]) -> list[Share]:
        shares = [share for share in found if share]
        moved, owned = sum(math.prod(s.shape) for s in shares), math.prod(shape_of(mine.indices))
        if self.help and moved != owned:
            raise ValueError(
                f"the help function moves {moved:,} of the {owned:,} elements of rank {mine.rank}"
            )
        return shares


def _piece(relation: Relation, at: tuple[slice, ...]) -> Piece:
    take, put = (
        Selection(tuple(index[cut] for index, cut in zip(box, at, strict=True))) for box in relation
    )
    return Piece(take, put, at)


def _cuts(shape: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Cut the first axes first, so that the pieces of contiguous memory are contiguous."""
    axes = []
    for axis, length in enumerate(shape):
        step = max(most // math.prod(shape[axis + 1 :]), 1)
        axes.append([slice(start, start + step) for start in range(0, length, step)])
    return product(*axes)
