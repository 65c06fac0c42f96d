"""Opening our HDF5 files safely, and making them whole or not at all."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from diel_ipy.errors import DielError

RUN, OUTPUT, RECORDING = "diel-ipy run", "diel-ipy output", "diel-ipy recording"
CHECKPOINT = "diel-ipy checkpoint"
VERSIONS = {RUN: 2, OUTPUT: 1, RECORDING: 1, CHECKPOINT: 1}
_FIRST_PLUGIN = 256
"""HDF5 loads a shared library for a filter from this number up."""


def can_create(path: Path) -> bool:
    """Whether the folder of `path` is there, and can be written."""
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)


def draft_beside(path: Path) -> Path:
    """Return a fresh name, on the same file system, under which to write `path`."""
    return path.with_name(f".{path.name[:60]}.{secrets.token_hex(6)}.partial")


@contextmanager
def creating(draft: Path, kind: str, head: int = 0) -> Iterator[Any]:
    """Yield a new file, which is removed again if anything goes wrong.

    With `head`, the caller has made `draft` already, and keeps that many bytes at its start.
    """
    import h5py

    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_V110)
    access.set_file_locking(False, ignore_when_disabled=True)  # nobody else knows its name
    # Buffered data is written when h5py drops a dataset, where it cannot report a full disk.
    access.set_sieve_buf_size(0)
    layout, mode = None, h5py.h5f.ACC_EXCL
    if head:
        layout, mode = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5f.ACC_TRUNC
        layout.set_userblock(head)
    try:
        with h5py.File(h5py.h5f.create(os.fsencode(draft), mode, layout, access)) as file:
            yield file
            file.attrs["format"], file.attrs["version"] = kind, VERSIONS[kind]
    except BaseException as error:
        draft.unlink(missing_ok=True)
        # The system's error is buried in a paragraph of HDF5's, and often in a RuntimeError.
        if found := re.search(r"errno = ([1-9]\d*)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
        raise


def publish(draft: Path, path: Path) -> bool:
    """Give a finished draft its name, unless that is taken. Return whether it was free."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    try:
        os.link(draft, path)
    except OSError:  # the name is taken, or the file system has no hard links
        if os.path.lexists(path):
            return False
        draft.rename(path)
    draft.unlink(missing_ok=True)
    return True


def holds(path: Path, kind: str) -> bool:
    """Whether `path` is a file of ours, of this kind."""
    import h5py

    try:
        if not path.is_file():
            return False
        with h5py.File(path, "r") as file:
            return _format_of(file) == kind
    except OSError:
        return False


@contextmanager
def reading(path: Path, kind: str, trust: bool) -> Iterator[Any]:
    """Yield an open file of ours. Whatever is wrong with it becomes a `DielError`."""
    import h5py

    name = repr(str(path))
    try:
        if not path.is_file():
            raise DielError(f"{name} {'is not a file' if path.exists() else 'does not exist'}.")
        path.open("rb").close()
    except OSError as error:
        raise DielError(f"{name} cannot be read: {error.strerror}.") from None
    if not h5py.is_hdf5(path):
        raise DielError(f"{name} is not an HDF5 file, so it is not a {kind}.")
    try:
        # A checkpoint's writer still has its own lock on it for a moment after naming it.
        with h5py.File(path, "r", locking=False if kind == CHECKPOINT else None) as file:
            _check_format(file, name, kind)
            if not trust and (place := file.visit_links(lambda at: _leads_out(file, at))):
                raise DielError(
                    f"{name} refers to something outside itself, at {place!r}. No saved run does."
                    "\nIf you know who changed it, load it with trust=True."
                )
            yield file
    except DielError:
        raise
    except BlockingIOError:
        raise DielError(f"{name} is open for writing in another program. Close it there.") from None
    except Exception as error:
        raise DielError(
            f"{name} is damaged or cut short ({type(error).__name__}: {error})."
            "\nIf it was copied or downloaded, fetch it again."
        ) from error


def _format_of(file: Any) -> str | None:
    found = file.attrs.get("format")
    return found if isinstance(found, str) else None


def _check_format(file: Any, name: str, kind: str) -> None:
    if (found := _format_of(file)) != kind:
        what = f"a {found}" if found in VERSIONS else "another program's HDF5 file"
        raise DielError(f"{name} is {what}, not a {kind}. Open it with h5py.")
    if (version := int(file.attrs["version"])) > VERSIONS[kind]:
        raise DielError(
            f"{name} has format version {version}, and this diel-ipy reads up to"
            f" {VERSIONS[kind]}.\nUpgrade it: pip install --upgrade diel-ipy"
        )


def _leads_out(file: Any, place: str) -> str | None:
    """Return `place` if reading it could open another file, or load a plugin."""
    import h5py

    if file.id.links.get_info(place.encode()).type != h5py.h5l.TYPE_HARD:
        return place
    if not isinstance(node := file[place], h5py.Dataset):
        return None
    storage = node.id.get_create_plist()
    filters = [storage.get_filter(n)[0] for n in range(storage.get_nfilters())]
    outside = node.is_virtual or node.external or max(filters, default=0) >= _FIRST_PLUGIN
    return place if outside else None
