"""The caller's part in checkpoints: checking their files, and lining up coupled modules."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from diel_ipy.errors import DielError, WorkflowError
from diel_ipy.records.hdf5 import checkpoints
from diel_ipy.records.mirror import Mirror
from diel_ipy.workflow.checkpointing import file_of

Place = tuple[int, int]
"""A module's group, and its position there."""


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
