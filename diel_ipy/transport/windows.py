"""Stand-ins for `MPI.Win` and `MPI.File`, whose collective calls pass their communicator's gate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from diel_ipy.transport.communicator import Watched
from diel_ipy.transport.handles import point_at
from diel_ipy.transport.native import NativeFile, NativeWin
from diel_ipy.transport.requests import Request

_EPOCH = "a window may have been in use when the launch ended"


class _Shared:
    """An object that the ranks of a communicator make, use and free together."""

    _comm: Watched
    _native: Any
    _freeing: str

    @classmethod
    def _make(cls, maker: str, *arguments: Any, **keywords: Any) -> Any:
        kind: Any = cls
        native = partial(getattr(kind.__bases__[1], maker), *arguments, **keywords)
        comm = next((a for a in (*arguments, *keywords.values()) if isinstance(a, Watched)), None)
        if comm is None:
            return native()
        own = comm.Dup()  # type: ignore[attr-defined]  # the user may free `comm` first
        made = own._gate.through(f"{cls.__name__}.{maker}", native)
        shared = kind(made)
        shared._comm, shared._native = own, made
        own._ledger.at_close[shared._release] = None
        if cls is Win:
            own._ledger.uncounted = _EPOCH
        return shared

    def _release(self) -> None:
        self._comm._ledger.at_close.pop(self._release, None)
        getattr(self._native, self._freeing)()
        point_at(self, self._native)

    def _free(self) -> None:
        self._comm._gate.through(f"{type(self).__name__}.{self._freeing}", self._release)
        self._comm.Free()

    def free(self) -> None:
        if self:
            self._free()


class Win(_Shared, NativeWin):
    _freeing = "Free"
    Free = _Shared._free

    def Wait(self) -> Any:
        self._comm._ledger.until(self._native.Test, Request().describe, heavy=True)
        return True


class File(_Shared, NativeFile):
    _freeing = "Close"
    Close = _Shared._free


def _gated(name: str) -> Callable[..., Any]:
    def method(self: _Shared, *arguments: Any, **keywords: Any) -> Any:
        native = partial(getattr(self._native, name), *arguments, **keywords)
        return self._comm._gate.through(f"{type(self).__name__}.{name}", native)

    return method


def _maker(name: str) -> Any:
    return classmethod(lambda cls, *arguments, **keywords: cls._make(name, *arguments, **keywords))


for _kind, _makers, _collectives in (
    (Win, ("Create", "Allocate", "Allocate_shared", "Create_dynamic"), ("Fence", "Set_info")),
    (
        File,
        ("Open",),
        (
            *("Set_view", "Set_size", "Set_info", "Set_atomicity", "Preallocate", "Sync"),
            *(
                f"{verb}_{how}"
                for verb in ("Read", "Write")
                for how in ("all", "at_all", "ordered")
            ),
            "Seek_shared",
        ),
    ),
):
    for _name in _makers:
        setattr(_kind, _name, _maker(_name))
    for _name in _collectives:
        setattr(_kind, _name, _gated(_name))
