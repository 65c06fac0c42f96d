"""Named outputs, on a host that cannot see the run's data folder."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from diel_ipy.engine.seat import Seat
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.engine.staging.image import changes_for
from diel_ipy.engine.staging.stage import Stage
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.executive.messages import AskWritten, FileChange, FileFacts
from diel_ipy.records.hdf5.outputs import OutputFolder
from diel_ipy.transport.cancelled import Cancelled

_SETTLING = 60.0


class StagedOutputs(OutputFolder):
    """Drafts go to the caller's data folder as they are written, and parts come when read."""

    def __init__(self, seat: Seat, stage: Stage) -> None:
        super().__init__(seat.options.data_folder, seat.plan, seat.serialiser)
        self._seat, self._stage = seat, stage
        self._sent: dict[str, str] = {}

    def has(self, name: str, group: int) -> bool:
        return bool(self._stage.courier.ask(AskWritten, name, group, about=f"read({name!r})"))

    def parts(self, name: str, group: int, member: int) -> list[Any]:
        ranks = range(self._plan.groups[group].widest)
        image = self._stage.image
        self._stage.bring(image.callers(str(self._path(name, group, member, r))) for r in ranks)
        return super().parts(name, group, member)

    def draft(self, name: str, key: LaunchKey, rank: int, value: Any, epoch: int = 0) -> None:
        super().draft(name, key, rank, value, epoch)
        (path, draft), image = self._drafts.popitem(), self._stage.image
        there = self._sent.setdefault(image.callers(str(path)), image.callers(str(draft)))
        try:
            status = draft.stat()
            facts = FileFacts(there, status.st_mode, modified=status.st_mtime_ns)
            self._stage.courier.change(changes_for(str(draft), facts, self._stage.courier))
        finally:
            draft.unlink()

    def unsettled(self) -> dict[str, str]:
        return dict(self._sent)

    def answer_for(self, drafts: Mapping[str, str]) -> None:
        self._sent = dict(drafts)

    def settle(self, failed: bool) -> None:
        courier, sent, self._sent = Courier(self._seat), self._sent, {}
        changes = [
            FileChange("remove" if failed else "rename", FileFacts(draft, 0, target=path))
            for path, draft in sent.items()
        ]
        if failed:
            return courier.tell(changes)
        courier.allow(_SETTLING)
        with contextlib.suppress(Exception, Cancelled):  # a reader will say that it is missing
            courier.change(changes)  # and wait, as the next launch may read the folder itself
