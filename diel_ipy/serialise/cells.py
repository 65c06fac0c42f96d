"""A module's cell: compiling it, and finding the names that it takes from the notebook."""

from __future__ import annotations

import dis
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any


@lru_cache(maxsize=256)
def compile_cell(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec", dont_inherit=True)


def publish_source(source: str, filename: str) -> None:
    """Let tracebacks and `inspect` find the lines of a cell."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and that of every function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=256)
def free_names(code: CodeType) -> tuple[str, ...]:
    """Return the global names that `code` reads before, or without, giving them a value."""
    free: dict[str, None] = {}
    defined: set[str] = set()
    for block in nested(code):
        local = defined if block is code else set()
        for instruction in dis.get_instructions(block):
            name = instruction.argval
            if instruction.opname == "STORE_NAME" or (
                instruction.opname == "STORE_GLOBAL" and block is code
            ):
                local.add(name)
            elif instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL") and not (
                name in defined or name in local or name.startswith("__")
            ):
                free[name] = None
    return tuple(free)


def submodules_used(code: CodeType, values: dict[str, Any]) -> tuple[str, ...]:
    """Return what `import scipy.linalg` loaded and the name `scipy` alone would not bring."""
    words = {name for block in nested(code) for name in block.co_names}
    packages = [value.__name__ for value in values.values() if isinstance(value, ModuleType)]
    used = []
    while packages:
        package = packages.pop()
        found = [f"{package}.{word}" for word in words if f"{package}.{word}" in sys.modules]
        used += found
        packages += found
    return tuple(sorted(used))


def variables_reached(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each of `values`, and each variable that a notebook's function among them uses.

    A variable comes before the function that uses it, so the first bad one is the cause.
    """
    seen: set[int] = set()

    def visit(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if id(value) in seen:
            return
        seen.add(id(value))
        for function in _functions_in(value):
            for used in variables_of(function).items():
                yield from visit(*used)
        yield name, value

    for item in values.items():
        yield from visit(*item)


def _functions_in(value: Any) -> list[FunctionType]:
    owner = value if isinstance(value, type) else type(value)
    if isinstance(value, FunctionType):
        by_name = getattr(sys.modules.get(value.__module__), value.__qualname__, None)
        return [] if by_name is value and value.__module__ != "__main__" else [value]
    if owner.__module__ == "__main__":
        return [member for member in vars(owner).values() if isinstance(member, FunctionType)]
    return []


def variables_of(function: FunctionType) -> dict[str, Any]:
    code, known = function.__code__, function.__globals__
    variables = {name: known[name] for name in free_names(code) if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # a variable that has no value yet
            continue
    return variables


def cell_label(filename: str) -> str | None:
    """Return "cell 4" if IPython compiled a cell under this name."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    named = shell.compile.format_code_name(filename) if shell else None
    return f"cell {named[1].removeprefix('In[').removesuffix(']')}" if named else None
