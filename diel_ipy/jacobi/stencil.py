"""The innermost loop, written as vector instructions because no compiler finds it unaided.

It updates a few rows at once and in place. Each value is loaded once, and reaches its four
neighbours through registers. LLVM maps the vectors onto whatever the processor has.

numba's disk cache notices changes to kernel.py alone: delete __pycache__ after editing this file.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Wider vectors than the processor's own would not fit in its registers.
LANES = 8 if "+avx512f" in _FEATURES else 4


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    window = context.make_array(signature.args[0])(context, builder, arguments[0])
    stride = builder.extract_value(window.shape, 1)
    slots = cgutils.unpack_tuple(builder, arguments[1])
    rows = [builder.gep(window.data, [builder.mul(slot, stride)]) for slot in slots]
    width = arguments[2]
    index, vector = width.type, ir.VectorType(ir.DoubleType(), LANES)

    def address(row: Any, column: Any) -> Any:
        return builder.bitcast(builder.gep(row, [column]), vector.as_pointer())

    def load(row: Any, column: Any) -> Any:
        return builder.load(address(row, column), align=8)

    def lanes(low: Any, high: Any, first: int) -> Any:
        picks = ir.VectorType(ir.IntType(32), LANES)(list(range(first, first + LANES)))
        return builder.shuffle_vector(low, high, picks)

    inner = rows[1:-1]
    ends = [index(0), builder.sub(width, index(1))]
    fixed = [[builder.load(builder.gep(row, [end])) for end in ends] for row in inner]
    # Only the last lane of the vector behind is ever used, and at the start that is column 0.
    behind = [
        cgutils.alloca_once_value(
            builder, builder.insert_element(vector(None), left, index(LANES - 1))
        )
        for left, _ in fixed
    ]
    here = [cgutils.alloca_once_value(builder, load(row, index(1))) for row in inner]

    with cgutils.for_range_slice(builder, index(1), ends[1], index(LANES)) as (column, _):
        centres = [load(rows[0], column), *map(builder.load, here), load(rows[-1], column)]
        ahead = [load(row, builder.add(column, index(LANES))) for row in inner]
        for i in range(len(inner)):
            above, centre, below = centres[i : i + 3]
            total = builder.fadd(below, above)
            total = builder.fadd(total, lanes(centre, ahead[i], 1))
            total = builder.fadd(total, lanes(builder.load(behind[i]), centre, LANES - 1))
            new = builder.fmul(vector([0.25] * LANES), total)
            builder.store(new, address(rows[i], column), align=8)
            builder.store(centre, behind[i])
            builder.store(ahead[i], here[i])

    for row, values in zip(rows, fixed, strict=False):
        for end, value in zip(ends, values, strict=True):
            builder.store(value, builder.gep(row, [end]))


def _type(context: Any, window: Any, slots: Any, width: Any) -> Any:
    """relax(window, slots, width): one step of every row in `slots` but the first and the last.

    Each row's new values replace the row above it. Columns 0 and `width - 1` keep their values.
    The window needs 2 * LANES columns of padding after `width`, which is filled with rubbish.
    """
    return types.void(window, types.UniTuple(types.intp, len(slots)), types.intp), _emit


relax = intrinsic(_type)
