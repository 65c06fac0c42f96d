"""One crew's boundary messages to and from other sites, on one worker.

They go by way of both sites' rank 0, and wait in the receiver's memory until it asks for them.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable

from diel_ipy.executive.facts import Address
from diel_ipy.executive.messages import Carried, Message, Taken
from diel_ipy.serialise.packed import Blob
from diel_ipy.transport.post import Sending

FarLine = tuple[Address, int]
"""The peer, and a tag."""


class Crossing:
    """Stands where MPI's request would. A synchronous one lasts until its message is taken."""

    __slots__ = ("_ferry", "_line", "_number", "_sending")

    def __init__(self, ferry: Ferry, line: FarLine, sending: Sending, number: int) -> None:
        self._ferry, self._line, self._sending, self._number = ferry, line, sending, number

    def Test(self) -> bool:
        ferry = self._ferry
        return self._sending.test() and (ferry.over or ferry.taken[self._line] >= self._number)


class Ferry:
    def __init__(
        self,
        run: int,
        crew: int,
        address: Address,
        send_to: Callable[[Address, Message], Sending],
        unreachable: set[str],
    ) -> None:
        self._from, self._send_to, self.unreachable = (run, crew, address), send_to, unreachable
        self._landed: dict[FarLine, deque[Carried]] = defaultdict(deque)
        self.taken: dict[FarLine, int] = defaultdict(int)
        """How many of this worker's messages each peer is known to have received."""
        self.over = False
        """Whether the crew has ended, so that nobody waits to hear that."""

    def send(self, line: FarLine, values: memoryview, number: int, sync: bool) -> Crossing:
        """Start sending the line's `number`th message."""
        sending = self._send_to(line[0], Carried(*self._from, line[1], Blob(values), sync))
        return Crossing(self, line, sending, number * sync)

    def land(self, message: Carried) -> None:
        self._landed[message.source, message.tag].append(message)

    def take(self, line: FarLine, number: int) -> memoryview | None:
        """Return the line's next message, its `number`th, if that has come."""
        if not (landed := self._landed.get(line)):
            return None
        message = landed.popleft()
        if message.sync and not self.over:
            self._send_to(line[0], Taken(*self._from, line[1], number))
        return message.values.view
