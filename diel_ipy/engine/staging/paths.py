"""What both ends of a transfer do with files: walking, hashing, and keeping inside a folder."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator

from diel_ipy.executive.messages import FileFacts

PIECE = 2**21
"""The most bytes of files in one message."""
BATCH = 256
"""The most files in one message."""
DRAFT = ".diel-draft"
Check = Callable[[], None]
"""Called between pieces, to raise if the work is no longer wanted."""


class StagingError(Exception):
    """A file cannot be brought to a host, or back from it."""


def is_inside(path: str, folder: str) -> bool:
    """By their names alone, which must be absolute and normalised."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def stays_inside(path: str, folder: str) -> bool:
    """Also when links are followed."""
    return is_inside(os.path.realpath(path), os.path.realpath(folder))


def refusal(name: str, why: str) -> StagingError:
    return StagingError(
        f"{name!r} cannot come back from the host: {why}, and files come back only into the run's"
        " own folder.\nWrite it under that folder, and name it by a relative path."
    )


def matches(pattern: str, folder: str) -> list[str]:
    """Return the absolute paths that a name or a glob names. A name that exists is no glob."""
    exact = os.path.lexists(os.path.join(folder, pattern))
    names = [pattern] if exact else sorted(glob.glob(pattern, root_dir=folder, recursive=True))
    return [os.path.normpath(os.path.join(folder, name)) for name in names]


def walk(
    path: str, follow: bool, above: tuple[tuple[int, int], ...] = ()
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `path`, and then all under it: files, folders, and links unless it is to `follow`."""
    try:
        status = os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        yield path, status
    elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in above:
        yield path, status
        try:
            names = sorted(os.listdir(path))
        except FileNotFoundError:
            return
        for name in names:
            if not name.endswith(DRAFT) and not name.startswith(".diel-"):
                yield from walk(os.path.join(path, name), follow, (*above, identity))


def pieces_of(path: str, check: Check) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while data := file.read(PIECE):
            check()
            yield data


def digest_of(path: str, check: Check) -> str:
    digest = hashlib.sha256()
    for data in pieces_of(path, check):
        digest.update(data)
    return digest.hexdigest()


def stamp(status: os.stat_result, settled_after: float) -> str:
    """Return a text that changes with the file; none if it is too new for its times to tell."""
    if abs(time.time() - status.st_mtime) < settled_after:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def link_target(path: str, folder: str) -> str:
    """Return where a link points; as a relative path, if that is within `folder`."""
    target = os.readlink(path)
    if os.path.isabs(target) and is_inside(os.path.normpath(target), folder):
        return os.path.relpath(target, os.path.dirname(path))
    return target


def finish(draft: str, path: str, facts: FileFacts) -> None:
    """Give a whole file its mode, its time and its name."""
    os.chmod(draft, facts.mode & 0o777)
    os.utime(draft, ns=(facts.modified, facts.modified))
    os.replace(draft, path)


def remove(path: str, folders: bool = True) -> None:
    """Remove a file, a link or an empty folder. What someone else has put in a folder stays."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif folders and not os.listdir(path):
            os.rmdir(path)
