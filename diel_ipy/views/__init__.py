"""Widgets, their still pictures, and what stands in for them in a terminal.

Each view draws a `Scene`. The browser paints that while it is live, and Pillow for the still.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from diel_ipy.errors import WorkflowError, nearest

if TYPE_CHECKING:
    from diel_ipy.views.widgets import (
        Arrays,
        Field,
        Handshake,
        Machine,
        Panel,
        Rings,
        Traffic,
        Tuples,
    )

__all__ = ["Arrays", "Field", "Handshake", "Machine", "Panel", "Rings", "Traffic", "Tuples"]

NAMES = ("field", "rings", "tuples", "traffic", "arrays", "machine")
"""The views, as `%diel watch` names them."""


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in NAMES:
            raise WorkflowError(
                f"there is no view {name!r}. The views are {', '.join(NAMES)}."
                + nearest(name, NAMES)
            )


def __getattr__(name: str) -> Any:
    """Import ipywidgets on first use: a run with nothing to show does without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.widgets"), name)
