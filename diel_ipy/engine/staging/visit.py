"""A worker's part in a run whose hosts may not see the caller's folder."""

from __future__ import annotations

import os
import sys
from itertools import takewhile
from typing import TYPE_CHECKING

from diel_ipy.engine.staging.cache import Cache
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.engine.staging.image import Image
from diel_ipy.engine.staging.manifest import Welcome
from diel_ipy.executive.messages import AskWelcome
from diel_ipy.serialise.origins import is_installed

if TYPE_CHECKING:
    from diel_ipy.engine.seat import Seat

_visits: dict[int, Visit] = {}


class Visit:
    """`options` are the run's, with this host's paths. A host that works in place has no image."""

    def __init__(self, seat: Seat, welcome: Welcome) -> None:
        self.callers, self.manifest = seat.options, welcome.manifest
        self.image: Image | None = None
        self.has_sources = False
        self.log_sent = 0
        """The bytes of this worker's log of sends that the caller has been sent."""
        options, site = seat.options, seat.worker.site
        if site.remote and not welcome.in_place:
            (own := site.folder / f"run-{seat.key.run}").mkdir(exist_ok=True)
            self.image = Image(own, Cache.of_this_host(site.folder / "cache"), options.folder)
            options = options._replace(
                folder=self.image.folder, data_folder=self.image.here(options.data_folder)
            )
        self.options = options._replace(path=self._path(seat.worker.surroundings.own_path))

    @classmethod
    def of(cls, seat: Seat) -> Visit:
        if (run := seat.key.run) not in _visits:
            if _forget not in seat.worker.forgetters:
                seat.worker.forgetters.append(_forget)
            welcome = Courier(seat).ask(AskWelcome, about="the check of the hosts' packages")
            _visits[run] = cls(seat, welcome)
        return _visits[run]

    def callers_path(self, path: str, start: str = "") -> str:
        """Return the absolute path that a declared one is to the caller."""
        if path == "~" or path.startswith("~/"):
            path = self.manifest.home + path[1:]
        return os.path.normpath(os.path.join(start or self.callers.folder, path))

    def _path(self, own: tuple[str, ...]) -> tuple[str, ...]:
        """Installed packages are the host's own, and the user's folders keep their order."""

        def is_users(entry: str) -> bool:
            return not is_installed(os.path.join(entry, "")) and not entry.endswith(".zip")

        callers, image = (*self.callers.path, *self.manifest.roots), self.image
        alike = image is None and self.manifest.prefix == sys.prefix
        first = list(takewhile(is_users, callers))
        last = [entry for entry in callers[len(first) :] if alike or is_users(entry)]
        if image:
            first, last = ([image.here(entry) for entry in part] for part in (first, last))
        return tuple(dict.fromkeys((*first, *own, *last)))


def _forget(run: int) -> None:
    if (visit := _visits.pop(run, None)) and visit.image:
        visit.image.remove()
