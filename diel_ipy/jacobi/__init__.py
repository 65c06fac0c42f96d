"""Laplace's equation on a plate, by Jacobi's method, on the workers of a cluster.

Importing this does not import numba. Only the ranks need it.
"""

from diel_ipy.jacobi.comparison import Verdict, check
from diel_ipy.jacobi.plates import PLATES, plate
from diel_ipy.jacobi.solver import Solution, Submission, solve, submit

__all__ = ["PLATES", "Solution", "Submission", "Verdict", "check", "plate", "solve", "submit"]
