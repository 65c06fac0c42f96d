"""A worker's line to the executive."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

from diel_ipy.engine.site import RECENT, Site
from diel_ipy.executive.messages import Message, Reply
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import wait_for
from diel_ipy.transport.post import MAIN, Inbox, post


class Uplink:
    """Any thread may send and ask. Only the main thread takes commands."""

    def __init__(self, site: Site) -> None:
        self._comm = site.post
        self._inbox = Inbox(site.post, MAIN)
        self.bell = site.own_bell(MAIN)
        self._executive = site.bell(0, MAIN)
        self._last_sent = 0.0
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._commands: deque[Message] = deque()
        self._replies: dict[int, Reply] = {}
        self.new_ticket: Callable[[], int] = count().__next__

    def send(self, message: Message, sync: bool = False) -> None:
        """Return when `message` has left; with `sync`, when the executive has it."""
        with self._sending:
            requests = post(self._comm, 0, MAIN, message, sync)
        self._ring()
        if not NativeRequest.Testall(requests):
            wait_for(lambda: NativeRequest.Testall(requests), heavy=lambda: len(requests) > 1)
            self._ring()

    def reply(self, ticket: int) -> Reply | None:
        """Return the reply to a request, if it has come."""
        if ticket not in self._replies:
            self._poll()
        return self._replies.pop(ticket, None)

    def is_receiving(self) -> bool:
        return bool(self._inbox.arriving)

    def command(self, kind: Any = tuple, heavy: Callable[[], object] = bool) -> Any:
        """Wait for the next command of this `kind`, while no launch is running."""

        def arrived() -> list[Message]:
            self._poll()
            return [command for command in self._commands if isinstance(command, kind)]

        longest = 1.0 if self._executive else 0.002
        found = wait_for(arrived, lambda: self.is_receiving() or heavy(), self.bell.sleep, longest)
        self._commands.remove(found[0])
        self._replies.clear()
        return found[0]

    def _poll(self) -> None:
        with self._receiving:
            if received := self._inbox.poll():
                message = received[1]
                if type(message) is Reply:
                    self._replies[message.ticket] = message
                else:
                    self._commands.append(message)

    def _ring(self) -> None:
        earlier, self._last_sent = self._last_sent, time.monotonic()
        if self._executive and self._last_sent - earlier >= RECENT:
            self._executive.ring()
