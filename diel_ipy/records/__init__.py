"""`Run`, which mirrors the executive's events, and the stored formats."""

from diel_ipy.records.launches import MISSING
from diel_ipy.records.run import Run
from diel_ipy.records.storable import load_run

__all__ = ["MISSING", "Run", "load_run"]
