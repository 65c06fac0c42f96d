"""A run's named outputs: where their parts lie, and which of them a reader gets."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from diel_ipy.errors import DielError, counted, nearest
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.records.hdf5 import files
from diel_ipy.records.hdf5.columns import write_value
from diel_ipy.records.hdf5.values import read_value
from diel_ipy.records.launches import MISSING, module_of
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow.plan import Plan

_PER_FOLDER = 1000


class Outputs(Protocol):
    """Groups are given by their numbers."""

    def has(self, name: str, group: int) -> bool:
        """Whether any member of the group has written `name`."""

    def parts(self, name: str, group: int, member: int) -> list[Any]:
        """Return what the ranks wrote, in the member's last launch to write `name`."""


class OutputFolder:
    """One file for each name, member and rank. A later launch's file replaces an earlier one's.

    `ended` says whether a launch has ended well, for a reader that is not ordered after it.
    """

    def __init__(
        self,
        folder: str,
        plan: Plan,
        serialiser: Serialiser,
        ended: Callable[[int, int, int, int], bool] = lambda *launch: True,
    ) -> None:
        self._folder, self._plan, self._serialiser = Path(folder), plan, serialiser
        self._ended = ended
        self._drafts: dict[Path, Path] = {}

    def has(self, name: str, group: int) -> bool:
        return _holds_a_part(self._folder / name / self._plan.groups[group].name)

    def parts(self, name: str, group: int, member: int) -> list[Any]:
        latest, parts = (0, 0, 0), list[Any]()
        for rank in range(self._plan.groups[group].widest):
            if not (path := self._path(name, group, member, rank)).exists():
                continue
            with files.reading(path, files.OUTPUT, trust=True) as file:
                facts = file.attrs
                launch = int(facts["iteration"]), int(facts["position"]), int(facts["epoch"])
                if launch > latest:
                    latest, parts = launch, []
                if launch == latest:
                    parts.append(read_value(file["value"], self._serialiser))
        return parts if self._ended(group, member, *latest[:2]) else []

    def draft(self, name: str, key: LaunchKey, rank: int, value: Any, epoch: int = 0) -> None:
        """Write a rank's part, under a name that no reader looks at.

        `epoch` counts the launch's resizes. Only parts that were written at one size fit together.
        """
        path = self._path(name, key.group, key.member, rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = files.draft_beside(self._folder / name)
        with files.creating(draft, files.OUTPUT) as file:
            write_value(file, "value", value, self._serialiser)
            module = module_of(self._plan, key)
            file.attrs.update(module=module, iteration=key.iteration, position=key.position)
            file.attrs.update(epoch=epoch)
        if path in self._drafts:
            self._drafts[path].unlink(missing_ok=True)
        self._drafts[path] = draft

    def unsettled(self) -> dict[str, str]:
        """Return the draft for each part that is yet to be named, in the caller's paths."""
        return {str(path): str(draft) for path, draft in self._drafts.items()}

    def answer_for(self, drafts: Mapping[str, str]) -> None:
        """Settle these, and no others. A rank that retires leaves its own to another."""
        self._drafts = {Path(path): Path(draft) for path, draft in drafts.items()}

    def settle(self, failed: bool) -> None:
        """Give the drafts their names, or drop them, now that all ranks of the launch are done."""
        for path, draft in self._drafts.items():
            with contextlib.suppress(FileNotFoundError):  # the user has removed the folder
                draft.unlink() if failed else draft.replace(path)
        self._drafts.clear()

    def _path(self, name: str, group: int, member: int, rank: int) -> Path:
        planned = self._plan.groups[group]
        shelf = f"from-{member - member % _PER_FOLDER}" if planned.members > _PER_FOLDER else ""
        return self._folder.joinpath(name, planned.name, shelf, f"member-{member}.rank-{rank}.h5")


def _holds_a_part(folder: str | Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(e.name.startswith("member-") or _holds_a_part(e.path) for e in entries)
    except (FileNotFoundError, NotADirectoryError):
        return False


class LoadedOutputs:
    """Those of a saved run: for each name and group, a value or MISSING for each member."""

    def __init__(self, values: Mapping[tuple[str, int], Sequence[Any]]) -> None:
        self._values = values

    def has(self, name: str, group: int) -> bool:
        return (name, group) in self._values

    def parts(self, name: str, group: int, member: int) -> list[Any]:
        value = self._values[name, group][member]
        return [] if value is MISSING else [value]


def joined(name: str, parts: list[Any]) -> Any:
    """Return the one part that there is, or arrays stacked on axis 0, or else the list."""
    if len(parts) <= 1:
        return parts[0] if parts else MISSING
    if not all(type(part) is np.ndarray and part.ndim for part in parts):
        return parts
    try:
        return np.concatenate(parts)
    except (TypeError, ValueError):
        shapes = ", ".join(f"{part.dtype} {part.shape}" for part in parts[:8])
        raise DielError(
            f"the ranks' parts of output {name!r} do not stack on axis 0: {shapes}."
            "\nTo keep them apart, have each rank write [array]."
        ) from None


def groups_running(plan: Plan, modules: Iterable[str]) -> list[int]:
    """Return the groups that run any of `modules`, each after those that it waits for."""
    wanted = set(modules)
    return [n for crew in plan.crews for n in crew if wanted.intersection(plan.groups[n].modules)]


def last_to_write(
    outputs: Outputs, plan: Plan, name: str, groups: Sequence[int], chosen: str | None
) -> int | None:
    """Of `groups`, return the last that wrote `name`, or the `chosen` one. None if it did not."""
    if chosen is not None:
        names = {plan.groups[number].name: number for number in groups}
        if chosen not in names:
            raise DielError(f"{name!r} is not written by group {chosen!r}.{nearest(chosen, names)}")
        groups = [names[chosen]]
    if not (wrote := [number for number in groups if outputs.has(name, number)]):
        return None
    for other in wrote[:-1]:
        if not plan.ordered(other, wrote[-1]):
            a, b = plan.groups[other].name, plan.groups[wrote[-1]].name
            raise DielError(
                f"groups {a!r} and {b!r} both wrote {name!r}, and neither comes after the other."
                f"\nSay which is meant, as with read({name!r}, group={a!r})."
            )
    return wrote[-1]


def of_members(plan: Plan, group: int, member: int | str, read: Callable[[int], Any]) -> Any:
    """Return one member's value, or for "all" a list of every member's."""
    planned = plan.groups[group]
    if isinstance(member, str) and member == "all":
        return [read(number) for number in range(planned.members)]
    if not hasattr(member, "__index__") or not 0 <= operator.index(member) < planned.members:
        raise DielError(
            f"group {planned.name!r} has {counted(planned.members, 'member')}, so member must be"
            f" from 0 to {planned.members - 1}, or 'all', not {member!r}."
        )
    return read(operator.index(member))


def never_written(name: str, writers: Sequence[str], who: str = "") -> DielError:
    declared = " and ".join(map(repr, writers))
    return DielError(
        f"output {name!r} has not been written{who}. It is declared by {declared}, which must call"
        f" diel.write({name!r}, value) and then end without an error."
    )
