"""One step of a shown field, from all ranks."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from diel_ipy.errors import DielError
from diel_ipy.executive.messages import Frame
from diel_ipy.serialise import Serialiser

if TYPE_CHECKING:
    import numpy as np


class Part(NamedTuple):
    """A rank's block: where it lies in the field, and every `strides`-th of its values."""

    rank: int
    at: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    values: np.ndarray[Any, Any]


class FieldFrame:
    def __init__(self, frame: Frame) -> None:
        self.key, self.name, self.final, self._blocks = (
            frame.key,
            frame.field,
            frame.final,
            frame.blocks,
        )
        first = frame.blocks[0]
        self.numbers = {word: value for word, value in first.numbers.items() if word != "step"}
        self.history = first.history
        self.step = first.numbers.get("step", first.offer)
        """The `step` given to `show`, or else how many times it has been called."""
        self.whole = all(stride == 1 for block in frame.blocks for stride in block.strides)

    @cached_property
    def parts(self) -> list[Part]:
        parts, row = [], 0
        for block in self._blocks:
            at = block.at or (row, *[0] * (len(block.shape) - 1))
            row = at[0] + block.shape[0]
            values = Serialiser().unpack(block.values)
            parts.append(Part(block.rank, at, block.shape, block.strides, values))
        if len({len(part.shape) for part in parts}) > 1:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise DielError(f"the blocks of field {self.name!r} do not fit together: {shapes}")
        return parts

    @property
    def shape(self) -> tuple[int, ...]:
        ends = ([a + n for a, n in zip(p.at, p.shape, strict=True)] for p in self.parts)
        return tuple(map(max, zip(*ends, strict=True)))

    def assemble(self) -> np.ndarray[Any, Any]:
        """Return the field of a `whole` frame. Where no block lies, it is NaN."""
        import numpy as np

        dtype = np.result_type(*{part.values.dtype for part in self.parts})
        places = [
            tuple(slice(a, a + n) for a, n in zip(part.at, part.shape, strict=True))
            for part in self.parts
        ]
        covered = np.zeros(self.shape, bool)
        for place in places:
            covered[place] = True
        if covered.all():
            field = np.empty(self.shape, dtype)
        else:
            field = np.full(self.shape, np.nan, np.result_type(dtype, np.float32))
        for place, part in zip(places, self.parts, strict=True):
            field[place] = part.values
        return field
