"""A workflow as one run needs it: the plan, and the code and values packed for the workers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.serialise import Packed, Serialiser
from diel_ipy.serialise.cells import compile_cell, free_names, submodules_used, variables_reached
from diel_ipy.serialise.special_cases import is_own_generator
from diel_ipy.workflow import checks
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.plan import Plan
from diel_ipy.workflow.settings import accepts, check_complete, check_taken, takes
from diel_ipy.workflow.workflow import Workflow

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)


class PackedModule(NamedTuple):
    declared: Module
    """The declaration, less the user's objects, which the executive must not unpickle."""
    objects: Packed
    """Its function, its notebook values, its settings and its args."""
    imports: tuple[str, ...]


class PackedGroup(NamedTuple):
    number: int
    """Groups of the same modules share one, which has the number of the first."""
    modules: dict[str, PackedModule]
    sweep: dict[str, tuple[Packed, ...]]
    swept: dict[str, tuple[str, ...]]
    """For each module, the keys of the sweep that it takes."""


class Options(NamedTuple):
    folder: str
    path: tuple[str, ...]
    """The caller's `sys.path`."""
    environment: dict[str, str | None]
    """What the caller has set or unset since the engines started."""
    seed: int
    keep_going: bool = False
    strict_sends: bool = False
    tuple_memory: int = 2**30
    gpus: tuple[str, ...] = ()
    """The ids of the GPUs that the run may use."""
    data_folder: str = ""
    """Where this run alone keeps its named outputs and its logs of sends. It is made if needed."""
    writers: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each named output, with the modules that declare it."""
    staged: Any = None
    """What hosts that cannot see the caller's folders need of them, as plain data."""
    record_calls: bool = False
    """Whether ranks report their MPI calls, for the traffic view to step through."""
    ring_timeout: float = 30.0
    """Seconds within which a ring must be complete."""
    submitted: float = 0.0
    """When the run was asked for, by the caller's clock."""
    afresh: tuple[str, ...] = ()
    """The modules that have a checkpoint, and do not resume from it."""


class Job(NamedTuple):
    plan: Plan
    groups: tuple[PackedGroup, ...]
    options: Options


def for_one_run(flow: Workflow, plan: Plan, settings: Mapping[str, Any] | None) -> Workflow:
    """Return the planned part of `flow` as it stands now, with a run's `settings` applied."""
    fixed = Workflow(gpus=flow.gpus)
    fixed.modules = {name: flow.modules[name] for name in plan.modules}
    fixed.groups = {g.name: flow.groups[g.name] for g in plan.groups if g.name in flow.groups}
    fixed.boundaries = {name: flow.boundaries[name] for name in plan.boundaries}
    fixed.namespace = {
        name: value for module in fixed.modules.values() for name, value in taken(flow, module)
    }
    given = checks.keyed(settings, "the settings of a run")
    for key in sorted(given, key=lambda key: "." in key):  # MODULE.KEY wins over KEY
        owner, _, word = key.rpartition(".")
        if owner:
            checks.known(owner, fixed.modules, f"the setting {key!r} names", "a module of this run")
            check_taken(fixed.modules[owner], [word])
        for name in [owner] if owner else _takers(fixed.modules.values(), word, "this run"):
            module = fixed.modules[name]
            fixed.modules[name] = replace(module, settings={**module.settings, word: given[key]})
            for group in fixed.groups.values():
                if word in group.sweep and name in group.modules:
                    raise WorkflowError(
                        f"{word!r} cannot be set for this run: group {group.name!r} sweeps over it."
                    )
    return fixed


def taken(flow: Workflow, module: Module) -> list[tuple[str, Any]]:
    """Return the names and values that a module's cell takes from the notebook."""
    if module.source is None:
        return []
    names = free_names(compile_cell(module.numbered_source, module.filename))
    return [(n, flow.namespace[n]) for n in names if n != "diel" and n in flow.namespace]


def writers_of(flow: Workflow) -> tuple[tuple[str, tuple[str, ...]], ...]:
    writers: dict[str, list[str]] = {}
    for module in flow.modules.values():
        for name in dict.fromkeys(module.outputs):
            writers.setdefault(name, []).append(module.name)
    return tuple((name, tuple(modules)) for name, modules in writers.items())


