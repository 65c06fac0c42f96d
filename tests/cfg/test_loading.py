import cProfile
import re
import subprocess
from pathlib import Path

import pytest
from support import program, shared

import diel_ipy as dl
from diel_ipy.workflow import Who


def solve(diel, n=1):
    return n


def load(path):
    return dl.Workflow.load(path, modules={"solve": solve, "analyse": solve})


def test_the_papers_listing_runs_six_modules_on_two_workers(write, cluster):
    listing = "\n".join(shared("papers/opendiel.txt").read_text().split("```")[1:4:2])

    def where(diel):
        return Path.cwd().name

    path = write(listing.replace("(* Optional Arguments Here *)", "()"))
    flow = dl.Workflow.load(path, modules={f"mod{n}": where for n in range(6)})
    run = cluster.run(flow)
    assert flow.plan().workers == len({ring.workers for ring in run.rings}) == 2
    assert run.results == {f"mod{n}": [f"module-{n}-0"] for n in range(6)}


def test_programs_cfg_runs_unchanged(cluster, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cluster.run(dl.Workflow.load(shared("data/workflows/programs.cfg")))
    assert Path("second.txt").read_text() == "2 0,1\n"


def test_a_command_keeps_its_own_braces_and_gets_ours_filled(write, cluster):
    path = write(r"""
        modules = ({ function = "MODULE-0"; settings = { n = 5 }
            args = ("sh", "-c",
                    "echo {rank} {n:02} {m} {{n}} {{x}} {a:.b} $0 | awk '{print}'", 7) })
        workflow: { groups: { g: { order = ("MODULE-0"); sweep = { m = [3] } } } }
    """)
    assert cluster.run(load(path)).output == "MODULE-0[0] | 0 05 3 {n} {{x}} {a:.b} 7\n"


def test_the_tuple_server_is_accepted_and_left_out(write):
    flow = load(write("""
        tuple_space_size = 1
        modules = ({ function = "ielTupleServer"; size = 1 }, { function = "solve" })
        workflow: { depend: { main = ("server") }
            groups: { server: { order = ("ielTupleServer") } main: { order = ("solve") } } }
    """))  # fmt: skip
    assert (list(flow.modules), list(flow.groups), flow.plan().workers) == (["solve"], ["main"], 1)


def test_points_depend_and_movement_declare_what_python_would(write):
    loaded = load(write("""
        shared_bc_sizes = [100, 7]
        modules = (
            { function = "solve"; size = 2; exec_mode = "parallel"; splitdir = "out"
              points = ({ boundary = 0; rank = 1; stop = 60 }) },
            { function = "analyse"; points = ({ boundary = "bc0"; start = 40 }); args = (1, "a") })
        movement = ({ boundary = 0; from = "solve[1]"; to = "analyse" })
        workflow: { depend: { analyse = "solve" } }
    """))  # fmt: skip
    flow = dl.Workflow()
    flow.module("solve", solve, size=2, parallel=True, splitdir="out")
    flow.module("analyse", solve, args=[1, "a"])
    flow.group("analyse", ["analyse"], after=["solve"])
    points, movement = {"solve[1]": (0, 60), "analyse": (40, 100)}, [("solve[1]", "analyse")]
    flow.boundary("bc0", length=100, points=points, movement=movement)
    assert vars(loaded) == vars(flow)
    assert loaded.boundaries["bc0"].points[Who("solve", 1)] == range(60)


SOLVE = 'modules = ({ function = "solve" })'


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ("", "module = ()", "not a key of a workflow file.\nDid you mean 'modules'?"),
        ('modules = ({ function = "solve"', "szie = 2 })", "Did you mean 'size'?"),
        ('modules = ({ function = "solve"', 'size = "2" })', "'size' takes a whole number"),
        ('modules = ({ function = "solve"', "size = true })", "'size' takes a whole number"),
        ('modules = ({ function = "solve"', 'exec_mode = "paralel" })', "mean 'parallel'?"),
        ('modules = ({ function = "solve"', "points = ((0, 5)) })", "'points' takes groups"),
        ('modules = ({ function = "solve"', "points = ({ boundary = 0 }) })", "not a boundary"),
        ('modules = ({ function = "solve" },', '{ function = "solve" })', "is repeated"),
        ("modules = (", "{ size = 1 })", "needs the key 'function'"),
        ("modules = (", "3)", "'modules' takes a group"),
        ("modules = ({", 'function = "analyze" })', "Did you mean 'analyse'?"),
        ("modules = ({", 'function = "x"; library = "libx.a" })', "static library"),
        ("modules = ({", 'function = "x"; library = "x.py" })', "x.py is not there"),
        ("modules = ({", 'function = "MODULE-1" })', "has none"),
        ("modules = ({", 'function = "solve"; settings = { m = 1 } })', "does not take a setting"),
        ('modules = ({ name = "solve"', 'args = ({ python = "f()" }) })', "not a Python literal"),
        (SOLVE, 'workflow: { groups: { g: { order = ("solv") } } }', "Did you mean 'solve'?"),
        (SOLVE, 'workflow: { groups: { g: { order = ("solve"); iteration = 1 } } }', "iterations"),
        (SOLVE, "workflow: { groups: { g: { iterations = 1 } } }", "needs the key 'order'"),
        (SOLVE, "workflow: { depends: {} }", "Did you mean 'depend'?"),
        (SOLVE, 'workflow: { depend: { solv = ("solve") } }', "Did you mean 'solve'?"),
        (SOLVE, 'workflow: { depend: { solve = ("solv") } }', "Did you mean 'solve'?"),
        (SOLVE, 'workflow: { depend: { solve = ("solve") } }', "cycle: solve -> solve"),
        (SOLVE, 'movement = ({ from = "solv"; to = "solve" })', "Did you mean 'solve'?"),
        (SOLVE, 'boundaries = ({ name = "b"; chain = "solv" })', "Did you mean 'solve'?"),
        (SOLVE, "num_gpu_available = -1", "at least 0"),
    ],
)
def test_a_mistake_has_its_file_line_and_nearest_name(write, first, second, complaint):
    with pytest.raises(dl.WorkflowError, match=r"^study\.cfg, line 2: ") as caught:
        load(write(f"{first}\n{second}"))
    assert complaint in str(caught.value)


