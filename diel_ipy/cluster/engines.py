"""One set of engines, from its start to its death."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from diel_ipy.cluster import launcher
from diel_ipy.cluster.addresses import address_for
from diel_ipy.cluster.direct import DirectRanks
from diel_ipy.cluster.environment import Environment
from diel_ipy.cluster.setup import Setup
from diel_ipy.engine.confinement import Confinement
from diel_ipy.engine.traces import trace
from diel_ipy.errors import ClusterError
from diel_ipy.transport.control import ControlSocket, Invitation

if TYPE_CHECKING:
    from diel_ipy.cluster.jobs.ranks import JobRanks

T = TypeVar("T")

_NEXT = "Run `diel doctor` to check this installation."
_SUSPECT, _IDLE_LOOKS = 3.0, 30
"""A start has stalled if, after these seconds without progress, so many looks find it asleep."""
_IPYPARALLEL = threading.Lock()
"""It fills in global tables at their first use, which fails if two starts do so at once."""


class Abandoned(Exception):
    """The cluster was stopped while it was starting."""


class _WorthRetrying(ClusterError):
    """A first start on this machine has lost a process, or stalled, and is worth another try."""


class Engines:
    """Making one starts `workers` and a rank 0, and returns when they are ready.

    Each rank calls `entry(folder, invitation, ranks, facts)`, the folder being one of its own
    host. Rank 0 then dials the kernel and sends the pilots. Meanwhile `on_state` hears "queued",
    "installing" or "starting", with a sentence, and the start ends once `abandoned()` is true.
    """

    def __init__(
        self,
        setup: Setup,
        workers: int,
        site: str,
        entry: Callable[..., None],
        abandoned: Callable[[], bool],
        on_state: Callable[[str, str], None],
    ) -> None:
        with _IPYPARALLEL:  # slow, so before there is a folder to leak
            import ipyparallel.cluster.launcher  # noqa: F401

        self.setup, self.site, self.workers = setup, site, workers
        self._abandoned, self._on_state, self._state = abandoned, on_state, ("", "")
        self.environment = Environment()
        self.address = address_for(setup)
        # For a job, to try again would be to queue again, or to run the set-up lines twice.
        self._may_retry = not setup.scripted
        try:
            self._start(entry)
        except _WorthRetrying:
            self._may_retry = False
            on_state("starting", "The engines did not come up, and are being started again.")
            self._start(entry)

    def dead(self) -> list[int]:
        """Return the ranks whose processes have ended, or whose hosts no longer answer."""
        return self._ranks.dead([pilot.pid for pilot in self.pilots])

    def first_exit(self) -> tuple[int, int] | None:
        """Return the first rank to have ended by itself, and its status as a shell gives it."""
        return self._ranks.first_exit()

    def fate(self) -> str:
        """Say what took ranks away from outside, such as the batch system, or return ""."""
        return self._ranks.fate()

    def dump_stacks(self, ranks: Iterable[int]) -> None:
        """Make these ranks write their stacks among their traces."""
        for rank in ranks:
            self._ranks.dump_stack(rank, self.pilots[rank].pid)

    def fetch_traces(self) -> None:
        """Bring the ranks' traces in `folder` up to date."""
        self._ranks.fetch_traces()

    def halt_executive(self) -> None:
        """End rank 0 alone. Its traces in `folder` are then final, or else missing."""
        self._ranks.halt_executive(self.pilots[0].pid)

    def kill(self) -> None:
        self._closers.close()

    def last_complaint(self) -> str:
        """Return the one line of the logs that says most about why a process ended."""
        if found := launcher.complaint("\n".join(self._logs())):
            return found
        exit = self.first_exit()
        return f"an engine ended with status {exit[1]}." if exit else "a launcher ended at once."

    def _logs(self) -> list[str]:
        """The controller's comes first."""
        self.fetch_traces()
        logs = self._launchers.logs()
        logs += [trace(self.folder, rank, "log") for rank in range(self.workers + 1)]
        logs += [trace(self.folder, rank, "stderr") for rank in range(1, self.workers + 1)]
        return [log.read_text(errors="replace") if log.exists() else "" for log in logs]

    def _start(self, entry: Callable[..., None]) -> None:
        self.control, invitation = ControlSocket.listen(self.address)
        self.folder = Path(tempfile.mkdtemp(prefix="diel-"))
        self._launchers = launcher.Launchers(self.folder)
        self._closers = contextlib.ExitStack()
        self._closers.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._closers.callback(self.control.close)
        self._closers.callback(self._launchers.kill)
        try:
            self._launchers.start_controller(self.address)
            self._ranks = self._start_ranks()
            self._closers.callback(self._ranks.close)
            listens = not self.setup.remote and self.setup.mpi != "mpich"
            self._confinement = Confinement(self._launchers.newest) if listens else None
            self.pilots = self._enter(entry, invitation)
            if self._confinement:
                self._confinement.attend(now=True)
            self._ranks.started()
        except BaseException:
            self.kill()
            raise

    def _start_ranks(self) -> DirectRanks | JobRanks:
        if not self.setup.scripted:
            return DirectRanks(self._launchers, self.setup.mpi, self.workers + 1)
        from diel_ipy.cluster.jobs.ranks import JobRanks

        return JobRanks(self._launchers, self.setup, self.workers, self.site, self.address)

    def _enter(self, entry: Callable[..., None], invitation: Invitation) -> list[Any]:
        """Have every engine call `entry`, and return the pilots."""
        ranks, launchers = self.workers + 1, self._launchers
        self._await(lambda: launchers.connection("client"), "the controller")
        count = 0
        while count < ranks:
            self._await(lambda: launchers.registered() > count, "the engines")  # noqa: B023
            count = max(count + 1, launchers.registered())
        left = self._ranks.seconds_left or self.setup.walltime
        self.ends_at = time.time() + left if left else None
        facts: dict[str, Any] = {"ends_at": self.ends_at, "bind": self.setup.bind}
        facts |= {"remote": self.setup.remote, "address": self.address}
        folder = None if self.setup.scripted else self.folder
        # A client that came sooner could miss an engine's announcement. This one is given them all.
        file = launchers.connection_file("client")
        request = _call, entry, folder, invitation, ranks, facts
        with _IPYPARALLEL:
            client = launcher.connect(str(file))
        with contextlib.closing(client):
            calls: list[Any] = []
            began = time.monotonic()

            def answer() -> list[Any]:
                # The controller drops a call to an engine whose socket is still connecting, so it
                # is repeated. `entry` never returns, and so no engine reads a second one.
                if time.monotonic() >= began + 2 ** len(calls) - 1:
                    with _IPYPARALLEL:
                        calls.append(client[:].apply_async(*request))
                for call in calls:
                    if call.ready():
                        raise ClusterError(f"the engines could not start: {call.exception()}")
                return list(self.control.receive())

            return self._await(answer, "MPI")

    def _await(self, ready: Callable[[], T], what: str) -> T:
        since, idle = time.monotonic(), 0
        failure = _WorthRetrying if self._may_retry else ClusterError
        while not (result := ready()):
            if self._abandoned():
                raise Abandoned
            if self._confinement:
                self._confinement.attend()
            ended = self._launchers.ended()  # first, so that a job's own account covers it
            self._ranks.check_start()
            if (state := self._ranks.state) != self._state:
                self._state, since = state, time.monotonic()
                self._on_state(*state)
            if ended or self.first_exit():
                raise failure(f"the cluster could not start: {self.last_complaint()}\n{_NEXT}")
            waited, limit = time.monotonic() - since, self._ranks.patience
            if suspect := self._may_retry and waited > _SUSPECT:
                idle = 0 if self._launchers.busy() else idle + 1
            if idle == _IDLE_LOOKS or (limit and waited > limit):
                raise failure(f"{what} did not start within {limit:g} s. {self._stall()}\n{_NEXT}")
            time.sleep(0.005 if state[0] == "starting" and not suspect else 0.05)
        return result

    def _stall(self) -> str:
        """Say how far a start has come."""
        logs = self._logs()
        lines = [f"{self._launchers.registered()} of {self.workers + 1} ranks have registered."]
        if found := launcher.complaint("\n".join(logs)):
            lines.append(f"The logs complain: {found}")
        for whose, text in (("controller's", logs[0]), ("engines'", "\n".join(logs[1:]))):
            if last := text.strip().splitlines()[-3:]:
                lines += [f"The {whose} log ends:", *(f"  {line[:200]}" for line in last)]
        return "\n".join(lines)


def _call(entry: Callable[..., None], folder: Path | None, *given: Any) -> None:
    """Run on an engine. The keeper of a job's rank has started it in its host's folder."""
    entry(folder or Path.cwd(), *given)
