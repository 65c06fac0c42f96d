"""The `.py` file of one module: its code, below all that it takes from the notebook."""

from __future__ import annotations

import ast
import builtins
import dis
import enum
import inspect
import itertools
import keyword
import pprint
import sys
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.serialise.cells import (
    compile_cell,
    free_names,
    nested,
    submodules_used,
    variables_reached,
)
from diel_ipy.serialise.origins import is_installed
from diel_ipy.workflow import side_files
from diel_ipy.workflow.saving import data
from diel_ipy.workflow.saving.definitions import Def, Definition, definition_of, used_at_once
from diel_ipy.workflow.saving.sharing import holds_any, is_changeable, repeats_a_part, shared_among
from diel_ipy.workflow.saving.statements import Statement, text_of

_NOBODY = object()


class Script:
    """A cell shares its globals with the notebook's functions, but not with closures or other
    files, and a file has one set for all. So where one name has two values, the second is renamed.
    """

    def __init__(self, files: data.Files, module: str) -> None:
        self._files, self._module = files, module
        self._statements: dict[str, Statement] = {}
        self._owners: dict[str, Any] = {**vars(builtins), "diel": _NOBODY}
        """The one value that each name may be given."""
        self._bound: set[str] = set()
        self._set_by_cell: set[str] = set()
        self._shared: dict[int, Any] = {}
        self._unfinished: set[int] = set()
        self._first_names: dict[int, str] = {}
        self._copied: str | None = None
        """A user's Python module whose definitions are copied, though they could be imported."""

    def of_cell(self, source: str, taken: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
        """`settings` are the variables that the `.cfg` file names."""
        if not taken and not settings:
            return source
        self._find_shared({**taken, **settings})
        code, tree = compile_cell(source, "<saved>"), ast.parse(source)
        self._owners.update(
            {name: _NOBODY for name in free_names(code) if name not in self._owners}
        )
        self._owners.update({**taken, **settings, "main": _NOBODY, **_bound_by(source)})
        self._set_by_cell = set(_bound_by(source)) - {"main", *settings}
        self._add_values(taken, settings)
        self._import(submodules_used(code, dict(taken)))
        futures = [
            n for n in tree.body if isinstance(n, ast.ImportFrom) and n.module == "__future__"
        ]
        lines, cut = source.split("\n"), futures[-1].end_lineno if futures else 0
        head, cell = "".join(f"{line}\n" for line in lines[:cut]), "\n".join(lines[cut:])
        if "main" in taken and "main" not in _bound_by(source):
            cell += "\ndel main  # the notebook's, which is not this module's entry\n"
        return f"{head}# From the notebook:\n{text_of(self._statements)}\n\n# The module:\n{cell}"

    def of_function(self, function: Any, settings: Mapping[str, Any]) -> tuple[str, str]:
        """Return the text, and the name of a `def` in it that takes what `function` takes."""
        self._find_shared({**settings, "": function})
        inner = inspect.unwrap(function)
        if isinstance(inner, FunctionType) and not is_installed(inner.__code__.co_filename):
            self._copied = inner.__module__
        self._owners.update(settings)
        found = None if self._is_imported(function) else definition_of(function)
        if found and isinstance(found.node, Def) and "__wrapped__" not in found.attributes:
            symbol = self._variable(found.name, function)
        else:
            symbol = self._forwarder(function)
        self._add_values({}, settings)
        return text_of(self._statements), symbol

    def _find_shared(self, values: dict[str, Any]) -> None:
        self._shared = shared_among(value for _, value in variables_reached(values))

    def _add_values(self, taken: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        for name, value in {**taken, **settings}.items():
            if (other := self._variable(name, value)) != name:
                self._statements[name] = Statement(f"{name} = {other}", (other,))
        if settings:
            fill = self._variable("fill_in_settings", side_files.fill_in_settings)
            self._statements[""] = Statement(f"{fill}(diel, globals())", (fill, *settings))

    def _forwarder(self, function: Callable[..., Any]) -> str:
        """Loading must see which settings a module takes, without running its file."""
        needs: list[str] = []
        parameters = list(inspect.signature(function).parameters.values())
        named = [p for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._owners.update({p.name: _NOBODY for p in named})
        takes = [
            p.name
            + ("" if p.default is p.empty else f"={self._expression(p.default, p.name, needs)}")
            for p in named
        ]
        rest = [f"**{p.name}" for p in parameters if p.kind is p.VAR_KEYWORD]
        inner = self._variable(_label(function, "function"), function)
        head = ", ".join(["diel", *["*"] * bool(named), *takes, *rest])
        call = ", ".join(["diel", *(f"{p.name}={p.name}" for p in named), *rest])
        name = self._claim("main", object())
        text = f"def {name}({head}):\n    return {inner}({call})"
        self._statements[name] = Statement(text, tuple(needs), (inner,))
        return name

    def _claim(self, wanted: str, value: Any) -> str:
        names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
        return next(name for name in names if self._owners.setdefault(name, value) is value)

    def _variable(self, wanted: str, value: Any) -> str:
        """Bind `value` to the name that is `wanted`, or to one like it, and return that name."""
        name = self._claim(wanted, value)
        if name not in self._bound and getattr(builtins, name, _NOBODY) is not value:
            self._bound.add(name)
            self._statements[name] = self._binding(name, value)
        return name

    def _binding(self, name: str, value: Any) -> Statement:
        if isinstance(value, ModuleType):
            package, _, last = value.__name__.rpartition(".")
            return Statement(_import_line(package, last, name))
        if self._is_imported(value) and "." not in value.__qualname__:
            return Statement(_import_line(value.__module__, value.__qualname__, name))
        first = self._first_names.get(id(value))
        if first and not isinstance(value, int | float | str | bytes | None):
            return Statement(f"{name} = {first}", (first,))
        found = None if self._is_imported(value) else definition_of(value)
        if found and hasattr(found.node, "name"):
            if found.name not in self._bound and self._owners.get(found.name, value) is value:
                own = self._variable(found.name, value)
                return Statement(f"{name} = {own}", (own,))
            if getattr(value, "__name__", name) != name:
                found.attributes["__name__"] = value.__name__
        self._first_names[id(value)] = name
        if found:
            return self._definition(name, found)
        needs: list[str] = []
        self._unfinished.add(id(value))
        text = self._expression(value, name, needs, whole=True)
        self._unfinished.discard(id(value))
        return Statement(f"{name} = {text}", tuple(needs))

    def _definition(self, name: str, found: Definition) -> Statement:
        code, known = found.compiled(name), {**vars(builtins), **found.scope}
        used = {n: known[n] for n in free_names(code) if n in known and n != "diel"}
        if found.scope.get("__name__") == "__main__":
            notebook = {**vars(builtins), **vars(sys.modules["__main__"])}
            shared = (n for n in used if n in self._set_by_cell and notebook.get(n) is used[n])
            self._owners.update({name: used[name] for name in shared})
        names = {old: self._variable(old, value) for old, value in used.items()}
        self._import(submodules_used(code, used))
        for key, value in found.attributes.items():
            needs = [name]
            text = f"{name}.{key} = {self._expression(value, key, needs)}"
            self._statements[f"{name}.{key}"] = Statement(text, tuple(needs))
        return Statement(
            found.text(name, lambda old: names.get(old, old)),
            tuple(names[old] for old in names if old in used_at_once(code)),
            (*names.values(), *(f"{name}.{key}" for key in found.attributes)),
        )

    def _expression(
        self, value: Any, label: str, needs: list[str], whole: bool = False, depth: int = 0
    ) -> str:
        """Spell `value`, and add the names that this takes to `needs`.

        It is `whole` if it is being given a name, and so cannot be spelled as one.
        """

        def named(wanted: str, part: Any) -> str:
            needs.append(self._first_names.get(id(part)) or self._variable(wanted, part))
            return needs[-1]

        def spelled(part: Any) -> str:
            return self._expression(part, label, needs, depth=depth + 1)

        def named_apart(part: Any) -> str | None:
            """Return the name of a part of a pickle that has to be made by itself."""
            if part is not value and id(part) in self._unfinished and is_changeable(part):
                raise WorkflowError(
                    f"module {self._module!r} uses {label!r} and {self._first_names[id(part)]!r},"
                    " which hold each other, and cannot be saved apart.\nUse one of them alone."
                )
            own = callable(part) and not self._is_imported(part) and definition_of(part)
            shared = part is not value and id(part) in self._shared
            return named(_label(part, label), part) if own or shared else None

        kind: Any = type(value)
        if not whole and (
            isinstance(value, ModuleType | type | FunctionType)
            or self._is_imported(value)
            or id(value) in self._shared
            or (kind in (list, dict, set) and id(value) in self._first_names)
        ):
            return named(_label(value, label), value)
        plain = not repeats_a_part(value, self._shared)
        if plain and data.is_literal(value) and not holds_any(value, self._shared):
            return pprint.pformat(value, width=90, compact=True, sort_dicts=False).join(
                "()" if kind in (str, bytes) and len(repr(value)) > 90 else ("", "")
            )
        if kind is float:
            return f"{named('float', float)}('{value}')"
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            return f"{spelled(kind)}[{value.name!r}]"
        if numbers := data.as_numbers(value):
            import numpy

            maker = "array" if data.is_array(value) else numbers[1]
            dtype = f", {numbers[1]!r}" * (maker == "array")
            return f"{named('np', numpy)}.{maker}({numbers[0]!r}{dtype})"
        if plain and kind in (list, tuple, set, dict) and 0 < len(value) <= 20 and depth < 3:
            if kind is dict:
                return f"{{{', '.join(f'{spelled(k)}: {spelled(v)}' for k, v in value.items())}}}"
            items = list(map(spelled, value))
            inside = ", ".join(sorted(items) if kind is set else items)
            return {list: f"[{inside}]", set: f"{{{inside}}}", tuple: f"({inside},)"}[kind]
        file = data.add_file(
            self._files, label, *data.dumped(value, label, self._module, named_apart)
        )
        return f"{named('stored', side_files.stored)}({file!r}, globals())"

    def _is_imported(self, value: Any) -> bool:
        if not data.is_importable(value):
            return False
        return value.__module__ != self._copied or definition_of(value) is None

    def _import(self, submodules: Iterable[str]) -> None:
        for name in submodules:
            package = name.partition(".")[0]
            if self._claim(package, __import__(package)) == package:
                self._statements[f"import {name}"] = Statement(f"import {name}")
            else:
                self._statements[f"import {name}"] = Statement(f"__import__({name!r})")


def _bound_by(source: str) -> dict[str, Any]:
    """Return the globals that a cell sets: each to the module that it imports, or to anything."""
    code = compile_cell(source, "<saved>")
    stores = [
        instruction.argval
        for block in nested(code)
        for instruction in dis.get_instructions(block)
        if instruction.opname == "STORE_GLOBAL"
        or (instruction.opname == "STORE_NAME" and block is code)
    ]
    bound = dict.fromkeys(stores, _NOBODY)
    for node in ast.parse(source).body:
        for alias in node.names if isinstance(node, ast.Import) else ():
            if stores.count(name := alias.asname or alias.name) == 1:
                bound[name] = sys.modules.get(alias.name, _NOBODY)
    return bound


def _label(value: Any, otherwise: str) -> str:
    name = str(getattr(value, "__name__", "")).rpartition(".")[2]
    return name if name.isidentifier() and not keyword.iskeyword(name) else otherwise


def _import_line(package: str, member: str, name: str) -> str:
    line = f"from {package} import {member}" if package else f"import {member}"
    return line if member == name else f"{line} as {name}"
