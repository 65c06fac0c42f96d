"""The threads that a launch's code starts."""

from __future__ import annotations

import sys
import threading
import traceback
from types import FrameType
from typing import Any

from diel_ipy.executive.facts import Wait
from diel_ipy.serialise.origins import OURS, is_installed
from diel_ipy.transport.ledger import Ledger


class UserThreads:
    def __init__(self) -> None:
        self._before = threading.enumerate()

    def may_act(self) -> bool:
        """Whether any new thread, even an idle one, could yet send what a rank waits for."""
        return any(type(thread).__name__ != "TMonitor" for thread in self._new())  # that is tqdm's

    def _new(self) -> list[threading.Thread]:
        now = threading.enumerate()
        return [] if now == self._before else [one for one in now if one not in self._before]

    def at_work(self) -> list[threading.Thread]:
        """Return the new threads that run the user's code, or will: not a library's idle ones."""
        if not (new := self._new()):
            return []
        frames = sys._current_frames()
        return [
            thread
            for thread in new
            if isinstance(thread, threading.Timer)
            or (thread.ident in frames and _runs_users_code(thread, frames))
        ]

    def join(self, ledger: Ledger) -> None:
        """Wait, as Python does at exit, for those that are not daemons."""
        if self._any_to_join():
            wait = Wait("the end of its own threads", certain=False)
            ledger.until(lambda: not self._any_to_join(), lambda: wait)

    def left_running(self) -> str:
        for thread in (threads := self.at_work()):
            thread.join(0.02)  # one that waited in our code has just been cancelled
        return "a module left a thread running" if threads and self.at_work() else ""

    def _any_to_join(self) -> bool:
        return any([not thread.daemon for thread in self.at_work()])  # noqa: C419


def _runs_users_code(thread: threading.Thread, frames: dict[Any, FrameType]) -> bool:
    codes = [frame.f_code for frame, _ in traceback.walk_stack(frames[thread.ident])]
    if any(
        not is_installed(code.co_filename) or code.co_filename.startswith(OURS) for code in codes
    ):
        return True
    return all(code.co_filename == threading.__file__ for code in codes)  # it is just starting
