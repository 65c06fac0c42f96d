"""Where a ring's workers meet, before a call of MPI's that cannot be cancelled.

The executive alone says whether they go on, so all of them make the call or none does.
"""

from __future__ import annotations

from diel_ipy.executive.facts import Address
from diel_ipy.executive.messages import Instruction, Reply

GO, STOPPED, WITHDRAWN = "go", "stopped", "withdrawn"
AGAIN = "again"
"""Go, with the communicator that all have kept from an earlier ring."""
FORMING, JOINING, COMMITTING = "forming", "joining", "committing"


class Meeting(dict[Address, int]):
    """The ticket of each worker that has come."""

    def adjourn(self, word: str) -> list[Instruction]:
        replies: list[Instruction] = [(w, Reply(ticket, [word])) for w, ticket in self.items()]
        self.clear()
        return replies
