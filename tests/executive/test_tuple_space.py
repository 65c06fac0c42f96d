"""The tuple server, against a plain list."""

import collections.abc
import enum
import numbers

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diel_ipy.executive import matching
from diel_ipy.executive.messages import Fetch
from diel_ipy.executive.tuple_space import TupleSpace
from diel_ipy.serialise import Serialiser

WORKER = ("local", 0)
SERIALISER = Serialiser()
values = st.sampled_from([0, 1, 1.0, 2.5, True, "a", b"a", None, (1, "a")])
tuples = st.lists(values | st.just([1]), min_size=1, max_size=2).map(tuple)
patterns = st.lists(values | st.sampled_from([..., ..., int, str, list]), min_size=1, max_size=2)
operations = st.tuples(st.just("put"), tuples) | st.tuples(
    st.sampled_from(["take", "read", "take_all", "read_all"]), patterns.map(tuple)
)


def matches(pattern, fields):
    return len(pattern) == len(fields) and all(
        want is ... or (isinstance(got, want) if isinstance(want, type) else want == got)
        for want, got in zip(pattern, fields, strict=True)
    )


def fetch(space, call, pattern, ticket=0):
    request = Fetch(1, ticket, *matching.pattern(pattern), "take" in call, "all" in call)
    return space.fetch(WORKER, request)


def text(packed):
    return repr([SERIALISER.unpack(one) for one in packed])


@settings(max_examples=300)
@given(st.lists(operations, max_size=40))
def test_it_behaves_like_a_list_that_serves_waiters_first_come_first_served(script):
    space, stored, waiting = TupleSpace(), [], []
    for ticket, (call, fields) in enumerate(script):
        if call == "put":
            served = []
            for waiter in [waiter for waiter in waiting if matches(waiter[2], fields)]:
                served.append((waiter[0], repr([fields])))
                waiting.remove(waiter)
                if waiter[1] == "take":
                    break
            else:
                stored.append(fields)
            answers = space.put(matching.stored_tuple(fields, SERIALISER), "m")
            assert [(reply.ticket, text(reply.found)) for _, reply in answers] == served
            continue
        found = [n for n, one in enumerate(stored) if matches(fields, one)]
        found = found if "all" in call else found[:1]
        reply = fetch(space, call, fields, ticket)
        if found or "all" in call:
            assert text(reply.found) == repr([stored[n] for n in found])
            stored = [one for n, one in enumerate(stored) if "read" in call or n not in found]
        else:
            assert reply is None
            waiting.append((ticket, call, fields))
    assert text(space.contents()) == repr(stored)


class Colour(enum.IntEnum):
    RED = 1


@pytest.mark.parametrize(
    ("field", "wanted", "found"),
    [
        (np.int32(3), 3, True),
        (3, np.float32(3), True),
        (np.int64(3), int, True),
        (np.float32(1.5), float, True),
        (np.bool_(True), True, True),
        (np.str_("a"), "a", True),
        (Colour.RED, 1, True),
        (np.arange(3), np.ndarray, True),
        (np.arange(1), 0, False),
        (2, numbers.Real, True),
        ([1], collections.abc.Sequence, True),
        (2, float, False),
        ("x" * 5000, "x" * 5000, True),
        ("x" * 5000, "x" * 4999 + "y", False),
        ("x" * 5000, b"x" * 5000, False),
        ([1], ("<list>", b""), False),
        (float("nan"), float, True),
    ],
)
def test_how_a_field_matches(field, wanted, found):
    space = TupleSpace()
    space.put(matching.stored_tuple((field,), SERIALISER), "m")
    assert len(fetch(space, "take_all", (wanted,)).found) == found
    assert (space.size == 0) == found


@pytest.mark.parametrize("value", [[1], {"a": 1}, np.arange(2), (1, [2]), object()])
def test_a_pattern_refuses_other_values(value):
    with pytest.raises(TypeError, match="a pattern cannot hold"):
        matching.pattern(("task", value))
