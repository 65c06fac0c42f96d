"""Ranks that a job script starts, as the kernel knows them."""

from __future__ import annotations

import contextlib
import secrets
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from diel_ipy.cluster.jobs import batch, requirements, script
from diel_ipy.cluster.jobs.lifeline import HEAD, Ask, Orders
from diel_ipy.cluster.jobs.roll import Roll
from diel_ipy.cluster.jobs.submission import Submission
from diel_ipy.cluster.launcher import Launchers
from diel_ipy.cluster.setup import Setup
from diel_ipy.engine.traces import culprit, trace
from diel_ipy.errors import ClusterError

# ssh keeps the first value that it is given, so the user's options come before these.
_SSH_OPTIONS = ["-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10"]
_PATIENCE = 180.0


class JobRanks:
    def __init__(
        self, launchers: Launchers, setup: Setup, workers: int, site: str, address: str
    ) -> None:
        self._launchers, self._setup, self._workers = launchers, setup, workers
        self._name = f"diel-{secrets.token_hex(8)}"
        setup.spread(workers)
        files = requirements.read(setup.requirements)
        self._environment = requirements.name(setup.requirements, files)
        self._roll = Roll(address, launchers.folder, self._orders, files)
        self._job: Submission | None = None
        self._log: Path | None = None
        try:
            self._start(site)
        except BaseException:
            self.close()
            raise

    @property
    def state(self) -> tuple[str, str]:
        for progress in self._roll.progress.values():
            if progress.state == "installing":
                return progress
        standing = self._job and self._job.standing
        if standing and standing.phase == "queued" and HEAD not in self._roll.hosts:
            reason = f" ({standing.words})" * bool(standing.words)
            return "queued", f"{self._job} is queued{reason}."
        return "starting", ""

    @property
    def patience(self) -> float | None:
        return _PATIENCE if self.state[0] == "starting" else None

    @property
    def seconds_left(self) -> float | None:
        if self._job:
            self._job.refresh(2.0)
            if (standing := self._job.standing) and standing.seconds_left:
                return standing.seconds_left - (time.monotonic() - self._job.asked_at)
        return None

    def check_start(self) -> None:
        """Raise the reason why the job will not start its engines, once there is one."""
        if self._connection():
            self._roll.attend()
        job, roll = self._job, self._roll
        if roll.failure:
            raise ClusterError(f"the cluster could not start: {roll.failure}")
        if job and job.rejection:
            raise ClusterError(_quoting(f"{job}".rstrip() + " was rejected", job.rejection))
        if roll.exits:  # the engine's own log says more
            return
        if job and job.standing and job.standing.phase == "over":
            ending = f"{job} ended" + f" ({job.standing.words})" * bool(job.standing.words)
        elif HEAD in roll.gone or (self._launchers.folder / "job.ended").exists():
            if self._setup.launcher == "ssh":
                self._await_end(10)  # ssh may still be passing on its last words
            hosts = self._setup.hosts
            ending = str(job or (f"the job on {hosts[0].name}" if hosts else "the job")) + " ended"
        else:
            return
        raise ClusterError(_quoting(f"{ending} before its engines had started", self._said()))

    def started(self) -> None:
        if self._job:
            self._job.settle()

    def dead(self, pids: Sequence[int]) -> list[int]:
        self._roll.attend()
        if HEAD in self._roll.gone:
            return list(range(len(pids)))
        return sorted({*self._roll.gone, *(rank for rank, _ in self._roll.exits)})

    def first_exit(self) -> tuple[int, int] | None:
        if self._connection():
            self._roll.attend()
        return culprit(self._launchers.folder, self._roll.exits)

    def fate(self) -> str:
        if self._job:
            self._job.refresh(5.0)
            if (standing := self._job.standing) and standing.phase == "over":
                return f"{self._job} has ended" + f" ({standing.words})" * bool(standing.words)
        if self._roll.gone and not self._roll.exits:
            hosts = sorted({self._roll.hosts[rank] for rank in self._roll.gone})
            return f"the connection to {', '.join(hosts)} was lost"
        return ""

    def dump_stack(self, rank: int, pid: int) -> None:
        self._roll.send(rank, Ask("dump"))

    def fetch_traces(self) -> None:
        self._roll.fetch_traces()

    def halt_executive(self, pid: int) -> None:
        self._roll.send(0, Ask("halt"))
        if 0 not in self._roll.fetch_traces():
            trace(self._launchers.folder, 0, "begun").unlink(missing_ok=True)  # an earlier copy

    def close(self) -> None:
        """Hang up, at which the job's processes clear up and end."""
        self._roll.close()
        if self._job:
            self._job.close()
        if self._setup.launcher != "ssh" and HEAD in self._roll.hosts and not self._log:
            self._await_end(3)  # they are under our guard, which would cut that short

    def _await_end(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._launchers.ended() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _start(self, site: str) -> None:
        setup, folder = self._setup, self._launchers.folder
        system = batch.BATCH_SYSTEMS.get(setup.launcher)
        if system and not batch.allocation(setup):
            self._log = log = self._make_log()
            directives = system.directives(setup, self._workers, f"diel-{site}")
            commands = script.commands(setup, self._roll.invitation, log)
            text = script.batch_script(setup, directives, self._workers + 1, commands)
            self._job = Submission(self._launchers, system, text)
            return
        (file := folder / "job.sh").write_text(script.commands(setup, self._roll.invitation))
        command = ["bash", str(file)]
        if setup.launcher == "ssh":
            # The script holds a key, so it goes by standard input. A login shell knows `module`.
            ssh = ["ssh", *setup.ssh_options, *_SSH_OPTIONS, setup.hosts[0].name]
            remote = shlex.join(["bash", "-lc", 'eval "$(cat)"'])
            command = ["/bin/sh", "-c", 'exec "$@" <"$0"', str(file), *ssh, remote]
        self._launchers.start_job(command)
        self._job = Submission(self._launchers, system, None) if system else None

    def _make_log(self) -> Path:
        """A batch job's output goes under the home folder, which its nodes are likely to see."""
        log = requirements.cache() / "jobs" / f"{self._name}.log"
        self._launchers.farewell.write_text(f"rm -f {shlex.quote(str(log))}\n")
        with contextlib.suppress(OSError):  # the job does without
            log.parent.mkdir(parents=True, exist_ok=True)
            log.touch(0o600)
        return log

    def _said(self) -> str:
        with contextlib.suppress(OSError):
            return (self._log or self._launchers.logs()[-1]).read_text(errors="replace")
        return ""

    def _connection(self) -> str:
        return self._launchers.connection("engine")

    def _orders(self) -> Orders:
        return Orders(self._name, self._setup, self._workers, self._connection(), self._environment)


def _quoting(what: str, said: str) -> str:
    lines = [line[:300] for line in said.splitlines() if line.strip(" -=")][-12:]
    text = "\n  ".join([f"{what}:", *lines]) if lines else f"{what}."
    if "No module named 'diel_ipy'" in said or "Unknown option: -P" in said:
        text += "\nInstall diel-ipy there, and name its Python with --python."
    return text
