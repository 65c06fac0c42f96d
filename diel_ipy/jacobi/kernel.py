"""Several Jacobi steps over one tile, in one trip through memory. Only the ranks import this.

The rows of a tile flow through a small window that stays in the cache. A band of rows enters, and
is taken through every step before the next band is read; each step trails the one before by a row,
because it needs the row below. A row's new values overwrite the old values of the row above, which
nothing needs any more. So row `i` after `s` steps lies in slot `i - s` of the window.

Indices in loops over columns are unsigned: numba's wrapping of negative ones stops vectorising.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import uint64
from numpy.typing import NDArray

from diel_ipy.jacobi.stencil import LANES, relax

Floats = NDArray[np.float64]
Tile = tuple[int, int, int, int]
Kernel = Callable[[Floats, Floats, Tile, int, Floats, Floats], None]
Function = TypeVar("Function", bound=Callable[..., Any])

BAND = 8  # rows that enter the window together
LINE = 8  # doubles in a cache line

_GRID = numba.float64[:, ::1]
_SIGNATURE = numba.void(
    _GRID, _GRID, numba.types.UniTuple(numba.intp, 4), numba.intp, numba.float64[::1], _GRID
)
# Without the runtime, arrays are passed with no reference counting.
_OPTIONS = {"nogil": True, "_nrt": False}


def _inner(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def new_window(columns: int, steps: int) -> Floats:
    """Working memory for tiles of up to `columns` columns and passes of up to `steps` steps."""
    slots = 2 * steps + BAND + 2
    # An odd number of lines to a row spreads the rows over all the sets of the cache.
    stride = ((columns + 2 * steps + 2 * LANES) // LINE + 1 | 1) * LINE
    memory = np.zeros(slots * stride + LINE)
    # Column 1 is the first that is computed, so it is the one that starts a line.
    start = -(memory.ctypes.data // memory.itemsize + 1) % LINE
    return memory[start : start + slots * stride].reshape(slots, stride)


@_inner
def _copy(source: Floats, start: int, target: Floats, at: int, count: int) -> None:
    for j in range(uint64(count)):
        target[uint64(at) + j] = source[uint64(start) + j]


@_inner
def _after(slot: int, count: int, slots: int) -> int:
    """The window is a ring. A comparison is much cheaper than a remainder."""
    return slot + count if slot + count < slots else slot + count - slots


@_inner
def _largest_change(new: Floats, old: Floats, start: int, stop: int) -> float:
    # A maximum of floats does not vectorise. Those without a sign are ordered as their bits are.
    bits = np.int64(0)
    for j in range(uint64(start), uint64(stop)):
        bits = max(bits, np.float64(abs(new[j] - old[j])).view(np.int64))
    return float(np.int64(bits).view(np.float64))


def _advance(
    source: Floats,
    target: Floats,
    tile: Tile,
    steps: int,
    changes: Floats,
    window: Floats,
) -> None:
    """Write `target[top:bottom, left:right]` as it is `steps` steps after `source`.

    The rim of `source` is fixed. `changes` is raised to the tile's largest change in each of the
    last `len(changes)` steps. No index is checked: the tile must lie inside the rim, and `window`
    must come from `new_window`.
    """
    top, bottom, left, right = tile
    rows, columns = source.shape
    slots = len(window)
    # The tile depends on `steps` more points each way. The outermost of them are held fixed, which
    # is right for the rim, and elsewhere makes an error that has no time to reach the tile.
    first, last = max(top - steps, 0), min(bottom + steps, rows)
    origin = max(left - steps, 0)
    width = min(right + steps, columns) - origin
    unmeasured = steps - len(changes)

    for front in range(first, bottom + steps, BAND):
        for i in range(front, min(front + BAND, last)):
            _copy(source[i], origin, window[(i + steps) % slots], 0, width)

        for step in range(1, steps + 1):
            margin = steps - step
            i = max(front - step, top - margin, 0)
            stop = min(front - step + BAND, bottom + margin, rows)
            plain = step <= unmeasured and step < steps
            a = (i + margin) % slots  # the slot of the row above row i; b to f follow it
            while i < stop:
                b, c = _after(a, 1, slots), _after(a, 2, slots)
                if plain and i > 0 and i + 4 <= min(stop, rows - 1):
                    d, e, f = _after(a, 3, slots), _after(a, 4, slots), _after(a, 5, slots)
                    relax(window, (a, b, c, d, e, f), width)
                    i, a = i + 4, e
                    continue
                # One row at a time leaves its old values in place, to be compared with the new.
                new, old = window[a], window[b]
                if i == 0 or i == rows - 1:
                    _copy(old, 0, new, 0, width)
                else:
                    relax(window, (a, b, c), width)
                if step > unmeasured and top <= i < bottom:
                    change = _largest_change(new, old, left - origin, right - origin)
                    changes[step - unmeasured - 1] = max(changes[step - unmeasured - 1], change)
                if step == steps:
                    _copy(new, left - origin, target[i], left, right - left)
                i, a = i + 1, b


@functools.cache
def compiled() -> Kernel:
    """The kernel, from numba's disk cache if it is there.

    numba keeps it beside this file or, if that folder is read-only, in the user's cache folder.
    """
    try:
        return cast(Kernel, numba.njit(_SIGNATURE, cache=True, **_OPTIONS)(_advance))
    except Exception:
        # No writable folder, a full disk and a damaged file each raise something different, and
        # all of them only cost a compile. A fault in the kernel itself is raised again here.
        return cast(Kernel, numba.njit(_SIGNATURE, **_OPTIONS)(_advance))
