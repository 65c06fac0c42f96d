"""mpi4py's collectives, each behind the gate."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from mpi4py import MPI

from diel_ipy.transport.book import Book
from diel_ipy.transport.buffers import TRUNCATES, capacity
from diel_ipy.transport.gate import Gate
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import EAGER
from diel_ipy.transport.request_kinds import Collective
from diel_ipy.transport.requests import Request
from diel_ipy.transport.room import CHECKS, is_root

_OPS = "SUM PROD MAX MIN LAND LOR LXOR BAND BOR BXOR MAXLOC MINLOC".split()  # noqa: SIM905
_OP_NAMES = {getattr(MPI, name).handle: name for name in _OPS}


def _op_name(op: Any) -> str:
    return _OP_NAMES.get(getattr(op, "handle", None), "a function")


class Collectives:
    """The methods have mpi4py's names, parameters and meanings."""

    _ledger: Ledger
    _book: Book
    _gate: Gate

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
        self._gate.agree("barrier", None, True)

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
        self._gate.agree("alltoall", None, True)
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
        size = getattr(buf, "nbytes", None) if TRUNCATES else capacity(buf, writing=False)
        self._gate.through(f"Bcast(root={root})", self._book.raw.Bcast, size, buf, root)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM, root: int = 0) -> None:
        call, size = f"Reduce(op={_op_name(op)}, root={root})", getattr(sendbuf, "nbytes", None)
        self._gate.through(call, self._book.raw.Reduce, size, sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM) -> None:
        call, size = f"Allreduce(op={_op_name(op)})", getattr(recvbuf, "nbytes", None)
        self._gate.through(call, self._book.raw.Allreduce, size, sendbuf, recvbuf, op)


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


def gated(owner: Any, name: str) -> Callable[..., Any]:
    namer = _namer(owner, name)
    equal = name in ("Scan", "Exscan", "Allgather", "Alltoall")  # or MPICH would abort
    check_room = None if TRUNCATES else CHECKS.get(name)

    def method(self: Collectives, *arguments: Any, **keywords: Any) -> Any:
        size = getattr(arguments[0], "nbytes", None) if equal and arguments else None
        call = namer(arguments, keywords)
        if check_room:
            check_room(self._gate, self._book.raw, name, call, *arguments, **keywords)
        native = partial(getattr(self._book.raw, name), *arguments, **keywords)
        return self._gate.through(call, native, size)

    return method


def nonblocking(owner: Any, name: str) -> Callable[..., Request]:
    """These cannot wait at the gate. The ranks compare what they have started when they finish."""
    namer = _namer(owner, name)

    def method(self: Collectives, *arguments: Any, **keywords: Any) -> Request:
        self._ledger.check()
        book, call = self._book, namer(arguments, keywords)
        raw = getattr(book.raw, name)(*arguments, **keywords)
        book.started, book.order = book.started + 1, zlib.crc32(call.encode(), book.order)
        request = Collective(raw, self._ledger, book, call)
        self._ledger.track(request)
        return request

    return method


BUFFER_COLLECTIVES = (
    *("Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv"),
    *("Alltoall", "Alltoallv", "Alltoallw", "Reduce", "Allreduce", "Reduce_scatter"),
    *("Reduce_scatter_block", "Scan", "Exscan"),
)
for _name in BUFFER_COLLECTIVES:
    if _name not in vars(Collectives):
        setattr(Collectives, _name, gated(MPI.Intracomm, _name))
for _name in (f"I{name.lower()}" for name in ("Barrier", *BUFFER_COLLECTIVES)):
    setattr(Collectives, _name, nonblocking(MPI.Intracomm, _name))
