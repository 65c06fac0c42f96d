"""What a user declares: modules, groups and boundaries, as plain records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from diel_ipy.workflow.elasticity import Elasticity, Needs
from diel_ipy.workflow.who import Who


@dataclass(frozen=True)
class Module:
    """Code that runs on `size` workers. One of the next four fields says what the code is."""

    name: str
    function: Callable[..., Any] | None = None
    source: str | None = None
    command: tuple[str, ...] | None = None
    library: str | None = None
    symbol: str | None = None
    """The function to call in `library`; or in `source`, which is then not run as a cell."""
    size: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    args: tuple[Any, ...] = ()
    splitdir: str | None = None
    parallel: bool = False
    template: str | None = None
    stdin: str | None = None
    threads: int | None = None
    gpus: int = 0
    """GPUs for each launch, which all its ranks see."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    filename: str = field(default="", compare=False)
    """What tracebacks call `source`: a file's path, or a label such as "<cell 4>"."""
    first_line: int = field(default=1, compare=False)
    elasticity: Elasticity | None = None
    """If it can resize. `size` is then its MIN."""
    needs: Needs = field(default_factory=Needs)
    files: tuple[str, ...] = ()
    """Files, folders or patterns to bring to each host that cannot see them."""
    returns: tuple[str, ...] = ()
    """Those to bring back."""
    mpiexec: bool = False
    """Whether `command` is an MPI program, to be started once, by an mpiexec of its own."""
    checkpoint: str | None = None
    every: int | None = None
    resume: bool = False

    @property
    def smallest(self) -> int:
        return self.elasticity.smallest if self.elasticity else self.size

    @property
    def largest(self) -> int:
        return self.elasticity.largest if self.elasticity else self.size

    @property
    def numbered_source(self) -> str:
        """The source, moved down so that its lines have the numbers that the user sees."""
        return "\n" * (self.first_line - 1) + (self.source or "")


@dataclass(frozen=True)
class Group:
    name: str
    modules: tuple[str, ...]
    iterations: int = 1
    members: int = 1
    after: tuple[str, ...] = ()
    sweep: dict[str, tuple[Any, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Boundary:
    """A chain through one module, or a vector whose `points` several modules can access."""

    name: str
    length: int | None = None
    dtype: str = "float64"
    chain: str | None = None
    periodic: bool = False
    points: dict[Who, range] = field(default_factory=dict)
    movement: tuple[tuple[Who, Who], ...] = ()
    record: str | None = None
    """An HDF5 file that receives each send."""

    @property
    def modules(self) -> tuple[str, ...]:
        if self.chain:
            return (self.chain,)
        return tuple(dict.fromkeys(who.module for who in self.points))
