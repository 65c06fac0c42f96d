"""Messages between the executive and the workers, over MPI.

A small message is one pickle. A large one is announced by the sizes of its parts, which follow, so
that arrays are never copied into a pickle and a receiver is never blocked by a slow sender.
"""

from __future__ import annotations

import mmap
import pickle
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from mpi4py import MPI

from diel_ipy.executive.messages import KINDS, Message
from diel_ipy.transport.buffers import start_bytes
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import EAGER

MAIN, SIDE = 0, 2
"""The tags for a process's two threads. The parts of a large message use the next tag."""

_CODES = {kind: code for code, kind in enumerate(KINDS)}
_PARTS = -1
_new = tuple.__new__
_SLOWEST = 500e6
"""Bytes a second."""


def post(
    comm: MPI.Comm,
    rank: int,
    lane: int,
    message: Message,
    sync: bool = False,
    sizes: list[int] | None = None,
) -> list[Any]:
    """Start sending, and return the requests. With `sync`, they end once it has been received.

    The lengths of a large message's parts are added to `sizes`.
    """
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps((_CODES[type(message)], message[:]), 5, buffer_callback=buffers.append)
    send = comm.Issend if sync else comm.Isend
    if not buffers and len(data) <= EAGER:
        return [send(data, rank, lane)]
    parts = [data, *(buffer.raw() for buffer in buffers)]
    if sizes is not None:
        sizes += map(len, parts)
    announcement = send(pickle.dumps((_PARTS, [*map(len, parts)])), rank, lane)
    return [announcement, *(start_bytes(comm.Isend, part, rank, lane + 1) for part in parts)]


def empty_buffer(size: int) -> Any:
    """Return writable memory, without the pass over it that a large `bytearray` makes."""
    if size < 4 * 2**20:
        return bytearray(size)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class Sending:
    """A message in an outbox. Once it is `gone`, its buffers are free."""

    __slots__ = ("gone", "outbox", "requests", "size", "target")

    def __init__(
        self, outbox: Outbox, target: tuple[int, int], requests: list[Any], size: int
    ) -> None:
        self.outbox, self.target, self.requests, self.size = outbox, target, requests, size
        self.gone = not requests

    def test(self) -> bool:
        """Let MPI work on it, and return whether it is gone."""
        if not self.gone:
            self.outbox.advance()
        return self.gone


class Outbox:
    """Sends without waiting. Whoever else posts on `comm` must hold `lock` to do so."""

    def __init__(
        self, comm: MPI.Comm, lock: threading.Lock, ring: Callable[[int, int], None]
    ) -> None:
        self._comm, self._lock, self._ring = comm, lock, ring
        self.leaving: dict[tuple[int, int], deque[Sending]] = {}
        self._gone = Sending(self, (0, 0), [], 0)
        self.backlog = 0
        self.due = 0.0
        """When all should have left, if the receivers are taking it."""

    def send(self, rank: int, lane: int, message: Message) -> Sending:
        sizes: list[int] = []
        with self._lock:
            requests = post(self._comm, rank, lane, message, sizes=sizes)
            if NativeRequest.Testall(requests):
                sending = self._gone
            else:
                sending = Sending(self, (rank, lane), requests, sum(sizes) or EAGER)
                self.leaving.setdefault(sending.target, deque()).append(sending)
                self.backlog += sending.size
                self.due = monotonic() + 0.002 + self.backlog / _SLOWEST
        self._ring(rank, lane)
        return sending

    def advance(self) -> bool:
        """Let MPI work on the messages, and return whether none is left."""
        with self._lock:
            for target, queue in list(self.leaving.items()):
                while queue and NativeRequest.Testall(queue[0].requests):
                    sending = queue.popleft()
                    sending.gone, sending.requests = True, []
                    self.backlog -= sending.size
                    self._ring(*target)
                if not queue:
                    del self.leaving[target]
            return not self.leaving


class Inbox:
    """Receives one lane's messages, in the order in which each sender sent them."""

    def __init__(self, comm: MPI.Comm, lane: int) -> None:
        self._comm, self._lane, self._status = comm, lane, MPI.Status()
        self.arriving: dict[int, deque[tuple[list[Any], list[Any]]]] = {}
        """For each sender, a large message that is on its way, and those that came after it."""

    def poll(self) -> tuple[int, Any] | None:
        """Return the sender and the next whole message, if there is one."""
        status = self._status
        if found := self._comm.Improbe(MPI.ANY_SOURCE, self._lane, status):
            data, source = bytearray(status.Get_count()), status.source
            found.Recv(data)
            code, fields = pickle.loads(data)
            if code != _PARTS and not self.arriving:
                return source, _new(KINDS[code], fields)
            parts, requests = [data], []
            if code == _PARTS:
                parts = [empty_buffer(size) for size in fields]
                receive, tag = self._comm.Irecv, self._lane + 1
                requests = [start_bytes(receive, part, source, tag) for part in parts]
            # A sender's place in the dict is its turn, so what was announced first is served first.
            self.arriving.setdefault(source, deque()).append((requests, parts))
        for source, queue in self.arriving.items():
            if NativeRequest.Testall(queue[0][0]):
                data, *buffers = queue.popleft()[1]
                if not queue:
                    del self.arriving[source]
                code, fields = pickle.loads(data, buffers=buffers)
                return source, KINDS[code](*fields)
        return None
