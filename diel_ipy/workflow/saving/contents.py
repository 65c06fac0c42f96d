"""The files that a workflow is saved as, made in memory."""

from __future__ import annotations

import json
import math
import os
import re
from collections import defaultdict
from pathlib import Path
from types import FunctionType
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow.cfg import CFG
from diel_ipy.workflow.cfg.text import file_text, is_key
from diel_ipy.workflow.declarations import Boundary, Group, Module
from diel_ipy.workflow.job import taken
from diel_ipy.workflow.saving import data
from diel_ipy.workflow.saving.script import Script
from diel_ipy.workflow.settings import accepts
from diel_ipy.workflow.side_files import Pickled, Variable
from diel_ipy.workflow.workflow import Workflow

_STORED = re.compile(rf"""\(['"]({data.DATA}/[\w-]+\.\w+)['"], globals\(\)\)""")
_UNWRITABLE = re.compile(r"[\ud800-\udfff]")


def contents(flow: Workflow) -> data.Files:
    return _Contents(flow).files


class _Contents:
    def __init__(self, flow: Workflow) -> None:
        self._flow = flow
        self.files: data.Files = {}
        self._variables: dict[str, dict[str, Any]] = defaultdict(dict)
        """For each module, the settings that its own file has to make."""
        self._count = 0
        self._scripts: set[str] = set()
        self._points: dict[str, list[dict[str, Any]]] = defaultdict(list)
        boundaries = [self._boundary(boundary) for boundary in flow.boundaries.values()]
        movement = [
            {"boundary": boundary.name, "from": str(source), "to": str(target)}
            for boundary in flow.boundaries.values()
            for source, target in boundary.movement
        ]
        groups, depend = {}, {}
        for number, group in enumerate(flow.groups.values()):
            label = group.name if is_key(group.name) else f"group*{number}"
            groups[label] = self._group(group, label)
            depend[label] = list(group.after)
        top = _given(
            boundaries=boundaries,
            movement=movement,
            modules=[self._module(module) for module in flow.modules.values()],
            workflow=_given(depend=_given(**depend), groups=groups),
        )
        gpus = {} if flow.gpus is None else {"num_gpu_available": flow.gpus}
        self.files[CFG] = file_text({**gpus, **top}).encode()

    def _boundary(self, boundary: Boundary) -> dict[str, Any]:
        for who in sorted(boundary.points, key=lambda who: who.rank or 0):
            span, rank = boundary.points[who], {} if who.rank is None else {"rank": who.rank}
            self._points[who.module].append(
                {"boundary": boundary.name, **rank, "start": span.start, "stop": span.stop}
            )
        return _given(
            name=boundary.name,
            length=boundary.length,
            dtype=boundary.dtype != "float64" and boundary.dtype,
            chain=boundary.chain,
            periodic=boundary.periodic,
            record=boundary.record,
        )

    def _group(self, group: Group, label: str) -> dict[str, Any]:
        modules = [self._flow.modules[name] for name in group.modules if name in self._flow.modules]
        sweep = {
            key: self._sweep(values, key, [m for m in modules if accepts(m, key)] or modules)
            for key, values in group.sweep.items()
        }
        return _given(
            name=label != group.name and group.name,
            order=list(group.modules),
            iterations=group.iterations,
            members=not sweep and group.members > 1 and group.members,
            sweep=_keyed(sweep),
        )

    def _module(self, module: Module) -> dict[str, Any]:
        settings = {k: self._value(v, k, [module]) for k, v in module.settings.items()}
        args = [self._value(value, "args", [module]) for value in module.args]
        function, library = self._code(module)
        advice = elastic.advice() if (elastic := module.elasticity) else {}
        if elastic and elastic.speedups:
            advice["speedups"] = list(map(list, elastic.speedups))
        return _given(
            name=module.name,
            function=function,
            library=library,
            command=list(module.command or ()),
            args=args,
            size=[elastic.least, elastic.most] if elastic else module.size,
            advice=advice,
            needs=module.needs.given(),
            settings=_keyed(settings),
            splitdir=module.splitdir,
            exec_mode=module.parallel and "parallel",
            template=module.template,
            stdin=module.stdin,
            threads=module.threads,
            num_gpu=module.gpus,
            inputs=list(module.inputs),
            outputs=list(module.outputs),
            files=list(module.files),
            returns=list(module.returns),
            mpiexec=module.mpiexec,
            checkpoint=module.checkpoint,
            every=module.every,
            resume=module.resume,
            points=self._points[module.name],
        )

    def _code(self, module: Module) -> tuple[str | None, str | None]:
        """Write a module's file if it has one, and return its `function` and `library`."""
        if module.library and os.path.exists(module.library):
            return module.symbol, os.path.abspath(module.library).removeprefix(f"{os.getcwd()}/")
        if module.command or module.library:
            return module.symbol, module.library
        script, variables = Script(self.files, module.name), self._variables[module.name]
        symbol = module.symbol
        if module.source is None:
            text, symbol = script.of_function(module.function, variables)
        else:
            self._copy_stored(module)
            source = re.sub(r"\r\n?", "\n", module.source)
            text = script.of_cell(source, dict(taken(self._flow, module)), variables)
        name = module.name
        while name.lower() in self._scripts:  # some file systems ignore case
            name += "_"
        self._scripts.add(name.lower())
        self.files[f"{name}.py"] = text.encode()
        return symbol, f"{name}.py"

    def _copy_stored(self, module: Module) -> None:
        """A module that was loaded brings along the data of the folder that it came from."""
        for name in _STORED.findall(module.source or "") if os.path.isabs(module.filename) else ():
            path = Path(module.filename).parent / name
            try:
                self.files[name] = path.read_bytes()
            except OSError as error:
                raise WorkflowError(
                    f"module {module.name!r} needs {path}: {error.strerror}."
                ) from None

    def _sweep(self, values: tuple[Any, ...], key: str, takers: list[Module]) -> Any:
        kinds = set(map(type, values))
        if len(kinds) == 1 and data.as_numbers(values[0]) and not data.is_array(values[0]):
            import numpy

            return self._value(numpy.array(values), key, takers)
        if len(values) > data.SMALL and kinds <= {bool, int, float, str}:
            return {"file": data.add_file(self.files, key, json.dumps(values).encode(), ".json")}
        return [self._value(value, key, takers) for value in values]

    def _value(self, value: Any, key: str, takers: list[Module]) -> Any:
        """Return what `cfg.values` reads as `value`."""
        if isinstance(value, Variable):
            return {"variable": value.name}
        if isinstance(value, Pickled):
            self.files[name := f"{data.DATA}/{Path(value.file).name}"] = value.data
            return {"file": name}
        if data.is_literal(value):
            return value if _is_native(value) else {"python": repr(value)}
        if type(value) is float and not math.isfinite(value):
            return {"float": str(value)}
        if type(value) is type(Path()):
            return {"path": str(value)}
        if numbers := data.as_numbers(value):
            return {"dtype": numbers[1], "value": numbers[0]}
        code: list[Any] = []

        def note_code(part: Any) -> None:
            if isinstance(part, type | FunctionType) and not data.is_importable(part):
                code.append(part)

        content = data.dumped(value, key, takers[0].name if takers else "", note_code)
        if not code or any(module.command or module.library for module in takers):
            return {"file": data.add_file(self.files, key, *content)}
        self._count += 1
        name = f"setting_{self._count}_{data.identifier(key)}"
        for module in takers:
            self._variables[module.name][name] = value
        return {"variable": name}


def _is_native(value: Any) -> bool:
    """Whether libconfig has a syntax for a literal."""
    if isinstance(value, list):
        return all(not isinstance(item, list) and _is_native(item) for item in value)
    if isinstance(value, str):
        return not _UNWRITABLE.search(value)
    return isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63)


def _keyed(values: dict[str, Any]) -> Any:
    return values if all(map(is_key, values)) else [list(item) for item in values.items()]


def _given(**keys: Any) -> dict[str, Any]:
    """Leave out what is None, false, 0 or empty: those are the defaults."""
    return {key: value for key, value in keys.items() if value}
