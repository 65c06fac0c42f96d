"""A worker's line to the executive, and to the other workers."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

from diel_ipy.engine.site import RECENT, Site
from diel_ipy.executive.facts import Address
from diel_ipy.executive.messages import FOR_SIDE_THREAD, Confirm, Forward, Message, Reply
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import GLANCES, wait_for
from diel_ipy.transport.post import MAIN, SIDE, Inbox, Outbox, Sending, post


class Uplink:
    """Any thread may send and ask. Only the main thread takes commands."""

    def __init__(self, site: Site) -> None:
        self._site, self._comm = site, site.post
        self._inbox = Inbox(site.post, MAIN)
        self.bell = site.own_bell(MAIN)
        self._executive = site.bell(0, MAIN)
        self._side_thread = site.own_bell(SIDE)
        self.last_sent = 0.0
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self.outbox = Outbox(site.post, self._sending, site.ring)
        """What `send_to` has left under way, which the side thread sees off."""
        self._commands: deque[Message] = deque()
        self._replies: dict[int, Reply] = {}
        self.prelude: Callable[[], None] | None = None
        """Called before each message, while the executive has yet to hear of earlier launches."""
        self.new_ticket: Callable[[], int] = count().__next__

    def send(self, message: Message, sync: bool = False) -> None:
        """Return when `message` has left; with `sync`, when the executive has it."""
        if prelude := self.prelude:
            prelude()
        if sync and not self._site.is_home:
            return self._send_confirmed(message)
        with self._sending:
            requests = post(self._comm, 0, MAIN, message, sync)
        self._ring()
        if len(requests) == 1:
            test = requests[0].Test
            for _ in GLANCES:
                if test() or test() or test():
                    return None
        wait_for(lambda: NativeRequest.Testall(requests), heavy=lambda: len(requests) > 1)
        self._ring()

    def send_to(self, worker: Address, message: Message) -> Sending:
        """Start sending to any worker. One sender's messages to one thread arrive in order.

        Buffers that travel beside the pickle must stay as they are until the result is `gone`.
        """
        if worker[0] == self._site.name:
            lane = SIDE if type(message) in FOR_SIDE_THREAD else MAIN
            sending = self.outbox.send(self._site.rank_of(worker), lane, message)
        else:
            sending = self.outbox.send(0, MAIN, Forward(worker, message))
        if not sending.gone:
            self._side_thread.ring()
        return sending

    def reply(self, ticket: int) -> Reply | None:
        """Return the reply to a request, if it has come."""
        if ticket not in self._replies:
            self._poll()
        return self._replies.pop(ticket, None)

    def prompt_reply(self, ticket: int) -> Reply | None:
        """Return a reply that an executive which is awake gives at once."""
        for _ in GLANCES:
            if reply := self.reply(ticket):
                return reply
        return None

    def is_receiving(self) -> bool:
        return bool(self._inbox.arriving)

    def command(self, kind: Any = tuple, heavy: Callable[[], object] = bool) -> Any:
        """Wait for the next command of this `kind`, while no launch is running."""

        def arrived() -> list[Message]:
            self._poll()
            return [command for command in self._commands if isinstance(command, kind)]

        longest = 1.0 if self._executive else 0.02
        found = wait_for(arrived, lambda: self.is_receiving() or heavy(), self.bell.sleep, longest)
        self._commands.remove(found[0])
        self._replies.clear()
        return found[0]

    def give_way(self) -> None:
        """Leave the core to others for a moment, or until the executive says something."""
        self.bell.clear()
        self._poll()
        self._poll()
        if self._executive and not (self._commands or self._replies or self._inbox.arriving):
            self.bell.sleep(0.002)

    def _send_confirmed(self, message: Message) -> None:
        """The reply is sure to come: a site that loses its executive in a run is ended."""
        self.send(Confirm(ticket := self.new_ticket(), message))
        main = threading.current_thread() is threading.main_thread()
        wait_for(lambda: self.reply(ticket), sleep=self.bell.sleep if main else time.sleep)

    def _poll(self) -> None:
        with self._receiving:
            if received := self._inbox.poll():
                message = received[1]
                if type(message) is Reply:
                    self._replies[message.ticket] = message
                else:
                    self._commands.append(message)

    def _ring(self) -> None:
        earlier, self.last_sent = self.last_sent, time.monotonic()
        if self._executive and self.last_sent - earlier >= RECENT:
            self._executive.ring()
