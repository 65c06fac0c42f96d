"""Feeding a board's pictures to a browser, no faster than it draws them."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

import numpy as np

from diel_ipy.errors import DielError
from diel_ipy.executive import messages as m
from diel_ipy.views import wording
from diel_ipy.views.board import Board
from diel_ipy.views.scene import Box
from diel_ipy.views.view import Control

_FRAME = 1 / 20.7
"""The least time between two pictures. Each costs the ranks a little, and more are no smoother."""
_REFRESH = 0.25
"""Seconds between pictures, when there is no new frame and the user does nothing."""


class Feed:
    """Its thread lives only while there is a browser that is ready for more, and more may come.

    `send` reaches the browser, and `rest` is called, with `lock` held, when the run is over. If
    the kernel is `deaf` while a cell runs, pictures go at a slow pace without being asked for.
    """

    def __init__(
        self,
        board: Board,
        send: Callable[[dict[str, Any], list[bytes]], None],
        rest: Callable[[], None],
        deaf: bool,
    ) -> None:
        self._board, self._mirror = board, board.run.mirror
        self._send, self._rest, self._deaf = send, rest, deaf
        self.lock = threading.RLock()
        """Held by whoever uses the board."""
        self.adopted = False
        """Whether the browser can keep the panel alive in the place of its still."""
        self._inbox: deque[Any] = deque(maxlen=1000)
        self._wake, self._starting = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._ready = self._closed = self._news = self._wants_frames = False
        self._heard: list[Any] = []
        self._trouble = ""
        self._sent: object = None
        self._sent_at = self._woke_at = 0.0
        self._zoom = 2.0
        """The browser's pixels for each unit of the scene."""
        if not self._mirror.over:
            self._mirror.listeners.append(self._notice)
        if deaf:
            self._rouse()

    def receive(self, message: Any) -> None:
        """Take a message from the browser. Any thread may call this."""
        self._inbox.append(message)
        self._rouse()

    def close(self) -> None:
        self._closed = True
        self._stop_listening()
        self._wake.set()

    def _stop_listening(self) -> None:
        with self._starting:
            if self._notice in self._mirror.listeners:
                self._mirror.listeners.remove(self._notice)

    def _notice(self, event: m.Message) -> None:
        kind = type(event)
        if kind in (m.Paused, m.RunOver) or (kind is m.Frame and self._wants_frames):
            self._news = True
            if self._ready or kind is m.RunOver:
                self._rouse()

    def _rouse(self) -> None:
        with self._starting:
            self._wake.set()
            if self._thread is None and not self._closed:
                self._thread = threading.Thread(target=self._serve, name="diel-view", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        while True:
            sleep(max(self._sent_at + (_REFRESH if self._deaf else _FRAME) - monotonic(), 0))
            self._wake.clear()
            self._woke_at = monotonic()
            over = self._mirror.over
            with self.lock:
                if not self._closed:
                    self._turn(over)
            animated = self._ready and self._board.view.animated
            self._wake.wait(_FRAME if animated else _REFRESH)
            with self._starting:
                more = animated or (not over and (self._ready or self._deaf))
                if self._closed or not (more or self._wake.is_set()):
                    self._thread = None
                    return

    def _turn(self, over: bool) -> None:
        try:
            while self._inbox:
                self._obey(self._inbox.popleft())
            if over:
                self._stop_listening()
                self._rest()
            if self._ready or self._deaf:
                view = self._board.view
                self._wants_frames = view is self._board.field
                view.ask()
                if over or self._news or view.animated or monotonic() > self._sent_at + _REFRESH:
                    self._news = False
                    self._paint()
        except Exception as error:  # a fault here must not end the feed, or the run's controls
            self._trouble = str(error) if isinstance(error, DielError) else repr(error)
            self._deliver(self._surround(), [])

    def _obey(self, message: Any) -> None:
        self._zoom = float(message.get("zoom") or self._zoom)
        self._news |= message.get("kind") != "drawn"
        match message:
            case {"kind": "hello"}:
                self._ready, self._sent = True, None
                self.adopted |= bool(message.get("adopts"))
            case {"kind": "drawn"}:
                self._ready = True
            case {"kind": "pointer", "at": at}:
                self._board.view.pointer = (float(at[0]), float(at[1])) if at else None
            case {"kind": "act", "id": name, "value": value, "serial": serial}:
                self._heard, self._trouble = serial, ""
                for place, controls in self._board.controls().items():
                    for control in (c for c in controls if _id(place, c) == name):
                        if download := control.act(value):
                            file = {"kind": "file", "name": download.name}
                            self._send(file, [download.content])

    def _paint(self) -> None:
        scene = self._board.view.draw()
        fitted = [(box, _fitted(indices, box, self._zoom)) for box, indices in scene.images]
        images = [(*map(float, box), *indices.shape) for box, indices in fitted]
        picture = {"height": scene.height, "marks": scene.marks, "images": images}
        buffers = [indices.tobytes() for _, indices in fitted]
        self._deliver({**self._surround(), "scene": picture}, buffers)

    def _surround(self) -> dict[str, Any]:
        board, mirror = self._board, self._mirror
        launches = mirror.plan.launches
        return {
            "kind": "picture",
            "view": board.view.name,
            "state": wording.state_of(board.run),
            "status": wording.status(board.run),
            "warning": self._trouble or wording.warning(board.run),
            "progress": mirror.done / launches if launches > 1 else None,
            "heard": self._heard,
            "controls": {
                place: [
                    {**control._asdict(), "act": None, "id": _id(place, control)}
                    for control in controls
                ]
                for place, controls in board.controls().items()
            },
        }

    def _deliver(self, picture: dict[str, Any], buffers: list[bytes]) -> None:
        if (picture, buffers) != self._sent:
            self._sent, self._sent_at, self._ready = (picture, buffers), self._woke_at, False
            self._send(picture, buffers)


def _fitted(indices: Any, box: Box, zoom: float) -> Any:
    """Leave out the rows and columns that the screen has no pixel for."""
    for axis, length in enumerate((box.height, box.width)):
        if 0 < (pixels := math.ceil(length * zoom)) < indices.shape[axis]:
            indices = indices.take(np.arange(pixels) * indices.shape[axis] // pixels, axis)
    return indices


def _id(place: str, control: Control) -> str:
    return f"{place} {control.kind} {control.label}"
