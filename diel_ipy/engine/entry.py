"""Loading a module's code on a rank, and calling it."""

from __future__ import annotations

import builtins
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from diel_ipy.engine import folders, imports, programs
from diel_ipy.engine.diel import Diel
from diel_ipy.engine.interrupt import call_user
from diel_ipy.engine.surroundings import using_threads
from diel_ipy.serialise.cells import compile_cell, publish_source
from diel_ipy.serialise.origins import OURS
from diel_ipy.workflow.job import PackedGroup
from diel_ipy.workflow.python_files import as_library, reach
from diel_ipy.workflow.settings import has_main, of_member


class Entry:
    """The user's code for one launch. `main` is the `__main__` that it runs in."""

    def __init__(self, diel: Diel, group: PackedGroup, main: ModuleType) -> None:
        self._diel, self._seat, self._group, self._main = diel, diel._seat, group, main
        self._module = group.modules[diel.module].declared
        self._function: Callable[..., Any] | None = None
        self.frames: list[FrameType] = []
        """The frames that it ran in, so that a rank that has returned can still be inspected."""

    def load(self, gpus: tuple[str, ...], exits: ExitStack) -> None:
        diel, module, packed = self._diel, self._module, self._group.modules[self._diel.module]
        os.chdir(self._seat.options.folder)
        if self._seat.options.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[: module.gpus])
        if module.threads:
            exits.enter_context(using_threads(module.threads))
        sys.modules["__main__"] = self._main
        vars(builtins)["diel"] = diel  # for the notebook's functions too
        imports.load(packed.imports)
        unpack = self._seat.serialiser.unpack
        self._function, values, diel.settings, args = unpack(packed.objects, copy=True)
        self._seat.serialiser.mark_known_to_ring()
        for key, value in of_member(self._group.sweep, diel.member).items():
            if key in self._group.swept[diel.module]:
                diel.settings[key] = unpack(value, copy=True)
        diel.args = list(args)
        sys.argv = [diel.module, *map(str, args)]
        vars(self._main).update(values, diel=diel)
        if module.splitdir:
            self._enter_splitdir()

    def call(self) -> Any:
        diel, module, home = self._diel, self._module, self._seat.options.folder
        if module.command:
            return programs.run_command(module, diel, home)
        if module.library:
            return programs.call_library(module, diel, home)
        function = self._function or self._run_cell()
        result = None if function is None else self._call(function, diel, **diel.settings)
        if inspect.iscoroutine(result):
            import asyncio

            result = call_user(asyncio.run, result)
        return result

    def _run_cell(self) -> Callable[..., Any] | None:
        """Run the cell, and return its `main` if that is to be called."""
        source, filename = self._module.numbered_source, self._module.filename
        publish_source(source, filename)
        if os.path.isabs(filename):
            self._main.__file__ = filename
            reach(Path(filename).parent)
        if symbol := self._module.symbol:
            with as_library(self._main):
                self._call(exec, compile_cell(source, filename), vars(self._main))
            return vars(self._main)[symbol]  # type: ignore[no-any-return]
        taken = vars(self._main).get("main")
        self._call(exec, compile_cell(source, filename), vars(self._main))
        main = vars(self._main).get("main")
        if main is taken or not callable(main):
            return None
        code = getattr(inspect.unwrap(main), "__code__", None)
        takes_diel = code and code.co_argcount and code.co_varnames[0] == "diel"
        return main if takes_diel or has_main(self._module.source or "") else None  # if decorated

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        def keep_frame(frame: FrameType, event: str, argument: Any) -> None:
            if event == "call" and not frame.f_code.co_filename.startswith(OURS):
                self.frames.append(frame)
                sys.setprofile(None)

        if self._diel.size == 1:
            return call_user(function, *arguments, **keywords)
        sys.setprofile(keep_frame)
        try:
            return call_user(function, *arguments, **keywords)
        finally:
            sys.setprofile(None)

    def _enter_splitdir(self) -> None:
        diel, module, home = self._diel, self._module, self._seat.options.folder
        ensemble = self._seat.plan.groups[self._seat.key.group].members > 1 or self._group.sweep
        folder = folders.folder_of(module, home, diel.rank, diel.member if ensemble else None)
        folder.mkdir(parents=True, exist_ok=True)
        if module.template:
            if diel.rank == 0 or not module.parallel:
                folders.copy_template(Path(home, os.path.expanduser(module.template)), folder)
            if module.parallel:
                diel.barrier()
        os.chdir(folder)
        os.environ["PWD"] = str(folder)
