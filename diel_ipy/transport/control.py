"""The encrypted socket between the kernel and the executive: commands down, events up."""

from __future__ import annotations

import hmac
import pickle
import secrets
from array import array
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import zmq

PATIENCE = 30.0
"""Seconds of silence after which another host counts as gone."""
_MORE, _EVENTS, _POLLIN = int(zmq.SNDMORE), int(zmq.EVENTS), int(zmq.POLLIN)
_PIECE = 8 * 2**20
"""Each piece is encrypted into a copy, so large buffers go in pieces of this size."""


class Invitation(NamedTuple):
    """What the executive needs in order to dial the kernel."""

    url: str
    server_key: bytes
    token: bytes


class ControlSocket:
    """One end. It sends and receives lists of messages, and belongs to one thread."""

    def __init__(self, kind: int, token: bytes) -> None:
        self._context = zmq.Context()
        self.socket = self._context.socket(kind)
        self.socket.linger = self.socket.sndhwm = self.socket.rcvhwm = 0
        self._breaks: zmq.Socket[bytes] | None = None
        self._token = token
        self.route: list[bytes] = []
        """Whom the kernel's end sends to: the last that it heard, unless this is set."""
        self.callers: Container[bytes] | None = None
        """Once this is set, the kernel's end hears only these routes, whoever has the token."""
        self._routed = kind == zmq.ROUTER

    @classmethod
    def listen(cls, host: str = "127.0.0.1") -> tuple[ControlSocket, Invitation]:
        """Open the kernel's end. It can send once it has received something.

        Only a holder of the server's key can connect, and only one with the token is heard.
        """
        end = cls(zmq.ROUTER, secrets.token_bytes(32))
        public, end.socket.curve_secretkey = zmq.curve_keypair()
        end.socket.curve_server = True
        end._mind(url := f"tcp://{host}:*")
        end.socket.bind(url)
        return end, Invitation(end.socket.getsockopt_string(zmq.LAST_ENDPOINT), public, end._token)

    @classmethod
    def dial(cls, invitation: Invitation) -> ControlSocket:
        end = cls(zmq.DEALER, invitation.token)
        end.socket.curve_publickey, end.socket.curve_secretkey = zmq.curve_keypair()
        end.socket.curve_serverkey = invitation.server_key
        end._breaks = end.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        end._mind(invitation.url)
        end.socket.connect(invitation.url)
        return end

    def broken(self) -> bool:
        """Whether the end that this one dialled has ever hung up, or gone silent."""
        return self._breaks is not None and bool(self._breaks.poll(0))

    def _mind(self, url: str) -> None:
        """Another host can vanish without closing. On this one, silence is only a debugger."""
        if not url.startswith("tcp://127."):
            self.socket.heartbeat_ivl, self.socket.heartbeat_timeout = 2000, int(1000 * PATIENCE)

    def send(self, messages: list[Any]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(messages, 5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        pieces = [view[at : at + _PIECE] for view in views for at in range(0, len(view), _PIECE)]
        head = self._token + array("q", map(len, views)).tobytes()
        frames: list[Any] = [*self.route, head, data, *pieces]
        *first, last = frames
        for frame in first:  # send_multipart takes several times as long
            self.socket.send(frame, _MORE, copy=False)
        self.socket.send(last, copy=False)

    def receive(self) -> Iterator[Any]:
        """Yield the messages of the next list, if one has arrived."""
        if not int(self.socket.get(_EVENTS)) & _POLLIN:
            return
        route = [self.socket.recv()] if self._routed else []
        head, length = self.socket.recv(), len(self._token)
        stranger = self.callers is not None and route[0] not in self.callers
        if stranger or not hmac.compare_digest(head[:length], self._token):
            while self.socket.rcvmore:
                self.socket.recv()
            return
        self.route = route
        buffers = [bytearray(size) for size in array("q", head[length:])]
        data = self.socket.recv()
        for buffer in buffers:
            for at in range(0, len(buffer), _PIECE):
                memoryview(buffer)[at : at + _PIECE] = self.socket.recv(copy=False).buffer
        yield from pickle.loads(data, buffers=buffers)

    def close(self) -> None:
        self._context.destroy()
