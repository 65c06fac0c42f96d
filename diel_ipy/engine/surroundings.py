"""The state of a worker's process that users' code can change, and putting it back."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import decimal
import gc
import logging
import os
import random
import signal
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from diel_ipy.engine import numba_cache
from diel_ipy.engine.children import end_children
from diel_ipy.engine.imports import LocalImports
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.serialise.origins import is_installed
from diel_ipy.workflow.job import THREAD_VARIABLES, Options

_BECOME_SUBREAPER = 36
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE)


class Surroundings:
    def __init__(self, folder: Path) -> None:
        self.imports = LocalImports(
            {
                "numba.core.dispatcher": partial(numba_cache.install, folder),
                "numpy": self._note_numpy,
                "matplotlib": self._note_matplotlib,
            }
        )
        self.own_path = tuple(entry for entry in sys.path if os.path.isabs(entry))
        """Where this host has its packages, which need not be where the caller has."""
        self._environment = dict(os.environ)
        self._builtins = dict(vars(builtins))
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._recursion_limit = sys.getrecursionlimit()
        self._filters = list(warnings.filters)
        self._umask = os.umask(0o77)
        os.umask(self._umask)
        self._log_handlers: list[tuple[logging.Logger, logging.Handler]] = []
        self._watch_log_handlers()
        self._numpy: Any = None
        self._style: dict[str, Any] | None = None
        self._changes: dict[str, str | None] = {}
        self._raw_environment: dict[Any, Any] = {}
        self.run: int | None = None
        if "numpy" in sys.modules:
            self._note_numpy(sys.modules["numpy"])
        if sys.version_info >= (3, 14) and sys.platform == "linux":
            _fork_by_default()
        if prctl := getattr(ctypes.CDLL(None), "prctl", None):
            prctl(_BECOME_SUBREAPER, 1, 0, 0, 0)  # so that a child's orphans stay in sight
        with contextlib.suppress(OSError):  # when memory runs out, better a worker than the kernel
            Path("/proc/self/oom_score_adj").write_text("1000")

    def enter(self, key: LaunchKey, options: Options) -> None:
        """Prepare for a launch, after clearing away what others have left."""
        self._forget_launch()
        if key.run != self.run:
            self.leave()
            self.run = key.run
            if options.environment != self._changes:
                self._changes, self._raw_environment = options.environment, {}
            self.imports.look_afresh(options.path)
        raw = os.environ._data  # type: ignore[attr-defined]  # far quicker to compare
        if raw != self._raw_environment:
            wanted = {**self._environment, **self._changes}
            _set_environment({name: value for name, value in wanted.items() if value is not None})
            self._raw_environment = dict(raw)
        sys.path[:] = options.path

    def leave(self) -> None:
        if self.run is None:
            return
        self.run = None
        end_children()
        os.chdir("/")
        self._forget_launch()
        os.umask(self._umask)
        gc.enable()
        decimal.setcontext(decimal.DefaultContext)
        for name in vars(builtins).keys() - self._builtins.keys():
            delattr(builtins, name)
        vars(builtins).update(self._builtins)
        signal.alarm(0)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        sys.setrecursionlimit(self._recursion_limit)
        warnings.resetwarnings()
        warnings.filters[:] = self._filters  # type: ignore[index]
        random.seed()
        self._reset_libraries()

    def _forget_launch(self) -> None:
        """A file that read its rank, or opened a member's log, must do so again in the next."""
        self.imports.forget()
        for handler in logging.root.handlers:
            self._log_handlers.append((logging.root, handler))
        while self._log_handlers:
            logger, handler = self._log_handlers.pop()
            logger.removeHandler(handler)
            handler.close()
        if logging.root.level != logging.WARNING:
            logging.root.setLevel(logging.WARNING)

    def _watch_log_handlers(self) -> None:
        add = logging.Logger.addHandler

        def add_and_note(logger: logging.Logger, hdlr: logging.Handler) -> None:
            add(logger, hdlr)
            if not is_installed(sys._getframe(1).f_code.co_filename):  # a library's own stay
                self._log_handlers.append((logger, hdlr))

        logging.Logger.addHandler = add_and_note  # type: ignore[method-assign, assignment]

    def _note_numpy(self, numpy: ModuleType) -> None:
        self._numpy = numpy.geterr(), numpy.get_printoptions()

    def _note_matplotlib(self, matplotlib: ModuleType) -> None:
        self._style = {k: v for k, v in dict.items(matplotlib.rcParams) if k != "backend"}

    def _reset_libraries(self) -> None:
        if self._numpy:
            errors, printing = self._numpy
            sys.modules["numpy"].seterr(**errors)
            if sys.modules["numpy"].get_printoptions() != printing:
                sys.modules["numpy"].set_printoptions(**printing)
        if generator := sys.modules.get("numpy.random"):
            generator.seed(random.getrandbits(32))
        if self._style:
            dict.update(sys.modules["matplotlib"].rcParams, self._style)


def _fork_by_default() -> None:
    """A fork server's children lack the cell's functions, and a pool would wait for them for ever.

    `set_start_method` would do, but may be called only once, and that call is the user's.
    """
    import multiprocessing

    default: Any = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")


def _set_environment(wanted: dict[str, str]) -> None:
    present = dict(os.environ)
    for name in present.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - present.items())


@contextlib.contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Let BLAS and OpenMP use this many threads, in this process and in its children."""
    from threadpoolctl import threadpool_limits

    usual = os.environ.get("OMP_NUM_THREADS", "")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    threadpool_limits(threads)
    try:
        yield
    finally:
        threadpool_limits(int(usual) if usual.isdigit() else 1)  # also those loaded meanwhile
