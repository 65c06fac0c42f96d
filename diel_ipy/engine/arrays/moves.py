"""Moving elements between the ranks of one module: counted, cancellable, and planned once."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from mpi4py.MPI import BYTE

from diel_ipy.executive.facts import Wait
from diel_ipy.layouts.indices import Array
from diel_ipy.layouts.plans import Piece, Planner, Share
from diel_ipy.transport.book import TAGS
from diel_ipy.transport.gate import Gate
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import GLANCES, HEAVY
from diel_ipy.transport.request_kinds import Transfer

PIECE = 2**19
"""The bytes of one message. What is packed is then still in the cache when MPI copies it."""
_FIRST_TAG = 64
"""Those below are the gate's own."""
_ALIGNMENT = 64

Copy = Callable[[Array, Array], object]


class Leg(NamedTuple):
    """One message. It is the view `where` of the array, or `copy` takes it through `buffer`."""

    peer: int
    line: tuple[int, int]
    size: int
    where: Any
    buffer: Any
    message: Any
    copy: Any


class Round(NamedTuple):
    """The next piece to and from each rank."""

    receives: list[Leg]
    sends: list[Leg]
    own: Copy | None
    heavy: bool


class Mover:
    """One rank's part in the moves over one communicator.

    The ranks compare a move once, and give it a tag of its own. So a rank that later makes another
    move than the others cannot take their messages, and is found deadlocked.
    """

    def __init__(self, gate: Gate) -> None:
        self.gate, self.rank = gate, gate._book.raw.rank
        self.moves: dict[Any, Any] = {}
        """For callers to keep moves in. It is emptied when they lose their tags."""
        self._tags: dict[str, int] = {}
        self._scratch = np.empty(0, np.uint8)

    def plan(self, call: str, text: str, planner: Planner, arrays: tuple[Array, Array]) -> Move:
        """`text` says all that ranks must agree on. `arrays` are like those that will be moved."""
        tag = self._tags.get(text) or self._agree(call, text)
        return Move(self, call, text, tag, planner, arrays)

    def scratch(self, size: int) -> Array:
        if len(self._scratch) < size:
            self._scratch = np.empty(max(size, min(2 * len(self._scratch), 8 * PIECE)), np.uint8)
        return self._scratch

    def _agree(self, call: str, text: str) -> int:
        if complaint := self.gate.meet(call, text, _compared):
            raise ValueError(f"all ranks must {call} alike, but{complaint}")
        if _FIRST_TAG + len(self._tags) == TAGS:  # all have passed the gate, so none is in use
            self._tags.clear()
            self.moves.clear()
        return self._tags.setdefault(text, _FIRST_TAG + len(self._tags))


def _compared(texts: list[str]) -> list[str]:
    odd = next((rank for rank, text in enumerate(texts) if text != texts[0]), 0)
    return [f"\n  rank 0 has {texts[0]}\n  rank {odd} has {texts[odd]}" if odd else ""] * len(texts)


class Move:
    def __init__(
        self,
        mover: Mover,
        call: str,
        text: str,
        tag: int,
        planner: Planner,
        arrays: tuple[Array, Array],
    ) -> None:
        self._call, self._text, self._tag = call, text, tag
        self._ledger, self._book = mover.gate._ledger, mover.gate._book
        self._irecv, self._isend = self._book.raw.Irecv, self._book.raw.Isend
        self._rounds = _rounds(mover, tag, planner, *arrays)

    def run(self, source: Array, target: Array) -> None:
        book, tag = self._book, self._tag
        self._ledger.check()
        for receives, sends, own, heavy in self._rounds:
            requests = []
            try:
                for peer, _, _, where, buffer, _, _ in receives:
                    requests.append(self._irecv(buffer or (target[where], BYTE), peer, tag))
                for peer, line, _, where, buffer, message, copy in sends:
                    if buffer:
                        copy(source, message)
                    requests.append(self._isend(buffer or (source[where], BYTE), peer, tag))
                    book.sent[line] += 1
                if own:
                    own(source, target)
                for _ in GLANCES:
                    if _all_done(requests):
                        break
                else:
                    describe = partial(self._describe, requests, receives, sends)
                    self._ledger.until(partial(_all_done, requests), describe, heavy)
            except BaseException:
                self._hand_over(requests, receives, sends)
                raise
            for peer, line, size, _, _, _, _ in receives:
                book.received[line] += 1
                book.bytes_from[peer] += size
            for _, _, _, _, buffer, message, copy in receives:
                if buffer:
                    copy(message, target)

    def _describe(self, requests: list[Any], receives: list[Leg], sends: list[Leg]) -> Wait:
        legs = zip(requests, _kinds(receives, sends), strict=True)
        # A receive that is complete is not yet counted, so its sender must still see it posted.
        needs = [
            self._book.need(kind, leg.peer, self._tag)
            for request, (kind, leg) in legs
            if kind == "receive" or not request.Get_status()
        ]
        return Wait(f"{self._call} of {self._text}", tuple(needs), every=True, collective=True)

    def _hand_over(self, requests: list[Any], receives: list[Leg], sends: list[Leg]) -> None:
        """Leave what has been started to the ledger, which cancels or completes it."""
        for request, (kind, leg) in zip(requests, _kinds(receives, sends), strict=False):
            Transfer(request, None, self._ledger, self._book, kind, self._call, leg.peer, self._tag)


