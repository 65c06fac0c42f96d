"""Whether a run fits a cluster's sites, as they are or as they are about to be."""

from __future__ import annotations

import time
from collections.abc import Iterable

from diel_ipy.cluster.setup import Setup
from diel_ipy.cluster.setup_values import MPIS
from diel_ipy.cluster.site_life import SiteLife
from diel_ipy.executive import scheduler
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.workflow.plan import Plan


def is_plain(plan: Plan) -> bool:
    """Whether any workers of one site will do."""
    return not any(any(group.needs) for group in plan.groups)


def misfit_now(plan: Plan, sites: Iterable[SiteLife]) -> str:
    serving = (site for site in sites if site.state == "running" and not site.unwanted)
    pilots = {worker: pilot for site in serving for worker, pilot in site.pilots.items()}
    return scheduler.misfit(plan, pilots, time.time())


def misfit_ever(plan: Plan, sites: Iterable[SiteLife], home: int) -> str:
    """Count in the sites that are on their way, and at least `home` workers on the home site."""
    pilots: dict[Address, Pilot] = {}
    for site in (site for site in sites if not site.unwanted):
        workers = max(site.workers, home * site.is_home)
        if site.state == "running" and workers == site.workers:
            pilots |= site.pilots
        elif site.is_home or site.on_its_way:
            pilots |= hoped_for(site.name, site.setup, workers)
    return scheduler.misfit(plan, pilots, time.time())


def hoped_for(name: str, setup: Setup, workers: int) -> dict[Address, Pilot]:
    """What cannot be known yet is taken to suit."""
    pilot = Pilot(mpi=setup.mpi if setup.mpi in MPIS else "")
    return {(name, n): pilot._replace(host=str(n * setup.remote)) for n in range(workers)}
