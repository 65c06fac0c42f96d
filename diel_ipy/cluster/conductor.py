"""The thread that keeps a cluster's engines up, and carries its runs' commands and events."""

from __future__ import annotations

import os
import socket
import threading
import time
from dataclasses import dataclass, field

import zmq

from diel_ipy.cluster import losses
from diel_ipy.cluster.engines import Abandoned, EndedEarly, Engines
from diel_ipy.cluster.limits import Quota
from diel_ipy.cluster.request import Request
from diel_ipy.engine.traces import FAULT
from diel_ipy.errors import ClusterError, DeadlockError, DielError, WorkerLostError, counted
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror

_WATCH = 0.05
_LAST_RESORT = 1.6
"""Seconds after a stop at which the engines are killed, even if the executive has not asked."""
_ATTEMPTS = 3
_PATIENCE = 1.0


@dataclass
class _Entry:
    mirror: Mirror
    workers: int
    """The size of cluster that it would like."""
    timeout: float | None
    commands: list[m.Message]
    """All that it has been told, until it has started: new engines must hear it again."""
    sent: int = 0
    started: bool = False
    deadline: float | None = None
    stopped_at: float | None = None
    submitted: bool = False
    awaited: bool = False
    told: bool = False
    losses: int = 0
    """How many sets of engines have died after being given it, and before starting it."""
    added_at: float = field(default_factory=time.monotonic)
    hopeful_at: float = field(default_factory=time.monotonic)


def _is_starved(mirror: Mirror) -> bool:
    """Whether a run can go on only if the notebook puts a tuple."""
    waits = [position.wait for position in mirror.snapshot.positions if not position.finished]
    asking = any(need.kind == "reply" for wait in waits if wait for need in wait.needs)
    return asking and all(wait and wait.certain for wait in waits)


