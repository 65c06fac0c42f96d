"""A host's cache of files by content hash, which its ranks, runs and clusters share.

Entries are copied out and never linked, so what a module does to its files cannot reach them.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from diel_ipy.engine.staging.paths import DRAFT, PIECE, StagingError, finish, pieces_of
from diel_ipy.executive.messages import FileFacts

if TYPE_CHECKING:
    from diel_ipy.engine.staging.courier import Courier

LIMIT = 4 * 2**30
_BLOCK = 4096
"""The least that an entry counts for, which also bounds their number."""


class Changed(StagingError):
    """A file is no longer as it was listed."""


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self._limit = folder, limit
        self._count = folder / "bytes"
        (folder / "lock").touch()

    @classmethod
    def of_this_host(cls, spare: Path) -> Cache:
        """`spare` serves where the usual folder cannot be written."""
        from platformdirs import user_cache_path

        text = os.environ.get("DIEL_CACHE_BYTES", str(LIMIT))
        if not text.isdecimal():
            raise StagingError(f"DIEL_CACHE_BYTES must be a number of bytes, not {text!r}.")
        base = Path(os.environ.get("DIEL_CACHE") or user_cache_path("diel"))
        try:  # hosts may share a home, over which locks cannot be relied on
            return cls(base / f"files-{socket.gethostname()}", int(text))
        except OSError:
            return cls(spare, int(text))

    def place(self, wanted: Mapping[str, FileFacts], courier: Courier) -> None:
        """Make each of these paths a copy of its file, fetching only what the host lacks."""
        lacking = {p: facts for p, facts in wanted.items() if not self._copy(facts, p, courier)}
        if not lacking:
            return
        with courier.holding(self.folder / "lock"):
            copies: dict[str, list[str]] = {}
            for path, facts in lacking.items():
                if not self._copy(facts, path, courier):  # another rank may just have fetched it
                    copies.setdefault(facts.digest, []).append(path)
            pieces = courier.fetch([lacking[paths[0]] for paths in copies.values()])
            for first, *others in copies.values():
                facts = lacking[first]
                own = (next(pieces) for _ in range(0, facts.size or 1, PIECE))
                if not _write(own, first, facts):
                    raise Changed(f"{facts.path} keeps changing while it is sent to the host.")
                for path in others:
                    _write(pieces_of(first, courier.check), path, lacking[path])
                with contextlib.suppress(OSError):  # a full disk or quota costs only speed
                    self._keep(first, facts, courier)

    def _copy(self, facts: FileFacts, path: str, courier: Courier) -> bool:
        entry = str(self.folder / facts.digest)
        try:
            os.utime(entry)
            return _write(pieces_of(entry, courier.check), path, facts)
        except FileNotFoundError:
            return False

    def _keep(self, source: str, facts: FileFacts, courier: Courier) -> None:
        if (size := max(facts.size, _BLOCK)) > self._limit:
            return
        try:
            held = int(self._count.read_text())
        except (OSError, ValueError):
            held = self._limit
        if held + size > self._limit:
            held = self._evict(min(self._limit - size, self._limit * 9 // 10))
        self._count.write_text(str(held + size))  # first, so that a crash leaves it too high
        entry = str(self.folder / facts.digest)
        _write(pieces_of(source, courier.check), entry, facts._replace(mode=0o600))
        os.utime(entry)

    def _evict(self, most: int) -> int:
        """Drop the entries that were used longest ago, and return the bytes that are left."""
        found = [(e.stat(), e.path) for e in os.scandir(self.folder) if len(e.name) > 16]
        held = sum(max(status.st_size, _BLOCK) for status, _ in found)
        for status, path in sorted(found, key=lambda item: item[0].st_mtime_ns):
            if held > most or path.endswith(DRAFT):
                os.unlink(path)
                held -= max(status.st_size, _BLOCK)
        return held


def _write(pieces: Iterable[bytes] | Iterator[memoryview], path: str, facts: FileFacts) -> bool:
    """Write a file whole and return True, or not at all if the pieces have another hash."""
    draft = os.path.join(os.path.dirname(path), f".{os.getpid():08}{DRAFT}")
    digest = hashlib.sha256()
    try:
        with open(draft, "wb") as file:
            for data in pieces:
                digest.update(data)
                file.write(data)
        if whole := digest.hexdigest() == facts.digest:
            finish(draft, path, facts)
        return whole
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
