"""A worker's log of recorded sends, which follows to the caller as it grows."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from diel_ipy.engine.seat import Seat
from diel_ipy.engine.staging.paths import PIECE
from diel_ipy.executive.messages import FileChange, FileFacts
from diel_ipy.serialise.packed import Blob
from diel_ipy.transport.cancelled import Cancelled

if TYPE_CHECKING:
    from diel_ipy.engine.staging.stage import Stage

_GRACE = 0.1


class LogFollower:
    """The side thread sends a piece each round, so that a worker that dies loses only the end."""

    def __init__(self, seat: Seat, stage: Stage) -> None:
        self._seat, self._stage = seat, stage
        self._lock = threading.Lock()
        self._ended = False
        seat.worker.chores.append(self._follow)

    def finish(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            self._ended = True
        self._seat.worker.chores.remove(self._follow)
        courier, visit = self._stage.courier, self._stage.visit
        try:
            while piece := self._next_piece():
                courier.change([piece])
                visit.log_sent += len(piece.data)
        except Cancelled:
            courier.allow(_GRACE)
            with suppress(Cancelled):
                while self._tell():
                    courier.check()
            if error is None:
                raise

    def _follow(self) -> bool:
        with self._lock, suppress(OSError):
            if not self._ended:
                self._tell()
        return False

    def _tell(self) -> bool:
        if piece := self._next_piece():
            self._stage.courier.tell([piece])
            self._stage.visit.log_sent += len(piece.data)
        return piece is not None

    def _next_piece(self) -> FileChange | None:
        if (log := self._seat.send_log) is None:
            return None
        with log._path.open("rb") as file:
            file.seek(offset := self._stage.visit.log_sent)
            data = file.read(PIECE)
        facts = FileFacts(self._stage.image.callers(str(log._path)), 0)
        return FileChange("log", facts, offset, Blob(data)) if data else None
