"""Recording a module's calls to MPI, for the traffic view to step through.

Methods are put on the communicator itself, over those of its class, and are taken off again. So a
run that does not record pays nothing, and one that does pays for its first calls alone.
"""

from __future__ import annotations

import inspect
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from mpi4py import MPI

from diel_ipy.engine import stacks
from diel_ipy.engine.previews import of_buffer, of_object
from diel_ipy.engine.seat import Seat
from diel_ipy.executive.messages import RECORDED_CALLS, RECORDED_RANKS, Called

_SENDS = ("send", "ssend", "bsend", "isend", "issend", "ibsend")
_COLLECTIVES = {
    # Whether what is given, and what is got, has a piece for each rank.
    "barrier": (False, False),
    "bcast": (False, False),
    "reduce": (False, False),
    "allreduce": (False, False),
    "scatter": (True, False),
    "gather": (False, True),
    "allgather": (False, True),
    "alltoall": (True, True),
}
_LOWER = (*_SENDS, "recv", "irecv", "sendrecv", *_COLLECTIVES)
_NAMES = (*_LOWER, *map(str.capitalize, _LOWER), "combine")
_OPS = ("SUM", "PROD", "MAX", "MIN", "LAND", "LOR", "BAND", "BOR", "MAXLOC", "MINLOC")

Texts = tuple[str, ...]


class _Part(NamedTuple):
    """What is known before a call. `after` takes its result."""

    role: str
    peer: int
    tag: int
    before: Texts
    after: Callable[[Any], Texts | None]


def record(seat: Seat, comm: Any) -> None:
    """Of a group's launches, only those of its first member's first iteration are recorded."""
    if seat.rank < RECORDED_RANKS and not (seat.key.member or seat.key.iteration):
        recorder = _Recorder(seat, comm)
        vars(comm).update({n: partial(recorder.call, n, getattr(comm, n)) for n in _NAMES})
        seat.closers.append(recorder.stop)


class _Recorder:
    def __init__(self, seat: Seat, comm: Any) -> None:
        self._seat, self._comm = seat, comm
        self._left = RECORDED_CALLS
        self._collectives: Counter[int] = Counter()
        self._inside: set[int] = set()
        """The threads that are in a call. One of our calls may be made of others."""

    def stop(self, failed: bool = False) -> None:
        self._left = 0
        for name in _NAMES:
            vars(self._comm).pop(name, None)

    def call(self, name: str, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self._left <= 0 or (thread := threading.get_ident()) in self._inside:
            return method(*arguments, **keywords)
        try:
            bound = _signature(name).bind(None, *arguments, **keywords)
            given, status = bound.arguments, None
            if "status" in bound.signature.parameters:
                status = given["status"] = given.get("status") or MPI.Status()
            parts = list(self._parts(name, given))
        except (TypeError, ValueError):
            parts = []
        if not parts:  # the call itself says best what is wrong with it
            return method(*arguments, **keywords)
        seat, returned, result = self._seat, False, None
        line = stacks.places(list(traceback.walk_stack(sys._getframe(1)))[::-1])[-1:]
        self._inside.add(thread)
        start = time.time()
        try:
            result, returned = method(*bound.args[1:], **bound.kwargs), True
            return result
        finally:
            self._inside.discard(thread)
            when: Any = (start, time.time(), line[0] if line else None, seat.epoch)
            who = (seat.key, seat.rank, seat.size, "allreduce" if name == "combine" else name)
            for role, peer, tag, before, after in parts:
                if role == "receive" and returned and status is not None:
                    peer, tag = status.source, status.tag
                data = (_op_name(given, role), before, after(result) if returned else None)
                seat.uplink.send(Called(*who, role, peer, tag, *data, *when))
            self._left -= 1
            if self._left <= 0:
                self.stop()

    def _parts(self, name: str, given: dict[str, Any]) -> Iterator[_Part]:
        role, objects = name.lower().replace("combine", "allreduce"), name.islower()
        text = of_object if objects else of_buffer
        if role in _COLLECTIVES:
            yield self._collective(role, objects, given)
            return
        if "dest" in given and given["dest"] != MPI.PROC_NULL:
            sent = text(_first(given, "obj", "sendobj", "buf", "sendbuf"))
            tag = _first(given, "tag", "sendtag") or 0
            yield _Part("send", int(given["dest"]), int(tag), sent, lambda _: sent)
        if role not in _SENDS and (source := given.get("source", MPI.ANY_SOURCE)) != MPI.PROC_NULL:
            into = None if objects else _first(given, "buf", "recvbuf")
            tag = given.get("tag", given.get("recvtag", MPI.ANY_TAG))

            def after(result: Any) -> Texts | None:
                return None if role == "irecv" else text(result if objects else into)

            yield _Part("receive", int(source), int(tag), of_buffer(into), after)

    def _collective(self, role: str, objects: bool, given: dict[str, Any]) -> _Part:
        seat = self._seat
        rooted = role in ("bcast", "reduce", "scatter", "gather")
        root = int(given.get("root", 0)) if rooted else -1
        cut, joined = (seat.size * pieces for pieces in _COLLECTIVES[role])
        gives = role != "barrier" and (role not in ("bcast", "scatter") or seat.rank == root)
        gets = role != "barrier" and (role not in ("reduce", "gather") or seat.rank == root)
        source = _first(given, "obj", "sendobj", "value", "buf", "sendbuf")
        target = _first(given, "buf", "recvbuf")
        own = slice(seat.rank, seat.rank + 1)
        if objects:
            before = of_object(source, cut) if gives else ()
        elif source is MPI.IN_PLACE:
            before = of_buffer(target, joined)[own if joined and not cut else slice(None)]
        else:
            before = of_buffer(source, cut) if gives or role == "bcast" else ()

        def after(result: Any) -> Texts:
            if not gets:
                return ()
            if objects:
                return of_object(result, joined)
            return before[own] if target is MPI.IN_PLACE else of_buffer(target, joined)

        self._collectives[seat.epoch] += 1
        return _Part(role, root, self._collectives[seat.epoch], before, after)


@cache
def _signature(name: str) -> inspect.Signature:
    from diel_ipy.transport.communicator import Intracomm

    # Those of our methods that only pass their arguments on do not name them.
    passing = name.lower() in _COLLECTIVES and not name.islower()
    return inspect.signature(getattr(MPI.Intracomm if passing else Intracomm, name))


def _first(given: dict[str, Any], *names: str) -> Any:
    return next((given[name] for name in names if name in given), None)


def _op_name(given: dict[str, Any], role: str) -> str:
    if "call" in given:  # as `diel.allreduce` words it
        return str(given["call"]).partition("(")[2].partition(")")[0].upper()
    if not role.endswith("reduce"):
        return ""
    op = given.get("op", MPI.SUM)
    return next((name for name in _OPS if getattr(MPI, name) is op), "a function")
