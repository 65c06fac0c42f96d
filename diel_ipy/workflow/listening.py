"""Whether a module's code may wait for another module. In doubt, it may."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from diel_ipy.serialise.cells import compile_cell, free_names, nested, variables_reached
from diel_ipy.workflow.declarations import Module

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLE = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_NO_WORK = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")


def may_listen(module: Module, namespace: Mapping[str, Any]) -> bool:
    """Look for tuples, transfers and wide barriers, and for `diel` being handed to other code."""
    if module.source is not None:
        code = compile_cell(module.numbered_source, module.filename)
        entry = module.symbol or "main"
        entries = [block for block in nested(code) if block.co_name == entry]
        if entry in code.co_names and not entries:
            return True
        values = {name: namespace[name] for name in free_names(code) if name in namespace}
    elif isinstance(module.function, FunctionType):
        code = module.function.__code__
        entries, values = [code], {"function": module.function}
    else:
        return True
    if not all(entry.co_argcount for entry in entries):
        return True
    names = {"diel", *(entry.co_varnames[0] for entry in entries)}
    codes = dict.fromkeys([code, *_reached({**module.settings, **values})])
    return any(_listens(block, names) for outer in codes for block in nested(outer))


def _reached(values: dict[str, Any]) -> Iterator[CodeType]:
    for _, value in variables_reached(values):
        owner = value if isinstance(value, type) else type(value)
        for one in (value, *vars(owner).values()):
            if isinstance(one, FunctionType):
                yield one.__code__


def _listens(code: CodeType, names: set[str]) -> bool:
    steps = [one for one in dis.get_instructions(code) if one.opname not in _NO_WORK]
    for one, following in pairwise(steps):
        attribute = following.argval if following.opname in _ATTRIBUTE else None
        if one.opname in _ATTRIBUTE:
            bare = following.opname == "CALL" and not following.arg
            harmless = {"tuples": attribute == "put", "barrier": bare}
            if one.argval in ("send_array", "recv_array") or not harmless.get(one.argval, True):
                return True
        elif one.opname.startswith(_VARIABLE):
            *others, last = one.argval if isinstance(one.argval, tuple) else [one.argval]
            if names.intersection(others) or (last in names and attribute is None):
                return True
    return False
