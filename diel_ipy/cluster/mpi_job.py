"""Running inside the user's own MPI job: rank 0 is the executive, and stands in for the kernel."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import io
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

import psutil

from diel_ipy.cluster import mpis
from diel_ipy.cluster.conductor import Conductor
from diel_ipy.cluster.environment import Environment
from diel_ipy.cluster.losses import Remedy
from diel_ipy.cluster.rank_guard import Guarded
from diel_ipy.cluster.request import RunOptions, check_fit, prepare
from diel_ipy.cluster.setup import Setup
from diel_ipy.cluster.site_life import SiteLife
from diel_ipy.engine import traces
from diel_ipy.engine.serve import lead, work
from diel_ipy.engine.traces import FAULT, HOME
from diel_ipy.errors import WorkerLostError, WorkflowError, counted
from diel_ipy.executive import messages as m
from diel_ipy.records import Run
from diel_ipy.transport.control import ControlSocket, Invitation
from diel_ipy.workflow import Workflow

if TYPE_CHECKING:
    from diel_ipy.engine.site import Site


_END_JOB = Remedy(False, "", ", so the job is being ended", "")
_FOREIGN = " If you did, that mpiexec does not belong to the MPI library that mpi4py loads."


def serve_as_worker(rank: int) -> None:
    """Work until the job ends, and end the process."""
    guarded, site = _join(rank)
    try:
        from mpi4py import MPI

        finalize = MPI.Finalize  # which a worker disarms
        work(site)
        guarded.tell(leaving=True)
        site.post.Barrier()
        finalize()
    except BaseException:
        traceback.print_exc()
        os._exit(FAULT)
    # Python's exit would wait for a module's threads. `os._exit` would skip C's exit handlers,
    # in which MPICH takes leave of mpiexec.
    ctypes.PyDLL(None).exit(0)


class MpiJob:
    """Rank 0's side. It takes one run, and must be told the status that the job ends with."""

    def __init__(self) -> None:
        self._guarded, site = _join(0)
        _abort_at_exit(1)  # whatever goes wrong here, the others must not wait for ever
        self.workers = site.size - 1
        self._ranks = _Ranks(site)
        home = SiteLife(HOME, Setup(), self.workers, lambda *_: self._ranks)
        self._conductor = Conductor(home, _END_JOB)
        self._ranks.is_lost = lambda: self._conductor.upkeep.home_lost

    def allow_ctrl_c(self) -> None:
        """From now until `end`, it raises `KeyboardInterrupt`. An earlier one has been kept."""
        self._guarded.tell(ready=True)

    def begin(self, flow: Workflow, options: RunOptions) -> Run:
        request = prepare(flow, options, None, None)
        try:
            check_fit(plan := request.mirror.plan, self.workers)
        except WorkflowError as error:
            need = str(error).partition(", but")[0]
            raise WorkflowError(
                f"{need}, but this job has {counted(self.workers, 'worker')}: its rank 0 is the"
                f" executive.\nStart it with mpiexec -n {plan.least_workers + 1}."
                + _FOREIGN
                * (self.workers == 0)
            ) from None
        if not self._conductor.add(request, self.workers):
            raise WorkerLostError(str(self._conductor.failure))
        return Run(request.mirror, request.serialiser, self._conductor)

    def end(self, status: int) -> None:
        """Let the other ranks go. If they cannot be asked, the job is aborted as Python exits."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._guarded.tell(leaving=True)
        conductor, upkeep = self._conductor, self._conductor.upkeep
        in_order = not (conductor.runs or upkeep.home_lost or (status and upkeep.unsafe))
        conductor.stop()
        if in_order:
            self._ranks.quit()
        else:
            self._ranks.dismiss()
            _abort_at_exit(status or 1)
            atexit.register(_fall_silent)


def _join(rank: int) -> tuple[Guarded, Site]:
    parent, wanted = psutil.Process().parent(), mpis.plain_environment(alone=True)
    if parent and parent.name().endswith("gforker"):
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # gforker stops at the first other byte
                stream.reconfigure(encoding="ascii", errors="backslashreplace")
    elif os.environ.get("MPI_LOCALNRANKS", "") != os.environ.get("PMI_SIZE"):
        del wanted["UCX_TLS"]  # shared memory does not reach other hosts
    os.environ.update(wanted)
    guarded = Guarded(rank)
    from diel_ipy.engine.site import Site

    site = Site(HOME, None, {})
    guarded.tell(folder=str(site.folder), near=0 in site.neighbours)
    if site.rank != rank:  # rank 0 says why
        guarded.tell(leaving=True)
        sys.exit(0)
    return guarded, site


class _Ranks:
    """The job's ranks, as the engines of a conductor. The executive runs on a thread."""

    address = "127.0.0.1"

    def __init__(self, site: Site) -> None:
        self.is_lost: Callable[[], bool] = lambda: False
        self._site, self.workers, self.environment = site, site.size - 1, Environment()
        self.folder, self.pilots = site.folder, site.pilots
        self.control, invitation = ControlSocket.listen()
        self._executive = threading.Thread(target=self._serve, args=(invitation,), daemon=True)
        self._executive.start()
        while not list(self.control.receive()) and not self.dead():
            self.control.socket.poll(50)

    def _serve(self, invitation: Invitation) -> None:
        try:
            lead(self._site, invitation)
        except BaseException:
            traceback.print_exc()
            os._exit(FAULT)

    def dead(self) -> list[int]:
        return [first[0]] if (first := self.first_exit()) else []

    def first_exit(self) -> tuple[int, int] | None:
        return traces.first_exit(self.folder)

    def fate(self) -> str:
        return ""

    def last_complaint(self) -> str:
        """The user has seen it: the job's output is theirs."""
        return ""

    def dump_stacks(self, ranks: list[int]) -> None:
        for rank in self._site.neighbours.intersection(ranks):
            with contextlib.suppress(OSError):
                os.kill(self.pilots[rank].pid, traces.DUMP_SIGNAL)

    def fetch_traces(self) -> None:
        """Only those of rank 0's host can be read, and they are in `folder` already."""

    def halt_executive(self) -> None:
        """It is a thread of this process, and no other will take its runs."""

    def kill(self) -> None:
        """Ranks that are sound are left to `quit`."""
        if self.is_lost():
            self.dismiss()

    def quit(self) -> None:
        from mpi4py import MPI

        self.control.send([m.Quit()])
        self._executive.join()
        self._site.post.Barrier()
        self.control.close()
        MPI.Finalize()

    def dismiss(self) -> None:
        """Have the guards on this host end their ranks, and the programs that those started."""
        shutil.rmtree(self.folder, ignore_errors=True)
        for rank in self._site.neighbours - {0}:
            deadline = time.monotonic() + 1
            while psutil.pid_exists(self.pilots[rank].pid) and time.monotonic() < deadline:
                time.sleep(0.005)


def _abort_at_exit(status: int) -> None:
    """Unless MPI has been finalised by then."""
    from mpi4py.run import set_abort_status

    set_abort_status(status)


def _fall_silent() -> None:
    """MPI would add a complaint of its own to the explanation."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
