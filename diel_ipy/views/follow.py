"""Showing a run where it was started: its output as it comes, and its views."""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any

from diel_ipy.records import Run
from diel_ipy.records.transcript import Piece
from diel_ipy.views.stand import Stand

_PACE = 0.05


def show(run: Run, quiet: bool, background: bool) -> Run:
    """Show `run` until it has ended, and raise its error; with `quiet`, only its output.

    In the `background`, return at once. Otherwise Stop cancels it.
    """
    if background:
        _follow_in_background(run, quiet)
        return run
    follower = _Follower(run, None if quiet else Stand(run, background=False))
    try:
        with run.awaited():
            follower.follow()
    finally:
        follower.finish()
    return run.wait()


def _follow_in_background(run: Run, quiet: bool) -> None:
    follower = _Follower(run, None if quiet else Stand(run, background=True))

    def work() -> None:
        follower.follow()
        follower.finish()

    # The context tells ipykernel which cell this thread's output belongs to.
    context = contextvars.copy_context()
    run.follower = threading.Thread(target=context.run, args=(work,), daemon=True)
    run.follower.start()


class _Follower:
    def __init__(self, run: Run, stand: Stand | None) -> None:
        self._mirror, self._shown, self._stand = run.mirror, 0, stand

    def follow(self) -> None:
        mirror, ending = self._mirror, threading.Event()
        with mirror.changed:
            mirror.finishers.append(lambda _: ending.set())
        while not mirror.over:
            ending.wait(_PACE)  # `changed` would wake this thread at every event
            self._echo()
            self._attend(Stand.update)

    def finish(self) -> None:
        self._echo()
        self._attend(Stand.finish)

    def _attend(self, action: Callable[[Stand], None]) -> None:
        """A view that fails must not cost the user the run."""
        try:
            if self._stand:
                action(self._stand)
        except Exception as error:
            self._stand = None
            print(f"diel: this run's views cannot be shown: {error!r}", file=sys.stderr)

    def _echo(self) -> None:
        with self._mirror.changed:
            transcript = self._mirror.transcript
            pieces, self._shown = transcript.since(self._shown), transcript.length
        if pieces and self._stand:
            self._stand.make_way()
        for piece in pieces:
            _show(piece)
        if pieces:
            sys.stdout.flush()
            sys.stderr.flush()


def _show(piece: Piece) -> None:
    if piece.stream != "display":
        getattr(sys, piece.stream).write(piece.content)
        return
    data, metadata = piece.content
    ipython: Any = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        ipython.display.display(data, metadata=metadata, raw=True)
    else:
        print(data.get("text/plain", f"<{', '.join(data)}>"))
