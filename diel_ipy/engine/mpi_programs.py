"""A command that is an MPI program: one mpiexec of its own, on the hosts of the module's ring.

Rank 0 runs mpiexec. Where mpiexec would log in to another host to start its daemon, it is given a
script that only writes the command down, and the ring's first rank there runs that. So it needs no
SSH and no job step, and every process is a worker's child, which ends as other children do.
"""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from diel_ipy.engine import programs
from diel_ipy.engine.diel import Diel
from diel_ipy.engine.mpiexec import Mpiexec, remove_orphaned_memory
from diel_ipy.engine.programs import ProgramError
from diel_ipy.engine.surroundings import end_children
from diel_ipy.executive.facts import Wait

# The shell records a bad end, as mpiexec.gforker takes a crash for success and is slow to notice.
_RANK = """cd {folder} || exit
case ${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}} in 0) exec <{stdin};; *) exec </dev/null;; esac
{command}
status=$?
[ $status = 0 ] || echo $status >>{statuses}
exit $status
"""
_AGENT = """#!/bin/sh
printf '%s\\n' "$*" >>{orders}
"""
_LINGER = 0.5
"""Seconds for the other processes to finish, and for their output to come, after one has failed."""
_DAEMON_LINGER = 3.0
"""Longer, so that rank 0, which has the program's stderr, is the one to report."""


class _Share(NamedTuple):
    """What a rank of the ring offers the program."""

    host: str
    cpus: frozenset[int]
    script: str


def run(diel: Diel) -> None:
    line, comm, site = programs.command_line(diel), diel.comm, diel._seat.worker.site
    if not shutil.which(line.words[0]):
        why = "Permission denied" if os.path.exists(line.words[0]) else "No such file or directory"
        raise ProgramError(f"cannot use {line.words[0]!r}: {why}")
    if not os.access(line.stdin, os.R_OK):
        raise ProgramError(f"cannot use {line.stdin!r}: it is not a file that can be read")
    with tempfile.TemporaryDirectory(prefix="mpiexec-", dir=site.folder) as name:
        scratch = Path(name)
        places = {"folder": os.getcwd(), "stdin": line.stdin, "statuses": f"{name}/statuses"}
        quoted = {key: shlex.quote(place) for key, place in places.items()}
        (scratch / "rank").write_text(_RANK.format(command=shlex.join(line.words), **quoted))
        cpus = frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())
        shares = comm.allgather(own := _Share(socket.gethostname(), cpus, f"{name}/rank"))
        beside = [share for share in shares if share.host == own.host]
        with ExitStack() as exits:
            if leads := beside[0] == own:
                exits.enter_context(_tidying_after_failure())
                exits.enter_context(_on_cpus(frozenset().union(*(one.cpus for one in beside))))
            if diel.rank == 0:
                _lead(diel, line, shares, scratch)
            else:
                order = comm.bcast(None).get(own.host)
                _follow(diel, order if leads else None, scratch)


def _lead(diel: Diel, line: programs.CommandLine, shares: list[_Share], scratch: Path) -> None:
    counts, agent, orders = (
        Counter(one.host for one in shares),
        scratch / "agent",
        scratch / "orders",
    )
    scripts = {one.host: one.script for one in reversed(shares)}
    agent.write_text(_AGENT.format(orders=shlex.quote(str(orders))))
    agent.chmod(0o700)
    orders.touch()
    mpiexec, failure = Mpiexec.of_this_mpi(), _Lingering(_LINGER)
    words = mpiexec.words({host: (n, scripts[host]) for host, n in counts.items()}, agent)
    process = programs.start(words, os.devnull, mpiexec.environment(len(counts), agent))
    try:

        def has_ordered() -> bool:
            return orders.read_text().count("\n") >= len(counts) - 1 or process.poll() is not None

        diel._ledger.until(has_ordered, lambda: Wait("mpiexec to start", certain=False))
        diel.comm.bcast(dict(order.split(" ", 1) for order in orders.read_text().splitlines()))
    except BaseException:
        process.kill()
        process.communicate()
        raise
    errors = programs.relay(process, diel._ledger, lambda: failure.is_over(_status(scratch)))
    status = _status(scratch) or process.returncode
    programs.check_status(line, 128 - status if 128 < status < 160 else status, errors)
    diel.comm.Ibarrier().Wait()


def _follow(diel: Diel, order: str | None, scratch: Path) -> None:
    """Run mpiexec's daemon if there is an `order` for one, and wait for the program's end."""
    daemon, failure = None, _Lingering(_DAEMON_LINGER)
    if order:
        environment = Mpiexec.of_this_mpi().environment(2, scratch / "agent")
        daemon = subprocess.Popen(
            ["/bin/sh", "-c", order], stdin=subprocess.DEVNULL, env=environment
        )
    ended = diel.comm.Ibarrier()

    def is_over() -> bool:
        if daemon and failure.is_over(daemon.poll()):
            raise ProgramError(
                f"mpiexec's daemon on {socket.gethostname()} exited with status"
                f" {daemon.returncode}. The ring's hosts must be able to reach each other by name."
            )
        return bool(ended.Test())

    diel._ledger.until(is_over, lambda: Wait("the MPI program", certain=False))
    if daemon:
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(0.1)


def _status(scratch: Path) -> int:
    """Return the status of the first process on this host to end badly, or 0."""
    try:
        return int((scratch / "statuses").read_text().split()[0])
    except (OSError, IndexError):
        return 0


class _Lingering:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._until: float | None = None

    def is_over(self, failed: object) -> bool:
        if failed and self._until is None:
            self._until = time.monotonic() + self._seconds
        return self._until is not None and time.monotonic() > self._until


@contextmanager
def _tidying_after_failure() -> Iterator[None]:
    began = time.time()
    try:
        yield
    except BaseException:
        end_children()
        remove_orphaned_memory(began)
        raise


@contextmanager
def _on_cpus(cpus: frozenset[int]) -> Iterator[None]:
    """Children inherit a rank's binding, but the program stands for all the host's ranks."""
    if not cpus:
        yield
        return
    own = os.sched_getaffinity(0)
    with suppress(OSError):  # the batch system may allow this rank no more
        os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
