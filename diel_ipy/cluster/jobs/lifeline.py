"""The socket between a job's processes and the kernel: its messages, and the job's end of it."""

from __future__ import annotations

import importlib.metadata
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from diel_ipy.cluster.setup import Setup
from diel_ipy.errors import ClusterError
from diel_ipy.transport.control import PATIENCE, ControlSocket, Invitation

T = TypeVar("T")

VARIABLE = "DIEL_LIFELINE"
"""Holds the invitation. On a command line, other users could read it."""
HEAD = -1
"""In place of a rank."""
NOTES = ("stack", "log", "launch", "begun")
"""The kinds of trace that go to the kernel as they are."""


class Hello(NamedTuple):
    rank: int
    host: str
    versions: str


class Orders(NamedTuple):
    name: str
    """Of this start of this site, and no other."""
    setup: Setup
    workers: int
    connection: str
    """What an engine needs to reach the controller."""
    environment: str
    """The name of the Python environment that has the site's requirements."""


class Progress(NamedTuple):
    state: str
    detail: str


class Failed(NamedTuple):
    text: str


class Exited(NamedTuple):
    status: int


class Ask(NamedTuple):
    what: str
    """Of a keeper, "dump", "halt" or "traces". Of the kernel, "requirements"."""


class Files(NamedTuple):
    contents: dict[str, bytes]


class Cut(BaseException):
    """The kernel has gone, or has no more use for this job."""


def versions() -> str:
    """Return what must be the same at both ends, for pickled code to be understood."""
    python = ".".join(map(str, sys.version_info[:2]))
    return f"Python {python} with diel-ipy {importlib.metadata.version('diel-ipy')}"


def encode(invitation: Invitation) -> str:
    return json.dumps([invitation.url, invitation.server_key.hex(), invitation.token.hex()])


class Lifeline:
    def __init__(self, rank: int) -> None:
        url, *keys = json.loads(os.environ[VARIABLE])
        self.host, self._parent = socket.gethostname(), os.getppid()
        self._end = ControlSocket.dial(Invitation(url, *map(bytes.fromhex, keys)))
        self._has_parent = rank != HEAD
        self.send(Hello(rank, self.host, versions()))
        if not self._end.socket.poll(int(1000 * PATIENCE)):
            raise ClusterError(
                f"{self.host} cannot reach the kernel at {url}.\nGive an address of the kernel's"
                " machine that it can reach, with --address."
            )
        self.orders = self.expect(Orders)
        self.folder = Path(tempfile.gettempdir(), f"{self.orders.name}-{self.host}")
        """For the ranks of this host."""

    def send(self, message: Any) -> None:
        self._end.send([message])

    def listen(self, seconds: float) -> Iterator[Any]:
        """Yield what comes next within this time, or raise `Cut`."""
        if self._end.broken() or (self._has_parent and os.getppid() != self._parent):
            raise Cut
        if self._end.socket.poll(int(1000 * seconds)):
            yield from self._end.receive()

    def pause(self) -> None:
        for _ in self.listen(0.05):
            pass

    def expect(self, kind: type[T]) -> T:
        while True:
            for message in self.listen(0.1):
                if isinstance(message, kind):
                    return message

    def fail(self, text: str) -> None:
        """Say why the start has failed, and stay until the kernel has heard and hung up."""
        self.send(Failed(text))
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self.pause()
