"""Loading a module's code on a rank, and calling it."""

from __future__ import annotations

import builtins
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CoroutineType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from diel_ipy.engine import folders, imports, libraries, programs
from diel_ipy.engine.diel import Diel
from diel_ipy.engine.interrupt import call_user
from diel_ipy.engine.surroundings import using_threads
from diel_ipy.serialise.cells import compile_cell, publish_source
from diel_ipy.serialise.origins import OURS
from diel_ipy.workflow.job import PackedGroup
from diel_ipy.workflow.python_files import as_library, reach
from diel_ipy.workflow.settings import has_main, of_member

if TYPE_CHECKING:
    from diel_ipy.engine.staging.stage import Stage


class Entry:
    """The user's code for one launch. `main` is the `__main__` that it runs in."""

    def __init__(self, diel: Diel, group: PackedGroup, main: ModuleType) -> None:
        self._diel, self._seat, self._group, self._main = diel, diel._seat, group, main
        self._module = group.modules[diel.module].declared
        self._function: Callable[..., Any] | None = None
        self.frames: list[FrameType] = []
        """The frames that it ran in, so that a rank that has returned can still be inspected."""

    def load(self, gpus: tuple[str, ...], exits: ExitStack) -> None:
        """Nothing here is collective for a rank that joins a running module."""
        diel, seat, module = self._diel, self._seat, self._module
        packed, stage = self._group.modules[diel.module], None
        if seat.options.staged is not None or seat.worker.site.remote:
            stage = self._arrive()
        os.chdir(seat.options.folder)
        if seat.options.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[: module.gpus])
        if module.threads:
            exits.enter_context(using_threads(module.threads))
        sys.modules["__main__"] = self._main
        vars(builtins)["diel"] = diel  # for the notebook's functions too
        if packed.imports:
            imports.load(packed.imports)
        unpack = seat.serialiser.unpack
        self._function, values, diel.settings, args = unpack(packed.objects, copy=True)
        seat.serialiser.mark_known_to_ring()
        if swept := self._group.swept[diel.module]:
            for key, value in of_member(self._group.sweep, diel.member).items():
                if key in swept:
                    diel.settings[key] = unpack(value, copy=True)
        diel.args, sys.argv = list(args), [diel.module]
        if args:
            sys.argv += map(str, args)
        vars(self._main).update(values, diel=diel)
        if module.splitdir:
            self._enter_splitdir()
        if stage:
            stage.begin(exits, partial(_variables, self._main, self.frames))

    def call(self) -> Any:
        diel, module = self._diel, self._module
        if module.mpiexec:
            from diel_ipy.engine import mpi_programs

            return mpi_programs.run(diel)
        if module.command:
            return programs.run_command(diel)
        if module.library:
            return libraries.call_library(module, diel)
        function = self._function or self._run_cell()
        result = None if function is None else self._call(function, diel, **diel.settings)
        if type(result) is CoroutineType:
            import asyncio

            result = call_user(asyncio.run, result)
        return result

    def _arrive(self) -> Stage | None:
        """Take on this host's paths, and bring the code if it cannot see the caller's folder."""
        diel, seat, surroundings = self._diel, self._seat, self._seat.worker.surroundings
        sys.path[:] = surroundings.own_path  # the caller's packages may not be here
        from diel_ipy.engine.staging.stage import Stage
        from diel_ipy.engine.staging.visit import Visit

        visit = Visit.of(seat)
        seat.options = visit.options
        if visit.image:
            diel._stage = Stage(diel, visit, visit.image)
            diel._stage.bring_sources()
        surroundings.imports.relocate(visit.image.root if visit.image else "", visit.options.path)
        return diel._stage

    def _run_cell(self) -> Callable[..., Any] | None:
        """Run the cell, and return its `main` if that is to be called."""
        source, filename = self._module.numbered_source, self._module.filename
        publish_source(source, filename)
        if filename.startswith(os.sep):
            stage = self._diel._stage
            self._main.__file__ = stage.image.here(filename) if stage else filename
            reach(Path(self._main.__file__).parent)
        if symbol := self._module.symbol:
            with as_library(self._main):
                self._call(exec, compile_cell(source, filename), vars(self._main))
            return vars(self._main)[symbol]  # type: ignore[no-any-return]
        taken = vars(self._main).get("main")
        self._call(exec, compile_cell(source, filename), vars(self._main))
        main = vars(self._main).get("main")
        if main is taken or not callable(main):
            return None
        inner = inspect.unwrap(main) if hasattr(main, "__wrapped__") else main
        code = getattr(inner, "__code__", None)
        takes_diel = code and code.co_argcount and code.co_varnames[0] == "diel"
        return main if takes_diel or has_main(self._module.source or "") else None  # if decorated

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._diel.size == 1:
            return call_user(function, *arguments, **keywords)

        def keep_frame(frame: FrameType, event: str, argument: Any) -> None:
            if event == "call" and not frame.f_code.co_filename.startswith(OURS):
                self.frames.append(frame)
                sys.setprofile(None)

        sys.setprofile(keep_frame)
        try:
            return call_user(function, *arguments, **keywords)
        finally:
            sys.setprofile(None)

    def _enter_splitdir(self) -> None:
        diel, module, home = self._diel, self._module, self._seat.options.folder
        ensemble = self._seat.plan.groups[self._seat.key.group].members > 1 or self._group.sweep
        member = diel.member if ensemble else None
        if stage := diel._stage:
            declared = replace(module, splitdir=stage.visit.callers_path(module.splitdir or ""))
            callers = folders.folder_of(declared, os.sep, diel.rank, member)
            folder = Path(stage.bring_splitdir(str(callers)))
        else:
            folder = folders.folder_of(module, home, diel.rank, member)
            folder.mkdir(parents=True, exist_ok=True)
            if module.template and (diel.rank == 0 or not folders.is_shared(module)):
                folders.copy_template(diel.path(module.template), folder)
        if module.template and folders.is_shared(module) and not diel.is_dynamic:
            diel.barrier()
        os.chdir(folder)
        os.environ["PWD"] = str(folder)


def _variables(main: ModuleType, frames: list[FrameType]) -> Iterator[Any]:
    """Yield the values that outlive the user's code, until its ring is closed."""
    for variables in (vars(main), *(frame.f_locals for frame in frames)):
        yield from list(variables.values())
