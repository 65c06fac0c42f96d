"""A host's answer to the kernel: does it see the caller's folder, and has it these packages?"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, PathFinder
from typing import TYPE_CHECKING

from diel_ipy.engine.imports import LocalImports
from diel_ipy.executive.messages import ExamineHost, HostExamined
from diel_ipy.serialise.origins import is_installed

if TYPE_CHECKING:
    from diel_ipy.engine.worker_loop import WorkerLoop


def examine(worker: WorkerLoop, order: ExamineHost) -> None:
    """This runs on the side thread, perhaps beside another run's code, and so imports nothing."""
    try:
        with open(order.token_file, errors="replace") as file:
            token = file.read(100)
    except OSError:
        token = ""
    path = list(worker.surroundings.own_path)
    if token and order.prefix == sys.prefix:
        path += [entry for entry in order.path if is_installed(f"{entry}/")]
    for entry in path:  # a package may have been installed since the last run
        if isinstance(finder := sys.path_importer_cache.get(entry), FileFinder):
            finder.invalidate_caches()
    missing = tuple(name for name in order.packages if not _can_import(name, path))
    worker.uplink.send(HostExamined(order.run, order.worker, token, missing, sys.executable))


def _can_import(name: str, path: Sequence[str]) -> bool:
    hooks = [f for f in sys.meta_path if f is not PathFinder and not isinstance(f, LocalImports)]
    try:
        return bool(PathFinder.find_spec(name, path)) or any(h.find_spec(name, None) for h in hooks)
    except Exception:  # a hook's own fault is for the import to show
        return True
