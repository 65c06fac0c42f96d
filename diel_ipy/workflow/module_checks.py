"""Checks of a module's declaration that go beyond single values.

What reads users' code brings cloudpickle along, so it is imported when a module is first declared.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow import checks
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.elasticity import Elasticity

MAX_SIZE = 1_000_000


def is_python(module: Module) -> bool:
    return module.command is None and module.library is None


def sized(size: Any, advice: Mapping[str, Any] | None, of: str) -> tuple[int, Elasticity | None]:
    """Return a module's size, or its MIN, and how it may resize."""
    what = f"the size {of}"
    if isinstance(size, tuple | list):
        ends = checks.pair(size, what, "(2, 8), which a magic spells 2:8")
        least, most = (checks.count(end, what, most=MAX_SIZE) for end in ends)
        return least, Elasticity.of(least, most, advice, of)
    if advice:
        raise WorkflowError(
            f"the advice {of} is about resizing, but its size is fixed."
            "\nGive it a range, as with --size 2:8 or size=(2, 8)."
        )
    return checks.count(size, what, most=MAX_SIZE), None


def check_whole(module: Module) -> None:
    from diel_ipy.workflow.settings import check_taken

    who = f"module {module.name!r}"
    if module.command is None and module.stdin is not None:
        raise WorkflowError(f"{who} is not a command, so it has no standard input.")
    if module.command is None and module.mpiexec:
        raise WorkflowError(f"{who} is not a command, so it needs no mpiexec of its own.")
    if module.template is not None and module.splitdir is None:
        raise WorkflowError(f"{who} needs a splitdir to copy its template into.")
    if not is_python(module) and (module.elasticity or module.checkpoint):
        raise WorkflowError(
            f"{who} is a {'command' if module.command else 'compiled function'}, so it cannot be"
            f" {'resized' if module.elasticity else 'checkpointed'}. That happens in diel.steps(),"
            " which only a Python module has."
        )
    if module.checkpoint is None and (module.every or module.resume):
        raise WorkflowError(
            f"{who} has no checkpoint to {'resume from' if module.resume else 'write'}."
            "\nName its file, as with --checkpoint state.h5."
        )
    if module.source is not None:
        _check_syntax(module)
    if module.symbol is not None and module.library is None:
        _check_symbol(module, module.symbol)
    check_taken(module, module.settings)


def words(command: str | Sequence[Any], of: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command) if isinstance(command, str) else map(str, command))
    except (ValueError, TypeError) as error:
        raise WorkflowError(f"the command {of} cannot be read: {str(error).lower()}.") from None
    if not words:
        raise WorkflowError(f"the command {of} is empty.")
    return words


def _check_syntax(module: Module) -> None:
    from diel_ipy.serialise.cells import compile_cell

    try:
        compile_cell(module.numbered_source, module.filename)
    except SyntaxError as error:
        lines = module.numbered_source.split("\n")
        number = min(error.lineno or module.first_line, len(lines))
        raise WorkflowError(
            f"{module.filename.strip('<>')}, line {number}: module {module.name!r} has a syntax"
            f" error: {error.msg}.\n    {lines[number - 1]}\n    {'^':>{max(error.offset or 1, 1)}}"
        ) from None
    except ValueError as error:
        raise WorkflowError(f"the source of module {module.name!r} is not text: {error}.") from None


def _check_symbol(module: Module, symbol: str) -> None:
    from diel_ipy.workflow.settings import definitions

    found = definitions(module.source or "")
    spec = found[checks.known(symbol, found, f"module {module.name!r} calls", "in its source")]
    if not (spec.posonlyargs or spec.args or spec.vararg):
        raise WorkflowError(f"the function {symbol!r} must take `diel` as its first parameter.")
