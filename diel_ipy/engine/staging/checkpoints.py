"""A launch's checkpoint, which stays in the caller's folder wherever the launch runs."""

from __future__ import annotations

import os
from pathlib import Path

from diel_ipy.engine.seat import Seat
from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.engine.staging.image import changes_for
from diel_ipy.engine.staging.visit import Visit
from diel_ipy.executive.messages import AskInputs, FileFacts


def fetch_checkpoint(seat: Seat, name: str) -> Path:
    """Return this host's path for a checkpoint. To resume, the caller's file is brought there."""
    visit, courier = Visit.of(seat), Courier(seat)
    if (image := visit.image) is None:
        return Path(seat.options.folder, os.path.expanduser(name))
    if not paths.is_inside(path := visit.callers_path(name), visit.callers.folder):
        raise paths.refusal(name, "that checkpoint is elsewhere")
    (here := Path(image.here(path))).parent.mkdir(parents=True, exist_ok=True)
    if seat.declared.resume:
        image.bring(courier, lambda: courier.ask(AskInputs, (), (path,), (), about="a checkpoint"))
    return here


def return_checkpoint(seat: Seat, name: str, path: Path) -> None:
    """Return once the caller has the file that has just been saved, whole."""
    visit, courier = Visit.of(seat), Courier(seat)
    if visit.image:
        status = path.stat()
        facts = FileFacts(visit.callers_path(name), status.st_mode, modified=status.st_mtime_ns)
        courier.change(changes_for(str(path), facts, courier, "checkpoint"))
