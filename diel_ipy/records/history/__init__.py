"""The job database: every run of one user, with its rings, in SQLite."""

from diel_ipy.records.history.past import History, PastRun, history
from diel_ipy.records.history.scribe import enrol

__all__ = ["History", "PastRun", "enrol", "history"]
