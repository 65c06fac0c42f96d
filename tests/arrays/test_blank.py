import operator
import pickle

import numpy as np
import pytest

from diel_ipy.engine.arrays.blank import Blank


def blank():
    filled = []
    return Blank(np.zeros((2, 3)), lambda: not filled, lambda: filled.append(True))


@pytest.mark.parametrize(
    "use",
    [
        *(np.asarray, np.sum, pickle.dumps, list, lambda a: a[0], lambda a: a.max()),
        *(lambda a: 1 + a, lambda a: operator.iadd(a, 1), lambda a: np.concatenate([a, a])),
        lambda a: operator.setitem(a, slice(1), 0),
        lambda a: np.copyto(a, 1, where=False),
    ],
)
def test_values_that_were_lost_cannot_be_used(use):
    with pytest.raises(RuntimeError, match="lost its values"):
        use(blank())


@pytest.mark.parametrize(
    "write",
    [
        lambda a: operator.setitem(a, ..., 1),
        lambda a: operator.setitem(a, (slice(None), slice(None)), np.ones_like(a)),
        lambda a: a.fill(1),
        lambda a: np.copyto(a, np.ones(a.shape)),
        lambda a: np.add(np.zeros(3), 1, out=a),
    ],
)
def test_writing_all_of_it_makes_it_an_array_again(write):
    write(array := blank())
    assert np.concatenate([array, array + 1]).sum() == 18
