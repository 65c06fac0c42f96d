"""Which rank can access which points of a boundary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from diel_ipy.errors import WorkflowError, counted
from diel_ipy.layouts import overlap, share
from diel_ipy.workflow import checks
from diel_ipy.workflow.declarations import Boundary, Module
from diel_ipy.workflow.who import Who


def checked_span(span: Any, who: Who, length: int, boundary: str) -> range:
    what = f"the points of {who} on boundary {boundary!r}"
    if isinstance(span, range) and span.step == 1:
        span = (span.start, span.stop)
    start, stop = checks.pair(span, what, "(0, 60)")
    start, stop = (checks.count(n, f"each of {what}", -(2**63), 2**63) for n in (start, stop))
    if start >= stop:
        raise WorkflowError(f"{what} are {start}:{stop}, which is empty.")
    if start < 0 or stop > length:
        raise WorkflowError(f"{what} are {start}:{stop}, outside the boundary's 0:{length}.")
    return range(start, stop)


def points_by_rank(boundary: Boundary, modules: Mapping[str, Module]) -> dict[Who, range]:
    """Check `boundary` against the modules, and divide what whole modules hold among ranks."""
    context = f"boundary {boundary.name!r} names"
    movers = [who for move in boundary.movement for who in move]
    for who in (*map(Who, boundary.modules), *boundary.points, *movers):
        kind = "a module. Declare its modules first"
        module = modules[checks.known(who.module, modules, context, kind)]
        if who.rank is not None and module.elasticity:
            raise WorkflowError(
                f"{context} {who}, but the ranks of {who.module!r} come and go as it resizes."
                " Name the whole module."
            )
        size = module.size
        if who.rank is not None and who.rank >= size:
            raise WorkflowError(
                f"{context} {who}, but {who.module!r} has only {counted(size, 'rank')}."
            )
    points: dict[Who, range] = {}
    for who, span in boundary.points.items():
        size = modules[who.module].smallest
        for rank in range(size) if who.rank is None else [who.rank]:
            one = Who(who.module, rank)
            if one in points:
                raise WorkflowError(f"boundary {boundary.name!r} gives {one} two ranges of points.")
            part = share(len(span), size, rank)
            points[one] = span[part.start : part.stop] if who.rank is None else span
    for source, target in boundary.movement:
        if not any_overlap(boundary, points, source, target):
            raise WorkflowError(
                f"boundary {boundary.name!r} moves from {source} to {target},"
                " but they share no points."
            )
    return points


def any_overlap(boundary: Boundary, points: Mapping[Who, range], a: Who, b: Who) -> bool:
    """Whether a rank of `a` shares points with another rank of `b`."""
    if a.rank is None and b.rank is None and a != b:
        points = boundary.points  # far fewer, and as good
    ours = [item for item in points.items() if a.covers(item[0])]
    theirs = [item for item in points.items() if b.covers(item[0])]
    return any(x != y and overlap(p, q) for x, p in ours for y, q in theirs)
