import datetime
import functools
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from support import one_module

import diel_ipy as dl

VALUES = {
    "whole": 2**40,
    "huge": 2**70,
    "real": 1e-7,
    "flag": True,
    "text": 'é"\\\n',
    "none": None,
    "pair": (1, "a"),
    "nested": [[1], {"a": 2j + 1}],
    "_odd key": b"\0",
    "inf": float("inf"),
    "path": Path("a/b"),
    "scalar": np.float32(0.1),
    "few": np.eye(2),
    "many": np.arange(999),
    "date": datetime.date(2020, 1, 2),
    "span": range(3),
    "long": list(range(999)),
}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def everything():
    flow = dl.Workflow(gpus=0)
    flow.module("a", source="x = diel.settings", size=3, outputs=["out"], threads=2, gpus=1)
    flow.module("A", source="pass\n", size=2, inputs=["out"], args=[1, (2,)], splitdir="s")
    flow.module(
        *["MODULE-0"],
        command="awk '{{print}}' {x}",
        settings={"x": 1},
        stdin="in-{member}",
        splitdir="d",
        parallel=True,
        template="t",
    )
    flow.module("ielTupleServer", source="pass")
    flow.group("1st", ["a"], iterations=2, sweep={"x": [1, None], "_y": np.linspace(0, 1, 30)})
    flow.group("true", ["A", "MODULE-0"], members=60, after=["1st"])
    flow.group("wide", ["ielTupleServer"], sweep={"x": range(999)})
    flow.boundary("ring", chain="a", periodic=True, dtype="int32")
    flow.boundary("wall", length=9, between=("a", "A"), record="wall.h5")
    points = {"a[0]": (0, 6), "a[2]": (1, 2), "A": (4, 9)}
    flow.boundary("strip", length=9, points=points, movement=[("a[0]", "A")])
    return flow


def test_every_declaration_survives():
    flow = everything()
    loaded = dl.Workflow.load(flow.save("saved"))
    assert loaded == flow
    assert (loaded.modules, loaded.groups) == (flow.modules, flow.groups)
    assert (loaded.boundaries, loaded.gpus) == (flow.boundaries, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda flow: flow.module("ielTupleServer", source="pass # other"),
        lambda flow: flow.module("ielTupleServer", source="pass", size=2),
        lambda flow: flow.module("ielTupleServer", source="pass", args=[np.zeros(99)]),
        lambda flow: flow.group("true", ["A", "MODULE-0"], members=60),
        lambda flow: flow.boundary("ring", chain="a", dtype="int32"),
    ],
)
def test_any_change_makes_a_workflow_unequal(change):
    change(flow := everything())
    assert flow != everything()


def test_settings_of_any_type_arrive_and_loading_unpickles_none(cluster, monkeypatch):
    flow = one_module("def main(diel, **given): return given", settings=VALUES)
    flow.save("saved")
    with monkeypatch.context() as patch:
        patch.delattr(pickle, "loads")
        loaded = dl.Workflow.load("saved")
    assert loaded == flow
    (arrived,) = cluster.run(loaded).results["m"]
    assert {k: repr(v) for k, v in arrived.items()} == {k: repr(v) for k, v in VALUES.items()}


