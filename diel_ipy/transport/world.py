"""Putting our stand-ins into `mpi4py.MPI`, so that a textbook program runs unchanged."""

from __future__ import annotations

import sys
from typing import Any

from mpi4py import MPI

from diel_ipy.serialise.origins import is_installed
from diel_ipy.transport.communicator import Intracomm
from diel_ipy.transport.native import NativeOp
from diel_ipy.transport.point_to_point import Message
from diel_ipy.transport.request_kinds import Prequest
from diel_ipy.transport.requests import Request
from diel_ipy.transport.windows import File, Win

WORLD = Intracomm()
"""One permanent object, since libraries keep it. Each launch points it at its own ring."""


class _AnyOp(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, NativeOp)


class Op(NativeOp, metaclass=_AnyOp):
    """mpi4py has room for only 32 operations of users' own, so a launch's are freed with it."""

    @classmethod
    def Create(cls, function: Any, commute: bool = False) -> Any:
        op = NativeOp.Create(function, commute)
        if not is_installed(sys._getframe(1).f_code.co_filename):
            Request.current_ledger.at_close[op.free] = None
        return op


def install() -> None:
    vars(MPI).update(
        COMM_WORLD=WORLD,
        Request=Request,
        Prequest=Prequest,
        Message=Message,
        Win=Win,
        File=File,
        Op=Op,
        Init=lambda: None,
        Init_thread=lambda required=MPI.THREAD_MULTIPLE: MPI.Query_thread(),
        Finalize=lambda: None,
    )
