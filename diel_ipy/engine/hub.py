"""A site's rank 0: all that passes between its workers, the kernel and other sites goes by it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from functools import partial
from os import sched_yield
from typing import Any

import zmq

from diel_ipy.engine.site import RECENT, Site
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import TICK
from diel_ipy.executive.facts import Address
from diel_ipy.executive.handshake import Step
from diel_ipy.transport.control import ControlSocket
from diel_ipy.transport.link import Link, address_toward
from diel_ipy.transport.polling import BURST, GLANCES, spin
from diel_ipy.transport.post import MAIN, SIDE, Inbox, Outbox

_BATCH = 0.005
"""Seconds for which events are collected while rank 0 is busy."""
_LONE = (m.Promise, m.Captured, m.Report, m.Output)
_CHATTY = (m.Put, m.Fetch)
_BRIEF = 1.1 * RECENT
"""Polling takes a core from the ranks, so it is brief after a message that no other follows."""
_LOOK_AROUND = 0.5
_LULL = 5.0
_UNRUNG = 0.01
"""The longest sleep in a run, if some workers are on hosts from which they cannot ring."""


class Hub:
    """On a link, a message goes with its source and its target, of which None is the executive."""

    def __init__(self, site: Site, caller: ControlSocket) -> None:
        self._site, self._caller = site, caller
        self._inbox = Inbox(site.post, MAIN)
        self._outbox = Outbox(site.post, threading.Lock(), self._ring)
        self._bell = site.own_bell(MAIN)
        self._last_sent = [0.0] * site.size
        self._events: list[m.Message] = []
        self._links: dict[str, Link] = {}
        self._troubled: set[str] = set()

    @property
    def _busy(self) -> bool:
        """Whether the site's workers may have something to say."""
        raise NotImplementedError

    def _hear(self, worker: Address, message: m.Message, now: float) -> None:
        """Take what a worker has sent for the executive."""
        raise NotImplementedError

    def _obey(self, command: m.Message) -> None:
        """Take a command of the kernel's."""

    def _tick(self, now: float) -> None:
        pass

    def serve(self) -> None:
        """Run until the caller says `Quit`."""
        clock, hear, addresses = time.monotonic, self._hear, self._site.addresses
        inbox, links = self._inbox, self._links
        awake = chores = tick = flushed = looked = 0.0
        arriving = 0
        glances: Iterable[int] = ()
        while True:
            now = clock()
            idle = now > awake
            for _ in glances:  # a put is often followed by a take, and a take by a put
                if received := inbox.poll():
                    break
            else:
                received = spin(inbox.poll, 0) if idle else inbox.poll()
            glances = GLANCES if received and type(received[1]) in _CHATTY else ()
            if received:
                source, message = received
                if type(message) is m.Forward:
                    self._to_worker(message.target, message.message)
                else:
                    hear(addresses[source], message, now)
                awake = max(awake, clock() + (_BRIEF if type(message) in _LONE else BURST))
                if now < chores:
                    continue
            if len(inbox.arriving) > arriving:  # its sender waits, and so must not we
                awake = clock() + BURST
            arriving, chores = len(inbox.arriving), now + 0.001
            for command in self._caller.receive():
                if isinstance(command, m.Quit):
                    return self._quit()
                self._arrange(command)
                self._obey(command)
                awake = max(awake, clock() + _BRIEF)
            if now >= tick:
                tick = now + TICK
                self._tick(now)
                if now > looked + _LOOK_AROUND:
                    looked = now
                    self._look_around()
            if links and self._tend_links():
                awake = max(awake, clock() + _BRIEF)
            if self._outbox.leaving:
                self._outbox.advance()
            idle = now > awake
            if self._events and (idle or now - flushed > _BATCH):
                self._flush()
                flushed = now
            if idle:
                if self._sleep(tick - clock(), now - awake):
                    awake = clock() + BURST
            elif not received:
                sched_yield()

    def _sleep(self, until_tick: float, quiet: float) -> bool:
        """Sleep, and return whether a large message is moving, which takes polling."""
        moving = bool(self._outbox.leaving or self._inbox.arriving)
        if moving:
            seconds = 0.001 * (time.monotonic() > self._outbox.due and not self._inbox.arriving)
        elif len(self._site.neighbours) < self._site.size and (self._busy or quiet < _LULL):
            seconds = min(quiet / 10, _UNRUNG) + 0.001
        else:
            seconds = max(until_tick, 0) + 0.001 if self._busy else 1.0
        watched: list[Any] = [self._caller.socket, self._bell.fileno()]
        for link in self._links.values():
            watched += link.sockets
        zmq.zmq_poll([(one, zmq.POLLIN) for one in watched], int(1000 * seconds))
        self._bell.clear()
        return moving

    def _tend_links(self) -> bool:
        """Pass on what has come and what is to go. Return whether anything came."""
        came = False
        for link in self._links.values():
            for source, target, message in link.receive():
                came = True
                if target is None:
                    self._hear(source, message, time.monotonic())
                else:
                    self._to_worker(target, message)
        for link in self._links.values():
            link.flush()
        return came

    def _arrange(self, command: m.Message) -> None:
        if isinstance(command, m.Listen):
            self._listen(command)
        elif isinstance(command, m.Meet) and command.peer in self._links:
            self._links[command.peer].peers_invitation = command.invitation
        elif isinstance(command, m.Part) and command.peer in self._links:
            self._links.pop(command.peer).close()
            self._troubled.discard(command.peer)
            self._tell_workers(m.Reachable(command.peer, False))

    def _listen(self, order: m.Listen) -> None:
        try:
            link = Link(address_toward(order.toward), order.ids, partial(self._record, order))
        except (OSError, zmq.ZMQError) as error:
            self._events.append(m.Broken(order.peer, order.ids, f"could not be opened ({error})"))
        else:
            self._links[order.peer] = link
            self._tell_workers(m.Reachable(order.peer, True))
            self._events.append(m.Listening(order.peer, order.ids, link.invitation))

    def _record(self, listen: m.Listen, step: Step) -> None:
        site, peer, ids = self._site.name, listen.peer, listen.ids
        self._events.append(m.Handshake(0, time.time(), site, peer, ids, **step._asdict()))
        self._flush()  # a short run would be over first

    def _look_around(self) -> None:
        for peer, link in self._links.items():
            if peer not in self._troubled and (trouble := link.trouble()):
                self._troubled.add(peer)
                self._events.append(m.Broken(peer, link.ids, trouble))

    def _to_worker(self, worker: Address, message: m.Message) -> None:
        if worker[0] == self._site.name:
            lane = SIDE if type(message) in m.FOR_SIDE_THREAD else MAIN
            self._outbox.send(worker[1] + 1, lane, message)
        elif link := self._links.get(worker[0]):  # or else its site has been lost
            link.post((None, worker, message))

    def _tell_workers(self, message: m.Message) -> None:
        for worker in self._site.addresses[1:]:
            self._to_worker(worker, message)

    def _ring(self, rank: int, lane: int) -> None:
        if lane == MAIN:
            earlier, self._last_sent[rank] = self._last_sent[rank], time.monotonic()
            if self._last_sent[rank] - earlier < RECENT:
                return
        self._site.ring(rank, lane)

    def _flush(self) -> None:
        events, self._events = self._events, []
        self._caller.send(events)

    def _quit(self) -> None:
        for worker in self._site.addresses[1:]:
            self._to_worker(worker, m.Quit())
        while not self._outbox.advance():
            sched_yield()
