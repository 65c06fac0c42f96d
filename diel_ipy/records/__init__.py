"""`Run`, which mirrors the executive's events, and the stored formats."""

from diel_ipy.records.launches import MISSING
from diel_ipy.records.run import Run

__all__ = ["MISSING", "Run"]
