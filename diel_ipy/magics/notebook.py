"""What the magics of one notebook share."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from diel_ipy.errors import DielError
from diel_ipy.magics.words import Scope
from diel_ipy.workflow import Workflow

if TYPE_CHECKING:
    from diel_ipy.cluster import Cluster
    from diel_ipy.records import Run


class UserVariables(Mapping[str, Any]):
    """The notebook's variables, less those that IPython put there, such as `open` and `exit`."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def __getitem__(self, name: str) -> Any:
        value = self._shell.user_ns[name]
        if self._shell.user_ns_hidden.get(name, self) is value:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._shell.user_ns if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Notebook:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.flow = self.new_workflow()
        self._runs: list[Run] = []
        """The last run, and earlier ones that had not ended by then."""
        self._cluster: Cluster | None = None

    def new_workflow(self) -> Workflow:
        return Workflow(namespace=UserVariables(self.shell))

    @property
    def cluster(self) -> Cluster:
        """The notebook's one cluster, which need not be running."""
        if self._cluster is None:
            from diel_ipy.cluster import Cluster

            self._cluster = Cluster()
        return self._cluster

    def replace_cluster(self, cluster: Cluster | None) -> None:
        if self._cluster is not None:
            self._cluster.stop()
        self._cluster = cluster

    @property
    def run(self) -> Run:
        """The newest run that has not ended, or else the last."""
        if not self._runs:
            raise DielError("nothing has been run yet. Start with: %diel run")
        return next((run for run in reversed(self._runs) if not run.mirror.over), self._runs[-1])

    def add_run(self, run: Run) -> Run:
        self._runs = [*(earlier for earlier in self._runs if not earlier.mirror.over), run]
        return run


class Call(NamedTuple):
    """One use of the magic."""

    notebook: Notebook
    arguments: Namespace
    scope: Scope
    cell: str | None
    cell_name: str | None
    """Such as "<cell 4>"."""
