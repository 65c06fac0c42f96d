"""`Cluster`: ipyparallel MPI engines, with the executive on rank 0."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import NamedTuple, Unpack

import psutil

from diel_ipy.cluster.conductor import Conductor
from diel_ipy.cluster.limits import Quota
from diel_ipy.cluster.request import RunOptions, prepare
from diel_ipy.errors import ClusterError, counted
from diel_ipy.executive.messages import Message
from diel_ipy.records import Run
from diel_ipy.records.explanations import size_text
from diel_ipy.views.follow import show
from diel_ipy.workflow import Workflow, checks


class Status(NamedTuple):
    state: str
    """"stopped", "starting" or "running"."""
    workers: int = 0
    fixed: bool = False
    pids: tuple[int, ...] = ()
    """The executive's process, and then each worker's."""
    memory: int = 0
    runs: tuple[tuple[int, str], ...] = ()

    def __repr__(self) -> str:
        if self.state == "stopped":
            return "No cluster is running. A run starts one."
        size = counted(self.workers, "worker") + ("" if self.fixed else " (it grows as runs need)")
        if self.state == "starting":
            return f"The cluster is starting, with {size}."
        runs = ", ".join(f"run {number} is {state}" for number, state in self.runs) or "it is idle"
        return f"The cluster has {size} and an executive, in {size_text(self.memory)}; {runs}."


class Cluster:
    """With `workers`, its size is fixed. Without, it starts and grows as its runs need.

    It is stopped by `stop`, at the end of a `with` block, or when the process ends in any way.
    """

    def __init__(self, workers: int | None = None, *, gpus: int | None = None) -> None:
        self.fixed = None if workers is None else checks.count(workers, "the number of workers")
        self.gpus = None if gpus is None else checks.count(gpus, "the number of GPUs", 0, 10_000)
        self._conductor: Conductor | None = None
        self._lock = threading.RLock()
        self._stopped = False

    @property
    def workers(self) -> int:
        live = self._conductor and not self._conductor.ended
        return self._conductor.workers if self._conductor and live else self.fixed or 0

    def __enter__(self) -> Cluster:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Cluster: {self.status()!r}>"

    def start(self) -> Cluster:
        """Return once the engines are up. Starting twice gives one cluster."""
        self._stopped = False
        quota = Quota()
        conductor = self._ensure(self.fixed or max(min(quota.cores(), quota.most_workers(), 8), 1))
        try:
            conductor.wait_until_up()
        except KeyboardInterrupt:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Cancel its runs, and end its processes."""
        with self._lock:
            self._stopped, conductor, self._conductor = True, self._conductor, None
        if conductor:
            conductor.stop()

    def status(self) -> Status:
        if (conductor := self._conductor) is None or conductor.ended:
            return Status("stopped")
        engines, memory = conductor.engines, 0
        pids = tuple(pilot.pid for pilot in engines.pilots) if engines else ()
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                facts = psutil.Process(pid).memory_full_info()
                memory += getattr(facts, "pss", facts.rss)
        runs = tuple((mirror.number, mirror.state) for mirror in conductor.runs)
        state = "running" if engines else "starting"
        return Status(state, conductor.workers, self.fixed is not None, pids, memory, runs)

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
        if self._stopped:
            raise ClusterError("this cluster has been stopped. Start it again, or make a new one.")
        request = prepare(flow, options, self.fixed, self.gpus)
        plan, workers = request.mirror.plan, self.workers
        if not self.fixed and sum(group.width * group.members for group in plan.groups) > workers:
            quota = Quota()
            if (wanted := quota.workers_for(plan)) > workers:
                quota.check_room(wanted - workers)
                workers = wanted
        while not (conductor := self._ensure(workers)).add(request, workers):
            pass  # it ended just now; the next is new
        return Run(request.mirror, request.serialiser, _Control(self, conductor))

    def _ensure(self, workers: int) -> Conductor:
        with self._lock:
            if self._conductor is None or self._conductor.ended:
                Quota().check_room(workers)
                self._conductor = Conductor(workers)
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
