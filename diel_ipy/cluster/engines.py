"""One set of engines, from its start to its death."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from diel_ipy.cluster import launcher
from diel_ipy.cluster.addresses import address_for
from diel_ipy.cluster.direct import DirectRanks
from diel_ipy.cluster.environment import Environment
from diel_ipy.cluster.setup import Setup
from diel_ipy.engine.traces import trace
from diel_ipy.errors import ClusterError
from diel_ipy.transport.control import ControlSocket, Invitation

if TYPE_CHECKING:
    from diel_ipy.cluster.jobs.ranks import JobRanks

T = TypeVar("T")

_NEXT = "Run `diel doctor` to check this installation."


class Abandoned(Exception):
    """The cluster was stopped while it was starting."""


class EndedEarly(ClusterError):
    """A process ended during the start. That can be a race for a port, so it is worth a retry."""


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
        import ipyparallel.cluster.launcher  # noqa: F401  (slow, so before there is a folder to leak)

        self.setup, self.site, self.workers = setup, site, workers
        self._abandoned, self._on_state, self._state = abandoned, on_state, ("", "")
        self.environment = Environment()
        self.address = address_for(setup)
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
            self.pilots = self._enter(entry, invitation)
            self._ranks.started()
        except BaseException:
            self.kill()
            raise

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

    def kill(self) -> None:
        self._closers.close()

    def last_complaint(self) -> str:
        """Return the one line of the logs that says most about why a process ended."""
        self.fetch_traces()
        logs = self._launchers.logs()
        logs += [trace(self.folder, rank, "log") for rank in range(self.workers + 1)]
        logs += [trace(self.folder, rank, "stderr") for rank in range(1, self.workers + 1)]
        text = "\n".join(log.read_text(errors="replace") for log in logs if log.exists())
        if found := launcher.complaint(text):
            return found
        exit = self.first_exit()
        return f"an engine ended with status {exit[1]}." if exit else "a launcher ended at once."

    def _start_ranks(self) -> DirectRanks | JobRanks:
        if not self.setup.scripted:
            return DirectRanks(self._launchers, self.setup.mpi, self.workers + 1)
        from diel_ipy.cluster.jobs.ranks import JobRanks

        return JobRanks(self._launchers, self.setup, self.workers, self.site, self.address)

    def _enter(self, entry: Callable[..., None], invitation: Invitation) -> list[Any]:
        """Have every engine call `entry`, and return the pilots."""
        ranks, file = self.workers + 1, self._launchers.connection_file("client")
        self._await(lambda: self._launchers.connection("client"), "the controller")
        with contextlib.closing(launcher.connect(str(file))) as client:
            for count in range(ranks):
                self._await(lambda: len(client.ids) > count, "the engines")  # noqa: B023
            left = self._ranks.seconds_left or self.setup.walltime
            self.ends_at = time.time() + left if left else None
            facts: dict[str, Any] = {"ends_at": self.ends_at, "bind": self.setup.bind}
            facts |= {"remote": self.setup.remote, "address": self.address}
            folder = None if self.setup.scripted else self.folder
            applied = client[:].apply_async(_call, entry, folder, invitation, ranks, facts)
            ready = self._await(lambda: list(self.control.receive()) or applied.ready(), "MPI")
            if isinstance(ready, bool):
                raise ClusterError(f"the engines could not start: {applied.exception()}")
        return ready

    def _await(self, ready: Callable[[], T], what: str) -> T:
        since = time.monotonic()
        while not (result := ready()):
            if self._abandoned():
                raise Abandoned
            self._ranks.check_start()
            if (state := self._ranks.state) != self._state:
                self._state, since = state, time.monotonic()
                self._on_state(*state)
            if self._launchers.ended() or self.first_exit():
                # To try again would be to queue again.
                kind = ClusterError if self.setup.scripted else EndedEarly
                raise kind(f"the cluster could not start: {self.last_complaint()}\n{_NEXT}")
            if (limit := self._ranks.patience) and time.monotonic() > since + limit:
                raise ClusterError(f"{what} did not start within {limit:g} s.\n{_NEXT}")
            time.sleep(0.005 if state[0] == "starting" else 0.05)
        return result


def _call(entry: Callable[..., None], folder: Path | None, *given: Any) -> None:
    """Run on an engine. The keeper of a job's rank has started it in its host's folder."""
    entry(folder or Path.cwd(), *given)
