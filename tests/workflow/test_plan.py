from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

import diel_ipy as dl


def modules(**sizes):
    flow = dl.Workflow()
    for name, size in sizes.items():
        flow.module(name, source="", size=size)
    return flow


@given(st.lists(st.tuples(st.integers(1, 5), st.sets(st.integers(0, 6))), min_size=1, max_size=7))
def test_workers_is_the_most_that_can_ever_run_at_once(groups):
    flow = modules(**{f"m{n}": size for n, (size, _) in enumerate(groups)})
    before = []
    for n, (_, after) in enumerate(groups):
        direct = {a for a in after if a < n}
        before.append(direct.union(*(before[a] for a in direct)))
        flow.group(f"g{n}", [f"m{n}"], after=[f"g{a}" for a in direct])
    everyone = range(len(groups))
    subsets = (subset for k in everyone for subset in combinations(everyone, k + 1))
    free = (s for s in subsets if not any(a in before[b] for a, b in combinations(s, 2)))
    assert flow.plan().workers == max(sum(groups[n][0] for n in subset) for subset in free)


def test_a_group_holds_as_many_workers_as_its_largest_module():
    flow = modules(a=1, b=3, c=2)
    flow.group("g", ["a", "b"], members=2)
    assert (flow.plan().workers, flow.plan().least_workers) == (8, 3)


def test_naming_one_group_brings_what_it_follows_and_what_it_talks_to():
    flow = modules(setup=1, fluid=1, solid=1, other=1, later=1)
    flow.group("flow", ["fluid"], after=["setup"])
    flow.group("end", ["later"], after=["flow"])
    flow.boundary("wall", length=4, between=("fluid", "solid"))
    assert sorted(flow.plan(["solid"]).modules) == ["fluid", "setup", "solid"]


def test_a_cycle_is_named():
    flow = modules(a=1, b=1)
    flow.group("x", ["a"], after=["y"])
    flow.group("y", ["b"], after=["x"])
    with pytest.raises(dl.WorkflowError, match=r"cycle: (x -> y -> x|y -> x -> y)"):
        flow.plan()


def test_groups_that_must_start_together_cannot_also_be_in_order():
    flow = modules(a=1, b=1, hub=1)
    flow.group("second", ["b"], after=["a"])
    flow.boundary("one", length=2, between=("a", "hub"))
    flow.boundary("two", length=2, between=("b", "hub"))
    with pytest.raises(dl.WorkflowError, match="must start together"):
        flow.plan()


def test_a_boundary_needs_equal_member_counts():
    flow = modules(a=1, b=1)
    flow.group("many", ["a"], members=3)
    flow.boundary("wall", length=2, between=("a", "b"))
    with pytest.raises(dl.WorkflowError, match="3 and 1 members"):
        flow.plan()


def test_shrinking_a_module_under_a_boundary_is_found_before_the_run():
    flow = modules(a=2, b=1)
    flow.boundary("strip", length=4, points={"a[1]": (0, 4), "b": (0, 4)})
    flow.module("a", source="", size=1)
    with pytest.raises(dl.WorkflowError, match=r"a\[1\], but 'a' has only 1 rank"):
        flow.plan()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda f: f.module("plate", source="", size=0), "size of module 'plate' must be"),
        (lambda f: f.module("plate", source="", size=2.5), "whole number"),
        (lambda f: f.module("plate", source="", size=True), "whole number"),
        (lambda f: f.module("plate"), "exactly one of"),
        (lambda f: f.module("a b", source=""), "cannot be the name"),
        (lambda f: f.module("plate", source="x = 1\ndef (:"), "line 2: .* syntax error"),
        (lambda f: f.module("plate", lambda: 1), "must take `diel`"),
        (lambda f: f.module("plate", "text"), "must take `diel`"),
        (lambda f: f.module("plate", lambda diel, size=1: 1, settings={"sise": 2}), "mean 'size'"),
        (lambda f: f.module("plate", command=""), "is empty"),
        (lambda f: f.module("plate", command="echo 'a"), "cannot be read"),
        (lambda f: f.group("g", ["plat"]), "Did you mean 'plate'"),
        (lambda f: f.group("g", []), "at least one module"),
        (lambda f: f.group("g", ["plate"], iterations=0), "iterations"),
        (lambda f: f.group("g", ["plate"], sweep={"n": []}), "has no values"),
        (lambda f: f.group("g", ["plate"], sweep={"n": [1, 2]}, members=3), "2 combinations"),
        (lambda f: f.boundary("b", chain="plat"), "Did you mean 'plate'"),
        (lambda f: f.boundary("b", between=("plate", "rod")), "needs a length"),
        (lambda f: f.boundary("b", length=9, points={"rod": (5, 10)}), "outside"),
        (lambda f: f.boundary("b", length=9, points={"rod": (-1, 3)}), "outside"),
        (lambda f: f.boundary("b", length=9, points={"rod": (3, 3)}), "empty"),
        (lambda f: f.boundary("b", length=9, points={"rod[2]": (0, 3)}), "only 1 rank"),
        (lambda f: f.boundary("b", chain="plate", dtype="flaot32"), "Did you mean 'float32'"),
        (lambda f: f.boundary("b", length=2, between=("plate", "rod"), periodic=True), "chain"),
        (
            lambda f: f.boundary(
                "b", length=9, points={"rod": (0, 3), "plate": (3, 9)}, movement=[("rod", "plate")]
            ),
            "share no points",
        ),
        (lambda f: f.remove("rod", "plat"), "Did you mean 'plate'"),
    ],
)
def test_a_wrong_declaration_is_explained_and_changes_nothing(declare, message):
    flow = modules(plate=2, rod=1)
    flow.group("g", ["rod"])
    flow.boundary("b", chain="plate")
    before = dict(flow.modules), dict(flow.groups), dict(flow.boundaries)
    with pytest.raises(dl.WorkflowError, match=message):
        declare(flow)
    assert (flow.modules, flow.groups, flow.boundaries) == before
