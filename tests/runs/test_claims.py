"""The ranks' claims about a collective, judged without MPI's help."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import one_module


def judged(cluster, name, arguments):
    """Return whether the marks add up, on which all ranks must agree, and the complaint."""

    def code(diel):  # on a worker, since the import starts MPI
        from diel_ipy.transport.claims import CLAIMS, misfit

        size = len(arguments)
        ranks = [SimpleNamespace(rank=rank, size=size) for rank in range(size)]
        claims = [CLAIMS[name](raw, name, *own) for raw, own in zip(ranks, arguments, strict=True)]
        (adds_up,) = {claim.adds_up(sum(c.mark for c in claims), size) for claim in claims}
        return adds_up, misfit(name, claims)

    return cluster.run(one_module(code)).results["m"][0]


@st.composite
def counts_and_room(draw):
    size = draw(st.integers(1, 5))
    cells = st.lists(st.integers(0, 3), min_size=size * size, max_size=size * size)
    counts = np.reshape(draw(cells), (size, size))
    room = counts.copy()
    for _ in range(draw(st.integers(0, 4))):
        room.flat[draw(st.integers(0, size * size - 1))] = draw(st.integers(0, 3))
    return counts, room


@given(counts_and_room())
def test_uneven_marks_add_up_only_on_a_match_and_only_an_excess_is_refused(cluster, sizes):
    counts, room = sizes
    memory = np.zeros(20)
    arguments = [([memory, counts[r]], [memory, room[:, r]]) for r in range(len(counts))]
    adds_up, complaint = judged(cluster, "Alltoallv", arguments)
    assert adds_up == (counts == room).all()
    assert bool(complaint) == (counts > room).any()


@given(st.lists(st.integers(1, 2), min_size=1, max_size=5), st.integers(1, 2), st.booleans())
def test_parts_of_one_size_must_match_exactly(cluster, parts, each, gathers):
    whole = np.zeros(each * len(parts))
    arguments = [
        (np.zeros(n), None if r else whole)[:: 1 if gathers else -1] for r, n in enumerate(parts)
    ]
    adds_up, complaint = judged(cluster, "Gather" if gathers else "Scatter", arguments)
    assert adds_up == (not complaint) == (set(parts) == {each})


def test_counts_of_a_tensor_whose_items_have_no_known_size_are_not_held_against_it(cluster):
    class Tensor:
        def __init__(self, size):
            self.array = np.zeros(size)

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    arguments = [(Tensor(2), [Tensor(4), [2, 2]])] * 2
    assert judged(cluster, "Allgatherv", arguments)[1] == ""
