"""The thread that carries a cluster's runs to its engines, and their events back."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import zmq

from diel_ipy.cluster import fit, losses
from diel_ipy.cluster.bookings import Booking, Bookings
from diel_ipy.cluster.request import Request
from diel_ipy.cluster.site_life import EngineSet, SiteLife, as_diel_error
from diel_ipy.cluster.upkeep import Upkeep
from diel_ipy.errors import ClusterError, DielError, counted
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror

_WATCH = 0.05
_LAST_RESORT = 1.6
"""Seconds after a stop at which the engines are killed, even if the executive has not asked."""
_ACROSS_SITES = 5.0
"""The same for a run on further sites, whose links may have much to drain."""
_LAST_WORDS = 0.15
"""Seconds for rank 0 to pass on what it knows of a death, and a shell to record the status."""


class Conductor:
    def __init__(self, home: SiteLife, remedy: losses.Remedy = losses.RESTART) -> None:
        self.home, self._remedy = home, remedy
        self.failure: DielError | None = None
        self.ended = self._stopping = False
        self.changed = threading.Condition()
        """Guards the runs and the sites, and is notified when a site's state changes."""
        self._bookings = Bookings(self.changed, self.wake)
        self.send, self.cancel = self._bookings.send, self._bookings.cancel
        self.upkeep = Upkeep(home, remedy, self._bookings, self.changed, self.wake)
        self._stuck: list[m.Stuck] = []
        self._wake_up, self._woken = socket.socketpair()
        self._wake_up.setblocking(False)
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="diel-cluster", daemon=True)
        self._thread.start()

    @property
    def engines(self) -> EngineSet | None:
        return self.home.engines

    @property
    def runs(self) -> list[Mirror]:
        return [booking.mirror for booking in self._bookings.all()]

    @property
    def _ending(self) -> bool:
        return self._stopping or self.failure is not None

    def has_rings_on(self, site: SiteLife) -> bool:
        return any(
            mirror.rings[key].site == site.name for mirror in self.runs for key in list(mirror.live)
        )

    def wait_until_up(self, site: SiteLife, tell: Callable[[str], None] = print) -> None:
        """`tell` gets each new sentence about what the site, or the home site, waits for."""
        told = {""}
        with self.changed:
            while not self.ended and site.on_its_way and not site.unwanted and not self._ending:
                if self.home.state == "ended":
                    raise ClusterError(f"the cluster's engines have ended. {self.home.detail}")
                for detail in {site.detail, self.home.detail} - told:
                    told.add(detail)
                    tell(detail)
                self.changed.wait()
            self.changed.wait_for(lambda: self.ended or not self._ending)
        if self.ended:
            raise self.failure or ClusterError("the cluster was stopped while it was starting.")
        if site.unwanted or site.state == "lost":
            why = site.detail or "It was removed."
            raise site.failure or ClusterError(f"site {site.name!r} could not join. {why}")

    def add(self, request: Request, workers: int) -> bool:
        """Take a run, and return True, unless this conductor has ended."""
        with self.changed:
            if not self.ended:
                self._bookings.add(request, workers)
            return not self.ended

    def stop(self) -> None:
        """Cancel what is running, and return once the engines are gone."""
        if os.getpid() == self._pid:  # not in a forked child
            self._stopping = True
            self.wake()
            # The collector may call this on any thread, and ours waits for the others.
            if not threading.current_thread().name.startswith(("diel-cluster", "diel-site")):
                self._thread.join()

    def wake(self) -> None:
        try:  # noqa: SIM105
            self._wake_up.send(b"!")
        except OSError:  # it has been woken plenty, or has ended
            pass

    def _serve(self) -> None:
        try:
            self._conduct()
        except Exception as error:
            self.failure = as_diel_error(error)
        finally:
            self.upkeep.end_all()
            with self.changed:
                self.ended = True
                for mirror in self.runs:
                    self._bookings.remove(mirror.number)
                    if self.failure is None:
                        mirror.stopping("cancel")
                    mirror.end(self.failure and ClusterError(str(self.failure)))
                self.changed.notify_all()
            self._wake_up.close()
            self._woken.close()

    def _conduct(self) -> None:
        upkeep, watch_at = self.upkeep, 0.0
        while not self._stopping:
            upkeep.tend()
            if (now := time.monotonic()) >= watch_at or not self._bookings.busy:
                watch_at = now + _WATCH
                self._watch(now)
            if (engines := self.engines) and (
                commands := self._bookings.commands(self._admit, engines.environment)
            ):
                engines.control.send(commands)
            self._listen(_WATCH if self._bookings else 0.5 if upkeep.further else 1.0)
            while self._stuck:
                upkeep.unstick(self._stuck.pop(0))

    def _listen(self, seconds: float) -> None:
        sites: dict[Any, SiteLife] = {
            site.engines.control.socket: site for site in self.upkeep.sites if site.engines
        }
        watched = [(one, zmq.POLLIN) for one in (*sites, self._woken.fileno())]
        for ready, _ in zmq.zmq_poll(watched, int(1000 * seconds)):
            if (site := sites.get(ready)) is None:
                self._woken.recv(4096)
            elif site.engines and sites.get(site.engines.control.socket) is site:
                for event in site.engines.control.receive():
                    self._hear(site, event)

    def _hear(self, site: SiteLife, event: m.Message) -> None:
        if isinstance(event, Upkeep.EVENTS):
            return self.upkeep.hear(site, event)
        if (booking := self._bookings.get(number := m.run_of(event))) is None:
            return None
        mirror = booking.mirror
        if isinstance(event, m.Started):
            if not booking.started:
                for step in self.upkeep.switchboard.steps:
                    mirror.apply(step._replace(run=number))
            booking.started = True
            booking.sites.add(event.workers[0][0])
        elif isinstance(event, m.Stuck):
            self._stuck.append(event)
        elif isinstance(event, m.Unsafe):
            self.upkeep.distrust(event, mirror)
        elif isinstance(event, m.RunLost):
            self.upkeep.explain(event, booking)
        elif isinstance(event, m.Hopeless):
            self._bookings.fail(booking, self.upkeep.shortage(event.reason))
        elif isinstance(event, m.AwaitsSites):
            self._tell_of_coming_sites(mirror, event.sites)
            return None
        elif isinstance(event, m.AskWelcome):
            from diel_ipy.cluster import staging

            staging.serve(mirror, self.send)
        elif isinstance(event, m.RunOver):
            self._bookings.remove(number)
        return mirror.apply(event)

    def _watch(self, now: float) -> None:
        upkeep = self.upkeep
        for site in upkeep.sites:
            if (engines := site.engines) and (engines.dead() or site.is_expired()):
                deadline = time.monotonic() + _LAST_WORDS
                while self._bookings.busy or not site.is_home:
                    if (left := deadline - time.monotonic()) < 0:
                        break
                    self._listen(left + 0.001)
                if site.engines is engines:
                    upkeep.mourn(site, engines)
        for site, cause in upkeep.switchboard.cut_off(now):
            upkeep.lose(site, losses.Loss(cause), renew=False)
        self._bookings.keep_time(now)
        for booking in self._bookings.all():
            if booking.stopped_at is not None and self._is_overdue(booking, booking.stopped_at):
                return upkeep.give_up(booking)
        return None

    def _is_overdue(self, booking: Booking, stopped_at: float) -> bool:
        waited = time.monotonic() - stopped_at
        if waited < (_ACROSS_SITES if booking.sites - {self.home.name} else _LAST_RESORT):
            return False
        # The run's end may be among events that this thread has been too busy to read.
        return waited > 30 or not (self.engines and self.engines.control.socket.poll(0))

    def _admit(self, booking: Booking) -> bool:
        upkeep, mirror, busy = self.upkeep, booking.mirror, self._bookings.busy
        booking.hopes_for_site = False
        if self.home.state != "running" or upkeep.unsafe:
            return False
        plan, larger = mirror.plan, booking.workers > self.home.workers
        if upkeep.further or not fit.is_plain(plan):
            fits = not fit.misfit_now(plan, upkeep.sites)
            if not fits and (lack := fit.misfit_ever(plan, upkeep.sites, booking.workers)):
                self._bookings.fail(booking, upkeep.shortage(lack))
                return False
        else:
            fits = plan.least_workers <= self.home.workers
        states = {site.state for site in upkeep.sites if site.on_its_way}
        booking.hopes_for_site = not (fits or larger or states <= {"leaving"})
        if not fits and not larger and not self._tell_of_coming_sites(mirror):
            lack = fit.misfit_now(plan, upkeep.sites)
            self._bookings.fail(booking, upkeep.shortage(lack))
        elif not fits and larger and busy:
            mirror.note(
                f"this run needs {counted(plan.least_workers, 'worker')}. The cluster will grow"
                " once its other runs have ended."
            )
        return fits and (busy or not larger)

    def _tell_of_coming_sites(self, mirror: Mirror, only: tuple[str, ...] = ()) -> bool:
        sites = self.upkeep.further.values()
        coming = [site for site in sites if site.on_its_way and (site.name in only or not only)]
        for site in coming:
            mirror.note(f"waiting for site {site.name!r}. {site.detail}".rstrip())
        return bool(coming)
