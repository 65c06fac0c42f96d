"""The results of a run, unpacked when they are first asked for."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

from diel_ipy.errors import DielError, nearest
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.records.launches import MISSING, launch_label, module_of
from diel_ipy.records.mirror import Mirror
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow.settings import accepts, of_member


class ByModule(dict[str, list[Any]]):
    def __missing__(self, name: str) -> list[Any]:
        raise KeyError(_Plain(f"{name!r} is not a module of this run.{nearest(name, self)}"))


class _Plain(str):
    """A KeyError shows the repr of its message."""

    __repr__ = str.__str__


class Results:
    def __init__(self, mirror: Mirror, serialiser: Serialiser) -> None:
        self._mirror, self._serialiser = mirror, serialiser
        self._values: dict[LaunchKey, tuple[Any, ...]] = {}
        self._final: ByModule | None = None
        self._unreadable = False
        self._swept: dict[tuple[int, str], tuple[str, ...]] = {}

    def restore(
        self,
        values: dict[LaunchKey, tuple[Any, ...]],
        swept: dict[tuple[int, str], tuple[str, ...]],
    ) -> None:
        """Take what `of` and `swept` returned in a run that was saved."""
        self._values, self._swept = values, swept

    def keys(self) -> Iterator[LaunchKey]:
        """Yield every planned launch, ordered by group, member and iteration."""
        for number, group in enumerate(self._mirror.plan.groups):
            counts = (group.members, group.iterations, len(group.modules))
            for place in product(*map(range, counts)):
                yield LaunchKey(self._mirror.number, number, *place)

    def has(self, key: LaunchKey) -> bool:
        """Whether a launch has ended well."""
        with self._mirror.changed:
            return key in self._values or key in self._mirror.results

    def of(self, key: LaunchKey) -> tuple[Any, ...]:
        """Return what each rank of a launch returned."""
        mirror = self._mirror
        if key not in self._values:
            if (ranks := mirror.results.get(key)) is None:
                return (MISSING,) * mirror.plan.groups[key.group].sizes[key.position]
            try:
                self._values[key] = tuple([self._serialiser.unpack(r) for r in ranks if r])
            except Exception as error:
                label = launch_label(mirror.plan, key)
                raise DielError(f"the result of {label} cannot be unpickled: {error!r}") from error
            del mirror.results[key]
        return self._values[key]

    def _or_error(self, key: LaunchKey) -> tuple[Any, ...]:
        """One bad result must not put the others out of reach. It is tried again each time."""
        try:
            return self.of(key)
        except DielError as error:
            self._unreadable = True
            warnings.warn(str(error), stacklevel=4)
            return (error,) * len(self._mirror.results[key])

    def by_module(self) -> ByModule:
        if self._final is not None:
            return self._final
        over, plan = self._mirror.over, self._mirror.plan
        found = ByModule({name: [] for name in plan.modules})
        for key in self.keys():
            found[module_of(plan, key)] += self._or_error(key)
        self._final = found if over and not self._unreadable else None
        return found

    def swept(self, group: int, module: str) -> tuple[str, ...]:
        """Return the keys of a group's sweep that one of its modules takes."""
        if (group, module) not in self._swept:
            declared = self._mirror.workflow.modules[module]
            self._swept[group, module] = tuple(
                k for k in self._sweep(group) if accepts(declared, k)
            )
        return self._swept[group, module]

    def settings(self, key: LaunchKey) -> dict[str, Any]:
        module = self._mirror.workflow.modules[module_of(self._mirror.plan, key)]
        values = of_member(self._sweep(key.group), key.member)
        return {**module.settings, **{k: values[k] for k in self.swept(key.group, module.name)}}

    def table(self) -> list[dict[str, Any]]:
        mirror, rows = self._mirror, []
        errors = {
            f.key: f"{f.failure.kind}: {f.failure.message}" for f in reversed(mirror.failures)
        }
        for key in self.keys():
            ring, values = mirror.rings.get(key), self._or_error(key)
            who = {
                "group": mirror.plan.groups[key.group].name,
                "member": key.member,
                "iteration": key.iteration,
                "module": module_of(mirror.plan, key),
            }
            outcome = {
                "result": values[0] if len(values) == 1 or values[0] is MISSING else list(values),
                "seconds": ring.seconds if ring else 0.0,
                "state": ring.outcome if ring else "skipped" if mirror.over else "waiting",
                "error": errors.get(key),
            }
            settings = {
                f"setting_{word}" if word in who or word in outcome else word: value
                for word, value in self.settings(key).items()
            }
            rows.append({**who, **settings, **outcome})
        return rows

    def _sweep(self, group: int) -> dict[str, tuple[Any, ...]]:
        declared = self._mirror.workflow.groups.get(self._mirror.plan.groups[group].name)
        return declared.sweep if declared else {}
