"""Gathering the workers' logs of sends into the HDF5 files that boundaries record to."""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from diel_ipy.errors import WorkflowError
from diel_ipy.layouts import overlap
from diel_ipy.records.hdf5 import files
from diel_ipy.records.hdf5.arrays import Array, write_blocks
from diel_ipy.records.hdf5.send_log import HEADER, HEADERS, LINK, LOGS, ROW
from diel_ipy.records.mirror import Mirror
from diel_ipy.workflow import Who
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan, PlannedBoundary

LARGE = 2**23
"""Logs of fewer bytes than this are gathered in a fraction of a second."""


def destinations(plan: Plan, options: Options) -> dict[Path, list[str]]:
    """Return each file that the run records to, with its boundaries."""
    found: dict[Path, list[str]] = {}
    for name, planned in plan.boundaries.items():
        if record := planned.declared.record:
            path = os.path.realpath(Path(options.folder, os.path.expanduser(record)))
            found.setdefault(Path(path), []).append(name)
    return found


def check_destinations(plan: Plan, options: Options) -> None:
    for path, names in destinations(plan, options).items():
        head = f"boundary {names[0]!r} cannot record to {str(path)!r}"
        if not files.can_create(path):
            raise WorkflowError(f"{head}: its folder does not exist, or cannot be written.")
        if path.exists() and not files.holds(path, files.RECORDING):
            raise WorkflowError(
                f"{head}: that exists, and is not an earlier recording. Choose another name."
            )


def is_large(options: Options) -> bool:
    try:
        return sum(log.stat().st_size for log in Path(options.data_folder, LOGS).iterdir()) > LARGE
    except OSError:
        return False


def gather(mirror: Mirror) -> None:
    """Turn the logs of a run that has ended into its files. If that fails, the logs are kept."""
    if not mirror.rings:
        return
    plan, options, began, note = mirror.plan, mirror.options, mirror.began, mirror.note
    folder = Path(options.data_folder, LOGS)
    paths = sorted(folder.glob("*"))
    try:
        with contextlib.ExitStack() as exits:
            logs = [exits.enter_context(_mapped(path)) for path in paths if path.stat().st_size]
            sends = _Sends(plan, logs, began)
            for path, names in destinations(plan, options).items():
                draft = files.draft_beside(path)
                exits.callback(draft.unlink, missing_ok=True)
                with files.creating(draft, files.RECORDING) as file:
                    file.attrs["began"] = began
                    for name in names:
                        sends.write(file.create_group(name, track_order=True), name)
                _put_in_place(draft, path, note)
    except Exception as error:
        note(f"the recorded sends could not be written ({error}). Their logs are in {folder}.")
        return
    with contextlib.suppress(OSError):
        for path in paths:
            path.unlink()
        for empty in (folder, folder.parent):
            empty.rmdir()


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _put_in_place(draft: Path, path: Path, note: Callable[[str], None]) -> None:
    while not files.publish(draft, path):
        aside = _reserve_numbered(path)
        if not files.holds(path, files.RECORDING) and os.path.lexists(path):
            draft.replace(aside)
            return note(f"{path} is now another file, so this run's recording is {aside.name}.")
        try:
            path.replace(aside)
            note(f"the earlier recording in {path.name} has been kept as {aside.name}.")
        except FileNotFoundError:  # another run has just moved it
            aside.unlink()
    return None


def _reserve_numbered(path: Path) -> Path:
    numbers = count(1)
    while True:
        with contextlib.suppress(FileExistsError):
            (free := path.with_stem(f"{path.stem}.{next(numbers)}")).touch(exist_ok=False)
            return free


class _Sends:
    """An index of the logs. Only the headers are held in memory."""

    def __init__(self, plan: Plan, logs: Sequence[mmap.mmap], began: float) -> None:
        self._plan, self._logs, self._began = plan, logs, began
        headers, places = bytearray(), bytearray()
        for number, log in enumerate(logs):
            at, end = HEADER.size, len(log)
            while at <= end:
                header = log[at - HEADER.size : at]
                if (after := at + HEADER.unpack(header)[len(LINK) - 1]) <= end:  # or it is torn
                    headers += header
                    places += struct.pack("<2q", number, at)
                at = after + HEADER.size
        unsorted = np.frombuffer(headers, HEADERS)
        order = np.lexsort([unsorted[word] for word in reversed(LINK + ROW)])
        self._headers = unsorted[order]
        self._places = np.frombuffer(places, "<i8").reshape(-1, 2)[order]

    def write(self, parent: Any, boundary: str) -> None:
        planned = self._plan.boundaries[boundary]
        rows = np.flatnonzero(
            self._headers["boundary"] == list(self._plan.boundaries).index(boundary)
        )
        links = self._headers[list(LINK)][rows]
        for same in np.split(rows, np.flatnonzero(links[1:] != links[:-1]) + 1):
            if len(same):
                self._write_link(parent, planned, slice(same[0], same[-1] + 1))

    def _write_link(self, parent: Any, planned: PlannedBoundary, rows: slice) -> None:
        headers, dtype = self._headers[rows], np.dtype(planned.declared.dtype)
        first, modules = headers[0], self._plan.modules
        ranks = {end: int(first[f"{end}_rank"]) for end in ("sender", "receiver")}
        sender, receiver = (
            Who(modules[first[end]], None if r < 0 else r) for end, r in ranks.items()
        )
        size = int(first["bytes"]) // dtype.itemsize
        name, points = f"{sender} to {receiver}", range(size)
        if planned.declared.chain:
            name += " down" if first["down"] else " up"
        elif (start := int(first["start"])) >= 0:
            points = range(start, start + size)
            name += f", points {start}:{start + size}" * (name in parent)
        else:
            points = overlap(planned.points[sender], planned.points[receiver])
        link = parent.create_group(f"{name}, {size} values" if name in parent else name)
        link.attrs.update(sender=str(sender), receiver=str(receiver))
        link.attrs["points"] = points.start, points.stop
        write_blocks(link, "values", (len(headers), size), dtype, self._values(rows, dtype))
        names = np.array([group.name for group in self._plan.groups], object)
        link.create_dataset("group", data=names[headers["group"]], dtype=h5py.string_dtype())
        for word in ROW[1:]:
            link[word] = headers[word]
        link["time"] = headers["time"] - self._began

    def _values(self, rows: slice, dtype: np.dtype[Any]) -> Iterator[Array]:
        size = int(self._headers["bytes"][rows.start])
        for log, at in self._places[rows]:
            yield np.frombuffer(self._logs[log][at : at + size], dtype)[None]
