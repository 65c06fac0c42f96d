"""A distributed array, as one rank holds it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from diel_ipy.engine.arrays.blank import Blank, refuse
from diel_ipy.engine.arrays.form import Form
from diel_ipy.engine.arrays.moves import Mover
from diel_ipy.engine.arrays.sketches import Dealt
from diel_ipy.engine.arrays.workshop import Workshop, keep
from diel_ipy.layouts.distribution import Regular
from diel_ipy.layouts.indices import Array, Box
from diel_ipy.layouts.notation import PROXY

if TYPE_CHECKING:
    from diel_ipy.engine.arrays.receiving import Reception
    from diel_ipy.transport.communicator import Intracomm


class DistributedArray:
    """Its methods are collective: all ranks of the module call them, in the same order."""

    __slots__ = (
        "__weakref__",
        "_blank",
        "_form",
        "_incoming",
        "_local",
        "_padded",
        "_shop",
        "_since",
    )

    _form: Form
    _padded: Array
    _local: Array
    _blank: bool
    """Whether a resize has left it without values."""
    _since: float
    """The rank's seconds of work when the array was last laid out or weighed."""

    def __init__(self, shop: Workshop, form: Form, padded: Array | None = None) -> None:
        self._shop = shop
        self._incoming: Reception | None = None
        """The last transfer into it, while that is under way."""
        self._hold(form, padded)
        if shop.elastic:
            shop.arrays[self] = form

    def __repr__(self) -> str:
        return f"<distributed array of {self._form}, with {self._local.shape} on this rank>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a distributed array stays in its module. Use a.local or a.gather().")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a distributed array is not all on this rank. Use a.local or a.gather().")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole."""
        return self._form.shape

    @property
    def ndim(self) -> int:
        return len(self._form.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._form.dtype

    @property
    def layout(self) -> str:
        return self._form.distribution.name

    @property
    def halo(self) -> tuple[int, ...]:
        """The depth of the halo on each axis."""
        return self._form.depths

    @property
    def indices(self) -> tuple[Array, ...]:
        """The global indices of `local`, one array for each axis."""
        return self._form.indices

    @property
    def local(self) -> Any:
        """This rank's part. Assigning to it copies the values in."""
        return self._guarded(self._local) if self._blank else self._local

    @local.setter
    def local(self, values: Any) -> None:
        if values is not self._local:
            self.local[...] = values

    @property
    def padded(self) -> Any:
        """The same memory as `local`, with the halo around it."""
        return self._guarded(self._padded) if self._blank else self._padded

    @padded.setter
    def padded(self, values: Any) -> None:
        if values is not self._padded:
            self.padded[...] = values

    def exchange(self) -> None:
        """Fill the halo, corners included, from those who own it. The outer edge stays as it is."""
        if self._blank or self._incoming:
            self._check()
        if (move := self._shop.moves.get(self._form)) is None:
            self._shop.ledger.check()
            if self._form.inner is None:
                return
            move = self._shop.halo_exchange(self._form, (self._local, self._padded))
            keep(self._shop.moves, self._form, move)
        move.run(self._local, self._padded)

    def redistribute(
        self,
        layout: str | None = None,
        *,
        halo: int | tuple[int, ...] | None = None,
        hint: Any = None,
        out: DistributedArray | None = None,
    ) -> DistributedArray:
        """Return the same values in another `layout`: in a new array, or in `out`.

        A new array has this one's `halo`, if its layout allows one. `hint` is for a help function.
        """
        if out is None:
            return self._moved("redistribute", layout, halo, hint)
        if not isinstance(out, DistributedArray) or out is self:
            raise TypeError("out must be another distributed array")
        if self._blank or self._incoming or out._incoming:
            self._check()
            out._check_idle()
        shop, source, target = self._shop, self._form, out._form
        key = (source, target, layout, halo, hint)
        try:
            move = shop.moves[key]
        except (KeyError, TypeError):
            shop.ledger.check()
            asked = target if layout is None else shop.like(source, layout, 0)
            if str(asked) != str(target) or (out.shape, out.dtype) != (self.shape, self.dtype):
                wanted = f"{self.dtype} {self.shape} as {asked.distribution.name!r}"
                raise ValueError(f"out should be {wanted}, but is {target}") from None
            if halo is not None:
                raise ValueError("out keeps its own halo, so give either halo or out") from None
            arrays = self._local, out._local
            move = shop.redistribution("redistribute", source, target, hint, arrays)
            keep(shop.moves, key, move)
        move.run(self._local, out._local)
        out._blank = False
        return out

    def gather(self) -> Array | None:
        """Return the whole array on rank 0, and None on the others."""
        whole = self._moved("gather", PROXY, 0, None)._local
        return None if self._shop.seat.rank else whole

    def swap(self, other: DistributedArray) -> None:
        """Trade contents, halos included, with an array that is laid out alike.

        Nothing is copied, and it is not collective.
        """
        if not isinstance(other, DistributedArray):
            raise TypeError(f"swap takes a distributed array, not a {type(other).__name__}")
        ours, theirs = self._form, other._form
        if ours is not theirs and (str(ours), ours.depths) != (str(theirs), theirs.depths):
            raise ValueError(
                f"cannot swap {ours} with halo {ours.depths} and {theirs} with halo {theirs.depths}"
            )
        if self._incoming or other._incoming:
            self._check_idle()
            other._check_idle()
        self._padded, other._padded = other._padded, self._padded
        self._local, other._local = other._local, self._local
        self._blank, other._blank = other._blank, self._blank

    def rebalance(
        self,
        seconds: float | None = None,
        *,
        also: Iterable[DistributedArray] = (),
        tolerance: float = 0.05,
    ) -> DistributedArray:
        """Give each rank a block in proportion to its speed, in place, and return the array.

        `seconds` is what this rank took for its block: by default its time outside waits, since the
        array was last laid out or weighed. The arrays in `also` get the same layout. Nothing moves
        if the slowest rank is within `tolerance` of the mean.
        """
        shop, old, arrays = self._shop, self._form.distribution, dict.fromkeys([self, *also])
        now = perf_counter() - shop.ledger._waited
        seconds = max(now - self._since, 0.0) if seconds is None else seconds
        if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
            raise ValueError(
                f"rebalance takes the seconds that this rank took, not {seconds!r:.60}"
            )
        if not isinstance(old, Regular) or not {"block", "weighted"} & {a.kind for a in old.axes}:
            raise ValueError(f"rebalance needs a block or weighted axis, and {old.name!r} has none")
        for array in arrays:
            if not isinstance(array, DistributedArray):
                raise TypeError(f"also takes distributed arrays, not a {type(array).__name__}")
            array._check()

        def decide(times: list[float]) -> list[str]:
            even = max(times) <= (1 + tolerance) * sum(times) / len(times)
            return ["" if even else str(old.rebalanced(times))] * len(times)

        shop.ledger.check()
        if layout := shop.mover().gate.meet("rebalance", float(seconds), decide):
            for array in arrays:
                new = shop.like(array._form, layout, None)
                array._move_to(
                    new, shop.carry(shop.mover(), "rebalance", array._form, new, array._padded)
                )
            shop.stale.seal_views()
            shop.sketcher.offer(shop.seat.module, old, self._form.distribution, self.dtype)
        self._since = perf_counter() - shop.ledger._waited
        return self

    def _hold(self, form: Form, padded: Array | None = None) -> None:
        padded = np.zeros(form.room, form.dtype) if padded is None else padded
        self._form, self._padded, self._blank = form, padded, False
        self._local = padded[form.inner] if form.inner else padded
        self._since = perf_counter() - self._shop.ledger._waited

    def _move_to(self, form: Form, padded: Array | None = None) -> None:
        """What is written to the old memory would be lost, so that is made an error."""
        self._shop.stale.add(self._local, self._padded)
        self._hold(form, padded)

    def _moved(self, call: str, layout: Any, halo: Any, hint: Any) -> DistributedArray:
        if self._blank or self._incoming:
            self._check()
        shop, halo = self._shop, tuple(halo) if type(halo) is list else halo
        key = (self._form, layout, halo, hint)
        try:
            form, move = shop.moves[key]
        except (KeyError, TypeError):
            form = move = None
        if form is None:
            shop.ledger.check()
            form = shop.like(self._form, layout, halo)
        memory = None if form.inner else shop.memory.empty(form.room, form.dtype)
        moved = DistributedArray(shop, form, memory)
        if move is None:
            move = shop.redistribution(call, self._form, form, hint, (self._local, moved._local))
            keep(shop.moves, key, (form, move))
        move.run(self._local, moved._local)
        return moved

    def _check(self) -> None:
        """Raise unless its values can be read."""
        self._check_idle()
        if self._blank:
            refuse()

    def _check_idle(self) -> None:
        if self._incoming:
            raise RuntimeError(
                f"{self._incoming.call} is still filling this array. Wait for its request first."
            )

    def _guarded(self, memory: Array) -> Any:
        def filled() -> None:
            self._blank = False

        return Blank(memory, lambda: self._blank, filled) if memory.size else memory

    # For the rest of the engine.

    def _resize(self, comm: Intracomm, old_size: int, new_size: int) -> None:
        """Follow a resize. `comm` has the old and the new ranks, each under its own number."""
        shop, form = self._shop, self._form
        if self._blank:
            refuse()
        asked = comm.bcast(str(form.asked))  # a rank that joins has missed any rebalancing
        if asked != form.asked:
            form = shop.like(form, asked, None)
        old, new = (
            shop.form(asked, form.shape, form.dtype, form.halo, n) for n in (old_size, new_size)
        )
        padded = self._padded if shop.seat.rank < old_size else np.zeros(old.room, old.dtype)
        self._move_to(new, shop.carry(Mover(comm._gate), "carry", old, new, padded))

    def _reset(self, layout: str | None) -> None:
        """Take `layout`, or else its own, for the module's new size, with no values."""
        form = self._form
        self._move_to(self._shop.form(layout or form.asked, form.shape, form.dtype, form.halo))
        self._blank = bool(self._local.size)

    def _shown(self) -> tuple[Array, tuple[int, ...], Dealt | None]:
        """Return this rank's part, where it begins, and where it lies if it is not one block."""
        if self._blank:
            refuse()
        form = self._form
        if form.in_blocks:
            return self._local, tuple(getattr(index, "start", 0) for index in form.box), None
        return self._local, (0,) * self.ndim, Dealt(form.shape, form.box)

    def _rows(self) -> Array:
        """Return a part that stacks on axis 0 with the other ranks'. It may be collective."""
        self._check()
        return self._local if self._form.in_rows else self._moved("write", "block", 0, None)._local

    def _rimmed(self) -> tuple[Array, Box]:
        """Return a view of this rank's part with the outer edge beside it, and its indices."""
        self._check()
        where, box = self._form.rimmed()
        return self._padded[where], box
