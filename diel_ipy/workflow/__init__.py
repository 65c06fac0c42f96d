"""Declarations, their checks, the plan, and `.cfg` files."""

from diel_ipy.workflow.declarations import Boundary, Group, Module
from diel_ipy.workflow.plan import Plan
from diel_ipy.workflow.who import Who
from diel_ipy.workflow.workflow import Workflow

__all__ = ["Boundary", "Group", "Module", "Plan", "Who", "Workflow"]