NOTEBOOK = [
    """
import dataclasses, enum, functools, typing, xml.dom.minidom
import numpy as np
from math import sqrt as root
N, grid, few = 3, np.arange(1000.0), np.array([1, 2])
""",
    """
class Scheme(enum.Enum):
    FAST = 1
    SLOW = 2

@dataclasses.dataclass
class Config:
    n: int = N
    tags: list = dataclasses.field(default_factory=list)

class Base:
    scale = N
    def child(self) -> "Child":
        return Child()

class Child(Base):
    def total(self, extra=N):
        return super().child().scale + extra + self.late

def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * function(*arguments)
    return wrapper

@doubled
def fibonacci(n):
    # by recursion
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def adder(k):
    def add(x):
        return x + k
    return add

def euler(x: Config = None):
    return sum(few) * N

one, two, methods = adder(1), adder(2), {"e": euler, "l": lambda: -N, "m": lambda: +N}
Child.late, config, N = 100, Config(tags=["a"]), 4
""",
    """%%diel module cell --size 2 --set scheme=$Scheme.SLOW
import numpy as np
N, sum, k = N + 10, max, None

def main(diel, scheme, method):
    return [
        *(N, scheme is Scheme.SLOW, method.__name__, root(grid.sum()), fibonacci(9), one(0), two(0)),
        *([f() for f in methods.values()], Base().child().total(), Config().n, config.tags),
        *(isinstance(config, Config), xml.dom.minidom.parseString("<a/>").firstChild.tagName),
    ]
""",  # noqa: E501
    """
def work(diel, n=N, *, table=grid):
    return euler() + n + table[-1]
%diel module function --function work
%diel group study cell --sweep method=$euler,$two
""",
]


def test_saved_modules_hold_what_they_took_and_give_the_notebooks_results(shell, cluster):
    for cell in NOTEBOOK:
        shell.cell(cell)
    expected = shell.cell("%diel run --quiet").results
    assert expected["cell"][0][7] == [2 * 14, -14, 14]  # the notebook's functions see the cell's
    shell.cell("%diel save first")
    loaded = dl.Workflow.load("first")
    assert loaded == shell.diel_notebook.flow
    text = Path("first/cell.py").read_text()
    for line in ("import numpy as np", "    # by recursion", "class Scheme(enum.Enum):", "k_2 = 1"):
        assert line in text.splitlines()
    assert sorted(path.name.split("-")[0] for path in Path("first/data").iterdir()) == [
        *("config", "grid"),
    ]
    loaded.save("second")
    os.rename("first", "gone")
    assert cluster.run(dl.Workflow.load("second")).results == expected
    shell.cell("grid = grid + 1")
    assert dl.Workflow.load("second") != shell.diel_notebook.flow


def scaled(diel, n, factor=2):
    return n * factor


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return "logged", function(*arguments, **keywords)

    return wrapper


class Callable:
    def __call__(self, diel, n):
        return -n


def counter():
    count = 5

    def step(diel, n):
        nonlocal count
        count += n
        return count

    return step


@pytest.mark.parametrize(
    "function",
    [
        *(scaled, logged(scaled), functools.partial(scaled, factor=7), Callable(), counter()),
        *(lambda diel, n: n + 1, eval("lambda diel, n: n + 2")),
    ],
)
def test_any_callable_is_saved_and_takes_the_same_settings(function, cluster):
    flow = one_module(function, settings={"n": 3})
    loaded = dl.Workflow.load(flow.save("saved"))
    assert loaded == flow
    assert cluster.run(loaded).results == cluster.run(flow).results
    with pytest.raises(dl.WorkflowError, match="takes a setting 'other'"):
        cluster.run(loaded, settings={"other": 1})


def test_saving_again_renews_and_removes_only_what_was_saved():
    flow = one_module("pass", args=[np.zeros(99)])
    flow.module("old", source="pass")
    flow.save("saved")
    Path("saved/notes.txt").write_text("mine")
    one_module("x = 1").save("saved")
    assert {path.name for path in files("saved")} == {
        *("workflow.cfg", "m.py", "notes.txt", ".diel-saved.json")
    }
    assert Path("saved/m.py").read_text() == "x = 1"


@pytest.mark.parametrize("saved_before", [True, False])
def test_a_file_that_the_user_made_or_edited_stops_the_save(write, saved_before):
    if saved_before:
        one_module("pass").save("saved")
    write("mine = 1", "saved/m.py")
    one_module("mine = 1").save("saved")  # it is what would be written, and stays the user's
    before = files("saved")
    with pytest.raises(dl.WorkflowError, match=r"would overwrite m\.py"):
        one_module("x = 1", size=2).save("saved")
    assert files("saved") == before


