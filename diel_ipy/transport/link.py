"""The link between two sites' ranks 0: an encrypted socket, opened when it is first needed."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from diel_ipy.executive.handshake import Handshaker, Step
from diel_ipy.transport.control import ControlSocket, Invitation

DIAL_LIMIT = 20.0


def address_toward(host: str) -> str:
    """Return this host's address on its route to `host`. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return str(probe.getsockname()[0])


class Link:
    """Each pair of sites has keys of its own, so a caller that has them can only be the peer."""

    def __init__(self, host: str, ids: tuple[int, int], record: Callable[[Step], None]) -> None:
        self.ids, self._machine, self._record = ids, Handshaker(*ids), record
        listener, self.invitation = ControlSocket.listen(host)
        self._ends: dict[bool, ControlSocket] = {False: listener}
        """By whether this side is the caller."""
        self.peers_invitation: Invitation | None = None
        self._dialled_at = 0.0

    @property
    def sockets(self) -> list[Any]:
        return [end.socket for end in self._ends.values()]

    def post(self, message: Any) -> None:
        self._machine.waiting.append(message)

    def flush(self) -> None:
        machine = self._machine
        if machine.waiting:
            if machine.state == "idle" and self.peers_invitation:
                self._hear("need")
            if messages := machine.release():
                self._ends[machine.caller].send(messages)

    def receive(self) -> Iterator[Any]:
        for end in list(self._ends.values()):
            for message in end.receive() if end in self._ends.values() else ():
                if type(message) is str:
                    self._hear(message)
                else:
                    yield message

    def trouble(self) -> str:
        """Say what is wrong, if anything. A call that broke may have lost messages."""
        state = self._machine.state
        if state in ("dialling", "refused") and monotonic() > self._dialled_at + DIAL_LIMIT:
            assert self.peers_invitation is not None
            return f"had no answer from {self.peers_invitation.url} in {DIAL_LIMIT:g} s"
        return "broke" if self._machine.caller and self._ends[True].broken() else ""

    def close(self) -> None:
        while self._ends:
            self._ends.popitem()[1].close()

    def _hear(self, event: str) -> None:
        step = self._machine.hear(event)
        for action in step.actions:
            if action == "dial":
                assert self.peers_invitation is not None
                self._dialled_at = monotonic()
                self._ends[True] = ControlSocket.dial(self.peers_invitation)
                self._say(True, "hello")
            elif action == "hang up":
                self._ends.pop(True).close()
            else:
                self._say(False, "yes" if action == "accept" else "no")
        if self._machine.caller and False in self._ends:  # nobody else will call
            self._ends.pop(False).close()
        self._record(step)

    def _say(self, as_caller: bool, word: Any) -> None:
        self._ends[as_caller].send([word])
