"""What `a.local` is after a resize that did not carry `a`: it can be filled, and not read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from diel_ipy.layouts.indices import Array

_HARMLESS = frozenset({"shape", "dtype", "ndim", "size", "nbytes", "itemsize"})
_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.shape)


def refuse() -> NoReturn:
    raise RuntimeError(
        "this array lost its values when the module was resized. Keep them with"
        " diel.steps(carry=[a]), or write all of it first, as with a.local[...] = values."
    )


class Blank(NDArrayOperatorsMixin):
    """Stands for `memory` until all of that is written, and then calls `filled`."""

    def __init__(
        self, memory: Array, is_blank: Callable[[], bool], filled: Callable[[], None]
    ) -> None:
        self._memory, self._is_blank, self._filled = memory, is_blank, filled

    def __repr__(self) -> str:
        return f"<no values since the resize: {self.dtype} {self.shape}>"

    def __len__(self) -> int:
        return len(self._memory)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._memory if name in _HARMLESS else self._values(), name)

    def __reduce__(self) -> Any:
        return self._values().__reduce__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._values().__array__(dtype, copy=copy)

    def __getitem__(self, where: Any) -> Any:
        return self._values()[where]

    def __setitem__(self, where: Any, values: Any) -> None:
        basic = all(
            isinstance(w, slice) or w is ... for w in (where if type(where) is tuple else [where])
        )
        whole = basic and self._memory[where].size == self._memory.size
        (self._memory if whole else self._values())[where] = values
        self._filled()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        inputs = _opened(inputs)
        outs = keywords.get("out", ())
        blanks = [out for out in outs if isinstance(out, Blank)]
        for blank in blanks if "where" in keywords else ():
            blank._values()
        if outs:
            keywords["out"] = tuple(o._memory if isinstance(o, Blank) else o for o in outs)
        result = getattr(ufunc, method)(*inputs, **keywords)
        for blank in blanks:
            blank._filled()
        return result

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        first, *rest = arguments or [None]
        overwrites = function is np.copyto and len(rest) == 1 and "where" not in keywords
        if first is self and (overwrites or function in _LIKE):
            result = function(self._memory, *rest, **keywords)
            if overwrites:
                self._filled()
            return result
        return function(*_opened(arguments), **{k: _opened(v) for k, v in keywords.items()})

    def _values(self) -> Array:
        return refuse() if self._is_blank() else self._memory


def _opened(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return tuple(map(_opened, given)) if isinstance(given, tuple) else [*map(_opened, given)]
    return given._values() if isinstance(given, Blank) else given