def test_an_edited_file_outlives_its_module(write):
    one_module("pass").save("saved")
    edited = write("mine = 1", "saved/m.py")
    (flow := dl.Workflow()).module("other", command="true")
    flow.save("saved")
    assert edited.read_text() == "mine = 1"


@pytest.mark.parametrize("moves", range(6))
def test_a_save_that_fails_midway_loses_nothing(monkeypatch, moves):
    one_module("pass").save("saved")
    before, replace, calls = files("saved"), Path.replace, iter(range(99))

    def failing(source, target):
        if next(calls) == moves:
            raise OSError(28, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(dl.WorkflowError, match=r"nothing was saved.*No space"):
        one_module("x = 1", size=2).save("saved")
    assert files("saved") == before


def test_a_value_that_cannot_be_saved_is_named():
    flow = dl.Workflow(namespace={"lock": threading.Lock()})
    flow.module("m", source="print(lock)")
    with pytest.raises(dl.WorkflowError, match="module 'm' uses 'lock'"):
        flow.save("saved")
    assert not Path("saved").exists()


SCALE = "def scale(k): return lambda f: functools.wraps(f)(lambda x: k * f(x))\n"
HOLDER = "class W:\n    def __init__(self, r): self.r = r\n"


@pytest.mark.parametrize(
    ("before", "expression", "expected"),
    [
        ("from numpy.random import rand", "len(set(diel.comm.allgather(rand())))", 2),
        ("from random import gauss", "len(set(diel.comm.allgather(gauss())))", 2),
        ("u = np.zeros(3); st = {'u': u}", "u.fill(1) or st['u'].sum()", 3),
        ("u = [0]; st = {'u': u}", "st['u'].append(1) or u", [0, 1]),
        ("rows = [[0]] * 2", "rows[0].append(1) or rows[1]", [0, 1]),
        (HOLDER + "p = {'a': 1}; w = W(p)", "p.update(a=5) or w.r", {"a": 5}),
        (HOLDER + "r = {1}; a, b = W(r), W(r)", "a.r.add(2) or b.r", {1, 2}),
        (SCALE + "k = 2\n@scale(k)\ndef g(x): return x\nk = 10", "g(1)", 2),
        (
            "dt = 1\n@dc.dataclass\nclass P:\n    dt: int = dc.field(default=dt)\ndt = 5",
            "P().dt",
            1,
        ),
        ("v = 1\nclass E(enum.Enum):\n    A = v\nv = 2", "E.A.value", 1),
        ("class D:\n    def f(self): return 1\ndef f(self): return 2\nD.f = f", "D().f()", 2),
        ("class T:\n    x, y = 1, 2\nT.y = 50", "T.y", 50),
        (
            "@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef _(x: int): return 1",
            "f(1)",
            1,
        ),
        ("a = np.asfortranarray([[1, 2], [3, 4]])", "a.ravel('K').tolist()", [1, 3, 2, 4]),
        ("pass", "list(diel.settings)", ["z", "a"]),
    ],
)
def test_a_saved_module_behaves_as_in_the_notebook(shell, cluster, before, expression, expected):
    shell.cell(f"import dataclasses as dc, enum, functools, numpy as np\n{before}")
    shell.cell(
        f"%%diel module m --size 2 --set z=1 --set a=2\ndef main(diel, **_): return {expression}"
    )
    shell.cell("%diel save saved")
    assert shell.cell("%diel run").results["m"] == [expected] * 2
    assert cluster.run(dl.Workflow.load("saved")).results["m"] == [expected] * 2


def test_variables_that_hold_each_other_are_refused_rather_than_copied(shell):
    shell.cell(HOLDER + "a = W(None); b = W(a); a.r = b")
    shell.cell("%%diel module m\nprint(a, b)")
    with pytest.raises(dl.WorkflowError, match="hold each other"):
        shell.cell("%diel save saved")
