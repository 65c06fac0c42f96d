"""Rank 0's loop: it feeds the executive with events and the time, and sends what it says."""

from __future__ import annotations

import time
from collections.abc import Iterator
from os import sched_yield
from typing import Any, Protocol

import zmq

from diel_ipy.engine.site import RECENT, Site
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import TICK, Executive
from diel_ipy.executive.facts import Address
from diel_ipy.transport.polling import BURST, spin
from diel_ipy.transport.post import MAIN, SIDE, Inbox, post

_BATCH = 0.005
"""Seconds for which events are collected while the executive is busy."""
_LONE = (m.Promise, m.Captured, m.Report, m.Output)
_BRIEF = 1.1 * RECENT
"""Polling takes a core from the ranks, so it is brief after a message that no other follows."""


class Caller(Protocol):
    """The kernel, or what stands in its place under plain mpiexec."""

    socket: Any
    """A ZeroMQ socket or file descriptor that is readable when a command may have come."""

    def send(self, messages: list[m.Message]) -> None: ...
    def receive(self) -> Iterator[m.Message]: ...


class ExecutiveLoop:
    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self._caller = site, caller
        self._executive = Executive(site.addresses[1:])
        self._inbox = Inbox(site.post, MAIN)
        self._bell = site.own_bell(MAIN)
        self._bells = {
            lane: [site.bell(rank, lane) if rank else None for rank in range(site.size)]
            for lane in (MAIN, SIDE)
        }
        self._last_sent = [0.0] * site.size
        self._sending: list[tuple[Any, int, int]] = []
        self._events: list[m.Message] = []
        self._announced: set[int] = set()
        self._poller = zmq.Poller()
        self._poller.register(caller.socket, zmq.POLLIN)
        self._poller.register(self._bell.fileno(), zmq.POLLIN)
        self._epoch = 0.0
        """Makes the monotonic clock read like the wall clock, which the workers' stamps use."""

    def serve(self) -> None:
        """Run until the caller says `Quit`."""
        clock, handle, addresses = time.monotonic, self._executive.handle, self._site.addresses
        awake = chores = tick = flushed = 0.0
        arriving = 0
        while True:
            now = clock()
            idle = now > awake
            if received := spin(self._inbox.poll, 0) if idle else self._inbox.poll():
                self._send(handle(addresses[received[0]], received[1], now + self._epoch))
                awake = max(awake, clock() + (_BRIEF if type(received[1]) in _LONE else BURST))
                if now < chores:
                    continue
            if len(self._inbox.arriving) > arriving:  # its sender waits, and so must not we
                awake = clock() + BURST
            arriving, chores = len(self._inbox.arriving), now + 0.001
            for command in self._caller.receive():
                if isinstance(command, m.Quit):
                    return self._quit()
                if not self._executive.runs:  # a laptop may have slept since the last one
                    self._epoch = time.time() - clock()
                self._send(handle(None, command, clock() + self._epoch))
                awake = max(awake, clock() + _BRIEF)
            if now >= tick:
                tick = now + TICK
                self._send(self._executive.tick(now + self._epoch))
            if self._sending:
                self._test_sends()
            idle = now > awake
            if self._events and (idle or now - flushed > _BATCH):
                self._flush()
                flushed = now
            if idle:
                moving = self._sleep(tick - clock())
                awake = clock() + BURST * moving
            elif not received:
                sched_yield()

    def _sleep(self, until_tick: float) -> bool:
        """Sleep, and return whether a large message is moving, which takes polling."""
        moving = bool(self._sending or self._inbox.arriving)
        remote = len(self._site.neighbours) < self._site.size
        seconds = 0 if moving or remote else until_tick
        self._poller.poll(
            max(int(1000 * seconds) + 1, 1) if self._executive.runs or moving else 1000
        )
        self._bell.clear()
        return moving

    def _send(self, instructions: list[m.Instruction]) -> None:
        for worker, message in instructions:
            if worker is not None:
                self._to_worker(worker, message)
                continue
            self._events.append(message)
            if isinstance(message, m.RunOver):
                self._announced.discard(message.run)
                self._flush()
            elif isinstance(message, m.Started) and message.key.run not in self._announced:
                # Whatever happens next, the kernel must know that this run is no longer queued.
                self._announced.add(message.key.run)
                self._flush()

    def _to_worker(self, worker: Address, message: m.Message) -> None:
        rank, lane = (
            self._site.rank_of(worker),
            SIDE if type(message) in m.FOR_SIDE_THREAD else MAIN,
        )
        requests = post(self._site.post, rank, lane, message)
        self._sending += [(request, rank, lane) for request in requests if not request.Test()]
        self._ring(rank, lane)

    def _ring(self, rank: int, lane: int) -> None:
        if lane == MAIN:
            earlier, self._last_sent[rank] = self._last_sent[rank], time.monotonic()
            if self._last_sent[rank] - earlier < RECENT:
                return
        if bell := self._bells[lane][rank]:
            bell.ring()

    def _test_sends(self) -> None:
        sending, self._sending = self._sending, []
        for request, rank, lane in sending:
            if request.Test():
                self._ring(rank, lane)
            else:
                self._sending.append((request, rank, lane))

    def _flush(self) -> None:
        events, self._events = self._events, []
        self._caller.send(events)

    def _quit(self) -> None:
        for worker in self._site.addresses[1:]:
            self._to_worker(worker, m.Quit())
        while self._sending:
            self._test_sends()