class Conductor:
    _CURE = ", so the engines will be restarted"

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.engines: Engines | None = None
        self.failure: DielError | None = None
        self.ended = False
        self._changed = threading.Condition()
        self._runs: dict[int, _Entry] = {}
        self._replace = self._stopping = False
        self._wake_up, self._woken = socket.socketpair()
        self._wake_up.setblocking(False)
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="diel-cluster", daemon=True)
        self._thread.start()

    @property
    def runs(self) -> list[Mirror]:
        with self._changed:
            return [entry.mirror for entry in self._runs.values()]

    def wait_until_up(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.engines or self.ended)
        if self.ended:
            raise self.failure or ClusterError("the cluster was stopped while it was starting.")

    def add(self, request: Request, workers: int) -> bool:
        """Take a run, and return True, unless this conductor has ended."""
        with self._changed:
            if self.ended:
                return False
            entry = _Entry(request.mirror, workers, request.timeout, [request.submit])
            self._runs[request.mirror.number] = entry
        self._wake()
        return True

    def send(self, message: m.Message) -> None:
        with self._changed:
            if entry := self._runs.get(m.run_of(message)):
                entry.commands.append(message)
                if isinstance(message, m.Await):
                    entry.awaited = message.waiting
        self._wake()

    def cancel(self, run: int, reason: str = "cancel") -> None:
        with self._changed:
            if (entry := self._runs.get(run)) is None or entry.stopped_at is not None:
                return
            entry.mirror.stopping(reason, entry.timeout or 0.0)
            entry.stopped_at = time.monotonic()
            if entry.submitted:
                self.send(m.Cancel(run))
            else:
                self._runs.pop(run).mirror.end()

    def stop(self) -> None:
        """Cancel what is running, and return once the engines are gone."""
        if os.getpid() == self._pid:  # not in a forked child
            self._stopping = True
            self._wake()
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _wake(self) -> None:
        try:  # noqa: SIM105
            self._wake_up.send(b"!")
        except OSError:  # it has been woken plenty, or has ended
            pass

    def _serve(self) -> None:
        try:
            while not self._stopping:
                engines = self._start()
                try:
                    self._conduct(engines)
                finally:
                    self._retire(engines)
        except Abandoned:
            pass
        except Exception as error:
            self.failure = error if isinstance(error, DielError) else ClusterError(repr(error))
            self.failure.__cause__ = None if error is self.failure else error
        finally:
            with self._changed:
                self.ended = True
                for entry in self._runs.values():
                    if self.failure is None:
                        entry.mirror.stopping("cancel")
                    entry.mirror.end(self.failure and ClusterError(str(self.failure)))
                self._runs.clear()
                self._changed.notify_all()
            self._wake_up.close()
            self._woken.close()

    def _start(self) -> Engines:
        with self._changed:
            self.workers = max([self.workers, *(entry.workers for entry in self._runs.values())])
        Quota().check_room(self.workers)
        began = time.monotonic()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                engines = Engines(self.workers, lambda: self._stopping)
                break
            except EndedEarly as error:
                if attempt == _ATTEMPTS or time.monotonic() - began > 10:
                    raise ClusterError(str(error)) from None
        with self._changed:
            self.engines, self._replace = engines, False
            self._changed.notify_all()
        return engines

    def _retire(self, engines: Engines) -> None:
        with self._changed:
            if self.engines is not engines:
                return
            self.engines = None
            for entry in self._runs.values():
                entry.sent, entry.submitted = 0, False
        engines.kill()

    def _conduct(self, engines: Engines) -> None:
        """Return when these engines have to go."""
        poller = zmq.Poller()
        poller.register(engines.control.socket, zmq.POLLIN)
        poller.register(self._woken.fileno(), zmq.POLLIN)
        watch_at = 0.0
        while not self._stopping:
            if (now := time.monotonic()) >= watch_at or not self._is_busy():
                watch_at = now + _WATCH
                if engines.dead():
                    return self._mourn(engines)
                if (overdue := self._keep_time(now)) and not self._has_news(engines, overdue):
                    return self._give_up(engines, overdue, "the run did not stop in time")
            if self._should_replace(engines):
                return None
            self._send_commands(engines)
            ready = dict(poller.poll(int(1000 * _WATCH) if self._runs else 1000))
            if self._woken.fileno() in ready:
                self._woken.recv(4096)
            if stuck := self._receive(engines):
                mirror = self._runs[stuck.run].mirror
                cause = losses.note_stuck(mirror, stuck, engines.folder, engines.pilots)
                return self._give_up(engines, mirror, cause)
        return None

    def _is_busy(self) -> bool:
        with self._changed:
            return any(entry.submitted for entry in self._runs.values())

    def _should_replace(self, engines: Engines) -> bool:
        with self._changed:
            larger = any(entry.workers > engines.workers for entry in self._runs.values())
            return (larger or self._replace) and not self._is_busy()

    def _keep_time(self, now: float) -> Mirror | None:
        """Stop runs whose time is up, and return one that has had long enough to stop."""
        with self._changed:
            for number, entry in list(self._runs.items()):
                if entry.stopped_at is not None and now > entry.stopped_at + _LAST_RESORT:
                    return entry.mirror
                if not entry.started:
                    self._mind_queued(entry, now)
                if entry.deadline is not None and now > entry.deadline:
                    self.cancel(number, "timeout")
        return None

    def _has_news(self, engines: Engines, mirror: Mirror) -> bool:
        """Whether the run's end may be among events that this thread has been too busy to read."""
        stopped_at = self._runs[mirror.number].stopped_at or 0.0
        return time.monotonic() < stopped_at + 30 and bool(engines.control.socket.poll(0))

    def _mind_queued(self, entry: _Entry, now: float) -> None:
        """Say what a run waits for. Fail one that is waited for, if that can never come."""
        mirror = entry.mirror
        holders = [other.mirror for other in self._runs.values() if other.started]
        names = ", ".join(f"run {holder.number} ({holder.state})" for holder in holders)
        if holders and not entry.told and now > entry.added_at + _PATIENCE:
            entry.told = True
            with mirror.changed:
                mirror.transcript.note(f"diel: waiting for workers, which are held by {names}.")
        # Once it has been submitted, the executive sees to this.
        if entry.submitted or not (entry.awaited and holders and all(map(_is_starved, holders))):
            entry.hopeful_at = now
        elif now > entry.hopeful_at + _PATIENCE:
            del self._runs[mirror.number]
            mirror.end(
                DeadlockError(
                    f"this run needs new engines, but the present ones are held by {names}, which"
                    " waits for a tuple.\nCancel it, or feed it."
                )
            )

    def _send_commands(self, engines: Engines) -> None:
        commands: list[m.Message] = []
        with self._changed:
            for entry in self._runs.values():
                if entry.deadline is None and entry.timeout is not None:
                    entry.deadline = time.monotonic() + entry.timeout
                if entry.submitted or self._admit(entry, engines):
                    commands += entry.commands[entry.sent :]
                    if entry.started:
                        entry.commands.clear()
                    entry.sent = len(entry.commands)
        if commands:
            engines.control.send(commands)

    def _admit(self, entry: _Entry, engines: Engines) -> bool:
        if (needed := entry.mirror.plan.least_workers) > engines.workers:
            if self._is_busy():
                entry.mirror.note(
                    f"this run needs {counted(needed, 'worker')}. The cluster will grow once its"
                    " other runs have ended."
                )
            return False
        if self._replace or (entry.workers > engines.workers and not self._is_busy()):
            return False
        submit = entry.commands[0]
        assert isinstance(submit, m.Submit)
        before, now = engines.environment, dict(os.environ)
        changes = {name: now.get(name) for name, _ in before.items() ^ now.items()}
        options = submit.job.options._replace(environment=changes)
        entry.commands[0] = submit._replace(job=submit.job._replace(options=options))
        entry.submitted, entry.mirror.began = True, time.time()
        return True

    def _receive(self, engines: Engines) -> m.Stuck | None:
        stuck = None
        for event in engines.control.receive():
            if (entry := self._runs.get(number := m.run_of(event))) is None:
                continue
            if isinstance(event, m.Started):
                entry.started = True
            elif isinstance(event, m.Stuck):
                stuck = event
            elif isinstance(event, m.Unsafe):
                self._replace = True
                entry.mirror.note(f"{event.reason}{self._CURE}.")
            elif isinstance(event, m.RunOver):
                with self._changed:
                    del self._runs[number]
            entry.mirror.apply(event)
        return stuck if stuck and stuck.run in self._runs else None

    def _give_up(self, engines: Engines, mirror: Mirror, cause: str) -> None:
        mirror.note(f"{cause}, so the engines are being restarted.")
        own = WorkerLostError(f"{cause}. {losses.RESTARTED}")
        self._lose(engines, f"in run {mirror.number}, {cause}", {mirror.number: own})

    def _mourn(self, engines: Engines) -> None:
        # Give the executive time to pass on what it knows, and the shell to record the status.
        deadline = time.monotonic() + 0.15
        while self._is_busy() and (left := deadline - time.monotonic()) > 0:
            engines.control.socket.poll(int(1000 * left) + 1)
            self._receive(engines)
        cause, own = "MPI ended all its processes, as it does on MPI_Abort", {}
        if exit := engines.first_exit():
            who = f"worker {exit[0] - 1}" if exit[0] else "the executive"
            cause = f"{who} {losses.ending(exit[1])}"
            if exit == (0, FAULT):
                cause += f" ({engines.last_complaint()})"
            for mirror in self.runs:
                if found := losses.death(mirror, engines.folder, *exit):
                    cause, own[mirror.number] = f"in run {mirror.number}, {found[0]}", found[1]
        self._lose(engines, cause, own)

    def _lose(self, engines: Engines, cause: str, own: dict[int, WorkerLostError]) -> None:
        """Kill the engines, and end the runs that had started on them. Queued ones live on."""
        with self._changed:
            for entry in self._runs.values():
                entry.losses += entry.submitted and not any(e.started for e in self._runs.values())
            lost = [e for e in self._runs.values() if e.started or e.stopped_at or e.losses > 1]
            for entry in lost:
                del self._runs[entry.mirror.number]
                losses.salvage_output(entry.mirror, engines.folder)
            for entry in self._runs.values():
                entry.submitted = False  # so that a cancel from now on ends it at once
        self._retire(engines)
        for entry in lost:
            bystander = WorkerLostError(f"this run lost its workers: {cause}.\n{losses.RESTARTED}")
            entry.mirror.end(own.get(entry.mirror.number, bystander))
