"""A command that is an MPI program: one mpiexec of its own, on the hosts of the module's ring.

Rank 0 runs mpiexec. Where mpiexec would log in to another host to start its daemon, it is given a
script that only writes the command down, and the ring's first rank there runs that. So it needs no
SSH and no job step, and every process is a worker's child, which ends as other children do.
"""

from __future__ import annotations

import math
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from diel_ipy.engine import programs
from diel_ipy.engine.binding import own_cpus, use_cpus
from diel_ipy.engine.children import end_children
from diel_ipy.engine.confinement import Confinement
from diel_ipy.engine.diel import Diel
from diel_ipy.engine.leftovers import remove_leftovers
from diel_ipy.engine.mpiexec import Mpiexec
from diel_ipy.engine.programs import ProgramError
from diel_ipy.engine.relay import relay
from diel_ipy.executive.facts import Wait

# The shell records a bad end, as mpiexec.gforker takes a crash for success. It then waits to be
# killed: an mpiexec that sees a process fail stops passing on output, which says why.
_RANK = """cd {folder} || exit
case ${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}} in 0) exec <{stdin};; *) exec </dev/null;; esac
{command} && exit
echo $? >>{statuses}
exec sleep 600
"""
# Like a login, it must last as long as the daemon. Rank 0 ends it by closing the pipe.
_AGENT = """#!/bin/sh
exec <{pipe}
printf '%s\\n' "$*" >>{orders}
exec cat
"""
_ORDERING = 60.0
_LINGER = 1.0
"""Seconds for the other processes to finish, and for their output to come, after one has failed."""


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
        cpus = frozenset(own_cpus())
        shares = comm.allgather(own := _Share(socket.gethostname(), cpus, f"{name}/rank"))
        beside = [share for share in shares if share.host == own.host]
        with ExitStack() as exits:
            if leads := beside[0] == own:
                exits.enter_context(_tidying_after_failure())
                exits.enter_context(_on_cpus(frozenset().union(*(one.cpus for one in beside))))
            if diel.rank == 0:
                _Lead(diel, shares, scratch, exits).run(line)
            elif (order := comm.bcast(None).get(own.host)) and leads:
                comm.send(_run_daemon(diel, order, scratch), 0)
            comm.Barrier()


class _Lead:
    """Rank 0's part."""

    def __init__(self, diel: Diel, shares: list[_Share], scratch: Path, exits: ExitStack) -> None:
        self._diel, self._scratch = diel, scratch
        scripts = {one.host: one.script for one in reversed(shares)}
        counts = Counter(one.host for one in shares)
        self._hosts = {host: (count, scripts[host]) for host, count in counts.items()}
        self._daemons = 0
        """How many have yet to report."""
        self._status = self._daemon_status = 0
        self._give_up_at = math.inf
        self._confinement: Confinement | None = None
        self._agent, self._orders, pipe = (scratch / name for name in ("agent", "orders", "pipe"))
        os.mkfifo(pipe)
        self._pipe = exits.enter_context(pipe.open("r+b", buffering=0))
        self._orders.touch()
        quoted = {"pipe": shlex.quote(str(pipe)), "orders": shlex.quote(str(self._orders))}
        self._agent.write_text(_AGENT.format(**quoted))
        self._agent.chmod(0o700)

    def run(self, line: programs.CommandLine) -> None:
        ledger, mpiexec, hosts = self._diel._ledger, Mpiexec.of_this_mpi(), self._hosts
        environment = mpiexec.environment(len(hosts), self._agent)
        words = mpiexec.words(hosts, self._agent)
        process = programs.start(words, os.devnull, environment)
        if len(hosts) == 1 and not words[0].endswith("gforker"):
            self._confinement = Confinement(process.pid)
        try:
            self._pass_orders_on(process)
        except BaseException:
            with process:
                process.kill()
            raise
        errors = relay(process, ledger, self._is_hopeless)
        ledger.until(
            lambda: self._is_hopeless(process.returncode) or not self._daemons,
            lambda: Wait("mpiexec's daemons to end", certain=False),
        )
        status = self._status or self._daemon_status or process.returncode
        programs.check_status(line, 128 - status if 128 < status < 160 else status, errors)

    def _pass_orders_on(self, process: subprocess.Popen[bytes]) -> None:
        others, limit = list(self._hosts)[1:], time.monotonic() + _ORDERING
        orders: dict[str, str] = {}

        def has_ordered() -> bool:
            for text in self._orders.read_text().split("\n")[:-1]:
                name, order = text.split(" ", 1)  # Open MPI drops a host's domain
                for host in (host for host in others if name in (host, host.partition(".")[0])):
                    # Its daemon wants an agent too, and will not use it.
                    orders[host] = order.replace(str(self._agent), "/bin/false")
            if (lacking := set(others) - orders.keys()) and time.monotonic() > limit:
                raise ProgramError(f"mpiexec did not start its daemon for {min(lacking)}.")
            return not lacking or process.poll() is not None

        self._diel._ledger.until(has_ordered, lambda: Wait("mpiexec to start", certain=False))
        self._daemons = len(orders)
        self._diel.comm.bcast(orders)

    def _is_hopeless(self, failed: int = 0) -> bool:
        """Take in the news, and return whether something failed long enough ago."""
        if self._confinement:
            self._confinement.attend()
        comm = self._diel.comm
        while self._daemons and comm.iprobe():
            status, daemon_status = comm.recv()
            self._status = _cause(self._status, status)
            self._daemon_status = self._daemon_status or daemon_status
            self._daemons -= 1
        self._status = _cause(self._status, _status(self._scratch))
        if not self._daemons and not self._status:
            self._pipe.close()
        if failed or self._status or self._daemon_status:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _LINGER)
        return time.monotonic() > self._give_up_at


def _run_daemon(diel: Diel, order: str, scratch: Path) -> tuple[int, int]:
    """Return the program's status on this host, and the daemon's own."""
    environment = Mpiexec.of_this_mpi().environment(2, scratch / "agent")
    daemon = subprocess.Popen(["/bin/sh", "-c", order], stdin=subprocess.DEVNULL, env=environment)
    wait = Wait("the MPI program", certain=False)
    diel._ledger.until(lambda: daemon.poll() is not None or _status(scratch), lambda: wait)
    return _status(scratch), daemon.returncode or 0


def _status(scratch: Path) -> int:
    """Return the status that explains a bad end on this host, or 0."""
    try:
        return _cause(*map(int, (scratch / "statuses").read_text().split()))
    except OSError:
        return 0


def _cause(*statuses: int) -> int:
    """Return the first failure, but an exit before a signal.

    A process can crash because its peer has exited, and be heard of sooner. A signal is not lost
    by this, as the shell names it on stderr.
    """
    return min(filter(None, statuses), key=lambda status: 128 < status < 160, default=0)


@contextmanager
def _tidying_after_failure() -> Iterator[None]:
    began = time.time()
    try:
        yield
    except BaseException:
        end_children()
        remove_leftovers(began)
        raise


@contextmanager
def _on_cpus(cpus: frozenset[int]) -> Iterator[None]:
    """Children inherit a rank's binding, but the program stands for all the host's ranks."""
    own = own_cpus()
    use_cpus(cpus)
    try:
        yield
    finally:
        use_cpus(own)
