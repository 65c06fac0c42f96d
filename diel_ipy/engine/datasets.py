"""`diel.write`, `diel.read` and `diel.path`."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.seat import Seat
from diel_ipy.errors import nearest
from diel_ipy.transport.ledger import Ledger

if TYPE_CHECKING:
    from diel_ipy.engine.staging.stage import Stage
    from diel_ipy.records.hdf5.outputs import OutputFolder
    from diel_ipy.transport.communicator import Intracomm


class Datasets:
    _seat: Seat
    _stage: Stage | None = None
    """Set on a host that cannot see the caller's folder."""

    def path(self, name: str | os.PathLike[str] = ".") -> Path:
        """Return where this host has a file that the caller knows by `name`."""
        if self._stage:
            return Path(self._stage.locate(os.fspath(name)))
        return Path(self._seat.options.folder, os.path.expanduser(name))

    def write(self, name: str, value: Any) -> None:
        """Store this rank's part of a declared output, as it is now.

        Others can read it once every rank of this launch has ended without an error. A
        distributed array is stored whole, and all ranks must then call this.
        """
        seat = self._seat
        seat.ledger.check()
        self._check_declared(name, seat.declared.outputs, "output")
        if hasattr(type(value), "_rows"):  # a distributed array's parts must stack on axis 0
            value = value._rows()
        self._outputs.draft(name, seat.key, seat.rank, value, seat.epoch)

    def read(self, name: str, *, member: int | str | None = None, group: str | None = None) -> Any:
        """Return a declared input, whole: the arrays of its writer's ranks stack on axis 0.

        Member k gets member k's where the counts agree, and otherwise a list of every member's.
        `member`, a number or "all", and `group` choose for themselves.
        """
        from diel_ipy.records.hdf5 import outputs

        seat, folder = self._seat, self._outputs
        self._check_declared(name, seat.declared.inputs, "input")
        plan, key, writers = seat.plan, seat.key, dict(seat.options.writers)[name]
        groups = outputs.groups_running(plan, writers)
        # Its own group's other members may be running now, so only its own member counts there.
        if key.group in groups:
            own = member in (None, key.member) and group in (None, plan.groups[key.group].name)
            if own and (parts := folder.parts(name, key.group, key.member)):
                return outputs.joined(name, parts)
            groups.remove(key.group)
            if group == plan.groups[key.group].name:
                groups, group = [], None
        if (source := outputs.last_to_write(folder, plan, name, groups, group)) is None:
            beside = " by an earlier group" if member not in (None, key.member) else ""
            raise outputs.never_written(name, writers, beside)
        members = plan.groups[source].members

        def of(number: int) -> Any:
            Ledger.check(seat.ledger)  # its own is barred, on a rank that joins
            if not (parts := folder.parts(name, source, number)):
                raise outputs.never_written(name, writers, f" by member {number}" * (members > 1))
            return outputs.joined(name, parts)

        if member is None:
            paired = members == plan.groups[key.group].members
            member = key.member if paired else 0 if members == 1 else "all"
        return outputs.of_members(plan, source, member, of)

    def _pass_on_drafts(self, comm: Intracomm, new_size: int) -> None:
        """A part gets its name only if the launch ends well, which a retired rank never learns.

        So rank 0 keeps that rank's drafts, until the end or until another takes its number.
        """
        rank, held = self._seat.rank, self._outputs.unsettled() if "_outputs" in vars(self) else {}
        moving = {n: self._kept.pop(n) for n in list(self._kept) if n < new_size}
        if rank >= new_size:
            moving[rank] = held
        gone, drafts = {path for parts in moving.values() for path in parts}, dict(held)
        for told in comm.allgather(moving):
            for number, parts in told.items():
                if rank == (number if number < new_size else 0):
                    drafts.update(parts)
                    self._kept.update({number: parts} if number != rank else {})
        if held or drafts:
            self._outputs.answer_for({p: d for p, d in drafts.items() if p not in gone})

    @cached_property
    def _kept(self) -> dict[int, dict[str, str]]:
        return {}

    @cached_property
    def _outputs(self) -> OutputFolder:
        from diel_ipy.records.hdf5.outputs import OutputFolder

        seat = self._seat
        if self._stage:
            from diel_ipy.engine.staging.outputs import StagedOutputs

            folder: OutputFolder = StagedOutputs(seat, self._stage)
        else:
            folder = OutputFolder(seat.options.data_folder, seat.plan, seat.serialiser)
        seat.closers.append(folder.settle)
        return folder

    def _check_declared(self, name: str, declared: tuple[str, ...], kind: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of the {kind} comes first, not a {type(name).__name__}")
        if name not in declared:
            hint = f"\nDeclare it, as with --{kind}s {name}, or {kind}s=[{name!r}]."
            raise LookupError(
                f"module {self._seat.module!r} has no {kind} {name!r}."
                f"{nearest(name, declared) or hint}"
            )
