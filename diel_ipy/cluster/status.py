"""How a cluster and its sites stand."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

import psutil

from diel_ipy.cluster.setup import Setup
from diel_ipy.cluster.site_life import SiteLife
from diel_ipy.errors import counted
from diel_ipy.records.wording import size_text


class SiteStatus(NamedTuple):
    name: str
    state: str
    """"queued", "installing", "starting", "joining", "running", "leaving", "ended" or "lost"."""
    workers: int
    setup: Setup
    detail: str = ""
    hosts: tuple[str, ...] = ()
    mpi: str = ""
    pids: tuple[int, ...] = ()
    """Rank 0's process, and then each worker's, each on its own host."""
    seconds_left: float = math.inf

    @property
    def launcher(self) -> str:
        return self.setup.launcher

    @classmethod
    def of(cls, site: SiteLife) -> SiteStatus:
        known = cls(site.name, site.state, site.workers, site.setup, site.detail)
        if not (engines := site.engines):
            return known
        pilots = engines.pilots
        return known._replace(
            hosts=tuple(dict.fromkeys(pilot.host for pilot in pilots[1:])),
            mpi=pilots[0].mpi,
            pids=tuple(pilot.pid for pilot in pilots),
            seconds_left=max(pilots[0].ends_at - time.time(), 0.0),
        )

    def __repr__(self) -> str:
        hosts = ", ".join(self.hosts[:4]) + " and others" * (len(self.hosts) > 4)
        facts = [counted(self.workers, "worker") + f" on {hosts}" * bool(hosts)]
        facts += [self.launcher] * (self.launcher != "local") + [self.mpi] * bool(self.mpi)
        if self.seconds_left < math.inf:
            facts.append(f"{timedelta(seconds=int(self.seconds_left))} left")
        state = "has ended" if self.state == "ended" else f"is {self.state}"
        return f"Site {self.name!r} {state}: {', '.join(facts)}. {self.detail}".rstrip()


class Status(NamedTuple):
    state: str
    """"stopped", "queued", "installing", "starting" or "running"."""
    workers: int = 0
    """The home site's, like `pids`."""
    fixed: bool = False
    pids: tuple[int, ...] = ()
    """The executive's process, and then each worker's."""
    memory: int = 0
    """Of the engines on this machine."""
    runs: tuple[tuple[int, str], ...] = ()
    sites: tuple[SiteStatus, ...] = ()
    """The home site first. One that is lost stays here until it is removed or added again."""

    def __repr__(self) -> str:
        telling = [s for s in self.sites if s.launcher != "local" or s.seconds_left < math.inf]
        shown = self.sites if telling or len(self.sites) > 1 or self.state == "stopped" else ()
        return "\n".join([self._headline(), *(f"  {site!r}" for site in shown)])

    def _headline(self) -> str:
        if self.state == "stopped":
            return "No cluster is running. A run starts one."
        serving = sum(site.workers for site in self.sites if site.state in ("running", "leaving"))
        size = counted(serving if self.state == "running" else self.workers, "worker")
        size += "" if self.fixed else " (it grows as runs need)"
        if self.state != "running":
            return f"The cluster is {self.state}, with {size}."
        runs = ", ".join(f"run {number} is {state}" for number, state in self.runs) or "it is idle"
        memory = f", in {size_text(self.memory)}" * bool(self.memory)
        return f"The cluster has {size} and an executive{memory}; {runs}."


def memory_of(sites: Iterable[SiteStatus]) -> int:
    memory = 0
    for pid in (pid for site in sites if site.launcher == "local" for pid in site.pids):
        with contextlib.suppress(psutil.Error):
            facts = psutil.Process(pid).memory_full_info()
            memory += getattr(facts, "pss", facts.rss)
    return memory
