"""The source of a notebook's function or class, made to stand by itself in a file."""

from __future__ import annotations

import ast
import builtins
import copy
import enum
import inspect
import linecache
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from diel_ipy.serialise.cells import cell_label, free_names, nested, variables_of
from diel_ipy.serialise.origins import is_installed
from diel_ipy.workflow.saving.data import is_importable, is_literal
from diel_ipy.workflow.saving.renaming import Renamer

Def = ast.FunctionDef | ast.AsyncFunctionDef


class Definition:
    """A `def`, `class` or `lambda`, with the values that its names have."""

    def __init__(self, node: Def | ast.ClassDef | ast.Lambda, source: str, scope: dict[str, Any]):
        self._original, self._source, self.scope = node, source, scope
        self.node = copy.deepcopy(node)
        self.name = getattr(node, "name", "function")
        self.attributes: dict[str, Any] = {}
        """What was set on it after it was made."""
        self._frozen: list[ast.expr] = []

    def compiled(self, name: str) -> CodeType:
        return compile(self._statement(name), "<saved>", "exec", dont_inherit=True)

    def text(self, name: str, rename: Callable[[str], str]) -> str:
        """Return a statement that binds `name`. It keeps the user's comments if nothing changed."""
        names = {old: rename(old) for old in free_names(self.compiled(name))}
        tree = Renamer(names).visit(copy.deepcopy(self._statement(name)))
        node = self._original
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        typed = textwrap.dedent("\n".join(self._source.split("\n")[first - 1 : node.end_lineno]))
        same = ast.dump(_parsed(typed)) == ast.dump(tree)
        return typed if same else ast.unparse(tree)

    def freeze(self, expression: ast.expr, value: Any, label: str) -> ast.expr:
        """Return an expression for `value`: `expression` may mean something else by now."""
        if not (isinstance(expression, ast.Name) and self.scope.get(expression.id, self) is value):
            if is_literal(value):
                return ast.parse(repr(value), mode="eval").body
            self.scope[name := f"{self.name}_{label}"] = value
            expression = ast.Name(name, ast.Load())
        self._frozen.append(expression)
        return expression

    def reads_a_variable(self) -> bool:
        """Whether running it again would read data that may have changed since it was made."""
        todo: list[ast.AST] = [self.node]
        for node in todo:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                value = self.scope.get(node.id, abs)
                if not (callable(value) or isinstance(value, ModuleType) or node in self._frozen):
                    return True
            elif isinstance(node, Def | ast.Lambda):
                todo += [node.args, *getattr(node, "decorator_list", ())]
            else:
                todo += ast.iter_child_nodes(node)
        return False

    def freeze_defaults(self, node: Def | ast.Lambda, function: FunctionType) -> None:
        spec, keywords = node.args, function.__kwdefaults__ or {}
        values = function.__defaults__ or ()
        names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)][-len(values) :]
        spec.defaults = list(map(self.freeze, spec.defaults, values, names))
        spec.kw_defaults = [
            default and self.freeze(default, keywords.get(arg.arg), arg.arg)
            for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
        ]

    def quote_annotations(self) -> None:
        """An annotation must not need anything that may be defined later, or nowhere."""
        for node in ast.walk(self.node):
            for field in ("annotation", "returns"):
                if annotation := getattr(node, field, None):
                    names = [n.id for n in ast.walk(annotation) if isinstance(n, ast.Name)]
                    values = [self.scope.get(n, getattr(builtins, n, None)) for n in names]
                    if not all(isinstance(v, ModuleType) or is_importable(v) for v in values):
                        setattr(node, field, ast.Constant(ast.unparse(annotation)))

    def _statement(self, name: str) -> ast.Module:
        statement: ast.stmt
        if isinstance(self.node, ast.Lambda):
            statement = ast.Assign([ast.Name(name, ast.Store())], self.node)
        else:
            statement = copy.copy(self.node)
            statement.name = name
        return ast.fix_missing_locations(ast.Module([statement], []))


def definition_of(value: Any) -> Definition | None:
    """Return None if its source is not known, or would not make it again."""
    if isinstance(value, type):
        found = _of_class(value)
    elif "dispatch" in getattr(value, "__dict__", ()):  # its variants are registered elsewhere
        return None
    else:
        found = _of_decorated(value) or _of_function(value)
    if found is None:
        return None
    found.quote_annotations()
    try:
        code = found.compiled(found.name)
    except SyntaxError:  # a `nonlocal` that has lost its function
        return None
    needed = set(free_names(code)) & used_at_once(code)
    return found if all(name in found.scope or hasattr(builtins, name) for name in needed) else None


def used_at_once(code: CodeType) -> set[str]:
    """Return the names that a definition uses when it is run, not when it is called."""
    bodies = (block for block in nested(code) if not block.co_flags & inspect.CO_OPTIMIZED)
    return {name for block in bodies for name in block.co_names}


