"""Which settings a module takes, and what each member of a sweep gets."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.serialise.cells import compile_cell, free_names
from diel_ipy.workflow.declarations import Module

T = TypeVar("T")

PLACEHOLDER = re.compile(r"\{\{(\w+(?::[^{}\s]*)?)\}\}|(?<!\$)\{([^\W\d]\w*)(:[^{}\s]*)?\}")
"""`{name}` or `{name:format}` in a command; `{{name}}` is its escape. `${name}` is the shell's."""

LAUNCH_WORDS = ("member", "rank", "size", "iteration", "module", "group")


class Takes(NamedTuple):
    """The settings that a module's code names."""

    named: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    others: bool = False
    """Whether it may read settings that it does not name."""
    strict: bool = True
    """Whether a setting that it does not name would be an error when it is called."""


def takes(module: Module) -> Takes:
    if module.function is not None:
        return _of_function(module)
    if module.source is not None:
        return _of_source(module.source, module.symbol)
    texts = (*(module.command or ()), module.stdin or "", *map(str, module.args))
    words = frozenset(m[2] for text in texts for m in PLACEHOLDER.finditer(text) if m[2])
    return Takes(words, words - set(LAUNCH_WORDS), strict=False)


def accepts(module: Module, key: str) -> bool:
    """Whether setting `key`, given to a whole run or group, is meant for `module`."""
    found = takes(module)
    return key in module.settings or key in found.named or found.others


def check_taken(module: Module, keys: Collection[str]) -> None:
    found = takes(module)
    if module.source is not None and not found.strict and not found.others:
        used = free_names(compile_cell(module.numbered_source, module.filename))
        for key in set(keys).intersection(used) - found.named:
            raise WorkflowError(
                f"a setting is not a variable, so module {module.name!r} would not see {key!r}."
                f"\nRead diel.settings[{key!r}], or define main(diel, {key})."
            )
    for key in keys if found.strict else ():
        if key not in found.named:
            listed = ", ".join(sorted(found.named)) or "none"
            hint = nearest(key, found.named) or f"\nThe settings that it takes: {listed}."
            raise WorkflowError(f"module {module.name!r} does not take a setting {key!r}.{hint}")


def check_complete(module: Module, keys: Collection[str]) -> None:
    for key in sorted(takes(module).required - set(keys)):
        hint = nearest(key, (*keys, *LAUNCH_WORDS)) if module.command else ""
        escape = f" For the text itself, write {{{{{key}}}}}." if module.command else ""
        raise WorkflowError(
            f"module {module.name!r} needs a value for {key!r}."
            + (hint or f"\nGive it one, as with --set {key}=VALUE.{escape}")
        )


def of_member(sweep: Mapping[str, Sequence[T]], member: int) -> dict[str, T]:
    """Return the combination that `member` gets. The last key changes fastest."""
    chosen = {}
    for key in reversed(list(sweep)):
        member, index = divmod(member, len(sweep[key]))
        chosen[key] = sweep[key][index]
    return dict(reversed(chosen.items()))


def _of_function(module: Module) -> Takes:
    assert module.function is not None
    try:
        signature = inspect.signature(module.function)
        signature.bind_partial(None)
    except (TypeError, ValueError):
        raise WorkflowError(
            f"the function of module {module.name!r} must take `diel` as its first parameter."
        ) from None
    rest = list(signature.parameters.values())
    others = any(p.kind is p.VAR_KEYWORD for p in rest)
    named = [p for p in rest[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    required = frozenset(p.name for p in named if p.default is p.empty)
    return Takes(frozenset(p.name for p in named), required, others, not others)


@lru_cache(maxsize=256)
def definitions(source: str) -> dict[str, ast.arguments]:
    """Return the parameters of each function at the top level of `source`."""
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    return {node.name: node.args for node in ast.parse(source).body if isinstance(node, kinds)}


def has_main(source: str) -> bool:
    """Whether `source` defines, at its top level, a `main` whose first parameter is `diel`."""
    spec = definitions(source).get("main")
    return spec is not None and [p.arg for p in (*spec.posonlyargs, *spec.args)][:1] == ["diel"]


@lru_cache(maxsize=256)
def _of_source(source: str, symbol: str | None) -> Takes:
    spec = definitions(source).get(symbol or "main")
    positional = [*spec.posonlyargs, *spec.args] if spec else []
    if not symbol and any(parameter.arg == "diel" for parameter in positional[1:]):
        raise WorkflowError("`diel` must be the first parameter of main, or it is never called.")
    if not spec or not (symbol or has_main(source)):
        return _of_script(ast.parse(source))
    required = [p.arg for p in positional[1 : len(positional) - len(spec.defaults)]]
    required += [p.arg for p, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if not d]
    named = frozenset(p.arg for p in (*positional[1:], *spec.kwonlyargs))
    return Takes(named, frozenset(required), spec.kwarg is not None, spec.kwarg is None)


def _of_script(tree: ast.Module) -> Takes:
    """A cell with no `main` takes the keys that it spells out; any, if it uses them otherwise."""

    def is_settings(node: Any) -> bool:
        return isinstance(node, ast.Attribute) and node.attr == "settings"

    keys: list[Any] = []
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value=owner, slice=ast.Constant(value=key)) if is_settings(owner):
                keys.append(key)
            case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(value=key), *_]):
                keys += [key] if is_settings(owner) else []
    uses = sum(map(is_settings, ast.walk(tree)))
    return Takes(frozenset(map(str, keys)), others=uses > len(keys), strict=False)
