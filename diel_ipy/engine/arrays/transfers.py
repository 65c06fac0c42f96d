"""`diel.send_array` and `diel.recv_array`: finding the other module, and the plan between them."""

from __future__ import annotations

import numbers
import pickle
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diel_ipy.engine.arrays.array import DistributedArray
from diel_ipy.engine.arrays.form import Form
from diel_ipy.engine.arrays.receiving import PIECE, Pulls, Reception, Steps
from diel_ipy.engine.arrays.sending import LIMIT, Sent, offer
from diel_ipy.engine.arrays.workshop import Workshop, keep
from diel_ipy.errors import nearest
from diel_ipy.executive.messages import ArrayGranted, Portion, Stream
from diel_ipy.layouts.distribution import Distribution, Regular, Shape
from diel_ipy.layouts.help import check_hint
from diel_ipy.layouts.notation import PROXY, parse
from diel_ipy.layouts.plans import Planner, Side


class Description(NamedTuple):
    """What a receiver learns of the array that was sent."""

    shape: Shape
    dtype: np.dtype[Any]
    layout: str
    size: int
    digest: str
    hint: Any


class Transfers:
    def __init__(self, shop: Workshop) -> None:
        self._shop, self._seat = shop, shop.seat
        self._streams: dict[tuple[str, bool], Stream] = {}
        self._live: dict[Reception, None] = {}
        shop.seat.obstacles.append(self._obstacle)

    def send(self, array: DistributedArray, to: str, hint: Any, limit: int | None) -> Sent:
        stream = self._stream("send_array", array, to, hint, sending=True)
        if limit is not None and not (isinstance(limit, numbers.Real) and limit >= 1):
            raise ValueError(f"limit is a number of bytes, 1 or more, not {limit!r:.60}")
        array._check()
        form, call = array._form, f"send_array to {to!r}"
        ours = form.distribution
        _check_whole(stream, ours)
        if portion := self._portion(stream, form, sending=True):
            told = Description(form.shape, form.dtype, ours.name, ours.size, ours.digest, hint)
            given = portion, array._local, pickle.dumps(told), ours if ours.digest else None
            offer(self._seat, self._shop.memory, call, *given, limit or LIMIT)
        return Sent()

    def receive(self, array: DistributedArray, source: str, hint: Any) -> Reception | Sent:
        stream = self._stream("recv_array", array, source, hint, sending=False)
        if array._incoming and array._incoming.stream != stream:
            array._check_idle()
        _check_whole(stream, array._form.distribution)
        if (portion := self._portion(stream, array._form, sending=False)) is None:
            return Sent()
        plan, finished = partial(self._plan, array._form, hint), partial(self._finished, array)
        call, target = f"recv_array from {source!r}", array._local
        array._incoming = Reception(
            self._seat, call, portion, target, plan, array._incoming, finished
        )
        self._live[array._incoming] = None
        return array._incoming

    def _finished(self, array: DistributedArray, reception: Reception) -> None:
        self._live.pop(reception, None)
        if array._incoming is reception:
            array._incoming, array._blank = None, array._blank and bool(reception.error)

    def _obstacle(self) -> str:
        return next(
            (f"{one.call} is not complete" for one in list(self._live) if not one.poll()), ""
        )

    def _stream(self, call: str, array: Any, peer: str, hint: Any, sending: bool) -> Stream:
        seat = self._seat
        seat.ledger.check()
        if not isinstance(array, DistributedArray):
            raise TypeError(f"{call} takes an array from diel.array, not a {type(array).__name__}")
        if not isinstance(peer, str):
            raise TypeError(f"{call} takes the name of a module, not {peer!r:.60}")
        check_hint(hint)
        if (stream := self._streams.get((peer, sending))) is None:
            ends = (seat.module, seat.key.group), (peer, self._group_of(call, peer))
            source, target = ends if sending else ends[::-1]
            stream = self._streams[peer, sending] = Stream(*source, *target, seat.key.member)
        return stream

    def _group_of(self, call: str, peer: str) -> int:
        """Modules pair up as they do over a boundary."""
        seat, groups = self._seat, self._seat.plan.groups
        ours, theirs = (
            [number for number, group in enumerate(groups) if module in group.modules]
            for module in (seat.module, peer)
        )
        if not theirs:
            hint = nearest(peer, seat.plan.modules) or " Run the two together."
            raise LookupError(f"{call} names {peer!r}, which is no module of this run.{hint}")
        if ours == theirs:
            return seat.key.group
        if why := seat.plan.mismatch(call, (seat.module, ours), (peer, theirs)):
            raise ValueError(why)
        return theirs[0]

    def _portion(self, stream: Stream, form: Form, sending: bool) -> Portion | None:
        """Return this rank's part in the call. For a proxy only rank 0 has one."""
        seat = self._seat
        if form.distribution.name == PROXY:
            return None if seat.rank else Portion(seat.key, stream, -1, 0, range(1), 1, "", True)
        number = seat.inherited.get((stream, sending), 0)
        seat.inherited[stream, sending] = number + 1
        span, text = range(seat.rank, seat.rank + 1), f"{form.text} on {seat.size} ranks"
        return Portion(seat.key, stream, number, seat.rank, span, seat.size, text)

    def _plan(self, form: Form, hint: Any, reception: Reception, granted: ArrayGranted) -> Steps:
        shop, stream, key = self._shop, reception.stream, (form, hint, granted.description)
        if pulls := shop.receptions.get((stream, *key)):
            return pulls
        told: Description = pickle.loads(granted.description)
        if (told.shape, told.dtype) != (form.shape, form.dtype):
            raise ValueError(
                f"{stream.source!r} sends an array of shape {told.shape} and dtype {told.dtype},"
                f" but {stream.target!r} receives it into one of shape {form.shape} and dtype"
                f" {form.dtype}. They must be the same."
            )
        theirs: Distribution
        if told.digest:
            ticket = reception.fetch(granted.holders[0].worker, told.digest)
            theirs = pickle.loads((yield from reception.answer(ticket)))
        else:
            theirs = Regular(parse(told.layout), told.shape, told.size)
        ours, rank = form.distribution, self._seat.rank
        most, help = max(PIECE // form.dtype.itemsize, 1), shop.registry.help_for(theirs, ours)
        hint = told.hint if hint is None else hint
        shares = Planner(Side.of(theirs), Side.of(ours), most, help, hint).incoming(rank)
        empty = [r for r in granted.holders if not rank and not all(map(len, theirs.box(r)))]
        shop.sketcher.offer(stream.source, theirs, ours, form.dtype)
        return keep(shop.receptions, (stream, *key), Pulls.of(shares, empty))


def _check_whole(stream: Stream, distribution: Distribution) -> None:
    if distribution.fault:
        raise ValueError(
            f"cannot move an array from {stream.source!r} to {stream.target!r}: layout"
            f" {distribution.name!r} {distribution.fault}"
        )
