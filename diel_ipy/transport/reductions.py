"""`diel.allreduce`: sums, products and extremes of numbers and arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from mpi4py import MPI

from diel_ipy.transport.claims import NOTHING
from diel_ipy.transport.collectives import Collectives
from diel_ipy.transport.polling import HEAVY

# Unlike Python's own max and min, these keep a NaN whichever rank has it.
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": lambda a, b: b if b > a or b != b else a,
    "min": lambda a, b: b if b < a or b != b else a,
}
_ON_ARRAYS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def allreduce(comm: Collectives, value: Any, op: str) -> Any:
    if not isinstance(op, str) or op not in _ON_NUMBERS:
        raise ValueError(f"op must be 'sum', 'max', 'min' or 'prod', not {op!r}")
    if isinstance(value, float):  # NumPy's float64 is one too, and slow to pickle
        return comm.combine(f"allreduce({op})", float(value), _ON_NUMBERS[op])
    if not isinstance(value, (list, tuple)) and not getattr(value, "ndim", 0):
        if type(value).__name__ == "bool" and op in ("sum", "prod"):
            value = int(value)
        return comm.combine(f"allreduce({op})", value, _ON_NUMBERS[op])
    return _of_arrays(comm, value, op)


def _of_arrays(comm: Collectives, value: Any, op: str) -> Any:
    import numpy as np

    ufunc = getattr(np, _ON_ARRAYS[op])
    if type(value) not in (list, tuple, np.ndarray):  # it may have a mask, or labels
        return comm.combine(f"allreduce({op})", value, ufunc)
    array = np.ascontiguousarray(value)
    if array.dtype.kind == "b" and op in ("sum", "prod"):
        array = array.astype(int)
    call = f"allreduce({op}) of shape {array.shape}"
    if array.size >= HEAVY // 8:  # not its bytes, which may differ from rank to rank
        dtype = np.result_type(*comm._gate.meet(call, array.dtype.str, _to_all))
        if (native := _native_op(op, dtype.char)) is not None:
            mine, total = array.astype(dtype, copy=False), np.empty(array.shape, dtype)
            comm._gate.through(call, comm._book.raw.Allreduce, NOTHING, mine, total, native)
            return total

    # An array takes several times as long to pickle as its bytes do.
    def flat(array: Any) -> Any:
        return (array.dtype.str, array.tobytes()) if array.dtype.kind in "biufc" else array

    def shaped(part: Any) -> Any:
        return np.ndarray(array.shape, part[0], part[1]) if type(part) is tuple else part

    def combine(parts: list[Any]) -> list[Any]:
        return [flat(reduce(ufunc, map(shaped, parts)))] * len(parts)

    return shaped(comm._gate.meet(call, flat(array), combine)).copy()


def _to_all(values: list[Any]) -> list[Any]:
    return [sorted(set(values))] * len(values)


def _native_op(op: str, code: str) -> MPI.Op | None:
    """Return MPI's operation for this type code, unless there is none or it would lose a NaN."""
    if op in ("sum", "prod") and code in "ilfdFD":
        return MPI.SUM if op == "sum" else MPI.PROD
    return {"max": MPI.MAX, "min": MPI.MIN}[op] if code in "il" else None