def make_job(flow: Workflow, plan: Plan, options: Options, serialiser: Serialiser) -> Job:
    packed: dict[str, PackedModule] = {}
    copies = dict.fromkeys(plan.modules, 0)
    for group in plan.groups:
        for name, size in zip(group.modules, group.sizes, strict=True):
            copies[name] = max(copies[name], size * group.members)
    for name, many in copies.items():
        packed[name] = _pack_module(flow, flow.modules[name], many > 1, serialiser)
    groups: list[PackedGroup] = []
    plain: dict[tuple[str, ...], PackedGroup] = {}
    for group in plan.groups:
        sweep = flow.groups[group.name].sweep if group.name in flow.groups else {}
        if not sweep and group.modules in plain:
            groups.append(plain[group.modules])
            continue
        modules = [flow.modules[name] for name in group.modules]
        takers = {key: _takers(modules, key, f"group {group.name!r}") for key in sweep}
        swept = {m.name: tuple(key for key in sweep if m.name in takers[key]) for m in modules}
        for module in modules:
            check_complete(module, (*module.settings, *swept[module.name]))
        values = {
            key: tuple(pack_or_explain(v, {key: v}, "the sweep", serialiser) for v in sweep[key])
            for key in sweep
        }
        own = {name: packed[name] for name in group.modules}
        groups.append(PackedGroup(len(groups), own, values, swept))
        if not sweep:
            plain[group.modules] = groups[-1]
    return Job(plan, tuple(groups), options)


def pack_or_explain(
    value: Any, variables: dict[str, Any], user: str, serialiser: Serialiser
) -> Packed:
    """Pack a copy of `value`. If that fails, name the one of `variables` that is at fault."""
    try:
        return serialiser.pack(value, copy=True, as_module=True)
    except Exception as error:
        name, culprit = next(
            (item for item in variables_reached(variables) if not _packs(item[1])), ("", value)
        )
        raise WorkflowError(
            f"{user} uses {name!r}, a {type(culprit).__name__}, which cannot be pickled and so"
            f" cannot reach the workers ({error}).\nMake it inside the module instead."
        ) from None


def _packs(value: Any) -> bool:
    try:
        Serialiser().pack(value)
    except Exception:
        return False
    return True


def _takers(modules: Iterable[Module], key: str, where: str) -> list[str]:
    modules = list(modules)
    takers = [module.name for module in modules if accepts(module, key)]
    if not takers:
        known = {word for module in modules for word in (*module.settings, *takes(module).named)}
        raise WorkflowError(f"no module of {where} takes a setting {key!r}.{nearest(key, known)}")
    return takers


def _pack_module(
    flow: Workflow, module: Module, many: bool, serialiser: Serialiser
) -> PackedModule:
    values = dict(taken(flow, module))
    variables = {**values, **module.settings, "args": module.args}
    if module.function is not None:
        variables[getattr(module.function, "__name__", "function")] = module.function
    for name, value in variables_reached(variables) if many else ():
        if found := _generator_in(name, value):
            raise WorkflowError(
                f"module {module.name!r} uses the random generator {found!r} from outside, so each"
                " of its ranks and members would draw the same numbers.\nUse diel.rng, which is"
                " different on each, and repeatable with --seed."
            )
    objects = (module.function, values, module.settings, module.args)
    code = compile_cell(module.numbered_source, module.filename) if values else None
    return PackedModule(
        replace(module, function=None, settings={}, args=()),
        pack_or_explain(objects, variables, f"module {module.name!r}", serialiser),
        submodules_used(code, values) if code else (),
    )


def _generator_in(name: str, value: Any, depth: int = 3) -> str | None:
    """Return the name of a lone random generator in `value`. Several may be one for each rank."""
    if is_own_generator(value):
        return name
    if isinstance(value, dict):
        inner = {f"{name}[{key!r}]": item for key, item in islice(value.items(), 100)}
    elif isinstance(value, list | tuple):
        inner = {f"{name}[{n}]": item for n, item in enumerate(value[:100])}
    elif type(value).__module__ in ("__main__", "types"):
        inner = {f"{name}.{key}": item for key, item in getattr(value, "__dict__", {}).items()}
    else:
        return None
    found = [one for item in inner.items() if depth and (one := _generator_in(*item, depth - 1))]
    return found[0] if len(found) == 1 else None
