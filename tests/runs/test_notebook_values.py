"""What a module takes from the notebook behaves as it would in an ordinary cell."""

import pytest
from support import one_module

import diel_ipy as dl


def result(shell, before, expression, cell="", size=1):
    shell.cell(before)
    run = shell.cell(f"%%diel run --size {size}\n{cell}\ndef main(diel): return {expression}")
    return run.results["cell"]


def test_a_notebooks_functions_share_the_cells_globals(shell):
    before = "total, rank = 0, 0\ndef add(n):\n    global total\n    total += n + rank"
    assert result(shell, before, "total", "rank = diel.rank\nadd(5)", size=2) == [5, 6]
    assert shell.user_ns["total"] == 0


@pytest.mark.parametrize(
    ("before", "expression", "expected"),
    [
        (
            "import functools\nclass A:\n    @functools.cached_property\n    def n(self): return 3",
            "A().n",
            3,
        ),
        (
            "import functools\n@functools.singledispatch\ndef f(x): return 'any'\n"
            "@f.register\ndef _(x: list): return [f(y) for y in x]",
            "f([1])",
            ["any"],
        ),
        (
            "import enum\nclass P(enum.Enum):\n    E = 5, 6\n"
            "    def __init__(self, m, r): self.m = m",
            "P.E.m",
            5,
        ),
        ("import pickle\nclass A: n = 1\na = A()", "pickle.loads(pickle.dumps(a)).n", 1),
    ],
)
def test_values_that_pickle_alone_would_spoil(shell, before, expression, expected):
    assert result(shell, before, expression) == [expected]


def test_functions_of_the_shared_generators_differ_on_each_rank(shell):
    before = "from random import random\nfrom numpy.random import rand"
    pairs = result(shell, before, "random(), rand()", size=3)
    assert len({number for pair in pairs for number in pair}) == 6


@pytest.mark.parametrize(
    ("value", "name"),
    [("{'rng': new()}", r"x\['rng'\]"), ("new().random", "'x'"), ("Sim()", r"x\.rng")],
)
def test_a_generator_inside_another_value_is_refused(shell, value, name):
    shell.cell("from numpy.random import default_rng as new")
    shell.cell("class Sim:\n    def __init__(self): self.rng = new()")
    with pytest.raises(dl.WorkflowError, match=name):
        result(shell, f"x = {value}", "x", size=2)


def test_a_generator_for_each_rank_is_fine(shell):
    before = "import numpy as np\nx = np.random.default_rng(0).spawn(2)"
    assert len(set(result(shell, before, "x[diel.rank].random()", size=2))) == 2


def test_a_returned_instance_keeps_what_its_own_launch_gave_its_class(cluster):
    flow = one_module(
        """
        me = diel.rank
        class Model:
            rate = diel.settings["rate"]
            def who(self): return me
        def main(diel, rate): return Model()
        """,
        2,
    )
    flow.group("g", ["m"], sweep={"rate": [1, 2]})
    models = cluster.run(flow).results["m"]
    assert [(model.rate, model.who()) for model in models] == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_two_modules_that_define_the_same_class_share_it(cluster):
    task = "import dataclasses\n@dataclasses.dataclass\nclass Task:\n    n: int\n"
    flow = one_module(task + "diel.tuples.put(Task(1))")
    flow.module("n", source=task + "def main(diel): return diel.tuples.take(Task)[0] == Task(1)")
    assert cluster.run(flow).results["n"] == [True]


def test_a_decorated_main_is_called(ranks):
    code = "def twice(f): return lambda *a: 2 * f(*a)\n@twice\ndef main(diel): return 4"
    assert ranks(code) == [8]


@pytest.mark.parametrize(
    ("code", "message"),
    [("def main(n, diel): pass", "must be the first"), ("print(n)", "a setting is not a variable")],
)
def test_a_setting_that_would_be_silently_unused_is_refused(code, message):
    with pytest.raises(dl.WorkflowError, match=message):
        one_module(code, settings={"n": 1})


def test_one_result_that_cannot_be_unpickled_leaves_the_others(cluster):
    flow = one_module(
        "class Odd:\n def __reduce__(self): return int, ('x',)\nmain = lambda diel: Odd()"
    )
    flow.module("fine", lambda diel: 1)
    with pytest.warns(UserWarning, match="result of m cannot be unpickled"):
        results = cluster.run(flow).results
    assert results["fine"] == [1] and isinstance(results["m"][0], dl.DielError)
