"""What a module tells the resource manager: libADR's constraints, preferences and model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.workflow import checks

SHAPES: dict[str, Callable[[int], bool]] = {
    "power_of_two": lambda size: size & (size - 1) == 0,
    "even": lambda size: size % 2 == 0,
}


class Needs(NamedTuple):
    """What each of a module's pilots must offer."""

    site: str | None = None
    mpi: str | None = None
    memory: int = 0
    """Bytes for each rank."""
    ranks_per_host: int | None = None
    """The most."""
    seconds: float = 0.0
    """The time that a pilot must have left."""

    @classmethod
    def of(cls, given: Mapping[str, Any] | None, of: str = "of the module") -> Needs:
        return cls(**_checked(given, _NEEDS, f"the needs {of}"))

    def given(self) -> dict[str, Any]:
        return _changed(self, self._fields)

    @classmethod
    def of_all(cls, several: Iterable[Needs], who: str) -> Needs:
        """Return what it takes to meet several needs on the same workers."""
        if len(different := set(several)) == 1:
            return different.pop()
        sites, mpis, memory, crowds, seconds = zip(*different, strict=True)
        for kind, names in (("sites", set(sites) - {None}), ("MPIs", set(mpis) - {None})):
            if len(names) > 1:
                raise WorkflowError(
                    f"the modules of {who} run on the same workers, but need different {kind}:"
                    f" {' and '.join(map(repr, sorted(names)))}. Put them in groups of their own."
                )
        site, mpi = (next(filter(None, names), None) for names in (sites, mpis))
        return cls(site, mpi, max(memory), min(filter(None, crowds), default=None), max(seconds))


class Elasticity(NamedTuple):
    """The sizes that a module can run on, those that it likes, and how fast it is on each."""

    least: int
    most: int
    power_of_two: bool = False
    even: bool = False
    sweet_spot: int | None = None
    prefer: str | None = None
    mapping: str = "packed"
    check_every: int = 1
    speedups: tuple[tuple[int, float], ...] = ()
    serial: float | None = None
    """The share of the work that Amdahl's law takes for serial."""

    @classmethod
    def of(
        cls, least: int, most: int, advice: Mapping[str, Any] | None, of: str = "of the module"
    ) -> Elasticity:
        if least > most:
            raise WorkflowError(f"the size {of} is {least}:{most}. Write the smaller one first.")
        return cls(least, most).advised(advice, of)

    def advised(self, advice: Mapping[str, Any] | None, of: str) -> Elasticity:
        """Return this with `advice` taken in. A new model replaces the old one."""
        given = _checked(advice, _ADVICE, f"the advice {of}")
        if "speedups" in given and "serial" in given:
            raise WorkflowError(f"the advice {of} has two models. Give speedups or serial.")
        if "speedups" in given or "serial" in given:
            given = {"speedups": (), "serial": None, **given}
        new = self._replace(**given)
        if not any(map(new.allows, range(new.least, new.most + 1))):
            shapes = [name.replace("_", " ") for name in SHAPES if getattr(new, name)]
            raise WorkflowError(
                f"no size {of} meets its constraints: none from {new.least} to {new.most} is"
                f" {' and '.join(shapes).replace('power', 'a power') or 'left'}."
            )
        if new.sweet_spot is not None and not new.allows(new.sweet_spot):
            raise WorkflowError(
                f"the sweet spot {of} is {new.sweet_spot}, which its constraints do not allow."
            )
        return new

    def advice(self) -> dict[str, Any]:
        given = _changed(self, _ADVICE)
        return {**given, "speedups": dict(self.speedups)} if self.speedups else given

    def allows(self, size: int) -> bool:
        shaped = all(test(size) for name, test in SHAPES.items() if getattr(self, name))
        return self.least <= size <= self.most and shaped

    @property
    def smallest(self) -> int:
        return next(filter(self.allows, range(self.least, self.most + 1)))

    @property
    def largest(self) -> int:
        return next(filter(self.allows, range(self.most, self.least - 1, -1)))

    def __str__(self) -> str:
        shapes = [f", {name.replace('_', ' ')}" for name in SHAPES if getattr(self, name)]
        return f"{self.least}:{self.most}{''.join(shapes)}"


Check = Callable[[Any, str], Any]


def _checked(given: Any, table: Mapping[str, Check], what: str) -> dict[str, Any]:
    values = checks.keyed(given, what)
    for key in values.keys() - table.keys():
        hint = nearest(key, table) or f"\nThere are: {', '.join(table)}."
        raise WorkflowError(f"{what} cannot have {key!r}.{hint}")
    return {key: table[key](value, f"{key} in {what}") for key, value in values.items()}


def _changed(record: Any, names: Iterable[str]) -> dict[str, Any]:
    defaults = record._field_defaults
    return {name: value for name in names if (value := getattr(record, name)) != defaults[name]}


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise WorkflowError(f"{what} must be a name, not {value!r}.")
    return value


def _flag(value: Any, what: str) -> bool:
    if value not in (True, False):
        raise WorkflowError(f"{what} must be True or False, not {value!r}.")
    return bool(value)


def _one_of(*choices: str) -> Check:
    def check(value: Any, what: str) -> str:
        if not isinstance(value, str) or value not in choices:
            raise WorkflowError(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        return value

    return check


def _number(low: float, high: float = math.inf) -> Check:
    def check(value: Any, what: str) -> float:
        if not (isinstance(value, numbers.Real) and low <= float(value) <= high) or math.isinf(
            value
        ):
            bounds = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise WorkflowError(f"{what} must be a number, {bounds}, not {value!r}.")
        return float(value)

    return check


def _table(value: Any, what: str) -> tuple[tuple[int, float], ...]:
    if not isinstance(value, Mapping) or not value:
        raise WorkflowError(f"{what} must be a dict such as {{1: 1, 4: 3.5}}, not {value!r}.")
    rows = [
        (checks.count(size, f"each size of {what}"), _number(0.001)(gain, f"each value of {what}"))
        for size, gain in value.items()
    ]
    return tuple(sorted(rows))


_NEEDS: dict[str, Check] = {
    "site": _text,
    "mpi": _text,
    "memory": lambda value, what: int(_number(0)(value, what)),
    "ranks_per_host": checks.count,
    "seconds": _number(0),
}
_ADVICE: dict[str, Check] = {
    "power_of_two": _flag,
    "even": _flag,
    "sweet_spot": checks.count,
    "prefer": _one_of(*SHAPES),
    "mapping": _one_of("packed", "spread"),
    "check_every": checks.count,
    "speedups": _table,
    "serial": _number(0, 1),
}
