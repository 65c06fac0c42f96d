"""Passing on a program's output, in whole lines, until it ends."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Callable

from diel_ipy.transport.ledger import Ledger

_HOLD, _MOST_HELD = 1.0, 4096
"""The seconds and bytes for which an unfinished line is kept back."""


def relay(
    process: subprocess.Popen[bytes], ledger: Ledger, is_hopeless: Callable[[], bool] = bool
) -> str:
    """Pass on a program's output until it ends, and return the end of its stderr."""
    with process:
        try:
            errors = _pass_on(process, lambda: ledger.cancelled or is_hopeless())
        except BaseException:
            process.kill()
            raise
    ledger.check()
    return errors


class _Lines:
    """mpiexec passes a line on in pieces, between which another rank's output would break it."""

    def __init__(self, target: int) -> None:
        self.target, self._held, self._since = target, b"", 0.0

    def add(self, data: bytes) -> None:
        """Call it without data too, so that an unfinished line shows in the end."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if end:
            self._held += data[:end]
            self.flush()
        if not self._held:
            self._since = time.monotonic()
        self._held += data[end:]
        if len(self._held) > _MOST_HELD or time.monotonic() > self._since + _HOLD:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, b""
        while held:
            held = held[os.write(self.target, held) :]


def _pass_on(process: subprocess.Popen[bytes], must_end: Callable[[], bool]) -> str:
    assert process.stdout and process.stderr
    lines = {process.stdout.fileno(): _Lines(1), process.stderr.fileno(): _Lines(2)}
    pipes, errors = list(lines), b""
    after_the_end = 32  # reads, enough to empty the pipes: its children may write on for ever
    try:
        while pipes and after_the_end:
            if must_end():
                process.kill()
            ended = process.poll() is not None
            ready = select.select(pipes, [], [], 0 if ended else 0.05)[0]
            after_the_end = after_the_end - ended if ready or not ended else 0
            for pipe, line in lines.items():
                line.add(data := os.read(pipe, 65536) if pipe in ready else b"")
                errors = (errors + data)[-4000:] if line.target == 2 else errors
                if pipe in ready and not data:
                    pipes.remove(pipe)
    finally:
        for line in lines.values():
            line.flush()
    return errors.decode(errors="replace")
