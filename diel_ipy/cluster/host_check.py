"""Examining a run's hosts before any of its code starts: their view of files, and packages."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from diel_ipy.engine.staging.manifest import Manifest
from diel_ipy.engine.staging.paths import StagingError
from diel_ipy.errors import WorkflowError
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, Place
from diel_ipy.executive.pool import is_mpi
from diel_ipy.records.mirror import Mirror

_PATIENCE = 10.0
"""Seconds after which a silent host no longer holds up the others."""
_LIMIT = 120.0
Host = tuple[str, str]
"""Its site and its name."""


class HostCheck:
    """A host sees the caller's folder only if it can read a secret that has just been put there."""

    def __init__(
        self, mirror: Mirror, send: Callable[[m.Message], None], over: threading.Event
    ) -> None:
        self._mirror, self._send, self._over = mirror, send, over
        self._changed = threading.Condition()
        self._answers: dict[Address, m.HostExamined] = {}
        self._asked: set[Host] = set()
        self._sees: dict[Host, bool] = {}
        self._token_file: Path | None = None

    def admit(self, worker: Address, manifest: Manifest) -> bool:
        """Return whether a worker can work in place, once all the hosts have what they need."""
        if (own := self._host(worker)) not in self._sees:
            with self._mirror.changed:
                known = [address for address in self._mirror.pilots if address[1] >= 0]
            hosts = {self._host(one): one for one in known if self._host(one) not in self._asked}
            self._examine({**hosts, own: worker}, worker, manifest)
        return self._sees[own]

    def hear(self, answer: m.HostExamined) -> None:
        with self._changed:
            self._answers[answer.worker] = answer
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._remove_token()
            self._changed.notify_all()

    def _host(self, worker: Address) -> Host:
        pilot = self._mirror.pilots.get(worker)
        return worker[0], pilot.host if pilot else f"worker {worker[1]}"

    def _examine(self, hosts: dict[Host, Address], asker: Address, manifest: Manifest) -> None:
        options, run, token = self._mirror.options, self._mirror.number, secrets.token_hex(16)
        file = Path(options.folder, f".diel-{secrets.token_hex(8)}")
        self._asked.update(hosts)

        def wait_for(workers: list[Address], seconds: float) -> None:
            self._changed.wait_for(
                lambda: self._over.is_set() or self._answers.keys() >= set(workers), seconds
            )

        with self._changed, suppress(OSError):  # then no host can prove anything
            self._answers.clear()
            if not self._over.is_set():
                self._token_file = file
                file.write_text(token)
        for worker in hosts.values():
            wanted = tuple(self._needed(worker, manifest))
            order = m.ExamineHost(run, worker, str(file), wanted, manifest.prefix, options.path)
            self._send(m.Deliver(run, worker, order))
        with self._changed:
            wait_for(list(hosts.values()), _PATIENCE)
            wait_for([asker], _LIMIT)
            self._remove_token()
            answers = {host: self._answers[w] for host, w in hosts.items() if w in self._answers}
        for host, answer in sorted(answers.items()):
            if answer.missing:
                raise self._lack(host, answer, manifest)
        self._sees.update({host: answer.token == token for host, answer in answers.items()})
        if self._host(asker) not in self._sees:
            raise StagingError(f"this host did not answer the kernel within {_LIMIT:g} s.")

    def _remove_token(self) -> None:
        if self._token_file:
            with suppress(OSError):
                os.unlink(self._token_file)

    def _needed(self, worker: Address, manifest: Manifest) -> dict[str, tuple[str, str, int]]:
        """Return the packages of the modules that may run on a worker, and who imports each."""
        modules, needed = self._mirror.workflow.modules, dict[str, tuple[str, str, int]]()
        pilot = self._mirror.pilots.get(worker)
        for group in self._mirror.plan.groups:
            needs = [modules[name].needs for name in group.modules]
            if all(
                one.site in (None, worker[0]) and (not pilot or is_mpi(one.mpi, pilot.mpi))
                for one in needs
            ):
                for name in group.modules:
                    for package, origin in manifest.packages[name].items():
                        needed.setdefault(package, (name, *origin))
        return needed

    def _lack(self, host: Host, answer: m.HostExamined, manifest: Manifest) -> WorkflowError:
        from importlib.metadata import packages_distributions

        needed, lines = self._needed(answer.worker, manifest), []
        for package in answer.missing:
            module, filename, line = needed[package]
            where = self._mirror.places.where(Place(filename, line, "", ""))
            how = f"imports it ({where})" if filename else "is given a value that needs it"
            lines.append(f"\n  {package}: module {module!r} {how}")
        known = packages_distributions()
        names = " --requirements ".join(
            dict.fromkeys(known.get(one, [one])[0] for one in answer.missing)
        )
        some = "a package" if len(lines) == 1 else "packages"
        return WorkflowError(
            f"site {host[0]!r} lacks {some} that this run needs:{''.join(lines)}"
            f"\nStart the site with --requirements {names}, or install that for {answer.python} on"
            f" {host[1]}. An import under `try` or `if` is not checked."
        )
