"""The Python value of a setting, an argument or a point of a sweep."""

from __future__ import annotations

import ast
import json
from pathlib import Path
from typing import Any

from diel_ipy.serialise.cells import compile_cell
from diel_ipy.workflow import checks
from diel_ipy.workflow.cfg.nodes import Node
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.side_files import Pickled, Variable

FORMS = ("python", "float", "path", "dtype", "value", "file", "variable")


def value_of(node: Node, folder: Path) -> Any:
    """Scalars and lists are themselves. A group spells what libconfig has no syntax for."""
    if isinstance(node.value, list):
        return [value_of(item, folder) for item in node.items()]
    if not isinstance(node.value, dict):
        return node.value
    form = node.section(f"the value of {node.key!r}", FORMS)
    try:
        match sorted(form):
            case ["python"]:
                return ast.literal_eval(form["python"].text())
            case ["float"]:
                return float(form["float"].text())
            case ["path"]:
                return Path(form["path"].text())
            case ["variable"]:
                return Variable(form["variable"].text())
            case ["file"]:
                return _from_file(form["file"].text(), folder)
            case ["dtype", "value"]:
                import numpy as np

                with form["dtype"].blamed():
                    dtype = checks.dtype(form["dtype"].value, "'dtype'")
                return np.array(value_of(form["value"], folder), dtype)[()]
    except (
        *(OSError, EOFError, ValueError, TypeError, SyntaxError),
        *(OverflowError, MemoryError, RecursionError),
    ) as error:
        problem = "it is not a Python literal" if "python" in form else error
        raise node.error(f"the value of {node.key!r} cannot be read: {problem}.") from None
    raise node.wrong("one of python, float, path, file and variable, or both dtype and value")


def check_variable(node: Node, takers: list[Module]) -> None:
    """A `variable` must be a whole value, which the file of each module that takes it fills in."""
    if isinstance(node.value, list):
        for item in node.items():
            if isinstance(item.value, dict) and "variable" in item.value:
                raise item.error(f"a variable cannot be a part of {node.key!r}, only the whole.")
            check_variable(item, takers)
    elif isinstance(node.value, dict) and (named := node.value.get("variable")):
        for module in takers:
            names = compile_cell(module.numbered_source, module.filename).co_names
            if named.text() not in names or "fill_in_settings" not in names:
                raise named.error(
                    f"the file of module {module.name!r} does not fill in a variable"
                    f" {named.text()!r}.\nOnly save writes such a value. Give the value itself, or"
                    ' one such as { python = "(1, 2)"; } or { file = "x.npy"; }.'
                )


def size(node: Node) -> int | list[int]:
    if not isinstance(node.value, list):
        return node.count()
    if len(node.items()) != 2:
        raise node.wrong("a number, or the least and the most, as in (2, 8)")
    return [end.count() for end in node.items()]


def advice(node: Node) -> dict[str, Any]:
    """A table of speed-ups is a list of pairs, since a number cannot be a key."""
    given = {key: value.plain() for key, value in node.entries().items()}
    if table := node.entries().get("speedups"):
        given["speedups"] = {}
        for row in table.items():
            if not isinstance(row.value, list) or len(row.items()) != 2:
                raise row.wrong("pairs of a size and its speed-up, as in ((1, 1.0), (4, 3.5))")
            ranks, gain = row.items()
            if ranks.count() in given["speedups"]:
                raise ranks.error(f"the speed-up on {ranks.value} ranks is repeated.")
            given["speedups"][ranks.value] = gain.plain()
    return given


def keyed(node: Node) -> dict[str, Node]:
    """Return a group, or a list of (key, value) pairs for keys that libconfig does not allow."""
    if not isinstance(node.value, list):
        return node.entries()
    found: dict[str, Node] = {}
    for pair in node.items():
        if len(pair.items()) != 2:
            raise pair.wrong('a group, or pairs such as ("n", 10)')
        key, value = pair.items()
        value.key = key.text()
        if found.setdefault(value.key, value) is not value:
            raise key.error(f"{value.key!r} is repeated.")
    return found


def _from_file(name: str, folder: Path) -> Any:
    if name.endswith(".npy"):
        import numpy as np

        return np.load(folder / name)
    if name.endswith(".json"):
        return json.loads((folder / name).read_bytes())
    if not name.endswith(".pickle"):
        raise ValueError(f"{name} is not a .npy, .json or .pickle file")
    return Pickled(name, (folder / name).read_bytes())
