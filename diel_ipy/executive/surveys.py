"""Asking a run's ranks where they are, and what is made of their answers."""

from __future__ import annotations

from collections.abc import Iterator

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, Position
from diel_ipy.executive.ring import Ring
from diel_ipy.executive.run_state import RunState


def ask(run: RunState, number: int) -> Iterator[m.Instruction]:
    """Ask the ranks that have answered the last survey."""
    for ring in run.rings():
        for worker in set(ring.running()) - ring.surveyed:
            ring.surveyed.add(worker)
            yield worker, m.Survey(ring.key, number)


def note(run: RunState, ring: Ring, worker: Address, report: m.Report) -> None:
    ring.surveyed.discard(worker)
    ring.note_stamps(worker, report.stamps)
    if worker in ring.reports:
        ring.earlier_reports[worker] = ring.reports[worker]
    ring.reports[worker] = report
    run.steering.holds.reported(worker)
    progress = report.activity and report.activity.progress
    if ring.stretch and progress and worker == ring.workers[0]:
        ring.stretch.measure(len(ring.workers), progress)


def snapshot(run: RunState) -> m.Snapshot:
    positions, activities = [], {}
    for ring in run.rings():
        for rank, worker in enumerate(ring.workers):
            if worker in ring.finished:
                positions.append(Position(ring.key, rank, (), finished=True))
            elif report := ring.reports.get(worker):
                where = ring.key, rank, report.stack, report.wait
                positions.append(Position(*where, brief=report.brief))
                if report.activity:
                    activities[ring.key, rank] = report.activity
                    ring.reports[worker] = report._replace(activity=None)
    rings = {r.key: tuple(zip(r.states, r.times, strict=True)) for r in run.rings()}
    waiting = run.scheduler.waiting(run.number)
    return m.Snapshot(run.number, rings, tuple(positions), activities, waiting)


def only_waits(run: RunState) -> bool:
    reports = [ring.reports.get(worker) for ring in run.rings() for worker in ring.running()]
    return bool(reports) and all(report and report.wait for report in reports)
