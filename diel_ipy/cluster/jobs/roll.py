"""The kernel's end of a job's lifelines: who has called, what they said, and who has gone."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from diel_ipy.cluster.jobs import lifeline
from diel_ipy.cluster.jobs.lifeline import Ask, Exited, Failed, Files, Hello, Orders, Progress
from diel_ipy.engine.traces import STREAMS, trace
from diel_ipy.transport.control import ControlSocket

_CALL_EVERY = 0.25


class Roll:
    def __init__(
        self, address: str, folder: Path, orders: Callable[[], Orders], files: dict[str, bytes]
    ) -> None:
        self._end, invitation = ControlSocket.listen(address)
        self._end.socket.router_mandatory = True  # so that a send to one who has gone fails
        self.invitation = lifeline.encode(invitation)
        self._folder, self._orders, self._files = folder, orders, files
        self._lock, self._called_at = threading.RLock(), 0.0
        self._routes: dict[int, list[bytes]] = {}
        self._ranks: dict[bytes, int] = {}
        self._owing: Counter[int] = Counter()
        """Counted, so that a late answer is not taken for that of a newer question."""
        self.hosts: dict[int, str] = {}
        self.progress: dict[int, Progress] = {}
        self.exits: list[tuple[int, int]] = []
        self.gone: list[int] = []
        self.failure: str | None = None

    def attend(self) -> None:
        with self._lock:
            while not self._end.socket.closed and self._end.socket.poll(0):
                for message in self._end.receive():
                    self._hear(message)
            if (now := time.monotonic()) > self._called_at + _CALL_EVERY:
                self._called_at = now
                for rank in list(self._routes):
                    self.send(rank, None)

    def send(self, rank: int, message: Any) -> None:
        with self._lock:
            if rank in self._routes:
                self._end.route = self._routes[rank]
                try:
                    self._end.send([message])
                except zmq.ZMQError:
                    del self._routes[rank]
                    self.gone.append(rank)

    def fetch_traces(self, seconds: float = 5.0) -> set[int]:
        """Wait until every keeper has answered or gone, or `seconds`. Return who has answered."""
        with self._lock:
            deadline = time.monotonic() + seconds
            self._owing.update(asked := set(self._routes) - {lifeline.HEAD})
            for rank in asked:
                self.send(rank, Ask("traces"))
            while (+self._owing).keys() & self._routes and time.monotonic() < deadline:
                self._end.socket.poll(10)
                self.attend()
            return {rank for rank in asked if not self._owing[rank]}

    def close(self) -> None:
        with self._lock:
            self._routes.clear()
            self._end.close()

    def _hear(self, message: Any) -> None:
        if isinstance(message, Hello):
            return self._greet(message)
        rank = self._ranks.get(self._end.route[0])
        if rank is None:  # its line broke and was redialled, and it is about to end
            return None
        if isinstance(message, Progress):
            self.progress[rank] = message
        elif isinstance(message, Failed):
            self.failure = self.failure or message.text
        elif isinstance(message, Exited):
            self.exits.append((rank, message.status))
        elif isinstance(message, Ask):
            self.send(rank, Files(self._files))
        elif isinstance(message, Files):
            self._owing[rank] -= 1
            for kind in {*STREAMS, *lifeline.NOTES} & message.contents.keys():
                trace(self._folder, rank, kind).write_bytes(message.contents[kind])
        return None

    def _greet(self, hello: Hello) -> None:
        if hello.versions != lifeline.versions():
            self.failure = (
                f"{hello.host} has {hello.versions}, but the kernel has {lifeline.versions()}."
                "\nInstall the same there, and name its Python with --python."
            )
            return
        self._routes[hello.rank], self.hosts[hello.rank] = self._end.route, hello.host
        self._ranks[self._end.route[0]] = hello.rank
        self.send(hello.rank, orders := self._orders())
        if len(self.hosts) == orders.workers + 2:  # the head, and every rank
            # mpiexec has passed the invitation on in the clear, so it must be of no further use.
            self._end.callers = self._ranks
