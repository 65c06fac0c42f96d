"""Arrays whose every element tells its own place."""

import numpy as np
from support import by_value

by_value(__name__)


def numbered(shape, dtype="f8", turn=0):
    return ((np.arange(np.prod(shape)).reshape(shape) + turn) % 9973).astype(dtype)


def filled(diel, shape, layout="block", dtype="f8", halo=0, turn=0):
    a = diel.array(shape, layout, dtype, halo)
    a.local[...] = numbered(shape, dtype, turn)[np.ix_(*a.indices)]
    return a


def is_right(a, turn=0):
    return np.array_equal(a.local, numbered(a.shape, a.dtype, turn)[np.ix_(*a.indices)])


def backwards(shape, size, rank):
    return np.array_split(np.arange(shape[0])[::-1], size)[rank]
