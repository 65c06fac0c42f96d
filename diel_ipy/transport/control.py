"""The encrypted socket between the kernel and the executive: commands down, events up."""

from __future__ import annotations

import hmac
import pickle
import secrets
from collections.abc import Iterator
from typing import NamedTuple

import zmq

from diel_ipy.executive.messages import Message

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
        self._token = token
        self._route: list[bytes] = []
        self._routed = kind == zmq.ROUTER

    @classmethod
    def listen(cls) -> tuple[ControlSocket, Invitation]:
        """Open the kernel's end, on loopback. It can send once it has received something."""
        end = cls(zmq.ROUTER, secrets.token_bytes(32))
        public, end.socket.curve_secretkey = zmq.curve_keypair()
        end.socket.curve_server = True
        end.socket.bind("tcp://127.0.0.1:*")
        return end, Invitation(end.socket.getsockopt_string(zmq.LAST_ENDPOINT), public, end._token)

    @classmethod
    def dial(cls, invitation: Invitation) -> ControlSocket:
        end = cls(zmq.DEALER, invitation.token)
        end.socket.curve_publickey, end.socket.curve_secretkey = zmq.curve_keypair()
        end.socket.curve_serverkey = invitation.server_key
        end.socket.connect(invitation.url)
        return end

    def send(self, messages: list[Message]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(messages, 5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        pieces = [view[at : at + _PIECE] for view in views for at in range(0, len(view), _PIECE)]
        sizes = pickle.dumps([len(view) for view in views])
        self.socket.send_multipart([*self._route, self._token, sizes, data, *pieces], copy=False)

    def receive(self) -> Iterator[Message]:
        """Yield the messages of the next list, if one has arrived."""
        if not int(self.socket.getsockopt(zmq.EVENTS)) & zmq.POLLIN:
            return
        route = [self.socket.recv()] if self._routed else []
        if not hmac.compare_digest(self.socket.recv(), self._token):
            while self.socket.rcvmore:
                self.socket.recv()
            return
        self._route = route
        buffers = [bytearray(size) for size in pickle.loads(self.socket.recv())]
        data = self.socket.recv()
        for buffer in buffers:
            for at in range(0, len(buffer), _PIECE):
                memoryview(buffer)[at : at + _PIECE] = self.socket.recv(copy=False).buffer
        yield from pickle.loads(data, buffers=buffers)

    def close(self) -> None:
        self._context.destroy()
