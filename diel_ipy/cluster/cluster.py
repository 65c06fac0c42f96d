"""`Cluster`: ipyparallel MPI engines, with the executive on rank 0."""

from __future__ import annotations

import threading
import weakref
from typing import Unpack

from diel_ipy.cluster import fit
from diel_ipy.cluster.conductor import Conductor
from diel_ipy.cluster.limits import Quota
from diel_ipy.cluster.request import RunOptions, prepare
from diel_ipy.cluster.setup import Setup, SetupOptions
from diel_ipy.cluster.site_life import SiteLife
from diel_ipy.cluster.status import SiteStatus, Status, memory_of
from diel_ipy.engine.traces import HOME
from diel_ipy.errors import ClusterError, WorkflowError, nearest
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.executive.messages import Message
from diel_ipy.records import Run
from diel_ipy.views.follow import show
from diel_ipy.workflow import Workflow, checks
from diel_ipy.workflow.plan import Plan

MAX_SITES = 32
"""Each pair of sites has a socket and a thread at both ends."""
_UNASKED = 16
"""The most workers that a remote launcher is asked for, unless the user or a run names more."""
_IDLE_LEAVES = 2.0
"""Seconds within which the executive lets an idle site go."""


class Cluster:
    """With `workers`, its size is fixed. Without, it starts and grows as its runs need.

    The other options say where and how its first site, the home of the executive, is started.
    It is stopped by `stop`, at the end of a `with` block, or when the process ends in any way.
    """

    def __init__(
        self, workers: int | None = None, *, gpus: int | None = None, **setup: Unpack[SetupOptions]
    ) -> None:
        self.setup = Setup.of(**setup)
        self.fixed = None if workers is None else checks.count(workers, "the number of workers")
        self.gpus = None if gpus is None else checks.count(gpus, "the number of GPUs", 0, 10_000)
        self._conductor: Conductor | None = None
        self._lock = threading.RLock()
        self._stopped = False

    @property
    def workers(self) -> int:
        """How many the home site has."""
        return sites[0].workers if (sites := self._sites()) else self.fixed or 0

    @property
    def sites(self) -> dict[str, SiteStatus]:
        """The sites that serve or are on their way, by name. The first is the home site."""
        return {site.name: SiteStatus.of(site) for site in self._sites() if site.state != "lost"}

    @property
    def pilots(self) -> dict[Address, Pilot]:
        """What the workers of all sites have reported of themselves."""
        return {worker: pilot for site in self._sites() for worker, pilot in site.pilots.items()}

    def __enter__(self) -> Cluster:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Cluster: {self.status()!r}>"

    def start(self, wait: bool = True) -> Cluster:
        """Return once the engines are up, or at once. Starting twice gives one cluster."""
        self._stopped = False
        conductor = self._ensure(self._first_size())
        conductor.upkeep.revive()
        try:
            if wait:
                conductor.wait_until_up(conductor.home)
        except KeyboardInterrupt:
            self.stop()
            raise
        return self

    def add_site(
        self, name: str, workers: int, *, wait: bool = True, **setup: Unpack[SetupOptions]
    ) -> SiteStatus:
        """Attach one more MPI world, which runs that are going on may use too.

        Return once its workers can be given rings, or at once. An interrupt calls it off.
        """
        name, workers = checks.name(name, "a site"), checks.count(workers, "the number of workers")
        if name == HOME:
            raise WorkflowError(f"{HOME!r} is the cluster's first site. Choose another name.")
        site = SiteLife(name, Setup.of(**setup), workers)
        site.setup.spread(workers)
        if len(self.sites) >= MAX_SITES:
            raise ClusterError(f"a cluster can have {MAX_SITES} sites. Remove one first.")
        self._check_not_stopped()
        conductor = self._ensure(self._first_size())
        conductor.upkeep.attach(site)
        try:
            if wait:
                conductor.wait_until_up(site)
        except BaseException:
            self._remove(conductor, site, force=True)
            raise
        return SiteStatus.of(site)

    def remove_site(self, name: str, force: bool = False) -> None:
        """Start nothing more on a site, and end it when its rings have ended.

        If it is idle, it has gone when this returns. With `force` it goes now, and the runs that
        are on it fail.
        """
        if name == HOME:
            raise ClusterError(f"site {HOME!r} has the executive. To end it, stop the cluster.")
        conductor, sites = self._conductor, {site.name: site for site in self._sites()[1:]}
        if conductor is None or not isinstance(name, str) or name not in sites:
            raise ClusterError(f"there is no site {name!r}.{nearest(name, sites)}")
        self._remove(conductor, sites[name], force)

    def stop(self) -> None:
        """Cancel its runs, and end its processes."""
        with self._lock:
            self._stopped, conductor, self._conductor = True, self._conductor, None
        if conductor:
            conductor.stop()

    def status(self) -> Status:
        """Return how the cluster and its sites stand. It prints as `%diel status` does."""
        if (conductor := self._conductor) is None or conductor.ended:
            return Status("stopped")
        home, *_ = sites = tuple(map(SiteStatus.of, conductor.upkeep.sites))
        runs = tuple((mirror.number, mirror.state) for mirror in conductor.runs)
        state = {"ended": "stopped", "leaving": "running"}.get(home.state, home.state)
        fixed = self.fixed is not None
        return Status(state, home.workers, fixed, home.pids, memory_of(sites), runs, sites)

    def run(self, flow: Workflow, **options: Unpack[RunOptions]) -> Run:
        """Run a workflow to its end, showing its output and views. Raise its error if it fails."""
        return show(self.begin(flow, options), options.get("quiet", False), background=False)

    def submit(self, flow: Workflow, **options: Unpack[RunOptions]) -> Run:
        """Start a workflow in the background, and return at once."""
        return show(self.begin(flow, options), options.get("quiet", False), background=True)

    def cancel_all(self) -> None:
        """Cancel every run that has not ended, and return when they have stopped."""
        mirrors = conductor.runs if (conductor := self._conductor) else []
        for mirror in reversed(mirrors):  # the queued ones first, or they would start
            assert conductor is not None
            conductor.cancel(mirror.number)
        for mirror in mirrors:
            with mirror.changed:
                mirror.changed.wait_for(lambda: mirror.over)  # noqa: B023

    def begin(self, flow: Workflow, options: RunOptions) -> Run:
        """Start a workflow and show nothing of it, for callers that follow it themselves."""
        self._check_not_stopped()
        further = [site for site in self._sites()[1:] if site.state != "lost"]
        remote = self.setup.remote or any(site.setup.remote for site in further)
        request = prepare(flow, options, None if further else self.fixed, self.gpus, remote)
        workers = self._size_for(request.mirror.plan, bool(further))
        while not (conductor := self._ensure(workers)).add(request, workers):
            pass  # it ended just now; the next is new
        return Run(request.mirror, request.serialiser, _Control(self, conductor))

    def _sites(self) -> list[SiteLife]:
        conductor = self._conductor
        return conductor.upkeep.sites if conductor and not conductor.ended else []

    def _check_not_stopped(self) -> None:
        if self._stopped:
            raise ClusterError("this cluster has been stopped. Start it again, or make a new one.")

    def _first_size(self) -> int:
        if self.fixed or self.setup.remote:
            return self.fixed or sum(host.workers or 1 for host in self.setup.hosts) or 1
        quota = Quota()
        return max(min(quota.cores(), quota.most_workers(), 8), 1)

    def _size_for(self, plan: Plan, further: bool) -> int:
        """Return how many workers the home site should have for a run, or refuse the run."""
        present = workers = self.workers
        sites = self._sites() or [SiteLife(HOME, self.setup, 0)]
        if self.fixed:
            pass
        elif further:  # new engines at home cost more than the wait for another site's
            sizes = range(present, plan.least_workers)
            fitting = (n for n in sizes if not fit.misfit_ever(plan, sites, n))
            workers = next(fitting, max(present, plan.least_workers))
        elif self.setup.remote:
            asked = self._first_size() if self.setup.hosts else min(plan.workers, _UNASKED)
            workers = max(asked, plan.least_workers)
        elif sum(group.width * group.members for group in plan.groups) > present:
            workers = max(present, Quota().workers_for(plan))
        if (further or not fit.is_plain(plan)) and (lack := fit.misfit_ever(plan, sites, workers)):
            raise WorkflowError(lack)
        if workers > present and not self.setup.remote:
            Quota().check_room(workers - present)
        return workers

    @staticmethod
    def _remove(conductor: Conductor, site: SiteLife, force: bool) -> None:
        conductor.upkeep.dismiss(site, force)
        patience = _IDLE_LEAVES * (not conductor.has_rings_on(site))
        with conductor.changed:
            conductor.changed.wait_for(
                lambda: conductor.ended or site not in conductor.upkeep.sites,
                None if force or site.state not in ("running", "leaving") else patience,
            )
        site.wait_until_gone()

    def _ensure(self, workers: int) -> Conductor:
        with self._lock:
            if self._conductor is None or self._conductor.ended:
                if self.setup.remote:
                    self.setup.spread(workers)
                    self.fixed = workers  # growing would mean queueing again
                else:
                    Quota().check_room(workers)
                self._conductor = Conductor(SiteLife(HOME, self.setup, workers))
                weakref.finalize(self, self._conductor.stop)
            return self._conductor


class _Control:
    """A run's line to its conductor. It keeps the cluster from being collected under the run."""

    def __init__(self, cluster: Cluster, conductor: Conductor) -> None:
        self._cluster, self._conductor = cluster, conductor

    def send(self, message: Message) -> None:
        self._conductor.send(message)

    def cancel(self, run: int) -> None:
        self._conductor.cancel(run)
