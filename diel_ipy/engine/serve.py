"""What an ipyparallel engine is asked to do: become rank 0 or a worker, for good."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.traces import FAULT
from diel_ipy.transport.control import ControlSocket, Invitation

if TYPE_CHECKING:
    from diel_ipy.engine.site import Site


def serve(
    name: str,
    taken: int,
    folder: Path,
    invitation: Invitation,
    ranks: int,
    facts: Mapping[str, Any],
) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.close()  # ipykernel's, which give descriptors 1 and 2 back as they close
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    try:
        from diel_ipy.engine.site import Site

        _abandon_event_loop()
        sys.modules.pop("debugpy", None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or a forked child could not be ended
        site = Site(name, folder, {**facts, "taken": taken})
        if site.size != ranks:
            raise RuntimeError(
                f"each engine is in an MPI world of {site.size}, not {ranks}: mpiexec does not"
                " belong to the MPI library that mpi4py loads"
            )
        if site.rank:
            work(site)
        else:
            lead(site, invitation)
    except BaseException:
        traceback.print_exc()
    os._exit(FAULT)


def _abandon_event_loop() -> None:
    """The engine's loop never runs again, but a user's may."""
    # From Python 3.14 the current task is the thread's, and would shut out any other loop's.
    if (loop := asyncio._get_running_loop()) and (task := asyncio.current_task(loop)):
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)


def work(site: Site) -> None:
    """Be a worker until rank 0 says `Quit`."""
    from diel_ipy.engine.worker_loop import WorkerLoop

    worker = WorkerLoop(site)
    gc.enable()
    site.post.Barrier()
    worker.serve()


def lead(site: Site, invitation: Invitation) -> None:
    """Be rank 0 until the kernel says `Quit`. Its first word is that all ranks are ready."""
    from diel_ipy.engine.agent_loop import AgentLoop
    from diel_ipy.engine.executive_loop import ExecutiveLoop

    control = ControlSocket.dial(invitation)
    loop = (ExecutiveLoop if site.is_home else AgentLoop)(site, control)
    gc.freeze()
    gc.set_threshold(10_000)  # or a large tuple space would be walked again and again
    gc.enable()
    site.post.Barrier()
    control.send(list(site.pilots))
    loop.serve()
    control.close()
