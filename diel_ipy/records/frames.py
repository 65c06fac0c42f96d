"""One step of a shown field, from all ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from diel_ipy.errors import DielError
from diel_ipy.executive.facts import Edge
from diel_ipy.executive.frames import extent, origins
from diel_ipy.executive.messages import Frame
from diel_ipy.serialise import Serialiser, packed_size

if TYPE_CHECKING:
    import numpy as np

PIXELS = 512
"""The most values along an axis that a view is sent."""


class Part(NamedTuple):
    """A rank's block: where it lies in the field, and every `strides`-th of its values."""

    rank: int
    at: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    values: np.ndarray[Any, Any]
    edges: tuple[Edge, ...] = ()
    limits: tuple[float, float] | None = None
    """If set, `values` are bytes: 256 levels between these."""
    owners: Any = None
    """If the ranks hold scattered elements, this is the whole field, and these own its `values`."""

    def meaning(self, values: Any) -> Any:
        """Return the numbers that some of the part's `values` stand for."""
        if self.limits is None:
            return values
        low, high = self.limits
        return values * ((high - low) / 255) + low

    def decoded(self) -> Part:
        return self._replace(values=self.meaning(self.values), limits=None)


def _woven(parts: list[Part]) -> Part:
    """Join parts whose `values` each come with their places in the whole."""
    import numpy as np

    first: Any = parts[0]
    shape = [-(-n // stride) for n, stride in zip(first.shape, first.strides, strict=True)]
    whole = np.zeros(shape, first.values[0].dtype)
    owners = np.zeros(shape, np.min_scalar_type(parts[-1].rank))
    for part in parts:
        values, places = part.values
        whole[np.ix_(*places)], owners[np.ix_(*places)] = values, part.rank
    return parts[0]._replace(values=whole, owners=owners)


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
        self.exact = not any(block.limits for block in frame.blocks)
        """Whether its values are the ranks' own, and not rounded to 256 levels."""
        self.whole = self.exact and all(n == 1 for block in frame.blocks for n in block.strides)
        self.ranks = len(frame.blocks)
        self.size = sum(packed_size(block.values) for block in frame.blocks)

    @property
    def parts(self) -> list[Part]:
        return [part.decoded() for part in self.coded_parts()]

    def coded_parts(self) -> list[Part]:
        """Unpacked anew each time, so that a kept frame stays small."""
        parts = []
        for block, at in zip(self._blocks, origins(self._blocks), strict=True):
            values = Serialiser().unpack(block.values)
            place = (block.rank, at, block.shape, block.strides)
            parts.append(Part(*place, values, block.edges, block.limits))
        if len({len(part.shape) for part in parts}) > 1:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise DielError(f"the blocks of field {self.name!r} do not fit together: {shapes}")
        return [_woven(parts)] if isinstance(parts[0].values, tuple) else parts

    @property
    def layout(self) -> tuple[Any, ...]:
        """Equal for two frames that differ in nothing but their values."""
        blocks = [(b.rank, b.shape, b.at, b.strides, b.limits is None) for b in self._blocks]
        return self.key, self.name, list(self.numbers), blocks

    def levels(self) -> list[tuple[int, Any, tuple[float, float]]]:
        """Return the rank, bytes and limits of each block that came as bytes."""
        unpack = Serialiser().unpack
        return [(b.rank, unpack(b.values), b.limits) for b in self._blocks if b.limits]

    @property
    def shape(self) -> tuple[int, ...]:
        return extent(self._blocks)

    def assemble(self) -> np.ndarray[Any, Any]:
        """Return the field of a `whole` frame. Where no block lies, it is NaN."""
        import numpy as np

        parts = self.parts
        dtype = np.result_type(*{part.values.dtype for part in parts})
        places = [
            tuple(slice(a, a + n) for a, n in zip(part.at, part.shape, strict=True))
            for part in parts
        ]
        covered = np.zeros(self.shape, bool)
        for place in places:
            covered[place] = True
        if covered.all():
            field = np.empty(self.shape, dtype)
        else:
            field = np.full(self.shape, np.nan, np.result_type(dtype, np.float32))
        for place, part in zip(places, parts, strict=True):
            field[place] = part.values
        return field
