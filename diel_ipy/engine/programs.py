"""A module that is a program: its command line, its start, and how it ended."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
from typing import Any, NamedTuple

from diel_ipy.engine.diel import Diel
from diel_ipy.engine.relay import relay
from diel_ipy.workflow.settings import LAUNCH_WORDS, PLACEHOLDER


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
