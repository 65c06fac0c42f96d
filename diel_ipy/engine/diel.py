"""The `diel` object: all that a module's code can ask of the run."""

from __future__ import annotations

import math
import numbers
import operator
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from diel_ipy.engine.arrays.calls import ArrayCalls
from diel_ipy.engine.datasets import Datasets
from diel_ipy.engine.fields import Field
from diel_ipy.engine.seat import Seat
from diel_ipy.engine.tuples import Tuples
from diel_ipy.errors import nearest
from diel_ipy.executive.facts import Need, Wait
from diel_ipy.executive.messages import Arrive, Declared
from diel_ipy.layouts import share
from diel_ipy.serialise.values import of_this_launch
from diel_ipy.transport.communicator import Intracomm
from diel_ipy.transport.polling import HEAVY

if TYPE_CHECKING:
    import numpy as np

# Unlike Python's own max and min, these keep a NaN whichever rank has it.
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": lambda a, b: b if b > a or b != b else a,
    "min": lambda a, b: b if b < a or b != b else a,
}
_ON_ARRAYS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_SCOPES = ("module", "group", "all")


class Diel(ArrayCalls, Datasets):
    """`rank`, `size`, `module`, `group`, `member` and `iteration` say who this rank is."""

    def __init__(self, seat: Seat, comm: Intracomm) -> None:
        self._seat, self._ledger = seat, seat.ledger
        self.rank, self.size, self.module = seat.rank, seat.size, seat.module
        self.group = seat.plan.groups[seat.key.group].name
        self.member, self.iteration = seat.key.member, seat.key.iteration
        self.is_dynamic = False
        self.settings: dict[str, Any] = {}
        self.args: list[Any] = []
        self.comm = comm
        self.tuples = Tuples(seat)
        self._fields: dict[str, Field] = {}
        self._boundaries: dict[str, Any] = {}
        self._controls: dict[str, float] = {}

    def __repr__(self) -> str:
        return f"<diel: {self.module}[{self.rank}] of {self.size}, in group {self.group!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return of_this_launch, ()

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers of this launch and rank alone, which the run's seed repeats."""
        import numpy as np

        place = (self.member, self.iteration, self._seat.key.position, self.rank)
        key = (zlib.crc32(self.group.encode()), zlib.adler32(self.group.encode()), *place)
        return np.random.default_rng(np.random.SeedSequence(self._seat.options.seed, spawn_key=key))

    def share(self, n: int) -> range:
        """Return this rank's block of `n` items. The first `n % size` ranks get one more."""
        if operator.index(n) < 0:
            raise ValueError(f"cannot share {n} items")
        return share(operator.index(n), self.size, self.rank)

    def allreduce(self, value: Any, op: str = "sum") -> Any:
        """Return, on every rank, the "sum", "max", "min" or "prod" of a number or an array."""
        if not isinstance(op, str) or op not in _ON_NUMBERS:
            raise ValueError(f"op must be 'sum', 'max', 'min' or 'prod', not {op!r}")
        if isinstance(value, float):
            value = float(value)  # NumPy's float64 is slow to pickle
        if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
            if type(value).__name__ == "bool" and op in ("sum", "prod"):
                value = int(value)
            return self.comm.combine(f"allreduce({op})", value, _ON_NUMBERS[op])
        import numpy as np

        if type(value) not in (list, tuple, np.ndarray):  # it may have a mask, or labels
            return self.comm.combine(f"allreduce({op})", value, getattr(np, _ON_ARRAYS[op]))
        array = np.ascontiguousarray(value)
        if array.dtype == bool and op in ("sum", "prod"):
            array = array.astype(int)
        call = f"allreduce({op}) of shape {array.shape}"
        if array.nbytes < HEAVY or op != "sum" or array.dtype.char not in "ilfdFD":
            return self.comm.combine(call, array, getattr(np, _ON_ARRAYS[op]))
        total, raw = np.empty_like(array), self.comm._book.raw
        self.comm._gate.through(
            f"{call} {array.dtype}", lambda: raw.Allreduce(array, total, MPI.SUM)
        )
        return total

    def barrier(self, scope: str = "module") -> None:
        """Wait for this module's ranks, all members of its "group", or "all" groups beside it."""
        if scope not in _SCOPES:
            raise ValueError(f"scope must be 'module', 'group' or 'all', not {scope!r}")
        if scope == "module":
            return self.comm.Barrier()
        seat, ticket = self._seat, self._seat.uplink.new_ticket()
        seat.ledger.check()
        seat.uplink.send(Arrive(seat.key, ticket, scope))
        wait = Wait(f"barrier({scope!r})", (Need("reply", number=ticket),), collective=True)
        seat.ledger.until(lambda: seat.uplink.reply(ticket), lambda: wait)

    def steps(self, n: int | None = None, carry: Iterable[Any] = ()) -> Iterator[int]:
        """Count from 0, to `n` or for ever. Between two steps the run can be paused.

        `carry` names the state that follows a resize, and has no effect at a fixed size.
        """
        counters, counter = self._seat.counters, self._seat.counters.steps
        counters.loops += 1
        try:
            for step in count() if n is None else range(n):
                counter.count += 1
                if counter.count >= counter.due:
                    counters.attend(counter)
                yield step
        finally:
            counters.loops -= 1

    def control(self, name: str, default: float, low: float, high: float) -> float:
        """Return the value of a slider, which `run.set(name, value)` also moves.

        Call it in each step: the value changes between two `steps()`, on all ranks at the same
        one. If `default`, `low` and `high` are all integers, so is the value.
        """
        if type(name) is not str or name not in self._controls:
            self._declare_control(name, default, low, high)
        return self._seat.counters.dials.controls.get(name, self._controls[name])

    def show(self, name: str, block: Any, /, *, at: Any = None, **numbers: float) -> None:
        """Offer this rank's part of a field to the live view, with `numbers` to plot beside it.

        Blocks stack on axis 0, unless `at` gives the indices of this one's first value.
        """
        if type(name) is not str or (field := self._fields.get(name)) is None:
            field = self._fields[name] = Field(self._seat, name, self._boundaries)
        field.offer(block, at, numbers)

    def boundary(self, name: str) -> Any:
        """Return this rank's hold on a declared boundary: a `Chain`, or else a `Boundary`."""
        if name not in self._boundaries:
            from diel_ipy.engine.boundary import Boundary
            from diel_ipy.engine.chain import Chain

            if name not in (own := self._boundary_names()):
                declared = name in self._seat.plan.boundaries
                hint = f"\nDeclare it, as with: %diel boundary {name} --chain {self.module}"
                raise LookupError(
                    f"module {self.module!r} has no access to boundary {name!r}."
                    if declared
                    else f"there is no boundary {name!r}.{nearest(name, own) or hint}"
                )
            planned = self._seat.plan.boundaries[name]
            kind = Chain if planned.declared.chain else Boundary
            self._boundaries[name] = kind(self._seat, planned)
        return self._boundaries[name]

    def send(self, to: str | None = None) -> None:
        """Send on every boundary that this rank can access."""
        for boundary in self._shared_with(to):
            boundary.send(to)

    def recv(self, source: str | None = None) -> None:
        """Receive on every boundary that this rank can access."""
        for receipt in [boundary.begin("recv", source) for boundary in self._shared_with(source)]:
            receipt.wait()

    def move(self, peer: str | None = None) -> None:
        self.send(peer)
        self.recv(peer)

    def _declare_control(self, name: str, default: float, low: float, high: float) -> None:
        given: tuple[Any, ...] = (default, low, high)
        if not isinstance(name, str) or not all(isinstance(n, numbers.Real) for n in given):
            raise TypeError("a control has a name and 3 numbers: diel.control('heat', 50, 0, 100)")
        if not -math.inf < low <= default <= high < math.inf or low == high:
            raise ValueError(
                f"control {name!r} needs a default from low to high, which are finite and differ,"
                f" but has default={default}, low={low} and high={high}"
            )
        whole = all(isinstance(number, numbers.Integral) for number in given)
        default, low, high = map(int if whole else float, given)
        self._controls[name] = default
        self._seat.uplink.send(Declared(self._seat.key, str(name), default, low, high, whole))

    def _boundary_names(self) -> list[str]:
        planned = self._seat.plan.boundaries
        return [name for name in planned if self.module in planned[name].declared.modules]

    def _shared_with(self, peer: str | None) -> list[Any]:
        boundaries = [self.boundary(name) for name in self._boundary_names()]
        if peer is None:
            return boundaries
        modules = {name for b in boundaries for name in b._planned.declared.modules}
        if (module := peer.partition("[")[0]) not in modules:
            raise ValueError(
                f"{self.module!r} shares no boundary with {module!r}.{nearest(module, modules)}"
            )
        return [boundary for boundary in boundaries if boundary.reaches(peer)]
