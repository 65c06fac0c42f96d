"""The mpiexec of the MPI that a worker runs on, and how to call it for a module's program."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpi4py import MPI

from diel_ipy.engine.programs import ProgramError

_OF_THE_OUTER_JOB = re.compile(r"SLURM_|PBS_|OMPI_(?!MCA_(btl|pml|mtl|oob)|ALLOW)|ORTE_|PRTE_")
"""mpiexec would take these for its own, and use the whole allocation or join the workers' job."""


class Mpiexec(NamedTuple):
    is_open_mpi: bool
    library_folder: str

    @classmethod
    def of_this_mpi(cls) -> Mpiexec:
        loaded = None
        with suppress(OSError):
            maps = Path("/proc/self/maps").read_text()
            loaded = re.search(r" (/.*)/libmpi(?:ch|_abi)?\.so[.\d]*$", maps, re.MULTILINE)
        return cls(MPI.get_vendor()[0] == "Open MPI", loaded[1] if loaded else f"{sys.prefix}/lib")

    def words(self, hosts: Mapping[str, tuple[int, str]], agent: Path) -> list[str]:
        """`hosts` has the count of processes on each host, and the script that each one runs."""
        one_host = len(hosts) == 1
        if self.is_open_mpi:
            words = [self._find("mpiexec.openmpi"), "--oversubscribe", "--bind-to", "none"]
            words += ["--leave-session-attached"] * (not one_host)  # its daemons stay our children
            words += ["--allow-run-as-root"] * (os.getuid() == 0)
        elif one_host:  # gforker opens no port
            words = [self._find("mpiexec.gforker", "mpiexec.hydra")]
            words += [] if words[0].endswith("gforker") else ["-launcher", "fork"]
        else:
            words = [self._find("mpiexec.hydra"), "-launcher", "rsh", "-launcher-exec", str(agent)]
            words += [
                "-genvnone",
                "-hosts",
                ",".join(f"{host}:{n}" for host, (n, _) in hosts.items()),
            ]
        for host, (count, script) in hosts.items():
            if not one_host:  # the others need not have our working folder
                words += ["-wdir", "/", *["--host", f"{host}:{count}"] * self.is_open_mpi]
            words += ["-n", str(count), "/bin/sh", script, ":"]
        return words[:-1]

    def environment(self, hosts: int, agent: Path) -> dict[str, str]:
        variables = {k: v for k, v in os.environ.items() if not _OF_THE_OUTER_JOB.match(k)}
        if self.is_open_mpi:
            variables["OMPI_MCA_mpi_yield_when_idle"] = "1"
            if hosts == 1:
                variables.setdefault("OMPI_MCA_btl", "^tcp")
                for start in ("OMPI_MCA_orte", "PRTE_MCA_prte"):
                    variables[f"{start}_tmpdir_base"] = str(agent.parent)
            for start in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh"):  # before version 5, and since
                variables |= {f"{start}_agent": str(agent), f"{start}_no_tree_spawn": "1"}
        if hosts == 1 and re.search(r"\^|tcp|all", variables.get("UCX_TLS", "all")):
            variables["UCX_TLS"] = "self,sysv"  # its TCP listens on every interface
        if not self.library_folder.startswith(("/usr/", "/lib")):
            # A program that was built in another copy of this environment looks for MPI there.
            earlier = filter(None, [variables.get("LD_LIBRARY_PATH")])
            variables["LD_LIBRARY_PATH"] = os.pathsep.join([*earlier, self.library_folder])
        return variables

    def _find(self, *names: str) -> str:
        """Look beside the library first: an mpiexec of another MPI makes every rank 0 of 1."""
        if os.path.isabs(sites := os.environ.get("DIEL_MPIEXEC", "")):  # it started the workers
            return shutil.which(names[0], path=os.path.dirname(sites)) or sites
        folders = [str(above / "bin") for above in list(Path(self.library_folder).parents)[:2]]
        for path in (*folders, None):
            for name in (*names, "mpiexec"):
                if found := shutil.which(name, path=path):
                    return found
        raise ProgramError(
            f"this site has no mpiexec, in {folders[0]} or on its PATH."
            "\nAdd its folder to the PATH in the site's set-up lines."
        )
