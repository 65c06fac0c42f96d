"""Finding an MPI on this host: its launcher, the library that belongs to it, and their options."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from diel_ipy.errors import ClusterError
from diel_ipy.workflow.job import THREAD_VARIABLES

RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
"""The first of these that is set holds a process's rank."""
NAMES = {"mpich": "MPICH", "openmpi": "Open MPI"}

_OF_AN_OUTER_JOB = re.compile(r"PMIX?_(?!MCA_)|OMPI_COMM_")
_OF_ONE_HOST = re.compile(r"(HOSTNAME|PWD|OLDPWD|SHLVL|_|TMPDIR)$|SSH_|SLURM|PBS_|XDG_RUNTIME")
_LIBRARIES = {"mpich": ("libmpi.so.12", "libmpich.so.12"), "openmpi": ("libmpi.so.40",)}
_LIBRARY_VERSION = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI;"
    " print(' '.join(MPI.Get_library_version().splitlines()[0].strip('\\0').split()))"
)


class Mpi(NamedTuple):
    mpiexec: Path
    flavour: str
    """"mpich", "openmpi", or "" for a launcher that does not say, such as srun."""
    library: str | None = None
    """Where mpi4py is to look. With None, it takes the `mpich` wheel's."""
    alone: bool = True
    """Whether all ranks are on this host, so that MPI needs no network."""

    def environment(self, folder: Path | None = None) -> dict[str, str]:
        """Return the variables for mpiexec and its ranks. Those that the user has set are kept.

        What a killed mpiexec would leave behind goes in `folder`.
        """
        wanted = plain_environment(self.alone)
        if self.library:
            wanted["MPI4PY_LIBMPI"] = self.library
        if self.flavour == "mpich" and self.alone:  # or hydra would take a batch job's hosts
            wanted |= {"HYDRA_RMK": "user", "HYDRA_LAUNCHER": "fork"}
        if self.flavour == "openmpi":
            wanted |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
            if self.alone:
                wanted |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic"}
                wanted |= {"OMPI_MCA_ras": "^slurm,tm", "PRTE_MCA_ras": "^slurm,pbs"}
            if folder:
                base = "tmpdir_base" if self.alone else "local_tmpdir_base"
                wanted |= {f"{p}_{base}": str(folder) for p in ("OMPI_MCA_orte", "PRTE_MCA_prte")}
        found = {name: os.environ.get(name, value) for name, value in wanted.items()}
        return found | {"DIEL_MPIEXEC": str(self.mpiexec)}

    def options(self, hosts: Sequence[tuple[str, int]] = ()) -> list[str]:
        """Return mpiexec's options. Without `hosts`, it takes those of the batch job, or this."""
        listed = ",".join(f"{name}:{ranks}" for name, ranks in hosts) * (not self.alone)
        if self.flavour == "openmpi":
            options = ["--oversubscribe", "--bind-to", "none", *["--host", listed] * bool(listed)]
            for name in () if self.alone else os.environ:  # hydra passes them on unasked
                options += ["-x", name] * (name.isidentifier() and not _OF_ONE_HOST.match(name))
            return options
        return ["-launcher", "ssh", "-hosts", listed] if listed else []

    def check(self) -> str:
        """Return the name of the library that the ranks will load, if it suits the launcher."""
        done = subprocess.run(  # never in the kernel itself
            [sys.executable, "-P", "-c", _LIBRARY_VERSION],
            env=os.environ | self.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            cause = "".join(done.stderr.strip().splitlines()[-1:])
            raise ClusterError(
                f"mpi4py cannot load an MPI library: {cause}\nUnset any MPI4PY_* variable, name the"
                f" library of {self.mpiexec} in MPI4PY_LIBMPI, or run: {_reinstall()} mpi4py"
            )
        library = done.stdout.strip().partition(",")[0]
        if self.flavour and ("Open MPI" in library) != (self.flavour == "openmpi"):
            raise ClusterError(
                f"mpi4py loads {library}, but {self.mpiexec} is {NAMES[self.flavour]}'s launcher."
                "\nUnset MPI4PY_LIBMPI and MPI4PY_MPIABI, or choose that library's own with --mpi."
            )
        return library


def plain_environment(alone: bool) -> dict[str, str]:
    """Return the variables for the ranks of any MPI. Those that the user has set are kept."""
    wanted = dict.fromkeys(THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS", "1"))
    # UCX's TCP listens on every interface, and its POSIX memory overflows a container's /dev/shm.
    # Across hosts it is left to find the fastest network.
    wanted["UCX_TLS"] = "self,sysv" if alone else "^posix"
    return {name: os.environ.get(name, value) for name, value in wanted.items()}


def find(choice: str, alone: bool = True) -> Mpi:
    """`choice` is "mpich", "openmpi", or the path of an mpiexec or of an MPI's folder."""
    if choice == "mpich":
        # gforker opens no port, but knows only one host.
        return Mpi(from_wheel("mpiexec.gforker" if alone else "mpiexec.hydra"), choice, None, alone)
    if choice == "openmpi":
        folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
        places = (Path(one, name) for one in folders for name in ("mpiexec.openmpi", "mpiexec"))
        if not (path := next((p for p in places if p.is_file() and _flavour(p) == choice), None)):
            raise ClusterError(
                "Open MPI's mpiexec is not on the PATH.\nInstall it (on Debian: apt install"
                " openmpi-bin), load it with --setup 'module load openmpi', or give its path."
            )
    else:
        path = Path(choice).expanduser()
        path = path / "bin" / "mpiexec" if path.is_dir() else path
        if not shutil.which(path):
            raise ClusterError(f"{path} is not a program.\nGive --mpi the path of an mpiexec.")
    flavour = _flavour(path)
    return Mpi(path.absolute(), flavour, _library(path, flavour), alone)


def from_wheel(name: str) -> Path:
    try:
        files = importlib.metadata.files("mpich") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name == name and (path := Path(str(file.locate()))).exists():
            return path.resolve()
    raise ClusterError(f"MPI's launcher, {name}, is missing.\nInstall it with: {_reinstall()}")


def inherited(names: Iterable[str]) -> list[str]:
    """Return the variables of a job that started Jupyter, which would mislead our ranks."""
    return [name for name in names if _OF_AN_OUTER_JOB.match(name)]


def _reinstall() -> str:
    return f"{sys.executable} -m pip install --force-reinstall mpich"


def _flavour(mpiexec: Path) -> str:
    try:
        done = subprocess.run(
            [mpiexec, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ClusterError(f"{mpiexec} cannot be run: {error}") from None
    if re.search(rb"Open MPI|OpenRTE|open-mpi", said := done.stdout + done.stderr):
        return "openmpi"
    return "mpich" if re.search(rb"HYDRA|Intel\(R\) MPI|-usize", said) else ""


def _library(mpiexec: Path, flavour: str) -> str | None:
    """Return the library beside a launcher, or else names for the system's loader to find."""
    names = _LIBRARIES.get(flavour, ())
    for prefix in (mpiexec.resolve().parents[1], mpiexec.absolute().parents[1]):
        for folder in ("lib", "lib64", "lib/release"):
            for name in names:
                if (path := prefix / folder / name).exists():
                    return str(path)
    return os.pathsep.join(names) or None
