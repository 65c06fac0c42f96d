"""The caller's files, as the kernel lists and reads them for hosts."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from diel_ipy.engine.folders import copy_template
from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.paths import StagingError
from diel_ipy.errors import nearest
from diel_ipy.executive import messages as m
from diel_ipy.serialise.packed import Blob
from diel_ipy.workflow.dependencies import Dependencies
from diel_ipy.workflow.job import Options

MOST_FILES = 100_000
_GRAIN = 2.0
"""The coarsest that a file system's times are, in seconds."""
_digests: dict[str, tuple[str, str]] = {}
"""The stamp and hash of each file that has been read, for later launches and runs."""
_copying = threading.Lock()


def named(pattern: str, folder: str) -> list[str]:
    """Return what one of a module's `files` names, which must be something."""
    found = paths.matches(os.path.expanduser(pattern), folder)
    if not any(map(os.path.exists, found)):
        place = Path(folder, os.path.expanduser(pattern))
        hint = nearest(place.name, (other.name for other in place.parent.glob("*")))
        raise StagingError(f"its files include {pattern!r}, which names nothing in {folder}.{hint}")
    return found


class ServedFiles:
    """Several threads call it at once."""

    def __init__(self, options: Options, over: threading.Event) -> None:
        self._options, self._over = options, over
        self._listed: set[str] = set()

    def inputs(self, question: m.AskInputs) -> list[m.FileFacts]:
        folder = self._options.folder
        tops = [path for pattern in question.patterns for path in named(pattern, folder)]
        imported = Dependencies(self._options.path, folder)
        for script in question.scripts:
            imported.add_script(script)
        tops += filter(os.path.isfile, (*question.paths, *sorted(imported.files)))
        bare = [path[:-1] for path in question.paths if path.endswith("/") and os.path.isdir(path)]
        folders = [m.FileFacts(path, os.stat(path).st_mode) for path in bare]
        return [*folders, *self._list(dict.fromkeys(tops), follow=True)]

    def splitdir(self, question: m.AskSplitdir) -> list[m.FileFacts]:
        home, folder = self._options.folder, question.folder
        if os.path.islink(folder) or not paths.stays_inside(folder, home):
            raise paths.refusal(os.path.relpath(folder, home), "a link leads elsewhere")
        os.makedirs(folder, exist_ok=True)
        if question.template:
            with _copying:
                copy_template(Path(question.template), Path(folder))
        return self._list([folder], follow=False)

    def pieces(self, question: m.AskPieces) -> list[Blob]:
        found = []
        for path, offset, length in question.pieces:
            if path not in self._listed:
                raise StagingError(f"{path} is not among the run's files.")
            data = b""
            with suppress(FileNotFoundError), open(path, "rb") as file:  # the hash will tell
                data = os.pread(file.fileno(), length, offset)
            found.append(Blob(data))
        return found

    def _list(self, tops: Iterable[str], follow: bool) -> list[m.FileFacts]:
        found: dict[str, os.stat_result] = {}
        for top in tops:
            for path, status in paths.walk(top, follow):
                self._check()
                found[path] = status
                if len(found) > MOST_FILES:
                    raise StagingError(
                        f"with {top}, a launch has more than {MOST_FILES:,} files to bring to its"
                        " host. Name fewer, or pack them into an archive."
                    )
        listed = []
        for path, status in found.items():
            facts = m.FileFacts(path, status.st_mode, status.st_size, status.st_mtime_ns)
            with suppress(FileNotFoundError):
                if stat.S_ISREG(facts.mode):
                    facts = facts._replace(digest=self._digest(path, status))
                    self._listed.add(path)
                elif stat.S_ISLNK(facts.mode):
                    facts = facts._replace(target=paths.link_target(path, self._options.folder))
                listed.append(facts)
        return listed

    def _digest(self, path: str, status: os.stat_result) -> str:
        stamp, known = paths.stamp(status, _GRAIN), _digests.get(path)
        if not (stamp and known and known[0] == stamp):
            if len(_digests) > MOST_FILES:
                _digests.clear()
            known = _digests[path] = stamp, paths.digest_of(path, self._check)
        return known[1]

    def _check(self) -> None:
        if self._over.is_set():
            raise StagingError("the run has ended.")
