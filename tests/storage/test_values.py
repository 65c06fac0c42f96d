"""Values come back from HDF5 as they went in."""

import io
from collections import OrderedDict
from fractions import Fraction

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import diel_ipy as dl
from diel_ipy.records.hdf5.columns import write_column, write_value
from diel_ipy.records.hdf5.pickled import Pickled
from diel_ipy.records.hdf5.values import read_column, read_value
from diel_ipy.serialise import Serialiser

texts = st.text(st.characters(), max_size=5) | st.sampled_from(["a", "b", "\0", "\udc80", "a/b"])
dtypes = st.one_of(
    npst.scalar_dtypes(),
    npst.byte_string_dtypes(max_len=4),
    npst.unicode_string_dtypes(endianness="=", max_len=4),
    npst.array_dtypes(allow_subarrays=True, max_size=3).filter(
        lambda dtype: all(name.isprintable() for name in dtype.names) and _untitled(dtype)
    ),
)
hashables = st.one_of(st.none(), st.booleans(), st.integers(), texts, st.binary(max_size=4))
leaves = st.one_of(
    hashables,
    st.just(dl.MISSING),
    st.floats(),
    st.complex_numbers(),
    st.integers(-(2**200), 2**200),
    npst.scalar_dtypes().flatmap(lambda dtype: npst.arrays(dtype, ())).map(lambda one: one[()]),
    npst.arrays(dtypes, npst.array_shapes(min_dims=0, min_side=0, max_side=3)),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(hashables | st.tuples(hashables), inner, max_size=3),
        st.fixed_dictionaries({"b": inner, "a": inner}),
        st.sets(hashables, max_size=3),
        st.frozensets(hashables, max_size=3),
    ),
    max_leaves=8,
)

UNUSUAL = {
    "big int": -(7**9000),
    "range": range(3, 10**30, 7),
    "bytearray": bytearray(b"\0a"),
    "numpy text": [np.str_("é"), np.bytes_(b"a\0b"), np.str_("")],
    "long double": np.arange(3, dtype=np.longdouble) / 3,
    "long complex": np.arange(3, dtype=np.clongdouble) / 3j,
    "swapped text": np.array(["é", "\U0001f600\udc80"], ">U2"),
    "void": np.frombuffer(b"abcdef", "V3"),
    "like a complex": np.ones(2, [("r", "f8"), ("i", "f8")]),
    "aligned": np.ones(2, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    "nested": np.array([(("é", "2020-01-01"),)], [("in", [("s", "U2"), ("t", "M8[D]")])]),
    "struct scalar": np.ones(2, [("a", "i2"), ("b", "U1")])[0],
    "objects": np.array([[1, None], ["a", {"b": 2}]], object),
    "strings": np.array([["é", "long" * 20]], np.dtypes.StringDType()),
    "strided": np.arange(24).reshape(2, 3, 4).T[::2],
    "not a time": np.datetime64("NaT", "s"),
    "many keys": {f"key {n}": n for n in range(5000)},
}


def _untitled(dtype):
    return all(len(field) == 2 for field in dtype.fields.values())


def stored(value, write=write_value):
    file = h5py.File(io.BytesIO(), "w")
    write(file, "it", value, Serialiser())
    return file["it"]


@settings(max_examples=150)
@given(st.lists(values, max_size=4))
def test_plain_values_come_back_the_same_without_unpickling(check_same, column):
    check_same(read_column(stored(column, write_column), None), column)
    for value in column[:1]:
        check_same(read_value(stored(value), None), value)


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_values_come_back_the_same_without_unpickling(check_same, name):
    value = UNUSUAL[name]
    check_same(read_value(stored(value), None), value)
    check_same(read_column(stored([value, 1, value], write_column), None), [value, 1, value])


def test_alike_values_share_their_datasets():
    rows = [{"energy": n / 2, "path": np.full((n % 3, 2), n), "ok": True} for n in range(3000)]
    node, names = stored(rows, write_column), []
    node.visit(names.append)
    assert sorted(names) == ["energy", "ok", "path", "path/shapes", "path/values"]
    assert node["energy"][:3].tolist() == [0.0, 0.5, 1.0]
    assert node["path/values"][:3].tolist() == [[1, 1], [2, 2], [2, 2]]


def test_only_the_other_object_within_a_value_is_a_placeholder():
    node = stored({"n": 1, "odd": [Fraction(1, 3), OrderedDict(a=np.ones(20_000))]})
    value = read_value(node, None)
    assert value["n"] == 1
    assert "Fraction(1, 3)" in repr(value["odd"][0])
    assert "trust=True" in repr(value["odd"][0])
    with pytest.raises(AttributeError, match="trust=True"):
        _ = value["odd"][0].numerator
    third, ordered = read_value(stored(value), Serialiser())["odd"]
    assert (third, type(ordered), ordered["a"].sum()) == (Fraction(1, 3), OrderedDict, 20_000)


def test_what_contains_itself_or_nests_too_deep_is_pickled():
    loop, deep = [], []
    loop += [loop, loop]
    for _ in range(150):
        deep = [deep]
    node = stored({"loop": loop, "deep": deep, "n": 1})
    assert isinstance(read_value(node, None)["loop"], Pickled)
    back = read_value(node, Serialiser())
    assert back["loop"][1] is back["loop"]
    assert (back["deep"], back["n"]) == (deep, 1)


def test_an_object_that_cannot_be_unpickled_stays_a_placeholder_that_says_why():
    gone = Pickled("Mesh", "<Mesh>", (b"cno_such_package\nMesh\n.",))
    assert "no_such_package" in repr(read_value(stored(gone), Serialiser()))
