"""The kernel's side of a run on hosts that may not see its folder.

Workers ask and the kernel answers, on threads of its own. Nothing is read or hashed for a host
that works in place.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from diel_ipy.cluster.host_check import HostCheck
from diel_ipy.cluster.returned_files import ReturnedFiles
from diel_ipy.cluster.served_files import ServedFiles, named
from diel_ipy.engine.staging.manifest import Manifest, Welcome
from diel_ipy.engine.staging.paths import StagingError
from diel_ipy.errors import WorkflowError
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror
from diel_ipy.serialise import Serialiser
from diel_ipy.serialise.packed import Blob
from diel_ipy.workflow import Workflow
from diel_ipy.workflow.dependencies import Dependencies
from diel_ipy.workflow.job import Options, taken
from diel_ipy.workflow.settings import PLACEHOLDER

_served: weakref.WeakSet[Mirror] = weakref.WeakSet()


def manifest(flow: Workflow, options: Options) -> Manifest:
    """Find what a run's modules import. Refuse a run whose first modules lack their `files`."""
    grouped = {name for group in flow.groups.values() for name in group.modules}
    first = {group.modules[0] for group in flow.groups.values() if not group.after}
    for name in first | (flow.modules.keys() - grouped):
        for pattern in flow.modules[name].files:
            try:
                if not PLACEHOLDER.search(pattern):
                    named(pattern, options.folder)
            except StagingError as error:
                raise WorkflowError(f"module {name!r}: {error}") from None
    return _survey(flow, options)


def _survey(flow: Workflow, options: Options) -> Manifest:
    sources, roots, packages = set[str](), list[str](), {}
    for name, module in flow.modules.items():
        found = Dependencies(options.path, options.folder)
        if module.source is not None:
            found.add_source(module.numbered_source, module.filename, module.symbol)
        sweeps = [group.sweep for group in flow.groups.values() if name in group.modules]
        found.add_value(
            (module.function, taken(flow, module), module.settings, module.args, sweeps)
        )
        found.settle()
        sources |= found.files
        roots += found.roots
        packages[name] = found.packages
    caller = os.path.expanduser("~"), sys.prefix
    return Manifest(tuple(sorted(sources)), tuple(dict.fromkeys(roots)), packages, *caller)


def serve(mirror: Mirror, send: Callable[[m.Message], None]) -> None:
    """Answer a run's workers until it ends. Call it before applying each `AskWelcome`."""
    if mirror not in _served and not mirror.over:
        _served.add(mirror)
        _Server(mirror, send)


class _Server:
    def __init__(self, mirror: Mirror, send: Callable[[m.Message], None]) -> None:
        self._mirror, self._send = mirror, send
        self._over = threading.Event()
        self._manifest: Manifest | None = mirror.options.staged
        self._hosts = HostCheck(mirror, send, self._over)
        self._files = ServedFiles(mirror.options, self._over)
        self._returned = ReturnedFiles(mirror.options)
        self._greeter = ThreadPoolExecutor(1, "diel-hosts")
        self._readers = ThreadPoolExecutor(4, "diel-files")
        self._writer = ThreadPoolExecutor(1, "diel-returns")  # one, as changes come in order
        self._routes: dict[type, tuple[ThreadPoolExecutor, Callable[[Any], Any]]] = {
            m.AskWelcome: (self._greeter, self._welcome),
            m.AskInputs: (self._readers, self._files.inputs),
            m.AskSplitdir: (self._readers, self._files.splitdir),
            m.AskWritten: (self._readers, self._written),
            m.AskPieces: (self._readers, self._files.pieces),
            m.ChangeFiles: (self._writer, self._returned.change),
        }
        mirror.listeners.append(self._hear)
        mirror.finishers.insert(0, self._finish)  # the others read what has come back

    def _hear(self, event: m.Message) -> None:
        if isinstance(event, m.HostExamined):
            self._hosts.hear(event)
        elif route := self._routes.get(type(event)):
            with suppress(RuntimeError):  # the run has ended
                route[0].submit(self._answer, route[1], event)

    def _answer(self, work: Callable[[Any], Any], question: Any) -> None:
        try:
            value = work(question)
        except Exception as error:  # the worker raises it, and so no one waits for ever
            if isinstance(error, WorkflowError) and isinstance(question, m.AskWelcome):
                self._mirror.end(error)
                return self._send(m.Cancel(question.run))
            known = isinstance(error, StagingError)
            value = error if known else StagingError(f"in the caller's folder: {error}")
        if question.ticket is not None and not self._over.is_set():
            blobs: list[Blob] = []
            if isinstance(question, m.AskPieces) and isinstance(value, list):
                blobs, value = value, []
            reply = m.Reply(question.ticket, [(Blob(pickle.dumps(value)), *blobs)])
            self._send(m.Deliver(question.run, question.worker, reply))

    def _welcome(self, question: m.AskWelcome) -> Welcome:
        if self._manifest is None:  # its first remote site has joined since it began
            self._manifest = _survey(self._mirror.workflow, self._mirror.options)
        return Welcome(self._hosts.admit(question.worker, self._manifest), self._manifest)

    def _written(self, question: m.AskWritten) -> bool:
        from diel_ipy.records.hdf5.outputs import OutputFolder

        folder = OutputFolder(self._mirror.options.data_folder, self._mirror.plan, Serialiser())
        return folder.has(question.name, question.group)

    def _finish(self, mirror: Mirror) -> None:
        self._over.set()
        self._hosts.close()
        for pool in (self._greeter, self._readers):
            pool.shutdown(wait=False, cancel_futures=True)
        self._writer.shutdown()  # it has a few pieces at most for each worker
        mirror.listeners.remove(self._hear)
        for note in self._returned.close(complete=mirror.done == mirror.plan.launches):
            mirror.note(note)
