"""One launch on a host that cannot see the caller's folder: what comes first, and goes back."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.imports import LocalImports
from diel_ipy.engine.programs import filled
from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.engine.staging.image import Found, Image
from diel_ipy.engine.staging.send_log import LogFollower
from diel_ipy.engine.staging.visit import Visit
from diel_ipy.executive import messages as m
from diel_ipy.transport.cancelled import Cancelled

if TYPE_CHECKING:
    from diel_ipy.engine.diel import Diel

_GRACE = 0.15
"""Seconds in which a rank that has been stopped may still send its files."""


class Stage:
    """Paths are the caller's, unless they come from `image.here`."""

    def __init__(self, diel: Diel, visit: Visit, image: Image) -> None:
        self._diel, self._module = diel, diel._seat.declared
        self.visit, self.image, self.courier = visit, image, Courier(diel._seat)
        self._folder = visit.callers.folder
        self._splitdir = ""

    def locate(self, path: str) -> str:
        """Return where this host has a file: in the image, or else as one of its own."""
        path = self.visit.callers_path(path)
        if os.path.isfile(brought := self.image.here(path)):
            return brought
        if own := self._own_program(path):
            return own
        inside = paths.is_inside(path, self._folder)
        return brought if inside or os.path.exists(brought) else path

    def argument(self, word: str) -> str:
        """Point a command's argument at the image, if it is a whole path of the caller's."""
        if os.path.isabs(word) and (
            paths.is_inside(os.path.normpath(word), self._folder)
            or os.path.isfile(self.image.here(word))
        ):
            return self.locate(word)
        return word

    def bring(
        self, names: Iterable[str], patterns: Iterable[str] = (), scripts: Iterable[str] = ()
    ) -> None:
        """Each of `patterns` must name something, and the others need not."""
        if any(asked := (tuple(patterns), tuple(names), tuple(scripts))):
            self.image.bring(
                self.courier,
                lambda: self.courier.ask(m.AskInputs, *asked, about="the list of input files"),
            )
            LocalImports.look_afresh(tuple(sys.path))

    def bring_sources(self) -> None:
        if not self.visit.has_sources:
            self.bring(self.visit.manifest.sources)
            self.visit.has_sources = True

    def bring_splitdir(self, folder: str) -> str:
        """Return where it is here. The kernel copies the template in, so that it travels once."""
        if not paths.is_inside(folder, self._folder):
            raise paths.refusal(str(self._module.splitdir), "that splitdir is elsewhere")
        asked = folder, self._module.template and self.visit.callers_path(self._module.template)
        self.image.bring(
            self.courier,
            lambda: self.courier.ask(m.AskSplitdir, *asked, about="the list of its splitdir"),
            folder,
        )
        self._splitdir = folder
        return self.image.here(folder)

    def begin(self, exits: contextlib.ExitStack, variables: Callable[[], Iterable[Any]]) -> None:
        """Bring the declared inputs, and have the outputs sent back when the code has ended."""
        self._bring_inputs()
        exits.push(lambda kind, error, traceback: self._end(error, variables()))
        seat = self._diel._seat
        if any(planned.declared.record for planned in seat.plan.boundaries.values()):
            exits.push(LogFollower(seat, self).finish)

    def _bring_inputs(self) -> None:
        module, diel = self._module, self._diel
        words = (
            [filled(word, diel) for word in (*module.command, *diel.args)] if module.command else []
        )
        programs = [word for word in words[:1] if os.sep in word]
        programs += [module.library] if module.library else []
        programs += [word for word in words[1:] if word.endswith((".py", ".sh"))]
        names = [one for word in programs for one in self._places(word)]
        names = [name for name in names if not self._own_program(name)]
        names += self._places(filled(module.stdin, diel)) if module.stdin else []
        scripts = [name for name in names if name.endswith(".py")]
        for pattern in module.returns:  # the code may count on the folders that the caller has
            path = Path(self.visit.callers_path(filled(pattern, diel), self._splitdir))
            above = map(str, (path, *path.parents))
            names += [f"{one}/" for one in above if one.startswith(f"{self._folder}/")]
        self.bring(names, (filled(pattern, diel) for pattern in module.files), scripts)

    def _end(self, error: BaseException | None, variables: Iterable[Any]) -> None:
        """After an `error`, send what can be sent, and raise nothing that would hide it."""
        if not (self._splitdir or self._module.returns):
            return
        _flush(variables)
        if error is None:
            return self._send_back()
        if self._diel._ledger.cancelled:
            self.courier.allow(_GRACE)
        with contextlib.suppress(Exception, Cancelled):
            self._send_back()

    def _send_back(self) -> None:
        image, module = self.image, self._module
        if self._splitdir:
            image.send(self.courier, self._splitdir_files(), self._splitdir)
        start, tally = self._splitdir or self._folder, []
        for declared in module.returns:
            pattern = filled(declared, self._diel)
            if os.path.isabs(pattern) or pattern.startswith("~"):
                raise paths.refusal(pattern, "it is an absolute path")
            if not paths.is_inside(self.visit.callers_path(pattern, start), self._folder):
                raise paths.refusal(pattern, "it leads out through '..'")
            found = paths.matches(pattern, image.here(start))
            image.send(self.courier, self._returned_files(found))
            tally.append((module.name, declared, bool(found)))
        if tally:
            self.courier.tell((), tuple(tally))

    def _splitdir_files(self) -> Found:
        home = self.image.folder
        for path, status in paths.walk(self.image.here(self._splitdir), follow=False):
            leaves = stat.S_ISLNK(status.st_mode) and not paths.stays_inside(path, home)
            if leaves and not self.image.knows(path):
                name = os.path.relpath(path, home)
                note = f"diel: the link {name} leads out of the run's folder, so it stays behind."
                print(note, file=sys.stderr)
            else:
                yield path, status

    def _returned_files(self, matched: list[str]) -> Found:
        home, apart = self.image.folder, [self.visit.options.data_folder]
        apart += (
            [self.image.here(self._splitdir)] if self._splitdir else []
        )  # they go their own way
        for top in matched:
            for path, status in paths.walk(top, follow=True):
                if not paths.stays_inside(path, home):
                    raise paths.refusal(os.path.relpath(path, home), "a link leads elsewhere")
                if not any(paths.is_inside(path, folder) for folder in apart):
                    yield path, status

    def _places(self, path: str) -> Iterator[str]:
        yield from {self.visit.callers_path(path, self._splitdir), self.visit.callers_path(path)}

    def _own_program(self, path: str) -> str | None:
        """Installed programs are the host's own, and the caller's environment is the host's."""
        prefix, home = self.visit.manifest.prefix, self.visit.manifest.home
        if paths.is_inside(path, os.path.join(prefix, "bin")):
            path = own if os.path.isfile(own := sys.prefix + path.removeprefix(prefix)) else path
        elif paths.is_inside(path, self._folder) or paths.is_inside(path, home):
            return None
        return path if os.path.isfile(path) else None


def _flush(variables: Iterable[Any]) -> None:
    """Files that a cell leaves open are closed only after they have been sent."""
    hdf5 = getattr(sys.modules.get("h5py"), "File", io.IOBase)
    for value in variables:
        if issubclass(type(value), io.IOBase | hdf5):
            with contextlib.suppress(Exception):
                value.flush()
