"""Which modules of a run are checkpointed, and the name of each launch's file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow import checks
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.module_checks import is_python
from diel_ipy.workflow.plan import Plan

EVERY = 100
"""The steps from one checkpoint to the next, unless the user says."""


def for_this_run(
    modules: Mapping[str, Module], declared: Mapping[str, Module], given: Mapping[str, Any]
) -> dict[str, Module]:
    """Return those of a run's `modules` that are checkpointed, with the run's options applied.

    Names depend on all that is `declared`, so that running a part of it finds the same files.
    """
    file = checks.path(given.get("checkpoint"), "the checkpoint of a run")
    every, resume = given.get("every"), bool(given.get("resume"))
    if every is not None:
        every = checks.count(every, "the steps between checkpoints")
    several = file and sum(map(is_python, declared.values())) > 1
    found = {}
    for name, module in modules.items():
        if file and is_python(module):
            module = replace(module, checkpoint=marked(file, name) if several else file)
        if module.checkpoint:
            found[name] = replace(
                module, every=every or module.every, resume=resume or module.resume
            )
    if file and not found:
        raise WorkflowError("only Python modules can be checkpointed, and this run has none.")
    if (every or resume) and not found:
        raise WorkflowError(
            f"{'resume' if resume else 'every'} needs a checkpoint, and no module of this run has"
            " one.\nName its file, as with --checkpoint state.h5."
        )
    return found


def file_of(module: Module, plan: Plan, launch: tuple[int, ...], loop: int = 0) -> str:
    """Return the file of a `launch` (group, member, iteration, position) and its loop of steps.

    A count of 0 leaves no mark, so a study that gains members or iterations finds its first ones.
    """
    number, member, iteration, position = launch
    group = plan.groups[number]
    repeat = group.modules[:position].count(module.name)
    counts = {"member": member, "iteration": iteration, "repeat": repeat, "loop": loop}
    shared = sum(module.name in other.modules for other in plan.groups) > 1
    marks = [f"group-{group.name}"] * shared + [f"{word}-{n}" for word, n in counts.items() if n]
    return marked(module.checkpoint or "", *marks)


def marked(file: str, *marks: str) -> str:
    """Return "state.member-2.h5" for "state.h5" and "member-2"."""
    stem, suffix = os.path.splitext(file)
    return ".".join([stem, *marks]) + suffix
