"""The fields that a rank shows."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.counters import Counter
from diel_ipy.executive.facts import Block
from diel_ipy.executive.messages import Captured, Decide, Offered
from diel_ipy.executive.steering import field_counter

if TYPE_CHECKING:
    from diel_ipy.engine.seat import Seat

_HISTORY = 512
"""The most points kept of each number's curve. Past that, every other one is dropped."""
_FIRST_PIXELS = 256


class Field:
    def __init__(self, seat: Seat, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError("show needs the field's name first, as in diel.show('heat', block)")
        self._seat, self._name = seat, name
        self._counter = Counter(self._capture)
        self._offer: tuple[Any, Any, dict[str, Any]] = (None, None, {})
        self._history: list[tuple[int, dict[str, float]]] = []
        self._note_at = self._spacing = 1

    def offer(self, block: Any, at: Any, numbers: dict[str, Any]) -> None:
        self._offer = block, at, numbers
        counter = self._counter
        counter.count += 1
        if counter.count >= self._note_at:
            self._note()
        if counter.count >= counter.due:
            self._seat.counters.attend(counter)

    def block(self, pixels: int | None) -> Block:
        """Return the block last offered, thinned so that the field is about `pixels` across."""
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
        strides = [1] * array.ndim
        if pixels is not None:
            stacked = self._seat.size if at is None else 1
            sizes = (len(array) * stacked, *array.shape[1:])
            strides = [max(1, n // (pixels if axis < 2 else 2)) for axis, n in enumerate(sizes)]
        thinned = np.ascontiguousarray(array[tuple(slice(None, None, n) for n in strides)])
        history: dict[str, list[tuple[float, float]]] = {}
        now = (self._counter.count, self._floats(numbers))
        for count, noted in (*self._history, now) if self._seat.rank == 0 or pixels is None else ():
            for word, number in noted.items():
                history.setdefault(word, []).append((noted.get("step", count), number))
        history.pop("step", None)
        packed = self._seat.serialiser.pack(thinned)
        return Block(
            self._seat.rank, now[0], array.shape, at, packed, tuple(strides), now[1], history
        )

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
        block = None if missed else self.block(decision.action[2])
        self._seat.uplink.send(Captured(self._seat.key, decision.ticket, block))
