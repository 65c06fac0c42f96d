"""The sizes of buffers and messages, and the two ways in which Open MPI mishandles them.

It writes an oversized message past the end of the buffer, and it counts in 32 bits.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from numbers import Integral
from typing import Any

from mpi4py import MPI

TRUNCATES = MPI.get_vendor()[0] == "MPICH"
"""Whether MPI is known to stop at the end of a buffer. If not, it begins only on one that fits."""
BLOCK = 2**30
"""More bytes than this travel as one item of a datatype made for them."""
REFUSALS = (TypeError, ValueError, KeyError, BufferError, OverflowError, MPI.Exception)
"""What mpi4py raises when it is given something that it cannot use as a buffer."""


class Snapshot:
    """Buffers for a later call, by when the user may have changed counts and freed datatypes."""

    def __init__(self) -> None:
        self._datatypes: list[MPI.Datatype] = []

    def of(self, buf: Any) -> Any:
        """Return `buf` with the same memory, and a copy of all that describes it."""
        if not isinstance(buf, list | tuple):
            return buf
        return [*buf[:1], *map(self._copy, buf[1:])]

    def _copy(self, part: Any) -> Any:
        if isinstance(part, list | tuple):
            return (list if isinstance(part, list) else tuple)(map(self._copy, part))
        if isinstance(part, MPI.Datatype):
            if not part.is_predefined:
                self._datatypes.append(part := part.Dup())
            return part
        return copy.copy(part)

    def free(self) -> None:
        while self._datatypes:
            self._datatypes.pop().Free()


def size_of(status: MPI.Status) -> int:
    """Return the bytes of the message that `status` describes, however many."""
    return status.Get_elements(MPI.BYTE)


def start_bytes(begin: Callable[..., Any], data: Any, *arguments: Any) -> Any:
    """Return `begin(data, *arguments)`, a send or receive of flat bytes, however many."""
    if len(data) <= BLOCK:
        return begin(data, *arguments)
    blocks, rest = divmod(len(data), BLOCK)
    block = MPI.BYTE.Create_contiguous(BLOCK)
    whole = MPI.Datatype.Create_struct([blocks, rest], [0, blocks * BLOCK], [block, MPI.BYTE])
    try:
        return begin([data, 1, whole.Commit()], *arguments)
    finally:  # MPI keeps them for as long as the transfer needs them
        whole.Free()
        block.Free()


def capacity(buf: Any, shares: int = 1, writing: bool = True) -> int:
    """Return the bytes of a message that fills `buf`, given in any of mpi4py's forms.

    A collective divides a buffer that has no count into `shares`, and this is for one of them.
    """
    data, *rest = buf if isinstance(buf, list | tuple) else [buf]
    memory = MPI.buffer(b"" if data is None else data)
    if writing and memory.readonly and len(memory):
        raise BufferError("cannot receive into a buffer that is read-only")
    datatype = _pop_datatype(data, rest)
    if rest and isinstance(rest[0], list | tuple):
        rest = list(rest[0])
    count, skipped, *_ = *rest, None, None
    if count is None:
        count = (len(memory) // (datatype.extent or 1) - (skipped or 0)) // shares
    return int(count * datatype.size)


def capacities(buf: Any, shares: int, typed: bool) -> list[int]:
    """Return the bytes of each share of a `v` collective's buffer, or if `typed` of a `w` one's."""
    data, *rest = buf if isinstance(buf, list | tuple) else [buf]
    datatypes = rest.pop() if typed else [_pop_datatype(data, rest)] * shares
    counts = rest[0] if rest else None
    if len(rest) == 1 and (typed or isinstance(counts, tuple)):
        counts, _displacements = rest[0]
    if counts is None and not typed:
        each, extra = divmod(len(MPI.buffer(data)) // (datatypes[0].extent or 1), shares)
        counts = [each + (share < extra) for share in range(shares)]
    elif counts is None or isinstance(counts, Integral):
        counts = [1 if counts is None else counts] * shares
    return [int(count) * datatype.size for count, datatype in zip(counts, datatypes, strict=True)]


def _pop_datatype(data: Any, rest: list[Any]) -> MPI.Datatype:
    kind = rest.pop() if rest and isinstance(rest[-1], MPI.Datatype | str) else _format(data)
    return MPI.Datatype.fromcode(kind) if isinstance(kind, str) else kind


def _format(data: Any) -> str:
    try:
        return memoryview(data).format
    except TypeError:  # None, or a tensor that offers DLPack alone
        return "B"


def too_long(size: int, buf: Any) -> MPI.Exception | None:
    """Return the error that MPI should raise if `size` bytes do not fit in `buf`."""
    if TRUNCATES or size <= (room := capacity(buf)):
        return None
    error = MPI.Exception(MPI.ERR_TRUNCATE)
    error.add_note(f"The message has {size:,} bytes, and the buffer has room for {room:,}.")
    return error
