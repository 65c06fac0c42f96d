"""The caller's part in checkpoints: checking their files, and choosing those that go together."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, product
from pathlib import Path

from diel_ipy.errors import DielError, WorkflowError, counted
from diel_ipy.records.hdf5 import checkpoints, files
from diel_ipy.records.hdf5.origin import Origin, label, latest
from diel_ipy.records.mirror import Mirror
from diel_ipy.workflow.checkpointing import file_of

Place = tuple[int, int]
"""A module's group, and its position there."""
_COUNTS = r"(\.(member|iteration|repeat|loop)-\d+)*"


def arrange_checkpoints(mirror: Mirror) -> None:
    """Check the file of each module's first launch. The other launches check their own."""
    users: dict[Path, str] = {}
    try:
        for place in _places(mirror, range(len(mirror.plan.groups))):
            path, name = _path(mirror, place), _name(mirror, place)
            if users.setdefault(path, name) != name:
                raise DielError(
                    f"modules {users[path]!r} and {name!r} both have the checkpoint {str(path)!r}."
                    " Give each a file of its own."
                )
            checkpoints.check_place(path)
        _set_stale_aside(mirror)
        for crew in mirror.plan.crews:
            _line_up(mirror, crew)
    except (DielError, OSError) as error:
        raise WorkflowError(str(error)) from None

    def note_if_none(mirror: Mirror) -> None:
        if mirror.done == mirror.plan.launches and not any(map(os.path.exists, users)):
            mirror.note(
                "no checkpoint was written. That happens in a loop over diel.steps(carry=[...]),"
                " once it has taken enough steps."
            )

    mirror.finishers.append(note_if_none)


def _set_stale_aside(mirror: Mirror) -> None:
    """A run that starts afresh and is cut short leaves the older files that it did not get to."""
    plan, modules = mirror.plan, mirror.workflow.modules
    places = list(_places(mirror, range(len(plan.groups))))
    resuming = [place for place in places if modules[_name(mirror, place)].resume]
    found = {place: dict(_origins(mirror, place)) for place in places if resuming}
    known = latest(origin.starts for origins in found.values() for origin in origins.values())
    starts = {(g, n): known.get(label(plan.groups[g], n), 0.0) for g, n in resuming}
    own, inherited = dict.fromkeys(range(len(plan.groups)), 0.0), dict[int, float]()
    for (number, _), start in starts.items():
        own[number] = max(own[number], start)
    for number in chain.from_iterable(plan.crews):  # each after those that it waits for
        before = plan.groups[number].after
        inherited[number] = max((max(own[n], inherited[n]) for n in before), default=0.0)
    stale = {
        path: None
        for place, start in starts.items()
        for path, origin in sorted(found[place].items())
        if origin.submitted < max(start, inherited[place[0]])
    }
    for path in stale:
        checkpoints.check_place(checkpoints.earlier(path))
    for path in stale:
        path.replace(checkpoints.earlier(path))
    if first := next(iter(stale), None):
        others = f", and likewise {counted(len(stale) - 1, 'other file')}" * (len(stale) > 1)
        mirror.note(
            f"{first.name} is from before the last run without resume, so its loop starts at step"
            f" 0. It has become {checkpoints.earlier(first).name}{others}."
        )


def _origins(mirror: Mirror, place: Place) -> Iterator[tuple[Path, Origin]]:
    """Yield the files of all of a module's launches and loops, also of those beyond this run."""
    module = mirror.workflow.modules[_name(mirror, place)]
    name = os.path.expanduser(file_of(module, mirror.plan, (place[0], 0, 0, 0)))
    first = Path(mirror.options.folder, name)
    suffix = os.path.splitext(module.checkpoint or "")[1]
    pattern = re.escape(first.name.removesuffix(suffix)) + _COUNTS + re.escape(suffix)
    for entry in filter(re.compile(pattern).fullmatch, os.listdir(first.parent)):
        path = checkpoints.located(str(first.parent), entry)
        # The launch that needs a bad file explains it.
        with suppress(DielError), files.reading(path, files.CHECKPOINT, trust=True) as file:
            if file.attrs["module"] == module.name:
                yield path, Origin.read(file.attrs)


def _line_up(mirror: Mirror, crew: tuple[int, ...]) -> None:
    """A kill may fall between the saves of modules that are in step. The first then goes back."""
    plan, modules = mirror.plan, mirror.workflow.modules
    if len(crew) < 2:
        return
    shared = [one.declared.modules for one in plan.boundaries.values()]
    coupled = {name for names in shared if len(names) > 1 for name in names}
    places = [place for place in _places(mirror, crew) if _name(mirror, place) in coupled]
    groups = [plan.groups[number] for number, _ in places]
    in_step = len({number for number, _ in places}) == len(places) > 1
    if not (in_step and all(modules[_name(mirror, place)].resume for place in places)):
        return
    iterations = min(group.iterations for group in groups)
    for launch in product(range(groups[0].members), range(iterations)):
        if not checkpoints.line_up([_path(mirror, place, *launch) for place in places]):
            names = " and ".join(repr(_name(mirror, place)) for place in places)
            mirror.note(
                f"{names} share a boundary, but their checkpoints are not of the same moment."
                " Each resumes from its own."
            )


def _places(mirror: Mirror, groups: range | tuple[int, ...]) -> Iterator[Place]:
    for number in groups:
        for position, name in enumerate(mirror.plan.groups[number].modules):
            if mirror.workflow.modules[name].checkpoint:
                yield number, position


def _name(mirror: Mirror, place: Place) -> str:
    return mirror.plan.groups[place[0]].modules[place[1]]


def _path(mirror: Mirror, place: Place, member: int = 0, iteration: int = 0) -> Path:
    module = mirror.workflow.modules[_name(mirror, place)]
    name = file_of(module, mirror.plan, (place[0], member, iteration, place[1]))
    return checkpoints.located(mirror.options.folder, name)
