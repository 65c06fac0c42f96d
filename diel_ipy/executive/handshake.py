"""How two sites agree on one link, even when both dial at once.

A caller says "hello", and the side that is called decides. With no attempt of its own it says
"yes". With one, the two are head to head: the lower id says "yes" and hangs up its own call, and
the higher id says "no". Messages wait until the link is open, so none is ever on a call that is
dropped.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Step(NamedTuple):
    event: str
    before: str
    after: str
    actions: tuple[str, ...]


class Handshaker:
    """One site's side of one link. Its `state` is "idle", "dialling", "refused" or "open"."""

    def __init__(self, own: int, peer: int) -> None:
        self.ids, self.state = (own, peer), "idle"
        self.caller = False
        """Whether the open link is the call that this side made."""
        self.waiting: list[Any] = []

    def hear(self, event: str) -> Step:
        """Take "need", when this side has something to send, or a word of the peer's.

        The actions are "dial" and say hello, "accept" or "refuse" the peer's call, and "hang up"
        this side's own.
        """
        before, actions = self.state, tuple[str, ...]()
        match event, before:
            case "need", "idle":
                self.state, actions = "dialling", ("dial",)
            case "hello", "idle" | "refused":
                self.state, actions = "open", ("accept",)
            case "hello", "dialling" if self.ids[0] < self.ids[1]:
                self.state, actions = "open", ("accept", "hang up")
            case "hello", _:
                actions = ("refuse",)
            case "yes", "dialling":
                self.state, self.caller = "open", True
            case "no", "dialling":  # the peer's own hello is on its way
                self.state, actions = "refused", ("hang up",)
        return Step(event, before, self.state, actions)

    def release(self) -> list[Any]:
        """Return the messages that may be sent now, oldest first."""
        if self.state != "open":
            return []
        messages, self.waiting = self.waiting, []
        return messages
