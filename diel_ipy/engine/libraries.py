"""A module that is a function in a compiled shared library."""

from __future__ import annotations

import _ctypes
import ctypes
import os

from mpi4py import MPI

from diel_ipy.engine.diel import Diel
from diel_ipy.engine.programs import ProgramError, filled
from diel_ipy.workflow import Module


def call_library(module: Module, diel: Diel) -> None:
    """Call `int symbol(int argc, char **argv, MPI_Comm comm)`, which returns 0 for success."""
    assert module.library is not None and module.symbol is not None
    beside = diel.path(module.library)
    try:
        library = ctypes.CDLL(str(beside) if beside.exists() else module.library)
    except OSError as error:
        raise ProgramError(f"cannot load the library: {error}") from None
    try:
        if not hasattr(library, module.symbol):
            raise ProgramError(f"{module.library} has no function {module.symbol!r}")
        words = [os.fsencode(filled(word, diel)) for word in (module.symbol, *diel.args)]
        handle = ctypes.c_int if MPI._sizeof(MPI.Comm) == 4 else ctypes.c_void_p
        argv = (ctypes.c_char_p * (len(words) + 1))(*words, None)
        status = library[module.symbol](len(words), argv, handle(diel.comm.handle))
    finally:
        _ctypes.dlclose(library._handle)  # so that its globals, or an old build, do not stay
    if status:
        raise ProgramError(f"{module.symbol} in {module.library} returned {status}")
