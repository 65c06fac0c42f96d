"""Starting the programs in peers/, and reading what they report."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

from benchmarks.timing import MARK

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))
PATIENCE = 300
"""Seconds after which a program that has not reported is killed."""

_SET_UP = [
    "ip link set lo up",
    "ip address add 10.0.0.1/32 dev lo",  # MUSCLE3 ignores 127.0.0.1
    "mount -t tmpfs tmpfs /dev/shm",  # a killed MPICH leaves files there that stall the next
]
# With a namespace of processes too, no daemon of a peer outlives it.
_ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--ipc", "--pid", "--fork", "--kill-child"),
    *("--mount-proc", "sh", "-c", " && ".join([*_SET_UP, '"$@"']), "sh"),
]


class Unavailable(Exception):
    """Something that a row needs is not installed."""


def require(program, package):
    path = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
    if not shutil.which(program, path=path):
        raise Unavailable(f"{program} is missing. On Debian, install the package {package}.")


def environment():
    """Return the variables for a peer: MPI's transport and threads are set as for our workers."""
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    defaults = {"UCX_TLS": "self,sysv", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    ours = {"PYTHONPATH": str(ROOT), "PATH": f"{kept.get('PATH', '')}{os.pathsep}/usr/sbin"}
    return defaults | kept | ours | {"RAY_USAGE_STATS_ENABLED": "0"}


def mpiexec(ranks, python=sys.executable):
    """Return the start of a command for the MPICH beside `python`. This launcher opens no port."""
    return [str(Path(python).with_name("mpiexec.gforker")), "-n", str(ranks)]


class Program:
    """The module `name` of benchmarks, run by `python` in a folder of its own.

    An `isolated` program has no network but a loopback device of its own.
    """

    def __init__(self, name, python=sys.executable, ranks=0, isolated=False):
        self._name = name
        self._command = [str(python), "-m", f"benchmarks.{name}"]
        if ranks:
            self._command[:0] = mpiexec(ranks, python)
        if isolated:
            require("unshare", "util-linux")
            require("ip", "iproute2")
            self._command[:0] = _ISOLATED

    def __call__(self, work, *arguments):
        """Start the program for one piece of work, and return its report."""
        with self._started(json.dumps([work, arguments])) as (process, log):
            return self._report(process, log)

    @contextlib.contextmanager
    def serving(self):
        """Keep the program running, and yield a function that is like calling it."""
        with self._started() as (process, log):

            def ask(work, *arguments):
                with contextlib.suppress(BrokenPipeError):  # its log says why
                    os.write(process.stdin.fileno(), f"{json.dumps([work, arguments])}\n".encode())
                return self._report(process, log)

            yield ask

    @contextlib.contextmanager
    def _started(self, *arguments):
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile("w+", errors="replace") as log,
            subprocess.Popen(
                [*self._command, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=environment() | {"TMPDIR": folder},
                text=True,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield process, log
                process.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
            finally:
                _kill(process)

    def _report(self, process, log):
        timer = threading.Timer(PATIENCE, _kill, [process])
        timer.start()
        try:
            for line in process.stdout:
                if line.startswith(MARK):
                    return json.loads(line.removeprefix(MARK))
        finally:
            timer.cancel()
        log.seek(0)
        raise RuntimeError(f"{self._name} ended without a report:\n{log.read()[-3000:]}")


def _kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
