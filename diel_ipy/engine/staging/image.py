"""A host's image of the caller's files, for one run. The host's ranks share it.

The caller's `/a/b` is `<root>/a/b` here, so relative paths lead where they do for the caller. A
table holds what each path last was at both ends. A file comes down if the caller's differs from
that, and goes up if the host's does, so neither undoes the other's work.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.cache import Cache, Changed
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.executive.messages import FileChange, FileFacts
from diel_ipy.serialise.packed import Blob

_ATTEMPTS = 3
_TICK = 0.02
"""More than the grain of a local file's times."""
Found = Iterable[tuple[str, os.stat_result]]


class Image:
    def __init__(self, folder: Path, cache: Cache, callers_folder: str) -> None:
        self._own, self._cache = folder, cache
        self.root = os.path.realpath(folder / "files")
        self.folder = self.here(callers_folder)
        os.makedirs(self.folder, exist_ok=True)
        self._table = sqlite3.connect(
            folder / "table", timeout=60, isolation_level=None, check_same_thread=False
        )
        self._table.execute("PRAGMA synchronous = OFF")
        self._table.execute("PRAGMA journal_mode = MEMORY")
        self._table.execute("CREATE TABLE IF NOT EXISTS agreed (path PRIMARY KEY, content, stamp)")

    def here(self, path: str) -> str:
        return os.path.normpath(self.root + path)

    def callers(self, path: str) -> str:
        return path.removeprefix(self.root) or os.sep

    def knows(self, path: str) -> bool:
        """Whether the link at this host's `path` is one that the caller has too."""
        return self._agreed(self.callers(path))[0] == f"link {os.readlink(path)}"

    def locked(self, courier: Courier, splitdir: str = "") -> AbstractContextManager[None]:
        """Splitdirs have locks of their own, so that members seldom wait for each other."""
        number = zlib.crc32(os.fsencode(splitdir)) % 64 if splitdir else "shared"
        return courier.holding(self._own / f"lock-{number}")

    def bring(
        self, courier: Courier, listing: Callable[[], list[FileFacts]], splitdir: str = ""
    ) -> None:
        """Bring what is listed up to date. From a `splitdir`, remove what is no longer listed."""
        with self.locked(courier, splitdir):
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    return self._bring(courier, listing(), splitdir)
                except Changed:
                    if attempt == _ATTEMPTS:
                        raise

    def send(self, courier: Courier, found: Found, splitdir: str = "") -> None:
        """Send what has changed. Of a `splitdir`, `found` is all, so the rest has been removed."""
        with self.locked(courier, splitdir):
            agreed: list[tuple[str, str, str]] = []
            present = dict(found)
            gone = [path for path in self._under(splitdir) if self.here(path) not in present]
            courier.change(self._changes(courier, present, gone, agreed))
            self._note(agreed, gone)

    def remove(self) -> None:
        """Each worker does this when the run is over. The first to come does the work."""
        self._table.close()
        with contextlib.suppress(OSError):
            doomed = self._own.rename(self._own.with_suffix(f".{os.getpid()}"))
            for place, folders, _ in os.walk(doomed):
                for inner in (os.path.join(place, name) for name in folders):
                    if not os.path.islink(inner):
                        os.chmod(inner, 0o700)  # a module may have taken our rights away
            shutil.rmtree(doomed, ignore_errors=True)

    def _bring(self, courier: Courier, listed: list[FileFacts], splitdir: str) -> None:
        names = {facts.path for facts in listed}
        gone = [path for path in self._under(splitdir) if path not in names]
        for path in gone:
            paths.remove(self.here(path))
        news = [facts for facts in listed if self._agreed(facts.path)[0] != _content(facts)]
        for facts in news:
            path = self.here(facts.path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if splitdir and not (facts.digest and os.path.isfile(path)):
                paths.remove(path, folders=not stat.S_ISDIR(facts.mode))
            if stat.S_ISDIR(facts.mode):
                os.makedirs(path, facts.mode & 0o777 | 0o700, exist_ok=True)
            elif stat.S_ISLNK(facts.mode):
                os.symlink(facts.target, path)
        self._cache.place({self.here(one.path): one for one in news if one.digest}, courier)
        stamps = (paths.stamp(os.lstat(self.here(one.path)), _TICK) for one in news)
        self._note([(f.path, _content(f), s) for f, s in zip(news, stamps, strict=True)], gone)

    def _changes(
        self,
        courier: Courier,
        present: dict[str, os.stat_result],
        gone: list[str],
        agreed: list[tuple[str, str, str]],
    ) -> Iterator[FileChange]:
        yield from (FileChange("remove", FileFacts(path, 0)) for path in gone)
        # Small files first: a launch that has been stopped has time for only a few.
        for path, status in sorted(present.items(), key=_by_size):
            facts = FileFacts(self.callers(path), status.st_mode, 0, status.st_mtime_ns)
            (content, before), stamp = self._agreed(facts.path), paths.stamp(status, _TICK)
            if stamp and stamp == before:
                continue
            with contextlib.suppress(FileNotFoundError):  # another rank has just removed it
                if stat.S_ISLNK(facts.mode):
                    facts = facts._replace(target=paths.link_target(path, self.folder))
                elif stat.S_ISREG(facts.mode) and content:
                    facts = facts._replace(digest=paths.digest_of(path, courier.check))
                if _content(facts) != content:
                    if content and content[0] != _content(facts)[0]:
                        yield FileChange("remove", facts)
                    for change in changes_for(path, facts, courier):
                        yield change
                    facts = change.facts
                agreed.append((facts.path, _content(facts), stamp))

    def _agreed(self, path: str) -> tuple[str, str]:
        query = "SELECT content, stamp FROM agreed WHERE path = ?"
        row = self._table.execute(query, (os.fsencode(path),)).fetchone()
        return (os.fsdecode(row[0]), row[1]) if row else ("", "")

    def _under(self, folder: str) -> list[str]:
        """Return the paths in the table that are in `folder`, each before its own folder."""
        if not folder:
            return []
        query = "SELECT path FROM agreed WHERE path > ? AND path < ? ORDER BY path DESC"
        ends = os.fsencode(f"{folder}/"), os.fsencode(f"{folder}0")  # "0" follows "/"
        return [os.fsdecode(row[0]) for row in self._table.execute(query, ends)]

    def _note(self, agreed: list[tuple[str, str, str]], gone: list[str]) -> None:
        if agreed or gone:
            rows = [(os.fsencode(path), os.fsencode(text), stamp) for path, text, stamp in agreed]
            with self._table as table:
                table.execute("BEGIN IMMEDIATE")
                table.executemany(
                    "DELETE FROM agreed WHERE path = ?", [(os.fsencode(path),) for path in gone]
                )
                table.executemany("REPLACE INTO agreed VALUES (?, ?, ?)", rows)


def changes_for(
    path: str, facts: FileFacts, courier: Courier, action: str = "keep"
) -> Iterator[FileChange]:
    """Yield what makes the caller's `facts.path` a copy of `path`. The last has its true hash."""
    if stat.S_ISREG(facts.mode):
        digest, size = hashlib.sha256(), 0
        for data in paths.pieces_of(path, courier.check):
            yield FileChange("piece", facts, size, Blob(data))
            digest.update(data)
            size += len(data)
        facts = facts._replace(size=size, digest=digest.hexdigest())
    yield FileChange(action, facts)


def _by_size(item: tuple[str, os.stat_result]) -> int:
    return item[1].st_size if stat.S_ISREG(item[1].st_mode) else -1


def _content(facts: FileFacts) -> str:
    """The first letter is the kind."""
    if stat.S_ISREG(facts.mode):
        return f"file {facts.mode & 0o777:o} {facts.digest}"
    return "directory" if stat.S_ISDIR(facts.mode) else f"link {facts.target}"
