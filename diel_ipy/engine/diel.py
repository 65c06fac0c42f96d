"""The `diel` object: all that a module's code can ask of the run."""

from __future__ import annotations

import math
import numbers
import operator
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.arrays.calls import ArrayCalls
from diel_ipy.engine.datasets import Datasets
from diel_ipy.engine.fields import Field
from diel_ipy.engine.resizer import ResizeHints, Resizer
from diel_ipy.engine.seat import Seat
from diel_ipy.engine.steps import Steps
from diel_ipy.engine.tuples import Tuples
from diel_ipy.errors import nearest
from diel_ipy.executive.facts import Change, Need, Wait
from diel_ipy.executive.messages import Arrive, Declared
from diel_ipy.layouts import share
from diel_ipy.serialise.values import of_this_launch
from diel_ipy.transport.communicator import Intracomm
from diel_ipy.transport.reductions import allreduce

if TYPE_CHECKING:
    import numpy as np

_SCOPES = ("module", "group", "all")


class Diel(Steps, ArrayCalls, Datasets):
    """`rank`, `size`, `module`, `group`, `member` and `iteration` say who this rank is."""

    def __init__(self, seat: Seat, comm: Intracomm, change: Change | None) -> None:
        self._seat, self._ledger = seat, seat.ledger
        self.rank, self.size, self.module = seat.rank, seat.size, seat.module
        self.group = seat.plan.groups[seat.key.group].name
        self.member, self.iteration = seat.key.member, seat.key.iteration
        self.is_dynamic = change is not None
        self._joined = change.epoch if change else 0
        self.settings: dict[str, Any] = {}
        self.args: list[Any] = []
        self.comm = comm
        self.tuples = Tuples(seat)
        self._fields: dict[str, Field] = {}
        self._boundaries: dict[str, Any] = {}
        self._controls: dict[str, float] = {}
        if seat.declared.elasticity:
            self._layouts: dict[Any, str] = {}
            self._resizer = Resizer(seat, comm, change)

    def __repr__(self) -> str:
        return f"<diel: {self.module}[{self.rank}] of {self.size}, in group {self.group!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return of_this_launch, ()

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers of this launch and rank alone, which the run's seed repeats."""
        import numpy as np

        place = [self.member, self.iteration, self._seat.key.position, self.rank]
        place += [self._joined] * self.is_dynamic  # or it would repeat a retired rank's
        key = (zlib.crc32(self.group.encode()), zlib.adler32(self.group.encode()), *place)
        return np.random.default_rng(np.random.SeedSequence(self._seat.options.seed, spawn_key=key))

    def share(self, n: int) -> range:
        """Return this rank's block of `n` items. The first `n % size` ranks get one more."""
        if operator.index(n) < 0:
            raise ValueError(f"cannot share {n} items")
        return share(operator.index(n), self.size, self.rank)

    def allreduce(self, value: Any, op: str = "sum") -> Any:
        """Return, on every rank, the "sum", "max", "min" or "prod" of a number or an array."""
        return allreduce(self.comm, value, op)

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
            if self._resizer and self._resizer.joining:
                return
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
            if self._resizer and not planned.declared.chain:
                from diel_ipy.engine.arrays.boundary import ElasticBoundary

                self._boundaries[name] = ElasticBoundary(self._seat, planned, self.is_dynamic)
            else:
                kind = Chain if planned.declared.chain else Boundary
                self._boundaries[name] = kind(self._seat, planned)
            if len(self._boundaries) == 1:
                from diel_ipy.engine.samples import Samples

                Samples(self._seat, self._boundaries, self._fields)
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
        """Send, and then receive, on every boundary that this rank can access."""
        self.send(peer)
        self.recv(peer)

    def _move(self, carried: list[Any], hints: ResizeHints) -> None:
        seat, comm = self._seat, hints.comm
        kinds = ["dict" if isinstance(item, dict) else "array" for item in carried]
        dicts = [item for item in carried if isinstance(item, dict)]
        shown = {name: field.offers for name, field in self._fields.items()}
        # A rank that joins has missed any rebalancing, also of the arrays that are not carried.
        layouts = {key: str(a._form.asked) for key, a in self._arrays_besides(carried).items()}
        told = None if seat.rank else (kinds, dicts, shown, layouts)
        theirs, contents, shown, self._layouts = comm.bcast(told)
        if kinds != theirs:
            raise ValueError(f"rank 0 carries {theirs}, but rank {seat.rank} carries {kinds}")
        for mine, first in zip(dicts, contents, strict=True) if seat.rank else ():
            mine.clear()
            mine.update(first)
        for name in shown.keys() - self._fields.keys():
            self._fields[name] = Field(seat, name, self._boundaries)
        for name, field in self._fields.items():
            field.go_on_from(shown.get(name, 0))
        for held in (*self._vectors(), *carried):
            if not isinstance(held, dict):
                held._resize(comm, hints.old_size, hints.new_size)
        if seat.declared.outputs:
            self._pass_on_drafts(comm, hints.new_size)

    def _vectors(self) -> list[Any]:
        """Return the boundaries that are not chains, whose values are divided among the ranks."""
        planned = self._seat.plan.boundaries
        return [self.boundary(n) for n in self._boundary_names() if not planned[n].declared.chain]

    def _resized(self, carried: list[Any]) -> None:
        self.size = self._seat.size
        for key, array in self._arrays_besides(carried).items():
            array._reset(self._layouts.get(key))
        if "_workshop" in vars(self):
            self._workshop.stale.seal_views()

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
