"""Rank 0 of a further site: it stands between that site's workers and the executive."""

from __future__ import annotations

from diel_ipy.engine.hub import Hub
from diel_ipy.engine.site import Site
from diel_ipy.engine.traces import HOME
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address
from diel_ipy.transport.control import ControlSocket


class AgentLoop(Hub):
    def __init__(self, site: Site, caller: ControlSocket) -> None:
        super().__init__(site, caller)
        self._told: dict[int, set[Address]] = {}
        """The workers that hold something of each run."""

    @property
    def _busy(self) -> bool:
        return bool(self._told)

    def _hear(self, worker: Address, message: m.Message, now: float) -> None:
        if link := self._links.get(HOME):
            link.post((worker, None, message))

    def _obey(self, command: m.Message) -> None:
        if isinstance(command, m.Meet) and command.peer == HOME:
            site = self._site
            self._hear(site.address, m.SiteJoined(site.name, site.workers), 0.0)
        elif isinstance(command, m.Part) and command.peer == HOME:
            self._outlive_executive(command.runs)

    def _to_worker(self, worker: Address, message: m.Message) -> None:
        if isinstance(message, m.Launch):
            self._told.setdefault(message.key.run, set()).add(worker)
        elif isinstance(message, m.Forget) and message.run in self._told:
            self._told[message.run].discard(worker)
            if not self._told[message.run]:
                del self._told[message.run]
        super()._to_worker(worker, message)

    def _outlive_executive(self, unfinished: tuple[int, ...]) -> None:
        """Only an executive can stop and drain a launch. A run that is over needs neither."""
        if spoiled := self._told.keys() & unfinished:
            self._events.append(m.Spoiled(min(spoiled)))
            return
        for run, workers in list(self._told.items()):
            for worker in list(workers):
                self._to_worker(worker, m.Forget(run))
