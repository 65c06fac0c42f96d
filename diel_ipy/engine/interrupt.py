"""Calling users' code so that a signal can stop it there, and nowhere else.

Raised inside our own code, an exception would spoil the counts of messages; inside an import or a
compilation, it would leave a library half made for later runs.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from diel_ipy.serialise.origins import OURS, is_installed
from diel_ipy.transport.cancelled import Cancelled

_SIGNAL = signal.SIGUSR1
_COMPILERS = (f"{os.sep}numba{os.sep}core{os.sep}", f"{os.sep}llvmlite{os.sep}")


def call_user(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class Interrupter:
    def __init__(self) -> None:
        self._wanted = self._insist = False
        self._main = threading.get_ident()
        self.install()

    def install(self) -> None:
        self._wanted = self._insist = False
        signal.signal(_SIGNAL, self._handle)

    def interrupt(self, insist: bool) -> None:
        """From another thread. To `insist` is to raise again in any handler that catches it."""
        self._wanted, self._insist = True, insist
        signal.pthread_kill(self._main, _SIGNAL)

    def stand_down(self) -> None:
        if self._wanted:
            sys.settrace(None)
            self.install()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._wanted and (frames := _users_frames(frame)) is not None:
            if self._insist:
                sys.settrace(lambda *_: None)
                for users in frames:
                    users.f_trace = _raise_at_next_line
            raise Cancelled


def _raise_at_next_line(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "line":
        raise Cancelled
    return _raise_at_next_line


def _users_frames(frame: FrameType | None) -> list[FrameType] | None:
    """Return the user's frames above `call_user`, or None if it is not safe to raise here."""
    frames: list[FrameType] = []
    if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return None
    while frame and (code := frame.f_code) is not call_user.__code__:
        name = code.co_filename
        if name.startswith(OURS) or any(part in name for part in _COMPILERS):
            return None
        if not is_installed(name):
            frames.append(frame)
        elif code.co_name == "<module>":
            return None
        frame = frame.f_back
    return frames if frame else None
