"""mpi4py's collectives, each behind the gate."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from mpi4py import MPI

from diel_ipy.transport.book import Book
from diel_ipy.transport.claims import CLAIMS, NOTHING, Claim, equal, is_root, reducing, size_in
from diel_ipy.transport.gate import Gate
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.nonblocking import Collective, Line
from diel_ipy.transport.polling import EAGER
from diel_ipy.transport.requests import Request

_OPS = "SUM PROD MAX MIN LAND LOR LXOR BAND BOR BXOR MAXLOC MINLOC".split()  # noqa: SIM905
_OP_NAMES = {getattr(MPI, name).handle: name for name in _OPS}


def _op_name(op: Any) -> str:
    return _OP_NAMES.get(getattr(op, "handle", None), "a function")


class Collectives:
    """The methods have mpi4py's names, parameters and meanings."""

    _ledger: Ledger
    _book: Book
    _gate: Gate
    _line: Line

    def _rooted(self, call: str, root: int) -> bool:
        """Check `root`, and return whether this rank is it."""
        return is_root(self._book.raw, call, root)

    def _one_each(self, call: str, items: Any) -> list[bytes]:
        parts = [self._ledger.serialiser.dumps(item) for item in items]
        if len(parts) != len(self._book.ranks):
            raise ValueError(
                f"{call} needs {len(self._book.ranks)} items, one for each rank, not {len(parts)}"
            )
        return parts

    def _load_all(self, parts: Sequence[Any]) -> list[Any]:
        return [self._ledger.serialiser.loads(part) for part in parts]

    def _gather(self, call: str, value: Any, root: int | None) -> list[Any] | None:
        """Bring all ranks' values to `root`, or with None to every rank."""
        gate, data = self._gate, self._ledger.serialiser.dumps(value)
        everyone, small = range(len(gate.members)), len(data) <= EAGER
        takers = everyone if root is None else [root]

        def to_takers(all_: list[Any]) -> list[Any]:
            return [all_ if rank in takers else () for rank in everyone]

        parts = list(gate.meet(call, data if small else None, to_takers))
        large = [rank for rank, part in enumerate(parts) if part is None]
        if large or not small:
            arrived = gate.carry(call, {} if small else dict.fromkeys(takers, data), large)
            for rank, part in zip(large, arrived, strict=True):
                parts[rank] = part
        return self._load_all(parts) if parts else None

    def Barrier(self) -> None:
        self._gate.agree("barrier", True)

    barrier = Barrier

    def bcast(self, obj: Any = None, root: int = 0) -> Any:
        data = self._ledger.serialiser.dumps(obj) if self._rooted("bcast", root) else None
        call, riding = f"bcast(root={root})", data if data and len(data) <= EAGER else None
        riding = self._gate.meet(call, riding, lambda all_: [all_[root]] * len(all_))
        return self._ledger.serialiser.loads(riding or self._gate.spread(call, data, root))

    def scatter(self, sendobj: Any = None, root: int = 0) -> Any:
        parts = self._one_each("scatter", sendobj) if self._rooted("scatter", root) else []
        call, riding = f"scatter(root={root})", [p if len(p) <= EAGER else None for p in parts]
        data = self._gate.meet(call, riding, lambda all_: all_[root])
        large = {rank: part for rank, part in enumerate(parts) if len(part) > EAGER}
        if large or data is None:
            arrived = self._gate.carry(call, large, [] if data else [root])
            data = data or arrived[0]
        return self._ledger.serialiser.loads(data)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        self._rooted("gather", root)
        return self._gather(f"gather(root={root})", sendobj, root)

    def allgather(self, sendobj: Any) -> Any:
        return self._gather("allgather", sendobj, None)

    def alltoall(self, sendobj: Any) -> list[Any]:
        parts = self._one_each("alltoall", sendobj)
        self._gate.agree("alltoall", True)
        everyone = range(len(parts))
        return self._load_all(self._gate.carry("alltoall", dict(enumerate(parts)), everyone))

    def reduce(self, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
        self._rooted("reduce", root)
        values = self._gather(f"reduce(op={_op_name(op)}, root={root})", sendobj, root)
        return None if values is None else reduce(op, values)

    def allreduce(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return self.combine(f"allreduce(op={_op_name(op)})", sendobj, op)

    def combine(self, call: str, value: Any, op: Callable[[Any, Any], Any]) -> Any:
        """Reduce in the order of the ranks, so that the result is the same every time."""
        return self._gate.meet(call, value, lambda all_: [reduce(op, all_)] * len(all_))

    def scan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        call = f"scan(op={_op_name(op)})"
        return self._gate.meet(call, sendobj, lambda all_: list(accumulate(all_, op)))

    def exscan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        call = f"exscan(op={_op_name(op)})"
        return self._gate.meet(call, sendobj, lambda all_: [None, *accumulate(all_[:-1], op)])

    # These three are most of what a solver calls, so they skip `gated`'s handling of arguments.

    def Bcast(self, buf: Any, root: int = 0) -> None:
        claim = equal(size_in(buf))
        self._gate.through(f"Bcast(root={root})", self._book.raw.Bcast, claim, buf, root)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM, root: int = 0) -> None:
        call, claim = f"Reduce(op={_op_name(op)}, root={root})", reducing(sendbuf, recvbuf)
        self._gate.through(call, self._book.raw.Reduce, claim, sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM) -> None:
        call, claim = f"Allreduce(op={_op_name(op)})", reducing(sendbuf, recvbuf)
        self._gate.through(call, self._book.raw.Allreduce, claim, sendbuf, recvbuf, op)

    def Ibarrier(self) -> Request:
        self._ledger.check()
        return Collective(self._book.raw.Ibarrier(), self._ledger, self._book, "Ibarrier")


def _namer(owner: Any, name: str) -> Callable[[tuple[Any, ...], dict[str, Any]], str]:
    """Return a function that names a call together with what all ranks must agree on."""
    parameters = list(inspect.signature(getattr(owner, name)).parameters)[1:]
    agreed = [
        (word, parameters.index(word), default, show)
        for word, default, show in (("op", MPI.SUM, _op_name), ("root", 0, str))
        if word in parameters
    ]

    def call(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        details = [
            f"{word}={show(arguments[at] if at < len(arguments) else keywords.get(word, default))}"
            for word, at, default, show in agreed
        ]
        return f"{name}({', '.join(details)})"

    return call if agreed else lambda arguments, keywords: name


def _claimer(owner: Any, name: str, plain: str) -> Callable[..., Claim]:
    """`name` is a form of the blocking collective `plain`."""
    make = CLAIMS.get(plain)

    def claim(raw: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Claim:
        try:
            return make(raw, plain, *arguments, **keywords) if make else NOTHING
        except TypeError:  # say which argument is wrong in the words of the user's own call
            inspect.signature(getattr(owner, name)).bind(raw, *arguments, **keywords)
            raise

    return claim


def gated(owner: Any, name: str) -> Callable[..., Any]:
    namer, claimer = _namer(owner, name), _claimer(owner, name, name.removesuffix("_init"))

    def method(self: Collectives, *arguments: Any, **keywords: Any) -> Any:
        raw = self._book.raw
        native = partial(getattr(raw, name), *arguments, **keywords)
        claim = claimer(raw, arguments, keywords)
        return self._gate.through(namer(arguments, keywords), native, claim)

    return method


def nonblocking(owner: Any, name: str) -> Callable[..., Request]:
    namer, claimer = _namer(owner, name), _claimer(owner, name, name[1:].capitalize())

    def method(self: Collectives, *arguments: Any, **keywords: Any) -> Request:
        self._ledger.check()
        claim = claimer(self._book.raw, arguments, keywords)
        return self._line.begin(name, namer(arguments, keywords), claim, arguments, keywords)

    return method


BUFFER_COLLECTIVES = tuple(name for name in CLAIMS if not name.startswith("Neighbor"))
for _name in BUFFER_COLLECTIVES:
    if _name not in vars(Collectives):
        setattr(Collectives, _name, gated(MPI.Intracomm, _name))
    setattr(Collectives, f"I{_name.lower()}", nonblocking(MPI.Intracomm, f"I{_name.lower()}"))
