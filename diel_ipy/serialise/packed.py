"""A value in transit: a pickle, and the large buffers that travel beside it."""

from __future__ import annotations

from pickle import PickleBuffer
from typing import Any, SupportsIndex

LARGE = 64 * 1024
"""From this many bytes, a buffer travels beside a pickle and is not copied into it."""


class Blob:
    """Bytes that stay out of band when a message that holds them is pickled."""

    __slots__ = ("view",)

    def __init__(self, data: Any) -> None:
        self.view = memoryview(data)

    def __len__(self) -> int:
        return self.view.nbytes

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Blob, (PickleBuffer(self.view),)


Packed = tuple[bytes | Blob, ...]
"""The pickle, then its buffers. Only a `Serialiser` looks inside."""


def packed_size(packed: Packed) -> int:
    return sum(map(len, packed))
