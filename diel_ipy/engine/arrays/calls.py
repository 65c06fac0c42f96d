"""The calls on `diel` that make and move distributed arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.interrupt import call_user
from diel_ipy.engine.seat import Seat

if TYPE_CHECKING:
    from diel_ipy.engine.arrays.array import DistributedArray
    from diel_ipy.engine.arrays.receiving import Reception
    from diel_ipy.engine.arrays.sending import Sent
    from diel_ipy.engine.arrays.transfers import Transfers
    from diel_ipy.engine.arrays.workshop import Workshop
    from diel_ipy.layouts.distribution import Owner
    from diel_ipy.layouts.help import Help
    from diel_ipy.transport.communicator import Intracomm


class ArrayCalls:
    _seat: Seat
    comm: Intracomm

    def array(
        self,
        shape: Any,
        layout: str = "block",
        dtype: Any = "float64",
        halo: int | tuple[int, ...] = 0,
    ) -> DistributedArray:
        """Return an array of zeros that is spread over the module's ranks. It is not collective."""
        from diel_ipy.engine.arrays.array import DistributedArray
        from diel_ipy.engine.arrays.form import checked_dtype, checked_shape

        shop = self._workshop
        return DistributedArray(
            shop, shop.form(layout, checked_shape(shape), checked_dtype(dtype), halo)
        )

    def send_array(
        self, array: DistributedArray, to: str, *, hint: Any = None, limit: int | None = None
    ) -> Sent:
        """Send `array`, as it is now, to a module. All ranks call it, or for a proxy rank 0.

        It waits only while this worker holds `limit` bytes (1 GiB) that are not yet received.
        """
        return self._transfers.send(array, to, hint, limit)

    def recv_array(
        self, array: DistributedArray, source: str, *, hint: Any = None
    ) -> Reception | Sent:
        """Begin to fill `array` with the next one that a module sends, whatever its layout there.

        All ranks call it, or for a proxy rank 0. The request has `test()` and `wait()`.
        """
        return self._transfers.receive(array, source, hint)

    def register_layout(self, name: str, indices: Owner) -> None:
        """Add a layout. `indices(shape, size, rank)` gives what that rank owns along each axis.

        It may be asked about any rank, and must give the same answers on all of them.
        """
        self._workshop.registry.add_layout(name, _interruptible(indices, "(shape, size, rank)"))
        self._workshop.forget_plans()

    def register_help(self, source: str, target: str, function: Help) -> None:
        """Say how to move from one layout to another, on all ranks of the module that receives.

        `function(source, target, hint)` is asked about two ranks' parts, once for each plan. It
        returns a `dl.Relation`, a `dl.Assembly`, or None to leave them to the built-in help.
        """
        function = _interruptible(function, "(source, target, hint)")
        self._workshop.registry.add_help(source, target, function)
        self._workshop.forget_plans()

    @cached_property
    def _workshop(self) -> Workshop:
        from diel_ipy.engine.arrays.workshop import Workshop

        return Workshop(self._seat, lambda: self.comm)

    @cached_property
    def _transfers(self) -> Transfers:
        from diel_ipy.engine.arrays.transfers import Transfers

        return Transfers(self._workshop)

    def _arrays_besides(self, carried: list[Any]) -> dict[Any, DistributedArray]:
        """Return those that a resize resets, under keys that are the same on a rank that joins."""
        found, alike, moved = {}, Counter[Any](), set(map(id, carried))
        for array, form in list(self._workshop.arrays.items()) if "_workshop" in vars(self) else ():
            if id(array) not in moved:
                alike[made := (str(form.asked), form.shape, str(form.dtype), form.depths)] += 1
                found[made, alike[made]] = array
        return found


def _interruptible(function: Any, parameters: str) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"the last argument is a function of {parameters}, not {function!r:.60}")
    return partial(call_user, function)
