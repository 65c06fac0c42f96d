"""The runs that a cluster has taken, and what each has yet to tell the executive."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from diel_ipy.cluster.environment import Environment
from diel_ipy.cluster.request import Request
from diel_ipy.errors import DeadlockError, DielError
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror

_PATIENCE = 1.0


@dataclass
class Booking:
    mirror: Mirror
    workers: int
    """The size of home site that it would like."""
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
    hopes_for_site: bool = False
    """Whether it waits for a site that is starting, which no other run can keep from it."""
    sites: set[str] = field(default_factory=set)
    """Where it has had rings."""

    def submit(self, environment: Environment) -> None:
        """Send it from now on, to engines that were started in `environment`."""
        submit = self.commands[0]
        assert isinstance(submit, m.Submit)
        changes = environment.changes()
        options = submit.job.options._replace(environment=changes)
        self.commands[0] = submit._replace(job=submit.job._replace(options=options))
        self.submitted, self.mirror.began = True, time.time()


def _is_starved(mirror: Mirror) -> bool:
    """Whether a run can go on only if the notebook puts a tuple."""
    waits = [position.wait for position in mirror.snapshot.positions if not position.finished]
    asking = any(need.kind == "reply" for wait in waits if wait for need in wait.needs)
    return asking and all(wait and wait.certain for wait in waits)


class Bookings:
    """Any thread may call it. `wake` tells the conductor's that there is something to send."""

    def __init__(self, lock: threading.Condition, wake: Callable[[], None]) -> None:
        self._lock, self._wake = lock, wake
        self._runs: dict[int, Booking] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def all(self) -> list[Booking]:
        with self._lock:
            return list(self._runs.values())

    def get(self, run: int) -> Booking | None:
        return self._runs.get(run)

    @property
    def busy(self) -> bool:
        return any(booking.submitted for booking in self.all())

    def add(self, request: Request, workers: int) -> None:
        with self._lock:
            booking = Booking(request.mirror, workers, request.timeout, [request.submit])
            self._runs[request.mirror.number] = booking
        self._wake()

    def remove(self, run: int) -> None:
        with self._lock:
            del self._runs[run]

    def send(self, message: m.Message) -> None:
        with self._lock:
            if booking := self._runs.get(m.run_of(message)):
                booking.commands.append(message)
                if isinstance(message, m.Await):
                    booking.awaited = message.waiting
        self._wake()

    def cancel(self, run: int, reason: str = "cancel") -> None:
        with self._lock:
            if (booking := self._runs.get(run)) and booking.stopped_at is None:
                booking.mirror.stopping(reason, booking.timeout or 0.0)
                self._stop(booking)

    def fail(self, booking: Booking, error: DielError) -> None:
        """Stop a run for a reason that only the kernel knows."""
        with self._lock:
            booking.mirror.lost = booking.mirror.lost or error
            if booking.stopped_at is None:
                self._stop(booking)

    def commands(
        self, admit: Callable[[Booking], bool], environment: Environment
    ) -> list[m.Message]:
        """Return what there is to send, for the runs that are submitted or are now admitted."""
        commands: list[m.Message] = []
        with self._lock:
            for booking in self.all():
                if booking.deadline is None and booking.timeout is not None:
                    booking.deadline = time.monotonic() + booking.timeout
                if not booking.submitted and admit(booking):
                    booking.submit(environment)
                if booking.submitted:
                    commands += booking.commands[booking.sent :]
                    if booking.started:
                        booking.commands.clear()
                    booking.sent = len(booking.commands)
        return commands

    def keep_time(self, now: float) -> None:
        """Stop the runs whose time is up, and see to those that wait."""
        with self._lock:
            for number, booking in list(self._runs.items()):
                if not booking.started:
                    self._mind_queued(booking, now)
                if booking.deadline is not None and now > booking.deadline:
                    self.cancel(number, "timeout")

    def lose_executive(self, begun: set[int] | None) -> list[Booking]:
        """Give up the runs that it had `begun`, and return them. Queued ones live on.

        With None nobody knows, so all that it was given count as begun.
        """
        with self._lock:
            bookings = self.all()
            for booking in bookings:
                booking.started |= booking.submitted and (
                    begun is None or booking.mirror.number in begun
                )
            for booking in bookings if not any(b.started for b in bookings) else ():
                booking.losses += booking.submitted
            lost = [b for b in bookings if b.started or b.stopped_at or b.losses > 1]
            for booking in lost:
                del self._runs[booking.mirror.number]
            for booking in self._runs.values():
                booking.sent, booking.submitted = 0, False  # so that a cancel ends it at once
        return lost

    def _stop(self, booking: Booking) -> None:
        booking.stopped_at = time.monotonic()
        if booking.submitted:
            self.send(m.Cancel(booking.mirror.number))
        else:
            self._runs.pop(booking.mirror.number).mirror.end()

    def _mind_queued(self, booking: Booking, now: float) -> None:
        """Say what a run waits for. Fail one that is waited for, if that can never come."""
        mirror = booking.mirror
        holders = [other.mirror for other in self._runs.values() if other.started]
        names = ", ".join(f"run {holder.number} ({holder.state})" for holder in holders)
        if (
            holders
            and not (booking.told or booking.hopes_for_site)
            and now > booking.added_at + _PATIENCE
        ):
            booking.told = True
            with mirror.changed:
                mirror.transcript.note(f"diel: waiting for workers, which are held by {names}.")
        # Once it has been submitted, the executive sees to this.
        if (
            booking.submitted
            or booking.hopes_for_site
            or not (booking.awaited and holders and all(map(_is_starved, holders)))
        ):
            booking.hopeful_at = now
        elif now > booking.hopeful_at + _PATIENCE:
            del self._runs[mirror.number]
            mirror.end(
                DeadlockError(
                    f"this run needs new engines, but the present ones are held by {names}, which"
                    " waits for a tuple.\nCancel it, or feed it."
                )
            )
