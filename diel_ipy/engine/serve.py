"""What an ipyparallel engine is asked to do: become the executive or a worker, for good."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import traceback
from pathlib import Path

from diel_ipy.engine.traces import FAULT
from diel_ipy.transport.control import ControlSocket, Invitation


def serve(name: str, folder: Path, invitation: Invitation, ranks: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.close()  # ipykernel's, which give descriptors 1 and 2 back as they close
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    try:
        from diel_ipy.engine.site import Site

        asyncio._set_running_loop(None)  # the engine's loop never runs again, but a user's may
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or a forked child could not be ended
        site = Site(name, folder)
        if site.size != ranks:
            raise RuntimeError(
                f"each engine is in an MPI world of {site.size}, not {ranks}: mpiexec does not"
                " belong to the MPI library that mpi4py loads"
            )
        if site.rank:
            from diel_ipy.engine.worker_loop import WorkerLoop

            worker = WorkerLoop(site)
            site.post.Barrier()
            worker.serve()
        else:
            from diel_ipy.engine.executive_loop import ExecutiveLoop

            loop = ExecutiveLoop(site, control := ControlSocket.dial(invitation))
            site.post.Barrier()
            control.send(list(site.pilots))
            loop.serve()
    except BaseException:
        traceback.print_exc()
    os._exit(FAULT)