def _of_decorated(value: Any) -> Definition | None:
    inner = inspect.unwrap(value) if callable(value) else value
    if inner is value or not isinstance(inner, FunctionType):
        return None
    found = _of_function(inner, decorated=True)
    is_result = inner.__globals__.get(inner.__name__) is value
    decorators = found and vars(found.node).get("decorator_list")
    return found if found and is_result and decorators and not found.reads_a_variable() else None


def _of_function(function: Any, decorated: bool = False) -> Definition | None:
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename))
    matches = [node for node in _index(source).get(code.co_name, ()) if _makes(node, code)]
    if not matches:
        return None
    node = matches[-1] if len(matches) == 1 else max(matches, key=lambda n: n.col_offset)
    found = Definition(node, source, {**function.__globals__, **variables_of(function)})
    found.freeze_defaults(found.node, function)  # type: ignore[arg-type]
    if not decorated:
        vars(found.node)["decorator_list"] = []
        found.attributes = dict(vars(function))
    return found


def _makes(node: Any, code: CodeType) -> bool:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    if isinstance(node, ast.ClassDef) or first != code.co_firstlineno:
        return False
    if not isinstance(node, ast.Lambda):
        return True
    body: Any = node.body  # several lambdas can share a line
    return all(
        (body.lineno, body.col_offset) <= (line, start)
        and (end_line, end) <= (body.end_lineno, body.end_col_offset)
        for line, end_line, start, end in code.co_positions()
        if start or end
    )


def _of_class(cls: type) -> Definition | None:
    methods = {
        key: function
        for key, member in vars(cls).items()
        if isinstance(function := _function_in(member), FunctionType)
        and function.__code__.co_qualname.startswith(f"{cls.__qualname__}.")
    }
    home = vars(sys.modules.get(cls.__module__, builtins))
    for node, source in _class_nodes(cls, list(methods.values()), home):
        scope = dict(next((method.__globals__ for method in methods.values()), home))
        for method in methods.values():
            scope.update(variables_of(method))
        scope.update({base.__name__: base for base in cls.__bases__ if not is_importable(base)})
        found = Definition(node, source, scope)
        if not issubclass(cls, enum.Enum):
            _freeze_members(found, cls, methods)
        return None if found.reads_a_variable() else found
    return None


def _function_in(member: Any) -> Any:
    inner = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return inspect.unwrap(inner) if callable(inner) else inner


def _class_nodes(
    cls: type, methods: list[FunctionType], home: dict[str, Any]
) -> Iterator[tuple[ast.ClassDef, str]]:
    """A class does not know its place. Its methods do; without any, take the last of its name."""
    line = methods[0].__code__.co_firstlineno if methods else None
    if methods:
        filenames = [methods[0].__code__.co_filename]
    elif home.get(cls.__qualname__) is cls:
        filenames = [*filter(cell_label, list(linecache.cache)), home.get("__file__", "")]
    else:
        return
    for filename in reversed(filenames):
        source = "".join(linecache.getlines(filename))
        for node in reversed(_index(source).get(cls.__name__, ())):
            if isinstance(node, ast.ClassDef) and (
                node.lineno <= line <= (node.end_lineno or 0) if line else not node.col_offset
            ):
                yield node, source


def _freeze_members(found: Definition, cls: type, methods: dict[str, FunctionType]) -> None:
    assert isinstance(found.node, ast.ClassDef)
    members = {
        key: member
        for key, member in {**vars(cls), **getattr(cls, "_field_defaults", {})}.items()
        if isinstance(member, FunctionType) or not hasattr(type(member), "__get__")
    }
    is_field = getattr(cls, "__dataclass_fields__", {}).__contains__
    settled = {node.name for node in found.node.body if isinstance(node, ast.ClassDef)}
    for node in found.node.body:
        match node:
            case ast.FunctionDef(name=key) | ast.AsyncFunctionDef(name=key) if key in methods:
                if _makes(node, methods[key].__code__):
                    settled.add(key)
                    found.freeze_defaults(node, methods[key])
            case ast.Assign([ast.Name(key)], value) | ast.AnnAssign(ast.Name(key), _, value):
                settled.add(key)
                made_here = key in methods or (is_field(key) and isinstance(value, ast.Call))
                if value and key in members and not made_here:
                    node.value = found.freeze(value, members[key], key)
    found.attributes = {
        key: member
        for key, member in members.items()
        if key not in settled and (not key.startswith("_") or _is_users_function(member))
    }


def _is_users_function(member: Any) -> bool:
    """Not one that a decorator such as `dataclass` has made."""
    filename = member.__code__.co_filename if isinstance(member, FunctionType) else ""
    return bool(linecache.getlines(filename)) and not is_installed(filename)


@lru_cache(maxsize=64)
def _index(source: str) -> dict[str, list[Any]]:
    """Return the functions and classes in `source`, by name."""
    found: dict[str, list[Any]] = {}
    for node in ast.walk(_parsed(source)):
        if isinstance(node, Def | ast.ClassDef | ast.Lambda):
            found.setdefault(getattr(node, "name", "<lambda>"), []).append(node)
    return found


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