def test_a_python_library_is_not_run_by_loading_nor_as_the_main_program(write, cluster):
    write("FACTOR = 3", "in/constants.py")
    library = """
        from __future__ import annotations
        import dataclasses, pathlib, constants
        pathlib.Path("ran").touch()

        @dataclasses.dataclass
        class Answer:
            value: int

        def triple(info, n):
            return [isinstance(a, Answer) and a for a in info.comm.allgather(Answer(constants.FACTOR * n))]

        if __name__ == "__main__":
            raise SystemExit
    """  # noqa: E501
    write(library, "in/lib.py")
    text = 'modules = ({ function = "triple"; library = "lib.py"; size = 2; settings = { n = 2 } })'
    flow = load(write(text, "in/study.cfg"))
    assert not Path("ran").exists()
    assert [answer.value for answer in cluster.run(flow).results["triple"][0]] == [6, 6]
    with pytest.raises(dl.WorkflowError, match=r"lib\.py does not define it\.\nDid you mean 'tri"):
        load(write(text.replace("triple", "tripel"), "in/study.cfg"))


def test_a_function_that_is_no_def_is_found_by_running_its_file(write, cluster):
    write("for k in 1, 2:\n    globals()[f'f{k}'] = lambda diel, k=k: k", "made.py")
    flow = dl.Workflow.load(write('modules = ({ function = "f2" })'), modules="made.py")
    assert cluster.run(flow).results == {"f2": [2]}


def test_a_function_is_found_in_a_shared_library_beside_the_file(write, cluster):
    write("#include <stdio.h>\nint greet(int n, char **v) { puts(v[1]); return 0; }", "in/g.c")
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", "in/libg.so", "in/g.c"], check=True)
    text = 'modules = ({ function = "greet"; library = "libg.so"; args = ("hello") })'
    flow = load(write(text, "in/study.cfg"))
    assert dl.Workflow.load(flow.save("saved")) == flow
    assert cluster.run(flow).output == "greet[0] | hello\n"
    with pytest.raises(dl.WorkflowError, match="Did you mean 'greet'"):
        load(write(text.replace("greet", "great"), "in/study.cfg"))


def test_the_magic_takes_code_from_declared_modules_and_can_be_repeated(write, shell):
    shell.cell("%%diel module solve --set n=4\ndef main(diel, n): return n")
    shell.cell("%%diel module other\npass")
    write("""
        modules = ({ function = "solve"; size = 2; library = "libsolve.a" })
        workflow: { groups: { g: { order = ("solve", "other"); iterations = 2 } } }
    """)
    shell.cell("%diel load study.cfg\n%diel load study.cfg")
    assert shell.cell("%diel run --quiet").results == {"solve": [4] * 4, "other": [None] * 2}


def test_a_load_that_fails_changes_no_declaration(write, shell):
    shell.cell("%%diel module solve\npass")
    before = dict(shell.diel_notebook.flow.modules)
    write('modules = ({ function = "solve"; size = 2 }, { function = "absent" })')
    with pytest.raises(dl.WorkflowError, match=re.escape("no function 'absent'")):
        shell.cell("%diel load study.cfg")
    assert shell.diel_notebook.flow.modules == before


def test_thousands_of_chained_modules_load_and_plan(write):
    numbers = range(3000)
    write("".join(f"def f{n}(diel): pass\n" for n in numbers), "lib.py")
    modules = ",".join(f'{{ function = "f{n}"; library = "lib.py" }}' for n in numbers)
    depend = " ".join(f'f{n} = "f{n - 1}"' for n in numbers[1:])
    plan = load(write(f"modules = ({modules}) workflow: {{ depend: {{ {depend} }} }}")).plan()
    assert (len(plan.groups), plan.workers) == (3000, 1)


@pytest.mark.parametrize(
    ("module", "group"),
    [
        ('settings = { n = { variable = "nope"; }; };', ""),
        ('settings = { n = (1, { variable = "nope"; }); };', ""),
        ('args = ({ variable = "nope"; });', ""),
        ("", 'sweep = { n = ({ variable = "nope"; }); };'),
    ],
)
def test_a_variable_that_nothing_fills_in_is_refused(write, module, group):
    path = write(
        f'\nmodules = ({{ function = "solve"; {module} }});'
        f'workflow = {{ groups = {{ g = {{ order = ("solve"); {group} }}; }}; }};'
    )
    with pytest.raises(dl.WorkflowError, match=r"line 2: .*a variable"):
        load(path)


def test_ten_times_the_modules_take_at_most_twelve_times_the_calls(write):
    def calls(count):
        write("".join(f"def f{n}(diel): pass\n" for n in range(count)), "all.py")
        modules = ",".join(f'{{ function = "f{n}"; library = "all.py"; }}' for n in range(count))
        depend = "".join(f'f{n + 1} = ("f{n}");' for n in range(count - 1))
        path = write(f"modules = ({modules}); workflow = {{ depend = {{ {depend} }}; }};")
        with cProfile.Profile() as profile:
            assert len(dl.Workflow.load(path).modules) == count
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)  # the parser is built once
    assert calls(1000) <= 12 * calls(100)
