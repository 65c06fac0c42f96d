"""Feeding a board's pictures to a browser, no faster than it draws them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from diel_ipy.errors import DielError
from diel_ipy.executive import messages as m
from diel_ipy.views import wording
from diel_ipy.views.board import Board
from diel_ipy.views.changes import Changes
from diel_ipy.views.scene import Scene
from diel_ipy.views.stream import INTERVAL, Stream
from diel_ipy.views.view import Control

_BATCH = 3.6 * INTERVAL
"""Seconds for which frames gather. Jupyter's cost is by the message, so they travel in fours."""
_REDRAW = 0.35
"""Seconds between two drawings of what surrounds a moving field."""
_REFRESH = 0.25
"""Seconds between pictures, when there is no new frame and the user does nothing."""


class Feed:
    """Its thread lives only while there is a browser that is ready for more, and more may come.

    `send` reaches the browser, and `rest` is called, with `lock` held, when the run is over. If
    the kernel is `deaf` while a cell runs, pictures go at a slow pace without being asked for.

    Messages are numbered, and hold only what has changed. Now and then the browser says which it
    has drawn, and how many more may be `ahead` of that.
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
        self.stream = Stream(board.run)
        self._closed = self._news = False
        self._serial = self._allowed = 0
        self._heard: list[Any] = []
        self._trouble = ""
        self._changes, self._whole = Changes(), True
        self._sent_at = self._woke_at = self._drawn_at = 0.0
        self._zoom = 2.0
        """The browser's pixels for each unit of the scene."""
        if not self._mirror.over:
            self._mirror.listeners.append(self._notice)
        if deaf:
            self._rouse()

    def receive(self, message: Any) -> None:
        """Take a message from the browser. Any thread may call this."""
        moving = self._ready and self.stream.names and message.get("kind") == "drawn"
        self._inbox.append(message)
        if not moving:  # or else the next turn is soon enough
            self._rouse()

    @property
    def _ready(self) -> bool:
        return self._serial < self._allowed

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
        if kind in (m.Paused, m.RunOver):
            self._news = True
            if self._ready or kind is m.RunOver:
                self._rouse()
        elif isinstance(event, m.Frame) and self.stream.note(event):
            gathering = self._mirror.state == "running" and monotonic() < self._sent_at + _BATCH
            if self._ready and not gathering:
                self._rouse()

    def _rouse(self) -> None:
        with self._starting:
            self._wake.set()
            if self._thread is None and not self._closed:
                self._thread = threading.Thread(target=self._serve, name="diel-view", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        while True:
            if (early := self._sent_at + (_REFRESH if self._deaf else INTERVAL) - monotonic()) > 0:
                sleep(early)
            self._wake.clear()
            self._woke_at = monotonic()
            over = self._mirror.over
            with self.lock:
                if not self._closed:
                    self._turn(over)
            animated = self._ready and self._board.view.animated
            self._wake.wait(INTERVAL if animated else _REFRESH)
            with self._starting:
                more = animated or self._inbox or (not over and (self._ready or self._deaf))
                if self._closed or not (more or self._wake.is_set()):
                    self._thread, self.stream.names = None, ()
                    return

    def _turn(self, over: bool) -> None:
        try:
            while self._inbox:
                self._obey(self._inbox.popleft())
            if over:
                self._stop_listening()
                self._rest()
            if self._ready or self._deaf:
                field = self._board.field
                names = field.names() if self._board.view is field and not over else []
                self.stream.order(names, field.span * self._zoom, steady=not self._deaf)
                self._paint(over)
        except Exception as error:  # a fault here must not end the feed, or the run's controls
            self._trouble = str(error) if isinstance(error, DielError) else repr(error)
            self._deliver(self._surround(), [])

    def _obey(self, message: Any) -> None:
        self._zoom = float(message.get("zoom") or self._zoom)
        self._news |= message.get("kind") != "drawn"
        match message:
            case {"kind": "hello"}:
                self._allowed, self._changes, self._whole = self._serial + 1, Changes(), True
                self.adopted |= bool(message.get("adopts"))
            case {"kind": "drawn"}:
                drawn = int(message.get("serial", self._serial))
                self._allowed = max(self._allowed, drawn + int(message.get("ahead", 1)))
            case {"kind": "pointer", "at": at}:
                self._board.view.pointer = (float(at[0]), float(at[1])) if at else None
            case {"kind": "act", "id": name, "value": value, "serial": serial}:
                self._heard, self._trouble = serial, ""
                for place, controls in self._board.controls().items():
                    for control in (c for c in controls if _id(place, c) == name):
                        if download := control.act(value):
                            file = {"kind": "file", "name": download.name}
                            self._send(file, [download.content])

    def _paint(self, over: bool) -> None:
        view, moments, now = self._board.view, self.stream.take(), self._woke_at
        news, self._news = self._news, False
        if moments and not (news or over or self._deaf) and self._mirror.state == "running":
            anew, draw = now > self._drawn_at + _REDRAW, self._board.field.draw_moving
            spacing = min((now - self._sent_at) / len(moments), _BATCH)
            scenes = [(n * spacing, draw(one, anew and not n)) for n, one in enumerate(moments)]
        elif moments or news or over or view.animated or now > self._sent_at + _REFRESH:
            anew, scenes = True, [(0.0, view.draw())]
        else:
            return
        self._drawn_at = now if anew else self._drawn_at
        self._deliver(self._surround() if anew else None, scenes)

    def _surround(self) -> dict[str, Any]:
        board, mirror = self._board, self._mirror
        launches = mirror.plan.launches
        return {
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

    def _deliver(self, surround: dict[str, Any] | None, scenes: list[tuple[float, Scene]]) -> None:
        """Each scene comes with the seconds after the first at which it is to be shown."""
        around = self._changes.surround(surround) if surround else {}
        pixels: list[bytes] = []
        pictures = [
            {**changed, "delay": round(1000 * delay)}
            for delay, scene in scenes
            if (changed := self._changes.scene(scene, self._zoom, pixels))
        ]
        if around or pictures:
            self._serial, self._sent_at = self._serial + 1, self._woke_at
            message = {"kind": "pictures", "serial": self._serial, "whole": self._whole}
            self._whole = False
            buffers = [b"".join(pixels)] if pixels else []
            self._send({**message, "around": around, "pictures": pictures}, buffers)


def _id(place: str, control: Control) -> str:
    return f"{place} {control.kind} {control.label}"
