"""The three ways in: Python, the magics and the command."""

import contextlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np

import diel_ipy as dl
from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import SCRIPTS
from benchmarks.timing import once

CELL = "def main(diel): return diel.member"
LOAD = """
import time
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
began = time.perf_counter()
shell.run_line_magic("load_ext", "diel_ipy")
print(time.perf_counter() - began)
"""


def diel(*words):
    subprocess.run([SCRIPTS / "diel", *words], check=True, capture_output=True)


@contextlib.contextmanager
def notebook(cluster):
    """Yield a function that runs a cell on `cluster`, and the notebook's names."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "diel_ipy")
    shell.diel_notebook.replace_cluster(cluster)

    def cell(text):
        with contextlib.redirect_stdout(io.StringIO()):
            shell.run_cell(text).raise_error()

    try:
        yield cell, shell.user_ns
    finally:
        shell.user_ns.clear()
        shell.restore_sys_module_state()
        InteractiveShell.clear_instance()


def commands(bench):
    """%load_ext, diel --help and diel plan."""
    rounds = range(bench.repeats(3))
    loads = [subprocess.check_output([sys.executable, "-c", LOAD]) for _ in rounds]
    bench.record("`%load_ext diel_ipy`", loads)
    bench.time("`diel --help`", lambda: diel("--help"))
    one_module(CELL).save("small")
    bench.time("`diel plan`", lambda: diel("plan", "small"))


def ways(bench):
    """One member and many, through Python, the magics and the command."""
    for members in (1, bench.size(10_000, 10)):
        flow, what = one_module(CELL, members=members), f"An ensemble of {members:,}"
        bench.run(one_module(CELL))
        bench.time(f"{what}, from Python", lambda: bench.run(flow))  # noqa: B023
        with notebook(bench.cluster()) as (cell, _):
            cell(f"%%diel module m\n{CELL}")
            cell(f"%diel group g m --members {members}")
            bench.time(f"{what}, by `%diel run`", lambda: cell("%diel run --quiet"))
        flow.save(folder := f"members-{members}")
        command = ("run", folder, "--workers", "2", "--json")
        bench.time(f"{what}, by `diel run`, start included", lambda: diel(*command), 1)  # noqa: B023


def values(bench):
    """A result, a setting and a notebook's value of 1 GB."""
    length = bench.size(125_000_000, 125_000)
    size, array = f"{length * 8 / 1e6:,.0f} MB", np.ones(length)

    def result():
        assert bench.run(one_module(lambda diel: np.ones(length))).results["m"][0].sum() == length

    def setting():
        flow = one_module(lambda diel, array: array.sum(), 2, settings={"array": array})
        assert bench.run(flow).results["m"] == [length] * 2

    bench.cluster()
    bench.time(f"For scale, one copy of {size}", array.copy, 1)
    bench.time(f"A result of {size}", result, 1)
    bench.time(f"A setting of {size}, to 2 ranks", setting, 1)
    with notebook(bench.cluster()) as (cell, names):
        names["array"] = array
        cell(f"%%diel module m --size 2\nassert array.sum() == {length}")
        bench.time(
            f"A notebook's value of {size}, to 2 ranks", lambda: cell("%diel run --quiet"), 1
        )


def _write_cfg(count):
    modules = (
        f'{{ function = "work"; library = "work.py"; name = "m{n}"; }}' for n in range(count)
    )
    Path("work.py").write_text("def work(diel): return 1\n")
    Path("many.cfg").write_text("modules = (\n" + ",\n".join(modules) + "\n);\n")


def cfg(bench):
    """A .cfg file of 10,000 modules."""
    count = bench.size(10_000, 20)

    def load(modules):
        _write_cfg(modules)
        return once(lambda: dl.Workflow.load("many.cfg"))[0]

    bench.growth("modules loaded from a .cfg file", load, count)
    _write_cfg(count)
    flow = dl.Workflow.load("many.cfg")
    bench.time("Plan them", flow.plan, 1)
    bench.time("`diel plan` of them", lambda: diel("plan", "many.cfg"), 1)
    bench.cluster()
    assert len(bench.time("Run them", lambda: bench.run(flow), 1).results) == count
    bench.time("Save them", lambda: flow.save("saved"), 1)
