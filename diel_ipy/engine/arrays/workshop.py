"""What the distributed arrays of one rank of a launch share: layouts, plans and memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from diel_ipy.engine.arrays.form import Form, layout_text
from diel_ipy.engine.arrays.memory import Memory
from diel_ipy.engine.arrays.moves import PIECE, Move, Mover
from diel_ipy.engine.arrays.sketches import Sketcher
from diel_ipy.engine.arrays.stale import Stale
from diel_ipy.engine.seat import Seat
from diel_ipy.layouts import halos
from diel_ipy.layouts.distribution import Distribution, Shape
from diel_ipy.layouts.help import Registry, check_hint
from diel_ipy.layouts.indices import Array
from diel_ipy.layouts.plans import Planner, Side

if TYPE_CHECKING:
    from diel_ipy.engine.arrays.array import DistributedArray
    from diel_ipy.transport.communicator import Intracomm

T = TypeVar("T")

KEPT = 64
"""How many forms, and how many plans, a rank keeps."""


def keep(cache: dict[Any, T], key: Any, value: T) -> T:
    if len(cache) >= KEPT:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class Workshop:
    def __init__(self, seat: Seat, comm: Callable[[], Intracomm]) -> None:
        self.seat, self.ledger, self._comm = seat, seat.ledger, comm
        self.registry, self.memory, self.sketcher = Registry(), Memory(), Sketcher(seat)
        self.stale = Stale()
        self.elastic = seat.declared.elasticity is not None
        self.arrays: WeakKeyDictionary[DistributedArray, Form] = WeakKeyDictionary()
        """Those that are alive, oldest first and as they were made, if the module can resize."""
        self.moves: dict[Any, Any] = {}
        self.receptions: dict[Any, Any] = {}
        """The plans of transfers from other modules."""
        self._forms: dict[Any, Form] = {}
        self._mover: Mover | None = None
        seat.on_resize.append(self._resized)
        seat.closers.append(self._close)

    def forget_plans(self) -> None:
        for cache in (self.moves, self.receptions, self._forms):
            cache.clear()

    def form(
        self, layout: str, shape: Shape, dtype: np.dtype[Any], halo: Any, size: int | None = None
    ) -> Form:
        size, halo = size or self.seat.size, tuple(halo) if isinstance(halo, list) else halo
        key = (repr(layout), shape, dtype, repr(halo), size)
        if (form := self._forms.get(key)) is None:
            distribution = self.registry.distribute(layout, shape, size, self.elastic)
            form = keep(self._forms, key, Form(layout, distribution, dtype, halo, self.seat.rank))
        return form

    def like(self, form: Form, layout: str, halo: Any) -> Form:
        """Return `form` in another layout. With no `halo`, its depth is kept where it can be."""
        if halo is None:
            halo = halos.kept(form.halo, self.form(layout, form.shape, form.dtype, 0).distribution)
        return self.form(layout, form.shape, form.dtype, halo)

    def mover(self) -> Mover:
        if self._mover is None:
            self._mover = Mover(self._comm()._gate)
            self._mover.moves = self.moves
        return self._mover

    def redistribution(
        self, call: str, source: Form, target: Form, hint: Any, arrays: tuple[Array, Array]
    ) -> Move:
        check_hint(hint)
        ours, theirs = source.distribution, target.distribution
        for side in (ours, theirs):
            if side.fault:
                raise ValueError(
                    f"cannot {call} from layout {ours.name!r} to layout {theirs.name!r} in module"
                    f" {self.seat.module!r}: {side.name!r} {side.fault}"
                )
        help = self.registry.help_for(ours, theirs)
        text = f"{source} to {layout_text(theirs)}" + f", with help and hint {hint!r}" * bool(help)
        sides = Side.of(ours), Side.of(theirs)
        planner = Planner(*sides, _most(source), help, hint, whole=True)
        move = self.mover().plan(call, text, planner, arrays)
        if call == "redistribute":
            self.sketcher.offer(self.seat.module, ours, theirs, source.dtype)
        return move

    def halo_exchange(self, form: Form, arrays: tuple[Array, Array]) -> Move:
        planner = Planner(Side.of(form.distribution), form.padded_side(), _most(form), apart=True)
        return self.mover().plan("exchange", f"{form} with halo {form.depths}", planner, arrays)

    def carry(self, mover: Mover, call: str, old: Form, new: Form, padded: Array) -> Array:
        """Return the padded part for `new`, with the outer edge as it was and the halo filled."""
        self.ledger.check()
        ours, theirs = old.distribution, new.distribution
        for side in (ours, theirs):
            _check_whole(side, f"from {ours.size} ranks to {theirs.size}")
        arrays = padded[old.rimmed()[0]], np.zeros(new.room, new.dtype)
        text = f"{old} with halo {old.depths}, to {layout_text(theirs)}"
        planner = Planner(old.rimmed_side(), new.padded_side(), _most(old))
        mover.plan(call, text, planner, arrays).run(*arrays)
        return arrays[1]

    def _resized(self) -> None:
        self._mover = None
        self.moves.clear()
        self.receptions.clear()

    def _close(self, failed: bool) -> None:
        self._mover = None
        self.forget_plans()
        self.memory.close()


def _check_whole(distribution: Distribution, where: str) -> None:
    if distribution.fault:
        raise ValueError(
            f"cannot carry an array {where}: layout {distribution.name!r} {distribution.fault}"
        )


def _most(form: Form) -> int:
    return max(PIECE // form.dtype.itemsize, 1)
