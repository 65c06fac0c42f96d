"""Checking and packing a workflow for one run, before anything starts."""

from __future__ import annotations

import os
import secrets
import sys
import time
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple, TypedDict

from diel_ipy.cluster.limits import default_tuple_memory, visible_gpus
from diel_ipy.engine.traces import HOME
from diel_ipy.errors import WorkflowError, counted, nearest
from diel_ipy.executive.facts import StoredTuple
from diel_ipy.executive.matching import stored_tuple
from diel_ipy.executive.messages import Submit
from diel_ipy.records.history import enrol
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.storable import arrange_recording, new_data_folder
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow import Workflow, checkpointing, checks, collector
from diel_ipy.workflow.job import Options, for_one_run, make_job, writers_of
from diel_ipy.workflow.plan import Plan

_numbers = count(1)


class RunOptions(TypedDict, total=False):
    only: Iterable[str]
    """Run these groups or modules, with what they come after or share a boundary with."""
    settings: Mapping[str, Any] | None
    """KEY overrides every module that takes it, and MODULE.KEY one."""
    tuples: Iterable[tuple[Any, ...]]
    """What the tuple space holds at the start."""
    timeout: float | None
    """Stop the run after this many seconds, counted once the engines are up."""
    ring_timeout: float | None
    """Seconds within which a ring must be complete, or its launch goes back to the queue."""
    keep_going: bool
    """After a failure, finish what does not need the member that failed."""
    seed: int | None
    """Make `diel.rng` repeatable."""
    strict_sends: bool
    """Make every send wait for its receiver, as MPI may."""
    tuple_memory: int | None
    """The bytes that the tuple space may hold; by default a quarter of the memory."""
    checkpoint: str | os.PathLike[str] | None
    """Save what each Python module carries. If several are declared, it gains their names."""
    every: int | None
    """The steps from one checkpoint to the next."""
    resume: bool
    """Go on from the checkpoints that there are."""
    record_calls: bool
    """Keep the ranks' MPI calls, for the traffic view to step through."""
    quiet: bool
    """Show no views and no progress, only what the modules print."""


class Request(NamedTuple):
    mirror: Mirror
    serialiser: Serialiser
    submit: Submit
    timeout: float | None


@collector.paused()
def prepare(
    flow: Workflow, given: RunOptions, workers: int | None, gpus: int | None, remote: bool = False
) -> Request:
    """`workers` is the cluster's size if that is fixed, and `gpus` its declared GPUs.

    `remote` says that some of its hosts may not see the caller's folders.
    """
    if not isinstance(flow, Workflow):
        raise WorkflowError(f"only a Workflow can be run, not a {type(flow).__name__}.")
    for name in given.keys() - RunOptions.__annotations__.keys():
        raise WorkflowError(
            f"a run has no option {name!r}.{nearest(name, RunOptions.__annotations__)}"
        )
    seed, memory = given.get("seed"), given.get("tuple_memory")
    timeout = _seconds(given.get("timeout"), "the time-out")
    ring_timeout = _seconds(given.get("ring_timeout"), "the time-out of a ring")
    plan = flow.plan(given.get("only", ()))
    fixed = for_one_run(flow, plan, given.get("settings"))
    fixed.modules.update(saved := checkpointing.for_this_run(fixed.modules, flow.modules, given))
    # More workers here are no cure for a module that needs another site.
    if workers is not None and all(group.needs.site in (None, HOME) for group in plan.groups):
        check_fit(plan, workers)
    options = Options(
        folder=_working_folder(),
        path=tuple(
            [p if p.startswith(os.sep) else os.path.abspath(p) for p in map(os.fspath, sys.path)]
        ),
        environment={},
        seed=secrets.randbits(63) if seed is None else checks.count(seed, "the seed", 0, 2**63 - 1),
        keep_going=bool(given.get("keep_going")),
        strict_sends=bool(given.get("strict_sends")),
        tuple_memory=default_tuple_memory()
        if memory is None
        else checks.count(memory, "the tuple space's memory, in bytes,", most=2**63),
        gpus=_gpus(plan, gpus if flow.gpus is None else flow.gpus),
        data_folder=new_data_folder(),
        writers=writers_of(fixed),
        record_calls=bool(given.get("record_calls")),
        submitted=time.time(),
        afresh=tuple(name for name, module in saved.items() if not module.resume),
    )
    if ring_timeout is not None:
        options = options._replace(ring_timeout=ring_timeout)
    if remote:
        from diel_ipy.cluster import staging

        options = options._replace(staged=staging.manifest(fixed, options))
    serialiser, number = Serialiser(), next(_numbers)
    job = make_job(fixed, plan, options, serialiser)
    tuples = [_stored(fields, serialiser) for fields in given.get("tuples", ())]
    arrange_recording(mirror := Mirror(number, fixed, plan, options))
    if saved:
        from diel_ipy.cluster.resuming import arrange_checkpoints

        arrange_checkpoints(mirror)
    enrol(mirror)
    return Request(mirror, serialiser, Submit(number, job, tuples), timeout)


def _seconds(value: float | None, what: str) -> float | None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise WorkflowError(f"{what} must be a number of seconds above 0, not {value!r}.")
    return value


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise WorkflowError("the working folder has been deleted. Change to another.") from None


def check_fit(plan: Plan, workers: int) -> None:
    crew = max(plan.crews, key=plan.crew_width)
    if (needed := plan.crew_width(crew)) > workers:
        groups = [plan.groups[number] for number in crew]
        largest = groups[0].modules[groups[0].sizes.index(groups[0].width)]
        names = " and ".join(repr(group.name) for group in groups)
        who = f"module {largest!r} needs"
        if len(groups) > 1:
            who = f"groups {names} share a boundary, so they start together and need"
        raise WorkflowError(
            f"{who} {counted(needed, 'worker')}, but the cluster has {workers}."
            f"\nStart one with --workers {needed}, or use fewer ranks."
        )


def _gpus(plan: Plan, declared: int | None) -> tuple[str, ...]:
    crew = max(plan.crews, key=lambda crew: sum(plan.groups[number].gpus for number in crew))
    if not (needed := sum(plan.groups[number].gpus for number in crew)):
        return ()
    pool = visible_gpus()
    if declared is not None:
        pool = pool[:declared] if pool else tuple(map(str, range(declared)))
    if needed > len(pool):
        names = " with ".join(repr(plan.groups[number].name) for number in crew)
        raise WorkflowError(
            f"group {names} needs {counted(needed, 'GPU')}, but {len(pool)} can be used."
            "\nSay how many there are with --gpus, or list them in CUDA_VISIBLE_DEVICES."
        )
    return pool


def _stored(fields: Any, serialiser: Serialiser) -> StoredTuple:
    if not isinstance(fields, tuple | list) or not fields:
        raise WorkflowError(
            f"tuples must be a list such as [('task', 1)], but holds {fields!r:.60}."
        )
    try:
        return stored_tuple(tuple(fields), serialiser, copy=True)
    except Exception as error:
        raise WorkflowError(f"the tuple {fields!r:.60} cannot be pickled: {error}") from None
