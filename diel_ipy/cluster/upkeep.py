"""Keeping a cluster's sites up: starting them, letting them go, and what follows a loss."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from diel_ipy.cluster import fit, losses
from diel_ipy.cluster.bookings import Booking, Bookings
from diel_ipy.cluster.losses import Loss
from diel_ipy.cluster.site_life import EngineSet, SiteLife
from diel_ipy.cluster.switchboard import Switchboard
from diel_ipy.engine.begun import begun_runs
from diel_ipy.errors import ClusterError, DielError, WorkerLostError
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror

_IDLE_DEATHS = 3
"""Engines that keep dying by themselves are left for the next run to start."""
_BRIEF = 0.3
"""Seconds to wait for a further site's processes to end. The other sites' runs wait meanwhile."""


class Upkeep:
    """`attach`, `dismiss` and `revive` are for any thread, and the rest for the conductor's."""

    EVENTS = (m.Listening, m.Broken, m.Handshake, m.Joined, m.Spoiled, m.SiteLeft)

    def __init__(
        self,
        home: SiteLife,
        remedy: losses.Remedy,
        bookings: Bookings,
        changed: threading.Condition,
        wake: Callable[[], None],
    ) -> None:
        self.home, self._remedy, self._bookings = home, remedy, bookings
        self._changed, self._wake = changed, wake
        self.further: dict[str, SiteLife] = {}
        """It is replaced, never changed, so that any thread may read it."""
        self.switchboard = Switchboard()
        self.unsafe = False
        """Whether the home site's engines are to be replaced when they are next idle."""
        self.home_lost = False
        """Whether they have ever had to be killed."""
        self._idle_deaths = 0
        self._losses: dict[str, tuple[Loss, str]] = {}
        self._going: list[SiteLife] = []
        self._told_coming: tuple[EngineSet | None, list[SiteLife]] = None, []

    @property
    def sites(self) -> list[SiteLife]:
        return [self.home, *self.further.values()]

    def shortage(self, lack: str) -> DielError:
        """Return the error of a run that no site can take, naming those that have gone."""
        gone = [f"Site {s.name!r} is gone. {s.detail}" for s in self.sites if s.state == "lost"]
        if self.home.state == "leaving":
            gone.append(f"Site {self.home.name!r} takes no more rings. {self.home.detail}")
        return (WorkerLostError if gone else ClusterError)("\n".join([lack, *gone]))

    def attach(self, site: SiteLife) -> None:
        with self._changed:
            if (old := self.further.get(site.name)) and old.state != "lost":
                raise ClusterError(
                    f"there is a site {site.name!r} already, which is {old.state}."
                    "\nChoose another name, or remove that one first."
                )
            self._going += [old] if old else []
            self.further = {**self.further, site.name: site}
        self.revive()

    def dismiss(self, site: SiteLife, force: bool) -> None:
        site.forced, site.unwanted = site.forced or force, True
        self._announce()

    def revive(self) -> None:
        """Start the home site again, if it has been left to rest."""
        with self._changed:
            if self.home.state == "ended":
                self.home.state, self.home.detail = "starting", ""
        self._wake()

    def tend(self) -> None:
        home, bookings = self.home, self._bookings.all()
        wanted = max([home.workers, *(booking.workers for booking in bookings)])
        outworn = self._remedy.renews and (self.unsafe or wanted > home.workers)
        if home.engines and outworn and not self._bookings.busy:
            self._lose_home(Loss("they were replaced"), again=True)
        if home.is_new or (home.state == "ended" and bookings):
            home.workers = wanted
            home.start(self._announce)
        for site in self.sites:
            if site.unwanted:
                self._see_off(site)
            elif site.is_new and not site.is_home:
                self._start(site)
            elif site.take_engines():
                self._welcome(site)
        for booking in bookings if home.detail and home.on_its_way else ():
            booking.mirror.note(home.detail)
        self._tell_executive()

    def hear(self, site: SiteLife, event: Any) -> None:
        if isinstance(event, m.SiteLeft):
            self._left(event)
        elif isinstance(event, m.Spoiled):
            self.lose(site, Loss(f"run {event.run} was lost with the executive"), renew=True)
        elif peer := self.switchboard.hear(site, event, time.monotonic()):
            if isinstance(event, m.Joined) and peer.state == "joining":
                peer.state = "running"
                self._announce()
            for booking in self._bookings.all() if isinstance(event, m.Handshake) else ():
                if booking.started:
                    booking.mirror.apply(event._replace(run=booking.mirror.number))

    def distrust(self, event: m.Unsafe, mirror: Mirror) -> None:
        if event.site == self.home.name:
            self.unsafe = True
            mirror.note(f"{event.reason}{self._remedy.when_unsafe}.")
        if (site := self.further.get(event.site)) is None:
            return
        mirror.note(f"{event.reason}, so the engines of site {site.name!r} will be restarted.")
        if site.state == "running":
            site.state, site.renew = "leaving", True
            self._tell_executive(m.SiteLeaving(site.name))

    def explain(self, event: m.RunLost, booking: Booking) -> None:
        """Give a run that was on a lost site its error. The executive is stopping the rest."""
        loss, afterwards = self._losses.get(event.site, (Loss(event.cause), ""))
        mirror = booking.mirror
        mirror.lost = mirror.lost or loss.error(mirror.number, afterwards)
        booking.stopped_at = time.monotonic()

    def mourn(self, site: SiteLife, engines: EngineSet) -> None:
        engines.fetch_traces()
        loss = losses.inquest(site, engines, [booking.mirror for booking in self._bookings.all()])
        if not site.is_home:
            return self.lose(site, loss, renew=False)
        # An allocation is not asked for again and again while nobody uses it.
        costly = site.setup.remote or site.setup.walltime is not None
        busy = self._bookings.busy
        self._idle_deaths = 0 if busy else self._idle_deaths + 1
        again = not site.is_expired() if busy else not costly and self._idle_deaths < _IDLE_DEATHS
        return self._lose_home(loss, again)

    def unstick(self, stuck: m.Stuck) -> None:
        if (booking := self._bookings.get(stuck.run)) is None:
            return
        names = {site for _, _, (site, _) in stuck.ranks}
        sites = {s.name: s.engines for s in self.sites if s.engines and s.name in names}
        if sites:
            self._restart(booking, losses.note_stuck(booking.mirror, stuck, sites), set(sites))

    def give_up(self, booking: Booking) -> None:
        """A run has not stopped, and the executive names no rank. Suspect it last of all."""
        names, booking.sites = booking.sites, booking.sites & {self.home.name}
        live = {name for name, site in self.further.items() if site.engines and name in names}
        self._restart(booking, "the run did not stop in time", live or {self.home.name})

    def lose(self, site: SiteLife, loss: Loss, renew: bool) -> None:
        """End a further site. The executive says which runs that costs."""
        site.renew = renew = renew and not site.unwanted
        if engines := site.engines:
            engines.fetch_traces()
            for booking in self._bookings.all():
                losses.salvage_output(booking.mirror, site.name, engines.folder)
        afterwards = "is being restarted" if renew else "is gone. The other sites go on"
        self._losses[site.name] = loss, f"Site {site.name!r} {afterwards}."
        self.switchboard.disconnect(site)
        self._tell_executive(m.SiteLost(site.name, loss.cause))
        self._end(site, f"{loss.cause[0].upper()}{loss.cause[1:]}.", renew)

    def end_all(self) -> None:
        with self._changed:
            sites = [*self.sites, *self._going]
        for site in sites:
            site.end("ended")
        for site in sites:
            site.wait_until_gone()

    def _start(self, site: SiteLife) -> None:
        before = self.sites[: self.sites.index(site)]
        near = [one for one in before if not one.setup.remote and one.state != "lost"]
        site.cores_taken = 0 if site.setup.remote else sum(one.workers for one in near)
        site.start(self._announce)

    def _welcome(self, site: SiteLife) -> None:
        if site.failure is None:
            self.switchboard.connect(site, time.monotonic())
            site.state, site.detail = "running" if site.is_home else "joining", ""
        elif site.is_home:
            raise site.failure
        else:
            self._end(site, f"It could not start: {site.failure}", renew=False)
        self._announce()

    def _see_off(self, site: SiteLife) -> None:
        if site.state == "running" and not site.forced:
            site.state = "leaving"
            self._tell_executive(m.SiteLeaving(site.name))
            self._announce()
        elif site.state != "leaving" or site.forced:
            self.lose(site, Loss(f"site {site.name!r} was removed"), renew=False)

    def _left(self, event: m.SiteLeft) -> None:
        why = f"It has left, as {event.reason}."
        if event.site == self.home.name:
            # The executive still serves the other sites, for as long as it has.
            self.home.state, self.home.detail, self.unsafe = "leaving", why, True
        elif (site := self.further.get(event.site)) and site.state in ("running", "leaving"):
            self.switchboard.disconnect(site)
            self._end(site, why, site.renew and not site.unwanted)

    def _end(self, site: SiteLife, why: str, renew: bool) -> None:
        with self._changed:
            site.end("starting" if renew else "lost", "" if renew else why)
            if site.unwanted:
                self._going = [one for one in self._going if not one.wait_until_gone(0)] + [site]
                self.further = {name: s for name, s in self.further.items() if s is not site}
        site.wait_until_gone(_BRIEF)
        self._announce()

    def _restart(self, booking: Booking, cause: str, names: set[str]) -> None:
        mirror, remedy = booking.mirror, self._remedy
        own = {mirror.number: WorkerLostError(f"{cause}.")}
        loss = Loss(f"in run {mirror.number}, {cause}" if remedy.renews else cause, own)
        if self.home.name in names:
            mirror.note(f"{cause}{remedy.when_stuck}.")
            return self._lose_home(loss, again=True)
        for name in sorted(names):
            mirror.note(f"{cause}, so site {name!r} is being restarted.")
            self.lose(self.further[name], loss, renew=True)
        booking.stopped_at = booking.stopped_at and time.monotonic()
        return None

    def _lose_home(self, loss: Loss, again: bool) -> None:
        """Kill the executive, and end the runs that it had started."""
        home, remedy = self.home, self._remedy
        self.home_lost = True
        again = again and (home.state != "leaving" or bool(self._bookings))
        begun: set[int] | None = set()
        if home.engines and any(b.submitted and not b.started for b in self._bookings.all()):
            home.engines.halt_executive()
            begun = begun_runs(home.engines.folder)
        with self._changed:
            submitted = tuple(b.mirror.number for b in self._bookings.all() if b.submitted)
            lost = self._bookings.lose_executive(begun)
        for booking in lost if home.engines else ():
            assert home.engines is not None
            losses.salvage_output(booking.mirror, home.name, home.engines.folder)
        self.switchboard.disconnect(home, submitted)
        with self._changed:
            why = (
                f"{loss.cause[0].upper()}{loss.cause[1:]}."
                if home.state == "running"
                else home.detail
            )
            home.end("starting" if again else "ended", "" if again else why)
        self.unsafe = self.unsafe and not remedy.renews
        for site in self.further.values():
            if site.state == "leaving":
                self.lose(site, loss, site.renew)
            elif site.state == "running":
                site.state = "joining"
        home.wait_until_gone()
        self._announce()
        afterwards = remedy.afterwards if again else "The next run starts new engines."
        for booking in lost:
            mirror = booking.mirror
            mirror.end(mirror.lost or loss.error(mirror.number, afterwards))
        if not remedy.renews:
            raise WorkerLostError(loss.cause)

    def _tell_executive(self, *messages: m.Message) -> None:
        """It first hears which sites are coming, or it would take a wait for one for a deadlock."""
        if (engines := self.home.engines) is None:
            return
        coming = [site for site in self.further.values() if site.on_its_way and not site.unwanted]
        if (engines, coming) != self._told_coming:
            self._told_coming = engines, coming
            hopes = (fit.hoped_for(site.name, site.setup, site.workers) for site in coming)
            messages = m.SitesComing({w: p for one in hopes for w, p in one.items()}), *messages
        if messages:
            engines.control.send(list(messages))

    def _announce(self) -> None:
        with self._changed:
            self._changed.notify_all()
        self._wake()
