"""Runs one rank's engine, and does for it what the kernel does for a rank on its own host."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

from diel_ipy.cluster import guard, launcher, mpis
from diel_ipy.cluster.jobs import lifeline, requirements
from diel_ipy.cluster.jobs.lifeline import Ask, Cut, Exited, Files, Lifeline
from diel_ipy.engine import traces
from diel_ipy.engine.leftovers import remove_leftovers
from diel_ipy.errors import ClusterError

_MOST = 20_000
"""Bytes from the end of each trace that go to the kernel."""


def main() -> int:
    # mpiexec kills what it started outright. A child in a session of its own lives to clear up.
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.setsid()
    guard.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    rank = int(next((os.environ[n] for n in mpis.RANK_VARIABLES if n in os.environ), 0))
    folder, since = None, time.time()
    try:
        line = Lifeline(rank)
        try:
            folder = _make_private(line.folder)
            python = requirements.python_for(line) if line.orders.environment else sys.executable
        except (ClusterError, OSError) as error:
            line.fail(f"on {line.host}, {error}")
        else:
            _keep(line, rank, folder, python)
    except ClusterError as error:
        sys.exit(str(error))
    except Cut:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        guard.kill_descendants()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        remove_leftovers(since)
    return 0


def _make_private(folder: Path) -> Path:
    """Make the folder that this host's ranks share. Another user may have guessed its name."""
    folder.mkdir(0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid != os.geteuid() or not stat.S_ISDIR(facts.st_mode) or facts.st_mode & 0o77:
        raise ClusterError(f"{folder} is not a private folder.\nStart again.")
    return folder


def _keep(line: Lifeline, rank: int, folder: Path, python: str) -> None:
    environment = os.environ | {"IPP_CONNECTION_INFO": line.orders.connection}
    environment["IPP_PROFILE_DIR"] = str(folder)
    if python != sys.executable and line.orders.setup.mpi == "mpich":  # not where mpi4py looks
        environment.setdefault("MPI4PY_LIBMPI", str(mpis.from_wheel("libmpi.so.12")))
    del environment[lifeline.VARIABLE]
    environment.pop("OMPI_MCA_orte_local_tmpdir_base", None)  # mpiexec's own; a rank refuses it
    with traces.trace(folder, rank, "log").open("ab") as log:
        engine = subprocess.Popen(
            [python, *launcher.ENGINE, "--mpi", *launcher.ENGINE_OPTIONS],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=environment,
            close_fds=False,  # mpiexec talks to it on one
        )
    while True:
        messages = list(line.listen(0.05))  # first, so that traces never overtake an exit
        if (status := guard.reap().get(engine.pid)) is not None:
            engine.returncode = status
            line.send(Exited(status))
        for message in messages:
            if message == Ask("traces"):
                line.send(Files(_traces(folder, rank)))
            elif message == Ask("dump") and engine.returncode is None:
                os.kill(engine.pid, traces.DUMP_SIGNAL)
            elif message == Ask("halt"):
                engine.kill()
                engine.wait()


def _traces(folder: Path, rank: int) -> dict[str, bytes]:
    header = traces.SENT.pack(traces.MAGIC, traces.SENT.size)
    found = {kind: header + traces.unsent(folder, rank, kind).encode() for kind in traces.STREAMS}
    for kind in lifeline.NOTES:
        with contextlib.suppress(OSError), traces.trace(folder, rank, kind).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _MOST, 0))
            found[kind] = file.read()
    return found


if __name__ == "__main__":
    sys.exit(main())
