"""The frames that a panel has ordered from a run, until it takes them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from time import monotonic

from diel_ipy.executive import messages as m
from diel_ipy.records import Run
from diel_ipy.records.frames import PIXELS, FieldFrame

INTERVAL = 1 / 25
"""The time between two frames. Each costs the ranks a little, and more are no smoother."""
_ORDERED, _RENEWED = 56, 1.0
"""The frames of one order, and the seconds to the next. If nobody looks, it soon runs out."""
_KEPT = 6
"""The most pictures in one message."""


class Stream:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.names: Sequence[str] = ()
        self._moments: deque[tuple[str, list[FieldFrame]]] = deque(maxlen=4 * _KEPT)
        self._order: object = None
        self._ordered_at = 0.0

    def order(self, names: Sequence[str], pixels: float, steady: bool) -> None:
        """Keep frames of these fields coming; or, unless `steady` and running, ask for one."""
        run, now = self._run, monotonic()
        if names != self.names:
            self.names = names
            self._moments.clear()
        if not steady or run.state != "running":
            self._order = None
            run.ask_for_frames(names)
            return
        pixels = min(math.ceil(pixels), PIXELS)
        if (names, pixels) != self._order or now > self._ordered_at + _RENEWED:
            self._order, self._ordered_at = (names, pixels), now
            for name in names:
                run.control.send(m.WantFrame(run.number, name, pixels, _ORDERED, INTERVAL))

    def note(self, event: m.Frame) -> bool:
        """Call this on the thread that applies events. Return whether the frame is wanted."""
        if event.field not in (names := self.names):
            return False
        fields = self._run.mirror.fields
        frames = [frame for name in names if (frame := fields.get(name))]
        self._moments.append((event.field, frames))
        return True

    def take(self) -> list[list[FieldFrame]]:
        """Return the frames of each picture that is due. One picture moves each field on once."""
        found: list[list[FieldFrame]] = []
        moved: set[str] = set()
        while self._moments:
            name, frames = self._moments.popleft()
            if name in moved or not found:
                found.append(frames)
                moved.clear()
            found[-1] = frames
            moved.add(name)
        return found[:: -(len(found) // (_KEPT + 1) + 1)][::-1]
