"""The fields that a rank shows."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.counters import Counter
from diel_ipy.executive.agreements import field_counter
from diel_ipy.executive.facts import Block, Edge
from diel_ipy.executive.messages import Captured, Decide, Offered

if TYPE_CHECKING:
    from diel_ipy.engine.seat import Seat

_HISTORY = 512
"""The most points kept of each number's curve. Past that, every other one is dropped."""
_FIRST_PIXELS = 256
_EXACT = 4096
"""A block of more values than this travels as bytes while the run is moving."""


class Field:
    def __init__(self, seat: Seat, name: str, boundaries: Mapping[str, Any]) -> None:
        if not isinstance(name, str):
            raise TypeError("show needs the field's name first, as in diel.show('heat', block)")
        self._seat, self._name, self._boundaries = seat, name, boundaries
        self._counter = Counter(self._capture)
        self._offer: tuple[Any, Any, dict[str, Any]] = (None, None, {})
        self._history: list[tuple[int, dict[str, float]]] = []
        self._note_at = self._spacing = 1
        self._dealt: Any = None
        self._outdated = 0
        """The last offer that was made before a resize."""

    @property
    def offers(self) -> int:
        return self._counter.count

    @property
    def has_block(self) -> bool:
        return (
            self._offer[0] is not None and field_counter(self._name) in self._seat.counters.by_name
        )

    def go_on_from(self, offers: int) -> None:
        """At a resize, count on from rank 0's number of offers."""
        if offers:
            self._outdated = self._counter.count = offers
            self._seat.counters.by_name[field_counter(self._name)] = self._counter

    def offer(self, block: Any, at: Any, numbers: dict[str, Any]) -> None:
        self._dealt = None
        if hasattr(block, "_shown"):
            if at is not None:
                raise ValueError("a distributed array knows its place, so show takes no at= for it")
            block, at, self._dealt = block._shown()
        self._offer = block, at, numbers
        counter = self._counter
        counter.count += 1
        if counter.count >= self._note_at:
            self._note()
        if counter.count >= counter.due:
            self._seat.counters.attend(counter)

    def block(self, pixels: int | None, extent: tuple[int, ...] = (), rough: bool = False) -> Block:
        """Return the block last offered, thinned so that the field is at most `pixels` across.

        `extent` is the field's shape, if that is known. A `rough` block has only 256 levels.
        """
        import numpy as np

        values, at, numbers = self._offer
        array = np.asarray(values)
        if array.dtype.kind not in "biufc" or array.ndim == 0:
            raise TypeError(f"field {self._name!r} needs an array of numbers, not {values!r:.60}")
        if at is not None:
            at = tuple(map(operator.index, at if np.ndim(at) else [at]))
            if len(at) > array.ndim or min(at, default=0) < 0:
                raise ValueError(f"at={at} is no place for a block of shape {array.shape}")
            at += (0,) * (array.ndim - len(at))
        strides, shape = [1] * array.ndim, self._dealt.shape if self._dealt else array.shape
        if pixels is not None:
            stacked = self._seat.size if at is None else 1
            sizes = (shape[0] * stacked, *shape[1:])
            if len(extent) == array.ndim:
                sizes = tuple(map(max, extent, shape))
            strides = [-(-n // (pixels if axis < 2 else 1)) or 1 for axis, n in enumerate(sizes)]
        thinned, limits = self._thinned(array, strides, rough)
        history: dict[str, list[tuple[float, float]]] = {}
        now = (self._counter.count, self._floats(numbers))
        noted_so_far = self._history[:: len(self._history) // 128 + 1 if rough else 1]
        for count, noted in (*noted_so_far, now) if self._seat.rank == 0 or pixels is None else ():
            for word, number in noted.items():
                history.setdefault(word, []).append((noted.get("step", count), number))
        history.pop("step", None)
        packed = self._seat.serialiser.pack(thinned)
        return Block(
            *(self._seat.rank, now[0], shape, at, packed, tuple(strides), now[1], history),
            *(self._edges(), limits),
        )

    def _thinned(self, array: Any, strides: list[int], rough: bool) -> tuple[Any, Any]:
        import numpy as np

        if self._dealt:  # the kernel weaves the ranks' elements together
            return self._dealt.thinned(array, strides), None
        thinned, limits = array[tuple(slice(None, None, n) for n in strides)], None
        if rough and thinned.size > _EXACT and thinned.dtype.kind == "f":
            thinned, limits = _levels(thinned)
        return np.ascontiguousarray(thinned), limits

    def _edges(self) -> tuple[Edge, ...]:
        from diel_ipy.engine.edges import edges_of

        return tuple(edge for held in list(self._boundaries.values()) for edge in edges_of(held))

    def _floats(self, numbers: dict[str, Any]) -> dict[str, float]:
        try:
            return {word: float(number) for word, number in numbers.items()}
        except (TypeError, ValueError):
            raise TypeError(
                f"show takes only numbers after the block, not {numbers!r:.80}"
            ) from None

    def _note(self) -> None:
        seat, count = self._seat, self._counter.count
        if count == 1:
            first = self.block(_FIRST_PIXELS)
            seat.counters.by_name[field_counter(self._name)] = self._counter
            seat.uplink.send(Offered(seat.key, self._name, first))
        self._history.append((count, self._floats(self._offer[2])))
        if len(self._history) > _HISTORY:
            del self._history[1::2]
            self._spacing *= 2
        self._note_at = count + self._spacing

    def _capture(self, decision: Decide, missed: bool) -> None:
        pixels, extent, _, frames = decision.action
        rough = pixels is not None and not self._seat.counters.paused
        missed |= self._counter.count == self._outdated
        block = None if missed else self.block(pixels, extent, rough)
        self._seat.uplink.send(Captured(self._seat.key, self._name, decision.ticket, frames, block))


def _levels(values: Any) -> tuple[Any, tuple[float, float] | None]:
    """Return `values` as bytes, with their limits; or as they are, if some are not finite."""
    low, high = float(values.min()), float(values.max())
    if values.itemsize < 4 or not (math.isfinite(low) and 1e-30 < (high - low or 1) < 1e30):
        return values, None
    scaled = values - low
    scaled *= 255 / (high - low or 1)
    scaled += 0.5
    return scaled.astype("uint8"), (low, high)
