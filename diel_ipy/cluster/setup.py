"""Where and how a site's engines start."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, Unpack

from diel_ipy.cluster import profiles
from diel_ipy.cluster.setup_values import CHECKS, Host
from diel_ipy.errors import WorkflowError, nearest

_BATCH = ("slurm", "pbs")
_REMOTE = ("ssh", *_BATCH)
_ONLY_FOR = {
    **dict.fromkeys(("queue", "account", "template"), _BATCH),
    **dict.fromkeys(("hosts", "address"), _REMOTE),
    "ssh_options": ("ssh",),
}


class SetupOptions(TypedDict, total=False):
    launcher: str | None
    mpi: str | os.PathLike[str] | None
    hosts: str | Sequence[str] | None
    queue: str | None
    account: str | None
    walltime: float | str | timedelta | None
    setup: str | Sequence[str] | None
    template: str | os.PathLike[str] | None
    requirements: str | Sequence[str | os.PathLike[str]] | None
    bind: bool | None
    python: str | os.PathLike[str] | None
    address: str | None
    ssh_options: str | Sequence[str] | None
    profile: str | None


@dataclasses.dataclass(frozen=True)
class Setup:
    """Make one with `of`. `Setup()` is this machine, with the MPICH that pip installed."""

    launcher: str = "local"
    mpi: str = "mpich"
    hosts: tuple[Host, ...] = ()
    queue: str | None = None
    account: str | None = None
    walltime: float | None = None
    """In seconds."""
    setup: tuple[str, ...] = ()
    """Shell lines, which run before the engines start."""
    template: str | None = None
    requirements: tuple[str, ...] = ()
    bind: bool = False
    python: str | None = None
    address: str | None = None
    """This machine's, as the hosts reach it."""
    ssh_options: tuple[str, ...] = ()

    @classmethod
    def of(cls, **options: Unpack[SetupOptions]) -> Setup:
        """Check the options. One that is None comes from the profile, or else is the default."""
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        if "profile" in given:
            given = profiles.read(given.pop("profile")) | given
        given.setdefault("mpi", os.environ.get("DIEL_MPI") or cls.mpi)
        for key in given.keys() - CHECKS.keys():
            raise WorkflowError(f"{key!r} is not an option of a cluster.{nearest(key, CHECKS)}")
        setup = cls(**{key: CHECKS[key](value) for key, value in given.items()})
        for key, launchers in _ONLY_FOR.items():
            if getattr(setup, key) and setup.launcher not in launchers:
                raise WorkflowError(
                    f"the {setup.launcher} launcher takes no {key}."
                    f"\nAdd --launcher {' or '.join(launchers)}."
                )
        if setup.launcher == "ssh" and not setup.hosts:
            raise WorkflowError("the ssh launcher needs hosts.\nAdd them: --hosts node1,node2")
        return setup

    @property
    def remote(self) -> bool:
        """Whether the engines may be on other hosts, which share no folder with the kernel."""
        return self.launcher != "local"

    @property
    def scripted(self) -> bool:
        """Whether the engines start from a job script, and not straight from the kernel."""
        return bool(self.remote or self.setup or self.requirements or self.python)

    def spread(self, workers: int) -> list[tuple[str, int]]:
        """Return each host that is used, with its number of ranks. The first has rank 0 too."""
        left = workers - sum(host.workers or 0 for host in self.hosts)
        open_ = [host.name for host in self.hosts if host.workers is None]
        if self.hosts and left > 0 and not open_:
            raise WorkflowError(
                f"the hosts {','.join(map(str, self.hosts))} take {workers - left:,} workers, not"
                f" {workers:,}.\nAsk for fewer, or leave out a host's number."
            )
        share, extra = divmod(max(left, 0), len(open_) or 1)
        spread, left = [], workers + 1
        for place, (name, count) in enumerate(self.hosts):
            count = count or share + (open_.index(name) < extra)
            if count := min(count + (place == 0), left):
                spread.append((name, count))
                left -= count
        return spread

    def save(self, profile: str) -> Path:
        """Keep these settings under a name, and return the file."""
        changed = {}
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) != field.default:
                changed[field.name] = list(map(str, value)) if isinstance(value, tuple) else value
        return profiles.write(profile, changed)
