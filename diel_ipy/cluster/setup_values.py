"""Reading and checking the value of each option of a `Setup`."""

from __future__ import annotations

import ipaddress
import numbers
import os
import re
import shlex
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from diel_ipy.errors import WorkflowError, nearest

LAUNCHERS = ("local", "ssh", "slurm", "pbs")
MPIS = ("mpich", "openmpi")
_HOST = re.compile(r"((?:\w[\w.-]*@)?\w[\w.-]*)(?::([1-9]\d{0,5}))?", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 366 * _SECONDS["d"]


class Host(NamedTuple):
    name: str
    workers: int | None = None

    def __str__(self) -> str:
        return self.name if self.workers is None else f"{self.name}:{self.workers}"


def _texts(value: Any, what: str) -> tuple[str, ...]:
    single = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    items = [value] if single else list(value)
    if not all(isinstance(item, str | os.PathLike) and "\0" not in str(item) for item in items):
        raise WorkflowError(f"{what} must be text, or a list of texts, not {value!r}.")
    return tuple(map(os.fspath, items))


def _line(value: Any, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or not text.isprintable():
        raise WorkflowError(f"{what} must be one line of text, not {value!r}.")
    return text


def _directive(value: Any, what: str) -> str:
    if "\\" in (text := _line(value, what)):  # Slurm and PBS disagree on how to quote one
        raise WorkflowError(f"{what} cannot have a backslash in it, as {text} has.")
    return text


def _launcher(value: Any) -> str:
    if value not in LAUNCHERS:
        hint = nearest(value, LAUNCHERS) or f"\nChoose from {', '.join(LAUNCHERS)}."
        raise WorkflowError(f"{value!r} is not a launcher.{hint}")
    return str(value)


def _mpi(value: Any) -> str:
    text = _line(value, "the MPI")
    if text not in MPIS and "/" not in text:
        hint = nearest(text, MPIS) or "\nChoose mpich or openmpi, or give the path of an mpiexec."
        raise WorkflowError(f"{text!r} is not an MPI.{hint}")
    return os.path.abspath(text) if text.startswith(".") else text


def _hosts(value: Any) -> tuple[Host, ...]:
    hosts: dict[str, Host] = {}
    for word in (word.strip() for text in _texts(value, "hosts") for word in text.split(",")):
        if not (match := _HOST.fullmatch(word)):
            raise WorkflowError(f"{word!r} is not a host. Write node1, me@node1 or node1:4.")
        if match[1] in hosts:
            raise WorkflowError(f"{match[1]} is named twice. For two workers, write {match[1]}:2.")
        hosts[match[1]] = Host(match[1], int(match[2]) if match[2] else None)
    return tuple(hosts.values())


def seconds(value: Any) -> float | None:
    """Read 90, "30m", "01:30:00" or "1-12:00:00". Anything else, such as UNLIMITED, is None."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return float(value)
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", str(value)):
        return float(match[1]) * _SECONDS[match[2] or "s"]
    if match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):([0-5]\d)", str(value)):
        parts = zip(match.groups("0"), "dhms", strict=True)
        return sum(float(part) * _SECONDS[unit] for part, unit in parts)
    return None


def _walltime(value: Any) -> float:
    if not 0 < (span := seconds(value) or 0.0) <= _LONGEST:
        raise WorkflowError(
            f"{value!r} is not a wall time of up to a year. Write 90s, 30m, 2h or 01:30:00."
        )
    return span


def _file(value: Any, what: str) -> str:
    path = Path(_line(value, what)).expanduser().absolute()
    if not os.path.isfile(path):
        raise WorkflowError(f"{what} {path} is not a file.")
    return str(path)


def _requirements(value: Any) -> tuple[str, ...]:
    found = []
    for text in _texts(value, "requirements"):
        if text.endswith((".whl", ".tar.gz", ".txt")) and "://" not in text:
            text = _file(text, "the requirement")
        elif _line(text, "a requirement").lstrip().startswith("-"):
            raise WorkflowError(
                f"{text!r} is an option of pip's, not a requirement.\nPut it in a"
                " requirements.txt, and name that file."
            )
        found.append(text)
    return tuple(found)


def _ssh_options(value: Any) -> tuple[str, ...]:
    try:
        return _texts(shlex.split(value) if isinstance(value, str) else value, "ssh's options")
    except ValueError:
        raise WorkflowError(f"a closing quote is missing in ssh's options: {value}") from None


def _bind(value: Any) -> bool:
    if not isinstance(value, bool):
        raise WorkflowError(f"bind must be True or False, not {value!r}.")
    return value


def _address(value: Any) -> str:
    try:
        address = ipaddress.IPv4Address(str(value))
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise WorkflowError(f"the address must be one IPv4 address of this machine, not {value!r}.")
    return str(address)


CHECKS: dict[str, Any] = {
    "launcher": _launcher,
    "mpi": _mpi,
    "hosts": _hosts,
    "queue": lambda value: _directive(value, "the queue"),
    "account": lambda value: _directive(value, "the account"),
    "walltime": _walltime,
    "setup": lambda value: _texts(value, "the set-up lines"),
    "template": lambda value: _file(value, "the template"),
    "requirements": _requirements,
    "bind": _bind,
    "python": lambda value: _line(value, "the Python"),
    "address": _address,
    "ssh_options": _ssh_options,
}
