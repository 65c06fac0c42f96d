"""Rank 0 of the home site: it feeds the executive with events and the time, and sends its word."""

from __future__ import annotations

import time
from typing import Any

from diel_ipy.engine.begun import BegunTrace
from diel_ipy.engine.hub import Hub
from diel_ipy.engine.site import Site
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import Executive
from diel_ipy.executive.facts import Address
from diel_ipy.transport.control import ControlSocket


class ExecutiveLoop(Hub):
    def __init__(self, site: Site, caller: ControlSocket) -> None:
        super().__init__(site, caller)
        self._executive = Executive(site.workers)
        self._begun: set[int] = set()
        self._trace = BegunTrace(site.folder)
        self._epoch = 0.0
        """Makes the monotonic clock read like the wall clock, which the workers' stamps use."""
        self._set_clock()

    @property
    def _busy(self) -> bool:
        return bool(self._executive.runs)

    def _hear(self, worker: Address, message: Any, now: float) -> None:
        if (kind := type(message)) is m.Confirm:
            self._hear(worker, message.message, now)
            self._to_worker(worker, m.Reply(message.ticket, []))
        elif kind is m.SiteJoined:
            self._obey(message)
            self._events.append(m.Joined(message.site, self._links[message.site].ids))
        else:
            self._send(self._executive.handle(worker, message, now + self._epoch))

    def _obey(self, command: m.Message) -> None:
        if not isinstance(command, m.Listen | m.Meet | m.Part):
            self._set_clock()
            self._send(self._executive.handle(None, command, time.monotonic() + self._epoch))

    def _tick(self, now: float) -> None:
        self._set_clock()
        self._send(self._executive.tick(now + self._epoch))

    def _set_clock(self) -> None:
        if not self._executive.runs:  # a laptop may have slept since the last one
            self._epoch = time.time() - time.monotonic()

    def _send(self, instructions: list[m.Instruction]) -> None:
        for worker, message in instructions:
            if worker is not None:
                self._to_worker(worker, message)
                continue
            self._events.append(message)
            if isinstance(message, m.RunOver):
                self._begun.discard(message.run)
                self._flush()
                if not self._executive.runs:  # the caller needs a core before the workers tidy up
                    time.sleep(0.0005)
            elif isinstance(message, m.Started) and message.key.run not in self._begun:
                self._begun.add(message.key.run)  # this comes before its first `Launch`
                self._trace.note(message.key.run)
                self._flush()  # so that an abort at once can still be explained
