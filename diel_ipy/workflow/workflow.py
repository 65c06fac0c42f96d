"""`Workflow`: a set of declarations, each checked as it is made."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow import checks, module_checks
from diel_ipy.workflow.declarations import Boundary, Group, Module
from diel_ipy.workflow.elasticity import Needs
from diel_ipy.workflow.plan import Plan
from diel_ipy.workflow.planner import make_plan
from diel_ipy.workflow.points import checked_span, points_by_rank

PathLike = str | os.PathLike[str]


class Workflow:
    """Modules, the groups that order them, and the boundaries that they share.

    Declaring a name again replaces it, and a declaration that is refused changes nothing.
    A module's `source` takes the names that it does not define from `namespace`, when a run starts.
    `gpus` is how many GPUs its runs may use; by default, those that the cluster has.
    """

    def __init__(
        self, *, namespace: Mapping[str, Any] | None = None, gpus: int | None = None
    ) -> None:
        self.modules: dict[str, Module] = {}
        self.groups: dict[str, Group] = {}
        self.boundaries: dict[str, Boundary] = {}
        self.namespace: Mapping[str, Any] = {} if namespace is None else namespace
        self.gpus = None if gpus is None else checks.count(gpus, "the number of GPUs", 0, 10_000)

    def __repr__(self) -> str:
        return (
            f"<Workflow: modules {list(self.modules)}, groups {list(self.groups)},"
            f" boundaries {list(self.boundaries)}>"
        )

    def __eq__(self, other: object) -> bool:
        """Two workflows are equal if they would be saved as the same files."""
        from diel_ipy.workflow.saving.contents import contents

        if not isinstance(other, Workflow):
            return NotImplemented
        try:
            return self is other or contents(self) == contents(other)
        except WorkflowError:
            return False

    @staticmethod
    def load(
        path: PathLike,
        modules: Mapping[str, Callable[..., Any]] | PathLike | None = None,
        *,
        declared: Mapping[str, Module] | None = None,
    ) -> Workflow:
        """Read an openDIEL `.cfg` file, or the `workflow.cfg` in a folder.

        A function is sought in `modules` (a dict, or a `.py` file), then in the module's `library`,
        then among the `declared` modules of another workflow.
        """
        from diel_ipy.workflow.cfg import CFG
        from diel_ipy.workflow.cfg.loading import load

        file = Path(checks.path(path, "a workflow file") or "").expanduser()
        return load(file / CFG if os.path.isdir(file) else file, modules, declared or {})

    def save(self, folder: PathLike) -> Path:
        """Write `workflow.cfg`, and a `.py` file for each module that is Python. Return the first.

        It raises `WorkflowError` rather than overwrite a file that it did not write itself.
        """
        from diel_ipy.workflow.cfg import CFG
        from diel_ipy.workflow.saving.contents import contents
        from diel_ipy.workflow.saving.folder import write

        self.plan()
        place = Path(checks.path(folder, "the folder to save in") or "").expanduser()
        write(place, contents(self))
        return place / CFG

    def update(self, other: Workflow) -> None:
        """Take over the declarations of `other`, which replace those of the same names."""
        self.modules.update(other.modules)
        self.groups.update(other.groups)
        self.boundaries.update(other.boundaries)
        self.gpus = self.gpus if other.gpus is None else other.gpus

    def module(
        self,
        name: str,
        function: Callable[..., Any] | None = None,
        *,
        source: str | None = None,
        command: str | Sequence[Any] | None = None,
        library: PathLike | None = None,
        symbol: str | None = None,
        size: int | Sequence[int] = 1,
        settings: Mapping[str, Any] | None = None,
        args: Iterable[Any] = (),
        splitdir: PathLike | None = None,
        parallel: bool = False,
        template: PathLike | None = None,
        stdin: PathLike | None = None,
        threads: int | None = None,
        gpus: int = 0,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        advice: Mapping[str, Any] | None = None,
        needs: Mapping[str, Any] | None = None,
        files: PathLike | Iterable[PathLike] = (),
        returns: PathLike | Iterable[PathLike] = (),
        mpiexec: bool = False,
        checkpoint: PathLike | None = None,
        every: int | None = None,
        resume: bool = False,
        filename: str | None = None,
        first_line: int = 1,
    ) -> Module:
        """Declare a module: a `function(diel, **settings)`, the `source` of a cell, a `command`,
        or the function `symbol` (by default `name`) in a compiled shared `library`.
        With `source`, a `symbol` is a function that it defines, to be called in place of `main`.

        A `size` of (MIN, MAX) lets it resize, as its `advice` says. `needs` chooses its workers.
        `files` are brought to hosts that cannot see them, and `returns` come back. What its steps
        carry is saved to `checkpoint`, once in `every` steps, and `resume` goes on from there.
        """
        of = f"of module {checks.name(name, 'a module')!r}"
        if sum(code is not None for code in (function, source, command, library)) != 1:
            raise WorkflowError(
                f"module {name!r} needs exactly one of a function, source, command or library."
            )
        if source is not None and not isinstance(source, str):
            raise WorkflowError(f"the source {of} must be text, not {source!r}.")
        size, elasticity = module_checks.sized(size, advice, of)
        module = Module(
            name,
            function,
            source,
            None if command is None else module_checks.words(command, of),
            checks.path(library, f"the library {of}"),
            symbol if library is None else symbol or name,
            size,
            checks.keyed(settings, f"the settings {of}"),
            (args,) if isinstance(args, str) else tuple(args),
            checks.path(splitdir, f"the splitdir {of}"),
            bool(parallel),
            checks.path(template, f"the template {of}"),
            checks.path(stdin, f"the standard input {of}"),
            None if threads is None else checks.count(threads, f"the number of threads {of}"),
            checks.count(gpus, f"the number of GPUs {of}", least=0),
            checks.names(inputs, "an input"),
            checks.names(outputs, "an output"),
            filename or f"<module {name}>",
            first_line,
            elasticity=elasticity,
            needs=Needs.of(needs, of),
            files=checks.paths(files, f"each of the files {of}"),
            returns=checks.paths(returns, f"each of the returns {of}"),
            mpiexec=bool(mpiexec),
            checkpoint=checks.path(checkpoint, f"the checkpoint {of}"),
            every=None if every is None else checks.count(every, f"the checkpoint interval {of}"),
            resume=bool(resume),
        )
        module_checks.check_whole(module)
        self.modules[name] = module
        return module

    def group(
        self,
        name: str,
        modules: Iterable[str],
        *,
        iterations: int = 1,
        members: int | None = None,
        after: Iterable[str] = (),
        sweep: Mapping[str, Iterable[Any]] | None = None,
    ) -> Group:
        """Declare modules that run in turn on the same workers, once those `after` have ended.

        A `sweep` makes one member for each combination of its settings.
        """
        of = f"of group {checks.name(name, 'a group')!r}"
        order = checks.names(modules, "a module")
        if not order:
            raise WorkflowError(f"group {name!r} needs at least one module.")
        for module in order:
            checks.known(module, self.modules, f"group {name!r} runs", "a module")
        swept = {
            key: _sweep_values(values, f"the sweep {of} over {key!r}")
            for key, values in checks.keyed(sweep, f"the sweep {of}").items()
        }
        combinations = math.prod(map(len, swept.values()))
        if swept and members not in (None, combinations):
            raise WorkflowError(
                f"the sweep {of} has {combinations} combinations, but it is given {members}"
                " members. Leave the members out, or sweep over a seed as well."
            )
        group = Group(
            name,
            order,
            checks.count(iterations, f"the iterations {of}"),
            checks.count(combinations if members is None else members, f"the members {of}"),
            checks.names(after, "a group"),
            swept,
        )
        self.groups[name] = group
        return group

    def boundary(
        self,
        name: str,
        *,
        length: int | None = None,
        dtype: Any = "float64",
        chain: str | None = None,
        periodic: bool = False,
        between: Sequence[str] | None = None,
        points: Mapping[str, Sequence[int]] | None = None,
        movement: Iterable[Sequence[str]] = (),
        record: PathLike | None = None,
    ) -> Boundary:
        """Declare a shared boundary: a `chain` through one module's ranks, a vector `between`
        two modules, or one whose `points` are given to modules or ranks as (start, stop).
        """
        of = f"of boundary {checks.name(name, 'a boundary')!r}"
        moves = [checks.pair(move, f"a movement {of}", "('fluid', 'solid')") for move in movement]
        if sum(form is not None for form in (chain, between, points)) != 1:
            raise WorkflowError(f"boundary {name!r} needs exactly one of chain, between or points.")
        if periodic and chain is None:
            raise WorkflowError(f"boundary {name!r} is not a chain, so it cannot be periodic.")
        if moves and chain is not None:
            raise WorkflowError(f"boundary {name!r} is a chain, whose movement is fixed.")
        if length is not None:
            length = checks.count(length, f"the length {of}", most=2**48)
        elif chain is None:
            raise WorkflowError(f"boundary {name!r} needs a length, as with --length 100.")
        if between is not None:
            a, b = checks.pair(between, f"the modules {of}", "('fluid', 'solid')")
            if a == b:
                raise WorkflowError(f"boundary {name!r} is between {a!r} and itself. Use a chain.")
            points = dict.fromkeys((a, b), (0, length or 0))
        if points is not None and not points:
            raise WorkflowError(f"boundary {name!r} gives its points to nobody.")
        boundary = Boundary(
            name,
            length,
            checks.dtype(dtype, f"the dtype {of}"),
            None if chain is None else checks.name(chain, "a module"),
            bool(periodic),
            {
                checks.who(who): checked_span(span, checks.who(who), length or 0, name)
                for who, span in checks.keyed(points, f"the points {of}").items()
            },
            tuple(dict.fromkeys((checks.who(a), checks.who(b)) for a, b in moves)),
            checks.path(record, f"the record {of}"),
        )
        points_by_rank(boundary, self.modules)
        self.boundaries[name] = boundary
        return boundary

    def remove(self, *names: str) -> None:
        """Forget the modules, groups and boundaries that have these names."""
        tables: list[dict[str, Any]] = [self.modules, self.groups, self.boundaries]
        for name in names:
            checks.known(name, [n for table in tables for n in table], "cannot remove", "declared")
        for table in tables:
            for name in names:
                table.pop(name, None)

    def plan(self, only: Iterable[str] = ()) -> Plan:
        """Check the workflow as a whole, and work out its order and needs.

        With `only`, plan those groups or modules, and what they come after or share a boundary
        with.
        """
        names = checks.names(only, "a group or module")
        return make_plan(self.modules, self.groups, self.boundaries, names, self.namespace)


def _sweep_values(values: Any, what: str) -> tuple[Any, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise WorkflowError(f"{what} needs a list of values, not {values!r}.")
    found = tuple(values)
    if not found:
        raise WorkflowError(f"{what} has no values.")
    return found
