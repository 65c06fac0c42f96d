"""Modules that are not Python: a program, or a function in a compiled shared library."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import re
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from mpi4py import MPI

from diel_ipy.engine.diel import Diel
from diel_ipy.transport.ledger import Ledger
from diel_ipy.workflow import Module
from diel_ipy.workflow.settings import LAUNCH_WORDS, PLACEHOLDER

_HOLD, _MOST_HELD = 1.0, 4096
"""The seconds and bytes for which an unfinished line is kept back."""


class ProgramError(Exception):
    """A program, or a compiled function, could not be run or ended badly."""


class CommandLine(NamedTuple):
    words: list[str]
    stdin: str
    shown: str


def command_line(diel: Diel) -> CommandLine:
    module, stage = diel._seat.declared, diel._stage
    program, *arguments = (filled(word, diel) for word in (*(module.command or ()), *diel.args))
    words = [_located(program, diel) if os.sep in program else program]
    words += map(stage.argument, arguments) if stage else arguments
    stdin = _located(filled(module.stdin, diel), diel) if module.stdin else os.devnull
    return CommandLine(words, stdin, shlex.join([program, *arguments]))


def run_command(diel: Diel) -> None:
    line = command_line(diel)
    process = start(line.words, line.stdin)
    errors = relay(process, diel._ledger)
    check_status(line, process.returncode, errors)


def start(
    words: list[str], source: str, environment: dict[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """It gets pipes, not our own files, which a script's `> /dev/stderr` would cut short."""
    try:
        with open(source, "rb") as stdin:
            pipe = subprocess.PIPE
            return subprocess.Popen(words, 0, None, stdin, pipe, pipe, env=environment)
    except OSError as error:
        raise ProgramError(f"cannot use {error.filename!r}: {error.strerror}") from None


def check_status(line: CommandLine, status: int, errors: str) -> None:
    if status:
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by a signal ({signal.strsignal(-status)})"
        tail = "".join(f"\n  {text}" for text in errors.splitlines()[-15:])
        ending = f" The end of its stderr:{tail}" if tail else ""
        raise ProgramError(f"`{line.shown}` {how}.{ending}")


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


def call_library(module: Module, diel: Diel) -> None:
    """Call `int symbol(int argc, char **argv, MPI_Comm comm)`, which returns 0 for success."""
    assert module.library is not None and module.symbol is not None
    beside = diel.path(module.library)
    try:
        library = ctypes.CDLL(str(beside) if beside.exists() else module.library)
    except OSError as error:
        raise ProgramError(f"cannot load the library: {error}") from None
    try:
        if not hasattr(library, module.symbol):
            raise ProgramError(f"{module.library} has no function {module.symbol!r}")
        words = [os.fsencode(filled(word, diel)) for word in (module.symbol, *diel.args)]
        handle = ctypes.c_int if MPI._sizeof(MPI.Comm) == 4 else ctypes.c_void_p
        argv = (ctypes.c_char_p * (len(words) + 1))(*words, None)
        status = library[module.symbol](len(words), argv, handle(diel.comm.handle))
    finally:
        _ctypes.dlclose(library._handle)  # so that its globals, or an old build, do not stay
    if status:
        raise ProgramError(f"{module.symbol} in {module.library} returned {status}")


def filled(word: Any, diel: Diel) -> str:
    def fill(match: re.Match[str]) -> str:
        escaped, name, spec = match.groups()
        if escaped:
            return f"{{{escaped}}}"
        own = name in LAUNCH_WORDS and name not in diel.settings
        value = getattr(diel, name) if own else diel.settings[name]
        if own and name == "rank" and diel._seat.declared.mpiexec:  # it is started once
            value = 0
        return format(value, (spec or ":")[1:])

    return PLACEHOLDER.sub(fill, str(word))


def _located(path: str, diel: Diel) -> str:
    """Look in the rank's own folder, and then in the caller's."""
    return path if not os.path.isabs(path) and os.path.exists(path) else str(diel.path(path))
