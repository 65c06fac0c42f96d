"""A checkpoint's file, which is whole or absent whenever its writer is killed.

HDF5 has no checksums of its own, so the block that it leaves free at a file's start holds one of
all the rest.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py

from diel_ipy.errors import DielError
from diel_ipy.records.hdf5 import files
from diel_ipy.workflow.checkpointing import marked

_HEAD = 512
_SEAL = re.compile(rb"diel-ipy crc32 ([0-9a-f]{8})\n")
_PIECE = 2**20

Check = Callable[[], None]
"""Called now and then in long work, which it may end by raising."""


def located(folder: str, name: str) -> Path:
    """Return where a checkpoint is. Through a link, it is the file that is replaced."""
    return Path(os.path.realpath(Path(folder, os.path.expanduser(name))))


def check_place(path: Path) -> None:
    """Refuse a place where no checkpoint can be written, or where another file is."""
    head = f"no checkpoint can be kept in {str(path)!r}"
    if len(os.fsencode(path.name)) > 240:
        raise DielError(f"{head}: the name is too long.")
    if not files.can_create(path):
        raise DielError(f"{head}: its folder does not exist, or cannot be written.")
    if os.path.lexists(path):
        try:
            with files.reading(path, files.CHECKPOINT, trust=True):
                pass
        except DielError as error:
            raise DielError(
                f"{error}\nIt has been left as it is. Give the checkpoint another name, or move"
                " that file away."
            ) from None


@contextlib.contextmanager
def writing(path: Path, check: Check) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a new file, and a call that flushes it, so that no one flush is too long to stop.

    When the block ends well, the file becomes `path`.
    """
    draft = path.with_name(f".{path.name}.partial")  # the next writer reuses what a kill leaves
    try:
        with _claimed(draft) as held:
            with files.creating(draft, files.CHECKPOINT, head=_HEAD) as file:
                yield file, lambda: os.fsync(held)
            os.pwrite(held, b"diel-ipy crc32 %08x\n" % _checksum(held, check), 0)
            install(draft, path)
    except OSError as error:
        raise DielError(
            f"the checkpoint {str(path)!r} cannot be written: {error.strerror or error}."
            + "\nThe last one is still there, to resume from." * path.exists()
        ) from None


def install(draft: Path, path: Path) -> None:
    """Give a whole checkpoint its name. One that it does not continue is kept beside it."""
    if not files.publish(draft, path):
        check_place(path)
        new = _facts(draft)
        if _facts(path).get("lineage") != new["lineage"]:
            _keep(path, earlier(path))
        elif new["coupled"]:
            _keep(path, _previous(path))
        shutil.copymode(path, draft)
        draft.replace(path)


def line_up(paths: list[Path]) -> bool:
    """Put back by one those that are ahead of the rest. Return whether all then agree."""
    found = {path: _facts(path) for path in paths}
    least = min(facts.get("round", 0) for facts in found.values())
    ahead = [path for path, facts in found.items() if facts.get("round", 0) > least]
    for path in ahead:
        before = _facts(_previous(path))
        continued = before.get("lineage") == found[path]["lineage"]
        if not (continued and before["round"] == least if least else found[path]["round"] == 1):
            return False
    for path in ahead:
        _keep(path, Path(marked(str(path), "ahead")))
        _previous(path).replace(path) if least else path.unlink()
    return True


def earlier(path: Path) -> Path:
    return Path(marked(str(path), "earlier"))


@contextlib.contextmanager
def reading(path: Path, check: Check) -> Iterator[Any]:
    """Yield a checkpoint that is as it was written."""
    check_place(path)
    with path.open("rb") as raw:
        seal = _SEAL.match(raw.read(_HEAD))
        if not seal or int(seal[1], 16) != _checksum(raw.fileno(), check):
            raise DielError(
                f"{str(path)!r} has been damaged or changed since it was written: its checksum is"
                " wrong.\nIf it was copied, fetch it again. Or run without resume, from the start."
            )
    with h5py.File(path, "r", locking=False) as file:
        yield file


@contextlib.contextmanager
def _claimed(draft: Path) -> Iterator[int]:
    held = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)

    def is_ours() -> bool:
        return os.path.lexists(draft) and os.path.samestat(os.fstat(held), os.lstat(draft))

    try:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = not is_ours()
        except OSError as error:  # or the file system has no locks
            taken = isinstance(error, BlockingIOError)
        if taken:
            raise OSError("another run is writing it. Give each run a file of its own")
        try:
            if os.fstat(held).st_nlink > 1:  # a kill came just as it was given its name
                draft.unlink()
                with _claimed(draft) as fresh:
                    yield fresh
            else:
                yield held
        finally:
            if is_ours():
                draft.unlink()
    finally:
        os.close(held)


def _checksum(descriptor: int, check: Check) -> int:
    total, at = 0, _HEAD
    while piece := os.pread(descriptor, _PIECE, at):
        check()
        total, at = zlib.crc32(piece, total), at + len(piece)
    return total


def _facts(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    with files.reading(path, files.CHECKPOINT, trust=True) as file:
        return dict(file.attrs)


def _previous(path: Path) -> Path:
    return Path(marked(str(path), "previous"))


def _keep(path: Path, aside: Path) -> None:
    check_place(aside)
    aside.unlink(missing_ok=True)
    try:
        os.link(path, aside)  # so that `path` is never absent
    except OSError:
        shutil.copy2(path, copy := files.draft_beside(aside))
        copy.replace(aside)
