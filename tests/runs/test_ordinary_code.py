"""What a notebook's earlier cells and neighbouring files provide works inside a module."""

import importlib.util
import os
import sys
import threading

import numpy as np
import psutil
import pytest
from support import missing, one_module

import diel_ipy as dl


def test_imports_constants_functions_and_classes_come_from_earlier_cells(shell):
    shell.cell(
        "import dataclasses, enum, xml.dom.minidom\n"
        "SCALE, count = 10, 5\n"
        "class Kind(enum.Enum): HOT = 1\n"
        "@dataclasses.dataclass\n"
        "class Point:\n    x: int\n    kind: Kind = Kind.HOT\n"
        "    def scaled(self): return Point(self.x * SCALE)\n"
        "def mine(): return Point(diel.rank)\n"
    )
    shell.cell(
        "%%diel module m --size 2\n"
        "count += 1\n"
        "def main(diel):\n"
        "    other = diel.comm.sendrecv(mine().scaled(), 1 - diel.rank)\n"
        "    assert type(other) is Point and other.kind is Kind.HOT\n"
        "    diel.tuples.put(other)\n"
        "    assert type(diel.tuples.take(Point)[0]) is Point\n"
        "    return other, count, xml.dom.minidom.parseString('<a/>').firstChild.tagName\n"
    )
    point, method = shell.user_ns["Point"], shell.user_ns["Point"].scaled
    shell.cell("SCALE = 100")
    assert shell.cell("%diel run").results["m"] == [(point(100), 6, "a"), (point(0), 6, "a")]
    assert point.scaled is method
    assert shell.user_ns["count"] == 5


def test_a_notebooks_cached_function_arrives_with_an_empty_cache(shell):
    shell.cell(
        "import functools\n@functools.lru_cache(50)\n"
        "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(9)"
    )
    run = shell.cell("%%diel run\ndef main(diel): return fib(40), tuple(fib.cache_info())")
    assert run.results["cell"] == [(102334155, (38, 41, 50, 41))]


def test_a_cells_own_class_travels_between_ranks_modules_and_the_notebook(cluster):
    flow = one_module(
        """
        import typing
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        class Pair(typing.NamedTuple):
            a: int
        class Box:
            def __init__(self): self.rank = comm.rank + diel.rank
        def main(diel):
            assert type(comm.bcast(Box(), root=1)) is Box
            diel.tuples.put(Box())
            return Pair(diel.rank)
        """,
        2,
    )
    flow.module("n", source="def main(diel): return {diel.tuples.take(...)[0].rank for _ in 'ab'}")
    results = cluster.run(flow).results
    assert results == {"m": [(0,), (1,)], "n": [{0, 2}]}
    assert type(results["m"][0]) is type(results["m"][1])