_all_done = NativeRequest.Testall


def _kinds(receives: list[Leg], sends: list[Leg]) -> list[tuple[str, Leg]]:
    return [("receive", leg) for leg in receives] + [("send", leg) for leg in sends]


def _rounds(mover: Mover, tag: int, planner: Planner, source: Array, target: Array) -> list[Round]:
    rank, dtype = mover.rank, source.dtype
    plain = dtype.isnative and dtype.kind in "biufc"  # others may not export a buffer
    incoming = planner.incoming(rank)
    # Each rank starts with its next, so that not all send to the same one at once.
    outgoing = sorted(planner.outgoing(rank), key=lambda share: (share.peer <= rank, share.peer))
    outgoing = [share for share in outgoing if share.peer != rank]

    def view_of(share: Share, piece: Piece, sending: bool) -> Any:
        array, where = (source, piece.take.slices) if sending else (target, piece.put.slices)
        if share.assembly or not where:
            return None
        if share.peer == rank:
            return piece.take.slices and where
        return where if plain and array[where].flags.c_contiguous else None

    def room(share: Share, sending: bool) -> int:
        sizes = [p.take.size for p in share.pieces if not view_of(share, p, sending)]
        largest: int = max(sizes, default=0) * dtype.itemsize
        return math.ceil(largest / _ALIGNMENT) * _ALIGNMENT

    shares = [(share, False) for share in incoming] + [(share, True) for share in outgoing]
    rooms = [room(*item) for item in shares]
    scratch, start = mover.scratch(sum(rooms)), 0
    receives: list[list[Leg]] = []
    sends: list[list[Leg]] = []
    own: list[Copy] = []
    for (share, sending), length in zip(shares, rooms, strict=True):
        legs = []
        for piece in share.pieces:
            size, where = piece.take.size * dtype.itemsize, view_of(share, piece, sending)
            buffer: Any = None
            message: Any = None
            pack, unpack = share.assembly or (None, None)
            pack, unpack = pack or piece.take.pack, unpack or piece.put.unpack
            if not where:
                memory = scratch[start : start + size]
                buffer, message = (memory.data, BYTE), memory.view(dtype).reshape(piece.take.shape)
            if share.peer != rank:
                copy = pack if sending else unpack
                legs.append(Leg(share.peer, (share.peer, tag), size, where, buffer, message, copy))
            elif where:
                own.append(partial(_copy_view, piece.take.slices, where))
            else:
                own.append(partial(_copy_through, pack, message, unpack))
        (sends if sending else receives).append(legs)
        start += length
    rounds = []
    for ins, outs, mine in zip_longest(zip_longest(*receives), zip_longest(*sends), own):
        ins, outs = ([leg for leg in side or () if leg] for side in (ins, outs))
        rounds.append(Round(ins, outs, mine, any(leg.size >= HEAVY for leg in chain(ins, outs))))
    return rounds


def _copy_view(take: Any, put: Any, source: Array, target: Array) -> None:
    target[put] = source[take]


def _copy_through(pack: Copy, message: Array, unpack: Copy, source: Array, target: Array) -> None:
    pack(source, message)
    unpack(message, target)
