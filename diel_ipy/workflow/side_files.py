"""Values that a saved workflow keeps in files of their own. Saved modules import from here."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Pickled:
    """A setting that stays pickled until it reaches a worker, so that loading runs no code."""

    file: str
    data: bytes = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.data,)


@dataclass(frozen=True)
class Variable:
    """A setting whose value the module's own file makes, since it needs that file's code."""

    name: str


def stored(file: str, variables: dict[str, Any]) -> Any:
    """Return the value in a file beside the module whose globals are `variables`."""
    path = Path(variables["__file__"]).parent / file
    if path.suffix == ".npy":
        import numpy as np

        return np.load(path)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return variables[name]

    with path.open("rb") as opened:
        return Unpickler(opened).load()


def fill_in_settings(diel: Any, variables: dict[str, Any]) -> None:
    """Give their values to the settings and args that are variables of a module's file."""

    def filled(value: Any) -> Any:
        return variables[value.name] if isinstance(value, Variable) else value

    diel.settings.update({key: filled(value) for key, value in diel.settings.items()})
    diel.args[:] = map(filled, diel.args)
