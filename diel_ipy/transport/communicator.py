"""A module's communicator, and those that it derives: mpi4py's, but counted and cancellable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from mpi4py import MPI

from diel_ipy.serialise.values import of_this_launch
from diel_ipy.transport.book import Book
from diel_ipy.transport.collectives import BUFFER_COLLECTIVES, Collectives, gated, nonblocking
from diel_ipy.transport.gate import Gate
from diel_ipy.transport.handles import point_at
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.nonblocking import Line
from diel_ipy.transport.point_to_point import PointToPoint
from diel_ipy.transport.requests import Request

_SUBGROUP_TAG = 2


class Aborted(BaseException):
    """The user called `Abort`."""


class Watched(PointToPoint, Collectives):
    """What all our communicators add to mpi4py's. `_book.raw` is mpi4py's own for the same one."""

    def open(self, ledger: Ledger, book: Book, gate: Any = None) -> None:
        """Stand for `book.raw`. All its ranks must call this together.

        `gate` is a communicator of the same ranks for the gate, which stays the caller's.
        """
        point_at(self, book.raw)
        self._owns_gate = gate is None
        shadow = Book(
            f"{book.name} gate", gate or book.raw.Dup(), book.module, book.ranks, book.workers
        )
        shadow.internal = True
        ledger.books[book.name], ledger.books[shadow.name] = book, shadow
        self._ledger, self._book = ledger, book
        self._gate = Gate(ledger, shadow, range(len(book.ranks)))
        self._line = Line(ledger, book, shadow.raw)
        self._children: dict[tuple[int, ...], int] = defaultdict(int)
        self._levels: tuple[Any, ...] = ()
        ledger.at_close[self._release] = None

    @property
    def node(self) -> Any:
        """The ranks on this host. The first use of this or `leaders` is collective."""
        return self._two_levels()[0]

    @property
    def leaders(self) -> Any:
        """The first rank of each host; `MPI.COMM_NULL` on the others."""
        return self._two_levels()[1]

    def _two_levels(self) -> tuple[Any, ...]:
        if not self._levels:
            me: Any = self
            node = me.Split_type(MPI.COMM_TYPE_SHARED, me.rank)
            self._levels = node, me.Split(MPI.UNDEFINED if node.rank else 0, me.rank)
        return self._levels

    def _release(self) -> None:
        self._gate.dissolve()
        self._ledger.at_close.pop(self._release, None)
        for book, owned in ((self._book, True), (self._gate._book, self._owns_gate)):
            self._ledger.retire(book)
            if owned:
                book.raw.Free()
        point_at(self, MPI.COMM_NULL)

    def _adopt(self, raw: Any) -> Any:
        if raw == MPI.COMM_NULL:
            return raw
        parent = self._book
        ours, theirs = raw.Get_group(), parent.raw.Get_group()
        members = tuple(ours.Translate_ranks(None, theirs))
        ours.Free()
        theirs.Free()
        self._children[members] += 1
        name = f"{parent.name}/{hash(members)}.{self._children[members]}"  # alike on all members
        ranks, workers = [parent.ranks[m] for m in members], [parent.workers[m] for m in members]
        child = _STAND_INS[type(raw)]()
        child.open(self._ledger, Book(name, raw, parent.module, ranks, workers))
        return child

    def Create_group(self, group: MPI.Group, tag: int = 0) -> Any:
        if group.rank == MPI.UNDEFINED:
            return MPI.COMM_NULL
        whole = self._book.raw.Get_group()
        members = group.Translate_ranks(None, whole)
        whole.Free()
        gate = Gate(self._ledger, self._gate._book, members, _SUBGROUP_TAG)
        raw = gate.through("Create_group", partial(self._book.raw.Create_group, group, tag))
        gate.dissolve()
        return self._adopt(raw)

    def Idup(self, info: MPI.Info | None = None) -> tuple[Any, Request]:
        """Unlike mpi4py's, this waits for the other ranks."""
        raw = self._gate.through("Idup", partial(self._book.raw.Dup, info))
        return self._adopt(raw), Request()

    def Free(self) -> None:
        """Free it now if nothing is left on it, and else when the launch has been drained."""
        book, ledger = self._book, self._ledger
        if "/" not in book.name:
            raise ValueError("a module's own communicator cannot be freed")
        ledger.settle()
        balance = sum(book.sent.values()) - sum(book.received.values())
        busy = bool(ledger.pending or ledger.unposted or ledger.uncounted)

        def is_clean(all_: list[tuple[int, bool]]) -> list[bool]:
            clean = not sum(count for count, _ in all_) and not any(busy for _, busy in all_)
            return [clean] * len(all_)

        if self._gate.meet("Free", (balance, busy), is_clean):
            self._release()
        point_at(self, MPI.COMM_NULL)

    Disconnect = Free

    def free(self) -> None:
        if self and "/" in self._book.name:
            self.Free()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        raise Aborted(f"the module called Abort({errorcode})")

    def _note_uncounted(self, call: str) -> None:
        self._ledger.uncounted = f"the module used {call}, whose traffic is not counted"

    def hand_to_c(self) -> None:
        self._ledger.uncounted = (
            "compiled code had the communicator, and its traffic is not counted"
        )

    @property
    def handle(self) -> int:
        self.hand_to_c()
        return int(self._book.raw.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled class may have one among its globals. A derived one cannot travel."""
        return (type(None), ()) if "/" in self._book.name else (of_this_launch, ("comm",))

    def __copy__(self) -> Watched:
        return self

    def __deepcopy__(self, memo: Any) -> Watched:
        return self


class Topology(Watched):
    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        return self.neighbor_alltoall([sendobj] * self._book.raw.outdegree)

    def neighbor_alltoall(self, sendobj: Any) -> list[Any]:
        parts = [self._ledger.serialiser.dumps(item) for item in sendobj]
        native = partial(self._book.raw.neighbor_alltoall, parts)
        received = self._gate.through("neighbor_alltoall", native)
        return [part and self._ledger.serialiser.loads(part) for part in received]


class Intracomm(Watched, MPI.Intracomm):  # type: ignore[misc, override]
    pass


class Cartcomm(Topology, MPI.Cartcomm):  # type: ignore[misc, override]
    pass


class Graphcomm(Topology, MPI.Graphcomm):  # type: ignore[misc, override]
    pass


class Distgraphcomm(Topology, MPI.Distgraphcomm):  # type: ignore[misc, override]
    pass


_STAND_INS: dict[type, type[Watched]] = {
    kind.__bases__[1]: kind for kind in (Intracomm, Cartcomm, Graphcomm, Distgraphcomm)
}


def _deriving(owner: Any, name: str) -> Callable[..., Any]:
    derive = gated(owner, name)
    return lambda self, *arguments, **keywords: self._adopt(derive(self, *arguments, **keywords))


def _uncounted(name: str) -> Callable[..., Any]:
    def method(self: Watched, *arguments: Any, **keywords: Any) -> Any:
        self._note_uncounted(name)
        return getattr(self._book.raw, name)(*arguments, **keywords)

    return method


def _persistent(owner: Any, name: str) -> Callable[..., Any]:
    """Making one is itself collective, so its buffers can be compared then."""
    make = gated(owner, name)

    def method(self: Watched, *arguments: Any, **keywords: Any) -> Any:
        self._note_uncounted(name)
        request = make(self, *arguments, **keywords)
        self._ledger.keep((arguments, keywords))  # mpi4py's request of a reduction does not
        return request

    return method


for _name in (
    *("Dup", "Dup_with_info", "Clone", "Split", "Split_type", "Create", "Create_cart"),
    *("Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent"),
):
    setattr(Watched, _name, _deriving(MPI.Intracomm, _name))
setattr(Cartcomm, "Sub", _deriving(MPI.Cartcomm, "Sub"))  # noqa: B010
for _name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"):
    setattr(Topology, f"Neighbor_{_name}", gated(MPI.Topocomm, f"Neighbor_{_name}"))
    setattr(Topology, f"Ineighbor_{_name}", nonblocking(MPI.Topocomm, f"Ineighbor_{_name}"))
    setattr(Topology, f"Neighbor_{_name}_init", _persistent(MPI.Topocomm, f"Neighbor_{_name}_init"))
for _name in ("Barrier", *BUFFER_COLLECTIVES):
    setattr(Watched, f"{_name}_init", _persistent(MPI.Intracomm, f"{_name}_init"))
for _name in (
    *("Psend_init", "Precv_init", "Isendrecv", "Isendrecv_replace"),
    *("Create_intercomm", "Spawn", "py2f"),
):
    setattr(Watched, _name, _uncounted(_name))
