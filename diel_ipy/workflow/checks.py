"""Checks of single values in a declaration. Each returns the value in its normal form."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.workflow.who import Who

_NAME = r"\w[\w-]*"
_WHO = re.compile(rf"({_NAME})(?:\[(\d+)\])?")


def name(value: Any, kind: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(_NAME, value):
        raise WorkflowError(
            f"{value!r} cannot be the name of {kind}. Use letters, digits, '_' and '-'."
        )
    return value


def names(values: Any, kind: str) -> tuple[str, ...]:
    """Check a list of names. A single name counts as a list of one."""
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return tuple(name(value, kind) for value in ([values] if single else values))


def known(value: str, choices: Collection[str], context: str, kind: str) -> str:
    """Check that `value` is among `choices`. `context` reads like "group 'g' runs"."""
    if value not in choices:
        listed = ", ".join(map(repr, list(choices)[:8])) + (", ..." if len(choices) > 8 else "")
        hint = nearest(value, choices) or (f"\nDeclared so far: {listed}." if choices else "")
        raise WorkflowError(f"{context} {value!r}, which is not {kind}.{hint}")
    return value


def count(value: Any, what: str, least: int = 1, most: int = 10**9) -> int:
    """Check a whole number. `what` reads like "the size of module 'm'"."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise WorkflowError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if value > most:
        raise WorkflowError(f"{what} can be {most:,} at most, not {value:,}.")
    return operator.index(value)


def path(value: Any, what: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise WorkflowError(f"{what} must be a path, not {value!r}.")
    return str(os.fspath(value))


def paths(values: Any, what: str) -> tuple[str, ...]:
    """Check a list of paths. A single path counts as a list of one."""
    single = isinstance(values, str) or not isinstance(values, Iterable)
    given = () if values is None else [values] if single else values
    return tuple(path("" if value is None else value, what) or "" for value in given)


def keyed(value: Any, what: str) -> dict[str, Any]:
    """Check settings, or anything else that is a mapping from words."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) and key for key in value):
        raise WorkflowError(f"{what} must be a dict with strings as keys, not {value!r}.")
    return dict(value)


def who(value: Any) -> Who:
    match = _WHO.fullmatch(str(value)) if isinstance(value, str | Who) else None
    if match is None:
        raise WorkflowError(f"{value!r} is not a module or a rank. Write 'solid' or 'solid[1]'.")
    return Who(match[1], None if match[2] is None else int(match[2]))


def pair(value: Any, what: str, example: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise WorkflowError(f"{what} must be a pair such as {example}, not {value!r}.")
    return value[0], value[1]


def dtype(value: Any, what: str) -> str:
    if isinstance(value, str) and value == "float64":  # spare the usual case NumPy's import
        return value
    import numpy as np

    try:
        found = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found.kind not in "biufc":
        usual = ("float64", "float32", "int64", "int32", "uint8", "complex128", "bool")
        raise WorkflowError(
            f"{what} must be a NumPy type of number, not {value!r}.{nearest(value, usual)}"
        )
    return str(found.name)
