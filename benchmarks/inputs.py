"""The values that both sides start from, and the numbers by which their answers are compared."""

import numpy as np


def values(length, rank=0):
    return np.arange(length, dtype=float) % 1000 + rank + 1


def rows(length, rank):
    """Return two rows of a rank's own, between two ghost rows."""
    return np.array([0, 1, 2, 0])[:, None] * values(length, rank)


def block(rows, columns):
    """Return part of a matrix in which each entry tells its own place."""
    return np.add.outer(np.asarray(rows) * 1e4, np.asarray(columns, float))


def digest(array):
    """Return two numbers that change if a value is wrong or in the wrong place."""
    flat = np.ravel(array)
    return [float(flat.sum()), float(flat @ (np.arange(flat.size) % 997.0))]