def test_code_from_a_file_that_workers_cannot_import_travels_by_value(ranks, tmp_path, monkeypatch):
    (tmp_path / "f.py").write_text("class Answer: n = 42\ndef main(diel): return Answer()")
    spec = importlib.util.spec_from_file_location("off_the_path", tmp_path / "f.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    assert type(ranks(module.main)[0]) is module.Answer


def test_a_cell_runs_as_main_and_only_a_main_that_takes_diel_is_called(ranks):
    assert ranks("def main(diel): return __name__") == ["__main__"]
    assert ranks("def main(argv): raise SystemExit(2)") == [None]
    assert ranks("import asyncio\nasync def main(diel): return await asyncio.sleep(0, 7)") == [7]
    pool = "import multiprocessing as mp\ndef f(n): return -n\n"
    assert ranks(pool + "def main(diel):\n with mp.Pool(1) as p: return p.map(f, [1])") == [[-1]]


def test_an_error_in_a_notebooks_function_names_its_cell_and_line(shell):
    shell.cell("def divide(n):\n    return 1 / n")
    shell.cell("%%diel module m\n\ndivide(0)")
    with pytest.raises(dl.ModuleError) as caught:
        shell.cell("%diel run")
    assert str(caught.value).splitlines()[1:] == [
        "  cell 2, line 3",
        "    divide(0)",
        "  cell 1, line 2, in divide",
        "    return 1 / n",
    ]


def test_a_value_that_cannot_be_pickled_is_named(cluster):
    namespace = {"lock": threading.Lock(), "unused": threading.Lock(), "__name__": "__main__"}
    exec("def guarded():\n    with lock: pass", namespace)
    flow = dl.Workflow(namespace=namespace)
    flow.module("m", source="guarded()")
    with pytest.raises(dl.WorkflowError, match="module 'm' uses 'lock', a lock, which cannot"):
        cluster.run(flow)
    flow.module("m", source="lock = 1\nprint(lock)")
    assert cluster.run(flow).output == "m[0] | 1\n"


def test_a_notebooks_random_generator_is_refused_where_ranks_would_share_it(cluster):
    flow = dl.Workflow(namespace={"rng": np.random.default_rng(1)})
    flow.module("m", source="rng.random()", size=2)
    with pytest.raises(dl.WorkflowError, match=r"(?s)generator 'rng'.*diel.rng"):
        cluster.run(flow)
    flow.module("m", source="rng.random()")
    assert cluster.run(flow).state == "done"
    flow.group("g", ["m"], members=2)
    with pytest.raises(dl.WorkflowError, match=r"diel\.rng"):
        cluster.run(flow)


def test_an_edited_file_beside_the_notebook_is_picked_up(ranks, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "package").mkdir()
    for value in (1, 2, 3):
        for path in (tmp_path / "physics.py", tmp_path / "package" / "inner.py"):
            path.write_text(f"G = {value}")
            os.utime(path, (1, 1))  # as if within the same second
        code = "import physics, package.inner as i\ndef main(diel): return physics.G, i.G"
        assert ranks(code, 4) == [(value, value)] * 4


def test_a_numba_function_is_compiled_again_only_when_it_or_its_constants_change(shell):
    shell.cell("import numba\nSCALE = 2\n@numba.njit\ndef offset(): return SCALE")
    shell.cell(
        "%%diel module m\n"
        "K = diel.settings.get('k', 0)\n"
        "@numba.njit(cache=True)\n"
        "def f(x): return x * SCALE + offset() + K\n"
        "def main(diel, k=0): return f(10), len(f.stats.cache_misses)"
    )
    assert shell.cell("%diel run").results["m"] == [(22, 1)]
    assert shell.cell("%diel run").results["m"] == [(22, 0)]
    assert shell.cell("%diel run --set k=1").results["m"] == [(23, 1)]
    shell.cell("SCALE = 3")
    assert shell.cell("%diel run").results["m"] == [(33, 1)]


def test_child_programs_do_not_inherit_the_launchers_variables(ranks):
    code = "import subprocess\ndef main(diel): return subprocess.check_output('env', text=True)"
    names = [line.partition("=")[0] for line in ranks(code)[0].splitlines()]
    assert "PATH" in names
    assert [name for name in names if name.startswith(("PMI", "IPP_", "MPIEXEC"))] == []


def test_the_callers_environment_is_the_modules(ranks, monkeypatch):
    monkeypatch.setenv("DIEL_TEST_WORD", "set later")
    assert ranks(lambda diel: os.environ["DIEL_TEST_WORD"]) == ["set later"]


def test_blas_gets_one_thread_unless_asked(cluster):
    def threads(diel):
        import threadpoolctl

        np.ones((2, 2)) @ np.ones((2, 2))
        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return pools, os.environ["OMP_NUM_THREADS"]

    usual = os.environ.get("OMP_NUM_THREADS", "1")
    flow = one_module(threads, threads=2)
    flow.module("then", threads)
    flow.group("g", ["m", "then"])
    assert cluster.run(flow).results == {"m": [({2}, "2")], "then": [({int(usual)}, usual)]}


def test_messages_tuples_and_results_over_2_gib_arrive(cluster):
    if psutil.virtual_memory().available < 12 * 2**30:
        missing("12 GiB of memory are not free")
    length = 2**31 + 5

    def relay(diel):
        if diel.rank == 0:
            data = np.zeros(length, "uint8")
            data[-1] = 7
            diel.comm.send(data, 1)
        elif diel.rank == 1:
            diel.tuples.put(diel.comm.recv(source=0))
        else:
            return diel.tuples.take(np.ndarray)[0]

    result = cluster.run(one_module(relay, 3), tuple_memory=2**33).results["m"][2]
    assert (result.size, result[-1], result[-2]) == (length, 7, 0)
