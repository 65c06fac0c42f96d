"""From the keys of a `.cfg` file to a `Workflow`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow import checks, collector
from diel_ipy.workflow.cfg import values
from diel_ipy.workflow.cfg.boundaries import Boundaries
from diel_ipy.workflow.cfg.functions import Code, Finder, Functions, code_of
from diel_ipy.workflow.cfg.nodes import Node
from diel_ipy.workflow.cfg.syntax import parse
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.settings import LAUNCH_WORDS, PLACEHOLDER, accepts
from diel_ipy.workflow.workflow import Workflow

TUPLE_SERVER = "ielTupleServer"
TOP_KEYS = (
    *("shared_bc_sizes", "tuple_space_size", "num_gpu_available"),
    *("modules", "workflow", "movement", "boundaries"),
)
_OPTIONS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "size": ("size", values.size),
    "splitdir": ("splitdir", lambda node: node.text() or None),
    "exec_mode": ("parallel", lambda node: node.choice("serial", "parallel") == "parallel"),
    "threads": ("threads", Node.count),
    "num_gpu": ("gpus", lambda node: node.count(0)),
    "template": ("template", Node.text),
    "stdin": ("stdin", Node.text),
    "inputs": ("inputs", Node.texts),
    "outputs": ("outputs", Node.texts),
    "advice": ("advice", values.advice),
    "needs": ("needs", lambda node: {key: one.plain() for key, one in node.entries().items()}),
    "files": ("files", Node.texts),
    "returns": ("returns", Node.texts),
    "mpiexec": ("mpiexec", Node.flag),
    "checkpoint": ("checkpoint", Node.text),
    "every": ("every", Node.count),
    "resume": ("resume", Node.flag),
}
"""For a key of a module: its name in `Workflow.module`, and how to read it."""
MODULE_KEYS = (
    *("function", "args", "libtype", "library", "points", "name", "command", "settings"),
    *_OPTIONS,
)
GROUP_KEYS = ("order", "iterations", "name", "members", "sweep")
WORKFLOW_KEYS = ("groups", "depend")
LIBTYPES = ("static", "dynamic", "shared", "python")


def load(path: Path, functions: Functions | None, declared: Mapping[str, Module]) -> Workflow:
    with collector.paused():
        return _Loader(path, functions, declared).load()


class _Loader:
    def __init__(
        self, path: Path, functions: Functions | None, declared: Mapping[str, Module]
    ) -> None:
        self._root, self._folder = parse(path), path.parent
        self._top = self._root.section("a workflow file", TOP_KEYS)
        self._finder = Finder(path.parent, functions, declared)
        self._boundaries = Boundaries(self._top)
        self._flow = Workflow()
        self._places: dict[str, Node] = {}
        self._swept: dict[str, set[str]] = defaultdict(set)
        """For each module, the keys that its groups sweep over."""

    def load(self) -> Workflow:
        top, flow = self._top, self._flow
        if "tuple_space_size" in top:
            top["tuple_space_size"].count(0)
        if gpus := top.get("num_gpu_available"):
            number = gpus.count(0)
            with gpus.blamed():
                flow.gpus = Workflow(gpus=number).gpus
        workflow = top.get("workflow")
        sections = workflow.section("'workflow'", WORKFLOW_KEYS) if workflow else {}
        groups = sections["groups"].entries() if "groups" in sections else {}
        for label, node in groups.items():
            keys = node.section(f"group {label!r}", GROUP_KEYS, required=["order"])
            for module in keys["order"].texts() if "sweep" in keys else ():
                self._swept[module].update(values.keyed(keys["sweep"]))
        for node in top["modules"].items() if "modules" in top else ():
            self._module(node)
        self._groups(groups, sections["depend"].entries() if "depend" in sections else {})
        self._places.update(self._boundaries.declare(flow))
        self._check_whole()
        return flow

    def _module(self, node: Node) -> None:
        keys = node.section("a module", MODULE_KEYS)
        if (named := keys.get("name") or keys.get("function")) is None:
            raise node.error("a module needs the key 'function'.")
        name = named.text()
        if "libtype" in keys:
            keys["libtype"].choice(*LIBTYPES)
        options = {word: read(keys[key]) for key, (word, read) in _OPTIONS.items() if key in keys}
        if "args" in keys:
            options["args"] = [values.value_of(arg, self._folder) for arg in keys["args"].items()]
        if name == TUPLE_SERVER and "name" not in keys:
            return
        if name in self._flow.modules:
            raise named.error(
                f"module {name!r} is repeated: it was declared on line {self._places[name].line}."
                "\nTo run one function as two modules, give each a 'name'."
            )
        given = values.keyed(keys["settings"]) if "settings" in keys else {}
        code = self._code(name, keys, given)
        if isinstance(options.get("size"), int):
            code.pop("advice", None)  # a declared module's, which the file gives a fixed size
        if _is_automatic(keys):
            del options["args"]  # they are the command
        settings = {key: values.value_of(value, self._folder) for key, value in given.items()}
        options["settings"] = {**code.get("settings", {}), **settings}
        with named.blamed():
            module = self._flow.module(name, **{**code, **options})
        for value in (*given.values(), *(keys["args"].items() if "args" in keys else ())):
            values.check_variable(value, [module])
        self._places[name] = named
        if "points" in keys:
            self._boundaries.add_points(name, module.size, keys["points"])

    def _code(self, name: str, keys: dict[str, Node], settings: Collection[str]) -> Code:
        library = keys["library"].text() if "library" in keys else None
        named = keys.get("function") or keys["name"]
        function = named.text()
        if command := keys.get("command"):
            if library:
                raise command.error(f"module {name!r} has a command, so it can have no library.")
            return {"command": command.value if isinstance(command.value, str) else _words(command)}
        if _is_automatic(keys):
            if "args" not in keys or not keys["args"].value:
                raise named.error(f"{function} runs its 'args' as a command, but has none.")
            filled = {*LAUNCH_WORDS, *settings, *self._swept[name]}
            return {"command": [_literal(word, filled) for word in _words(keys["args"])]}
        with named.blamed():
            return self._finder.find(function, library, whole_file="function" not in keys)

    def _groups(self, groups: dict[str, Node], depend: dict[str, Node]) -> None:
        flow = self._flow
        orders = {label: self._order(label, node.value["order"]) for label, node in groups.items()}
        names = {
            label: node.value["name"].text() if "name" in node.value else label
            for label, node in groups.items()
        }
        served = {TUPLE_SERVER, *(names[label] for label in groups if not orders[label])}
        known = {*names.values(), *flow.modules, TUPLE_SERVER}
        after = {}
        for label, node in depend.items():
            earlier = [node] if isinstance(node.value, str) else node.items()
            context = f"{label!r} depends on"
            found = [item.among(known, context, "a group or module") for item in earlier]
            after[label] = [name for name in found if name not in served or name in flow.modules]
        for label, node in groups.items():
            if names[label] in flow.groups:
                raise node.error(f"group {names[label]!r} is repeated.")
            if orders[label]:
                self._group(names[label], node, orders[label], after.get(label, []))
                self._places[names[label]] = depend.get(label, node)
        grouped = {module for order in orders.values() for module in order}
        alone = [name for name in flow.modules if name not in grouped]
        choices = dict.fromkeys([*groups, *alone])
        for label, node in depend.items():
            with node.blamed():
                checks.known(label, choices, "'depend' names", "a group")
            if label not in groups:
                flow.group(label, [label], after=after[label])
                self._places[label] = node

    def _order(self, label: str, order: Node) -> list[str]:
        """Return a group's modules, less the tuple server."""
        modules, declared = self._flow.modules, self._finder.declared
        if not order.items():
            raise order.error(f"group {label!r} needs at least one module.")
        for item in order.items():
            if (name := item.text()) not in modules and name != TUPLE_SERVER:
                if name not in declared:
                    item.among({**modules, **declared}, f"group {label!r} runs", "a module")
                self._flow.module(name, **code_of(declared[name]))
        return [name for name in order.texts() if name in modules]

    def _group(self, name: str, node: Node, order: list[str], after: list[str]) -> None:
        keys = node.entries()
        counts = {key: keys[key].count() for key in ("iterations", "members") if key in keys}
        swept = values.keyed(keys["sweep"]) if "sweep" in keys else {}
        sweep = {key: values.value_of(value, self._folder) for key, value in swept.items()}
        with node.blamed():
            self._flow.group(name, order, after=after, sweep=sweep, **counts)
        modules = [self._flow.modules[module] for module in order]
        for key, listed in swept.items():
            takers = [module for module in modules if accepts(module, key)]
            for value in listed.items() if isinstance(listed.value, list) else ():
                values.check_variable(value, takers)

    def _check_whole(self) -> None:
        """Plan the workflow, and place a complaint at the first declaration that it names."""
        try:
            self._flow.plan()
        except WorkflowError as error:
            names = re.findall(r"(?:'|cycle: )([\w-]+)", str(error))
            places = (self._places[name] for name in names if name in self._places)
            raise next(places, self._root).error(str(error)) from None


def _is_automatic(keys: dict[str, Node]) -> bool:
    function = keys["function"].text() if "function" in keys and "command" not in keys else ""
    return bool(re.fullmatch(r"MODULE-\d+", function))


def _words(node: Node) -> list[str]:
    for item in node.items():
        if isinstance(item.value, bool | list | dict):
            raise item.wrong("the words of a command, each in double quotes")
    return [str(item.value) for item in node.items()]


def _literal(word: str, filled: Collection[str]) -> str:
    """Escape the braces that openDIEL would pass on, such as those of awk's `{print}`."""

    def escaped(found: re.Match[str]) -> str:
        name = found[2] or found[1].partition(":")[0]
        return found[0] if name in filled else f"{{{found[0]}}}"

    return PLACEHOLDER.sub(escaped, word)
