"""One rank's view of its site: one MPI world, with the executive on rank 0."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
from mpi4py import MPI

from diel_ipy.engine import machine
from diel_ipy.engine.binding import cpus_for, own_cpus, use_cpus
from diel_ipy.engine.quota import Limits
from diel_ipy.engine.traces import HOME, trace
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.transport.bell import Bell
from diel_ipy.transport.native import WHOLE_WORLD
from diel_ipy.transport.post import MAIN

RECENT = 0.0001
"""A rank that was sent a message this recently is still polling, and need not be rung."""

_LAUNCHER_VARIABLE = re.compile(r"PMIX?_|IPP_|HYDRA_|HYDI_|MPIEXEC_|MPI_LOCAL|OMPI_COMM_|PRTE_")


class Site:
    """All ranks make this together. Without a `folder`, each host gets a temporary one.

    `facts` may say that it is `remote`, when it `ends_at`, whether to `bind` workers to cores, and
    how many of the host's cores are `taken` by other sites.
    """

    def __init__(self, name: str, folder: Path | None, facts: Mapping[str, Any]) -> None:
        self.name, self.is_home = name, name == HOME
        self.remote = bool(facts.get("remote"))
        self.post, self.wire = WHOLE_WORLD.Dup(), WHOLE_WORLD.Dup()
        self.rank, self.size = self.post.rank, self.post.size
        self.addresses: list[Address] = [(name, rank - 1) for rank in range(self.size)]
        self.address = self.addresses[self.rank]
        self._bells: dict[tuple[int, int], Bell] = {}
        host = self.post.Split_type(MPI.COMM_TYPE_SHARED)
        assert isinstance(host, MPI.Intracomm)
        self._owns_folder = folder is None and host.rank == 0
        made = Path(tempfile.mkdtemp(prefix="diel-")) if self._owns_folder else None
        self.folder: Path = folder or host.bcast(made)
        allowed: dict[int, set[int]] = dict(host.allgather((self.rank, set(own_cpus()))))
        self.neighbours = set(allowed)
        """The ranks on this host, whose bells can be rung."""
        host.Free()
        self.pilots = self._report(allowed, facts)
        """Each rank's. Only rank 0 has their details."""
        _unlink_shared_memory()
        _forget_launcher()

    @property
    def workers(self) -> dict[Address, Pilot]:
        return dict(zip(self.addresses[1:], self.pilots[1:], strict=True))

    def _report(self, allowed: dict[int, set[int]], facts: Mapping[str, Any]) -> list[Pilot]:
        limits, everywhere = Limits(), sorted(set().union(*allowed.values()))
        # Where they differ, the launcher has bound the ranks already.
        unbound = len(allowed[self.rank]) == len(everywhere)
        cores, memory = limits.cores() if unbound else len(everywhere), limits.memory()
        if facts.get("bind") and self.rank and unbound:
            workers, taken = sorted(self.neighbours - {0}), facts.get("taken", 0)
            sockets = machine.hardware(Path("/"), everywhere)["sockets"]
            if shares := cpus_for(taken + len(workers), sockets, set(everywhere), cores):
                use_cpus(shares[taken + workers.index(self.rank)])
        details, ends_at = machine.describe(), facts.get("ends_at") or math.inf
        own = Pilot(socket.gethostname(), os.getpid(), cores, memory, details["library"], ends_at)
        pilots: list[Pilot] = self.post.allgather(own)
        for rank, given in enumerate(self.post.gather(details) or ()):
            pilots[rank] = pilots[rank]._replace(details=given)
        return pilots

    @staticmethod
    def rank_of(worker: Address) -> int:
        return worker[1] + 1

    def bell(self, rank: int, lane: int) -> Bell | None:
        return self.own_bell(lane, rank) if rank in self.neighbours else None

    def ring(self, rank: int, lane: int) -> None:
        if rank in self.neighbours:
            if (rank, lane) not in self._bells:
                self._bells[rank, lane] = self.own_bell(lane, rank)
            self._bells[rank, lane].ring()

    def own_bell(self, lane: int, rank: int | None = None) -> Bell:
        kind = "bell" if lane == MAIN else "side-bell"
        return Bell(trace(self.folder, self.rank if rank is None else rank, kind))

    def leave(self) -> None:
        if self._owns_folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def _unlink_shared_memory() -> None:
    """Every rank has mapped MPICH's segment by now. Its name would outlive a killed rank."""
    process = psutil.Process()
    for mapped in process.memory_maps() if hasattr(process, "memory_maps") else ():
        if mapped.path.startswith("/dev/shm/mpich_"):
            Path(mapped.path).unlink(missing_ok=True)


def _forget_launcher() -> None:
    """A child program that saw these would take itself for a rank of this world."""
    with contextlib.suppress(KeyError, OSError):
        os.set_inheritable(int(os.environ["PMI_FD"]), False)
    for name in [name for name in os.environ if _LAUNCHER_VARIABLE.match(name)]:
        del os.environ[name]
