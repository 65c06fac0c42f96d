"""Runs on hosts that really cannot see the caller's folder, nor each other's."""

import hashlib
import importlib
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import ROOT, one_module, program, until

import diel_ipy as dl
from diel_ipy.cluster.served_files import ServedFiles

HOST = "__import__('socket').gethostname()"


@pytest.fixture(scope="module")
def _far(hosts):
    with dl.Cluster(3, **hosts.options()) as cluster:
        yield cluster


@pytest.fixture
def far(_far):
    """One site, with three workers over both hosts."""
    yield _far
    _far.cancel_all()


@pytest.fixture(scope="module")
def spread(hosts):
    """A local worker, and a site on each host."""
    with dl.Cluster(1) as cluster:
        for host in hosts:
            cluster.add_site(host.name, workers=1, **hosts.options(host.name))
        yield cluster


@pytest.fixture
def served(monkeypatch):
    """The name of each file that the kernel begins to send."""
    names, pieces = [], ServedFiles.pieces

    def counting(self, question):
        names.extend(os.path.basename(path) for path, at, _ in question.pieces if at == 0)
        return pieces(self, question)

    monkeypatch.setattr(ServedFiles, "pieces", counting)
    return names


def command(words, **declaration):
    flow = dl.Workflow()
    flow.module("m", command=words, **declaration)
    return flow


def leftovers(hosts):
    return "".join(host.sh("find /tmp -name 'run-*' -o -name 'mpiexec-*'") for host in hosts)


def test_code_and_inputs_reach_each_host_once_and_nothing_else_does(far, hosts, write, served):
    write({"model/__init__.py": "from .rates import K", "model/rates.py": "from base import K"})
    write({"base.py": f"K = 7  # {os.getcwd()}", "private.txt": ""})
    Path("mesh.bin").write_bytes(data := os.urandom(7_000_000))
    cell = f"""
        import hashlib, os, model
        def main(diel):
            seen = hashlib.sha256(open("mesh.bin", "rb").read()).hexdigest(), sorted(os.listdir())
            diel.barrier()
            open("mesh.bin", "w").close()
            return {HOST}, model.K, *seen
    """
    expected = 7, hashlib.sha256(data).hexdigest(), ["base.py", "mesh.bin", "model"]
    for _ in range(2):
        results = far.run(one_module(cell, 3, files="*.bin")).results["m"]
        assert {result[0] for result in results} == {"ant", "bee"}
        assert [result[1:] for result in results] == [expected] * 3
        assert (served.count("mesh.bin"), served.count("base.py")) == (2, 2)
    assert Path("mesh.bin").read_bytes() == data
    assert sorted(os.listdir()) == ["base.py", "mesh.bin", "model", "private.txt"]
    until(lambda: not leftovers(hosts))


def test_a_traceback_names_the_users_file_and_an_edit_counts_in_the_next_run(far, write):
    write({"tools.py": "def main(diel):\n    return 1 / 0\n"})
    importlib.invalidate_caches()
    flow = one_module(importlib.import_module("tools").main)
    with pytest.raises(dl.ModuleError, match=r"\n  tools.py, line 2, in main\n    return 1 / 0"):
        far.run(flow)
    write({"tools.py": "def main(diel):\n    return 1 / 2\n"})
    assert far.run(flow).results["m"] == [0.5]


def test_a_program_comes_with_its_input_and_template_and_its_splitdirs_return(far, write, served):
    write({"solve": "#!/bin/sh\ncat - deck > out\n", "in-0": "a", "in-1": "b", "in-2": "c"})
    write({"inputs/deck": os.getcwd()})
    os.chmod("solve", 0o755)
    far.run(command("./solve", size=3, stdin="in-{rank}", splitdir="case", template="inputs"))
    assert [Path(f"case-{r}/out").read_text() for r in range(3)] == [c + os.getcwd() for c in "abc"]
    assert served.count("deck") == 2


def test_a_script_and_a_compiled_library_come_too(far, write):
    write({"sim.py": "import part\nprint(part.X)", "part.py": "X = 5"})
    write({"f.c": '#include <stdio.h>\nint m(void) { puts("in C"); return fflush(stdout); }'})
    assert far.run(command([sys.executable, "sim.py"])).output == "m[0] | 5\n"
    subprocess.run([program("cc"), "-shared", "-fPIC", "f.c", "-o", "libf.so"], check=True)
    (flow := dl.Workflow()).module("m", library="libf.so")
    assert far.run(flow).output == "m[0] | in C\n"


def test_an_input_outside_the_folder_is_where_its_name_leads(far, tmp_path):
    (tmp_path / "table").write_text("t")
    cell = "def main(diel, p): return open('../table').read(), diel.path(p).read_text()"
    flow = one_module(cell, files=tmp_path / "table", settings={"p": str(tmp_path / "table")})
    assert far.run(flow).results["m"] == [("t", "t")]


def test_a_missing_input_is_named_before_the_run(far, write):
    write({"mesh.dat": ""})
    with pytest.raises(dl.WorkflowError, match=r"(?s)'mesh.dta'.*Did you mean 'mesh.dat'"):
        far.run(one_module("pass", files="mesh.dta"))


def test_only_declared_outputs_come_back_even_if_left_open(far):
    cell = """
        import os
        os.makedirs("plots/deep", exist_ok=True)
        open("plots/deep/p", "w").close(), open("scratch", "w").close()
        file = open(f"out-{diel.member}", "wb")
        file.write(b"x" * 5_000_000), file.write(b"end")
    """
    flow = one_module(cell, returns=["out-{member}", "plots", "*.log"])
    flow.group("g", ["m"], members=3)
    run = far.run(flow)
    assert sorted(os.listdir()) == ["out-0", "out-1", "out-2", "plots"]
    assert Path("out-2").read_bytes() == b"x" * 5_000_000 + b"end"
    assert Path("plots/deep/p").exists()
    assert run.mirror.notes == ["module 'm' returns '*.log', but left no such file on its hosts."]


def test_a_return_finds_the_callers_folders_and_is_a_later_modules_input(spread, write):
    write({"results/old": ""})
    flow = dl.Workflow()
    script = "ls results > listing; mv listing results/new; echo 1 >> results/new"
    flow.module("a", command=["sh", "-c", script], returns="results/*", needs={"site": "ant"})
    flow.module("b", command="cat results/new", files="results/new", needs={"site": "bee"})
    flow.group("first", ["a"])
    flow.group("second", ["b"], after=["first"])
    assert spread.run(flow).output == "b[0] | 1\n"
    assert sorted(os.listdir("results")) == ["new", "old"]


def test_the_manuals_notebook_runs_the_same_here_and_there(shell, hosts, write):
    manual = (ROOT / "docs/files.md").read_text()
    cell = manual[manual.index("%%diel module count") :].partition("```")[0]
    write({"words.txt": "a b c"})
    shell.cell(f"options = {hosts.options()['ssh_options']!r}")
    there = "%diel start --launcher ssh --hosts ant,bee --workers 2 --ssh-options $options"
    for start in ("pass", there):
        for text in (start, cell, "%diel run --quiet"):
            shell.cell(text)
        assert [Path(f"count-{rank}.txt").read_text() for rank in (0, 1)] == ["2", "1"]
        for rank in (0, 1):
            os.remove(f"count-{rank}.txt")


def test_a_site_that_joins_a_local_run_gets_its_files(hosts, write):
    write({"tools.py": "X = 3"})
    flow = dl.Workflow()
    flow.module("wait", source="diel.tuples.take('go')")
    flow.module("m", source=f"import tools\ndef main(diel): diel.barrier('group'); return {HOST}")
    flow.group("first", ["wait"])
    flow.group("second", ["m"], members=2, after=["first"])
    with dl.Cluster(1) as cluster:
        run = cluster.submit(flow)
        cluster.add_site("late", workers=1, **hosts.options("bee"))
        run.put("go")
        assert "bee" in run.wait().results["m"]


def test_a_failed_launch_still_returns_its_log(far):
    with pytest.raises(dl.ModuleError, match="status 3"):
        far.run(command("sh -c 'echo why > log; exit 3'", returns="log"))
    assert Path("log").read_text() == "why\n"


@pytest.mark.parametrize(
    ("script", "declaration"),
    [
        ("touch ../x", {"returns": "../x"}),
        ("touch /tmp/x", {"returns": "/tmp/x"}),
        ("touch /tmp/x; ln -s /tmp/x x", {"returns": "x"}),
        ("mkdir link; touch link/x", {"returns": "link/x"}),
        ("touch x", {"splitdir": "../case"}),
        ("touch x", {"splitdir": "link/case"}),
    ],
)
def test_an_output_that_would_leave_the_folder_is_refused(far, tmp_path, script, declaration):
    os.symlink(tmp_path, "link")
    with pytest.raises(dl.DielError, match="only into the run's own folder"):
        far.run(command(["sh", "-c", script], **declaration))
    assert (os.listdir(tmp_path), os.listdir()) == (["study"], ["link"])


def test_a_splitdir_follows_its_member_from_host_to_host(spread):
    cell = f"""
        import os, pathlib
        def main(diel):
            found = sorted(os.listdir())
            for name in set(found) - {{"trail"}}:
                os.remove(name)
            pathlib.Path(diel.module).touch()
            with open("trail", "a") as file:
                print(diel.member, {HOST}, file=file)
            return found
    """
    flow, sites = dl.Workflow(), ["ant", "bee", "local", "ant"]
    for n, site in enumerate(sites):
        source = one_module(cell).modules["m"].source
        flow.module(f"m{n}", source=source, splitdir="case", needs={"site": site})
        flow.group(f"g{n}", [f"m{n}"], members=2, iterations=2, after=[f"g{n - 1}"] * (n > 0))
    run = spread.run(flow)
    assert run.results["m3"] == [["m2", "trail"], ["m3", "trail"]] * 2
    names = [os.uname().nodename if site == "local" else site for site in sites]
    assert Path("member-1/case-0/trail").read_text() == "".join(f"1 {n}\n" * 2 for n in names)


def test_named_outputs_pass_between_hosts_and_reach_the_caller(spread):
    flow = dl.Workflow()
    writer = "import numpy\ndiel.write('x', numpy.arange(3) + diel.member)"
    flow.module("w", source=writer, outputs=["x"], needs={"site": "ant"})
    flow.group("first", ["w"], members=2)
    for site in ("local", "bee"):
        reader = "def main(diel): return int(sum(diel.read('x')).sum())"
        flow.module(site, source=reader, inputs=["x"], needs={"site": site})
        flow.group(f"on_{site}", [site], after=["first"])
    run = spread.run(flow)
    assert run.results["local"] == run.results["bee"] == [9]
    assert np.array_equal(run.read("x"), [[0, 1, 2], [1, 2, 3]])


def test_a_failed_launchs_named_output_is_dropped(far):
    with pytest.raises(dl.ModuleError):
        far.run(one_module("diel.write('x', 1)\n1 / 0", outputs=["x"]))
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_recorded_sends_of_all_hosts_reach_the_file(far):
    cell = """
        import numpy
        for step in range(4):
            diel.boundary("edges").exchange(numpy.full((3, 2), 10.0 * diel.rank + step))
    """
    flow = one_module(cell, 3)
    flow.group("g", ["m"], iterations=2)
    flow.boundary("edges", chain="m", record="sends.h5")
    far.run(flow)
    with h5py.File("sends.h5") as file:
        assert len(file["edges"]) == 4
        assert list(file["edges/m[2] to m[1] up/values"][:, 0]) == [20, 21, 22, 23] * 2
        assert list(file["edges/m[0] to m[1] down/values"][:, 0]) == [0, 1, 2, 3] * 2


def test_a_checkpoint_of_one_host_is_resumed_on_another(spread):
    cell = """
        def main(diel, n):
            state = {"hosts": ""}
            for step in diel.steps(n, carry=[state]):
                state["hosts"] += __import__("socket").gethostname()[0]
            return state["hosts"]
    """
    for site, n in (("ant", 2), ("bee", 5)):
        more = {"checkpoint": "state.h5", "resume": True, "needs": {"site": site}}
        run = spread.run(one_module(cell, settings={"n": n}, **more))
    assert run.results["m"] == ["aabbb"]


def test_a_host_that_proves_it_sees_the_folder_works_in_place(far, hosts, served, monkeypatch):
    (shared := hosts.shared / "in-place").mkdir()
    monkeypatch.chdir(shared)
    Path("undeclared").write_text("u")
    cell = "import os\ndef main(diel): return os.getcwd(), os.listdir()"
    assert far.run(one_module(cell, 3)).results["m"] == [(str(shared), ["undeclared"])] * 3
    assert served == []


def test_a_folder_of_the_same_name_on_a_host_is_not_taken_for_the_callers(far, hosts, home, write):
    write({"input": "the caller's"})
    for host in hosts:
        host.sh(f"mkdir -p {home}; echo other > {home}/input")
    flow = one_module("def main(diel): return open('input').read()", 3, files="input")
    assert far.run(flow).results["m"] == ["the caller's"] * 3


@pytest.fixture
def only_here(tmp_path, monkeypatch):
    """A package that is installed for the caller alone."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "only_here.py").write_text("X = 1")
    monkeypatch.syspath_prepend(folder)


@pytest.mark.usefixtures("only_here")
@pytest.mark.parametrize("more", [{}, {"mpi": "mpi"}])
def test_a_package_that_a_site_lacks_is_named_before_any_code_runs(spread, write, more):
    write(
        {"helper.py": "try:\n    import optional\nexcept ImportError:\n    pass\nimport only_here"}
    )
    flow = dl.Workflow()
    flow.module("first", source="open('started', 'w').close()", needs={"site": "local"})
    flow.module("later", source="import helper", needs={"site": "bee", **more})
    flow.group("a", ["first"])
    flow.group("b", ["later"], after=["a"])
    with pytest.raises(dl.WorkflowError) as caught:
        spread.run(flow)
    assert str(caught.value).startswith(
        "site 'bee' lacks a package that this run needs:"
        "\n  only_here: module 'later' imports it (helper.py, line 5)"
        "\nStart the site with --requirements only_here"
    )
    flow.module("later", source="import helper", needs={"site": "local"})
    assert os.listdir() == ["helper.py"]
    assert spread.run(flow).state == "done"


def test_a_stop_during_a_transfer_leaves_nothing_and_the_engines_live(far, hosts, served):
    with open("huge", "wb") as file:
        file.truncate(400_000_000)
    pids = far.status().pids
    run = far.submit(one_module("import time; time.sleep(600)", 3, files="huge"))
    until(lambda: served)
    run.cancel()
    until(lambda: run.state == "cancelled" and not leftovers(hosts))
    assert far.run(one_module("def main(diel): return 1")).results["m"] == [1]
    assert far.status().pids == pids


@pytest.mark.usefixtures("mpi_program")
class TestAnMpiProgramOverTwoHosts:
    def test_is_one_world_with_a_process_where_each_rank_is(self, far, write):
        write({"in": "8"})
        run = far.run(command("./sum", size=3, mpiexec=True, stdin="in", splitdir="case"))
        assert sorted(run.output.splitlines()) == [
            f"m[0] | {rank} of 3: sum 3, input {-1 if rank else 8}" for rank in range(3)
        ]
        places = [Path(f"case-0/rank-{rank}.txt").read_text().split()[0] for rank in range(3)]
        ring = far.run(one_module(f"def main(diel): return {HOST}", 3)).results["m"]
        assert sorted(places) == sorted(ring)

    def test_fails_with_the_status_of_a_process_on_the_other_host(self, far, hosts):
        with pytest.raises(dl.ModuleError, match=r"(?s)status 4.*no convergence"):
            far.run(command("./sum exit", size=3, mpiexec=True))
        assert not any(host.processes("/sum") for host in hosts)

    def test_is_stopped_on_both(self, far, hosts):
        before = [host.sh("ls /tmp") for host in hosts]
        run = far.submit(command("./sum wait", size=3, mpiexec=True))
        until(lambda: run.output.count("sum 3") == 3)
        run.cancel()
        until(lambda: run.state == "cancelled" and not leftovers(hosts))
        assert not any(host.processes("/sum") for host in hosts)
        assert [host.sh("ls /dev/shm") for host in hosts] == ["", ""]
        assert [host.sh("ls /tmp") for host in hosts] == before


@pytest.mark.parametrize("names", ["ant", "ant,bee"])
def test_a_program_of_open_mpi_runs_under_that_sites_mpiexec(hosts, names, write):
    program("mpiexec.openmpi")
    lines = [
        "import os, sys, socket; from mpi4py import MPI; comm = MPI.COMM_WORLD",
        "print(MPI.get_vendor()[0], comm.allreduce(1), socket.gethostname(), flush=True)",
        "if comm.rank and sys.argv[1:]: os._exit(4)",
        "comm.Barrier()",
    ]
    write({"world.py": "\n".join(lines)})
    with dl.Cluster(2, **hosts.options(names, mpi="openmpi")) as cluster:
        run = cluster.run(command([sys.executable, "world.py"], size=2, mpiexec=True))
        assert set(run.output.splitlines()) == {f"m[0] | Open MPI 2 {n}" for n in names.split(",")}
        with pytest.raises(dl.ModuleError, match="status 4"):
            cluster.run(command([sys.executable, "world.py", "fail"], size=2, mpiexec=True))
        until(lambda: not any(host.processes("world.py") for host in hosts))


def test_a_rank_that_joins_gets_the_template_without_a_collective(far, write):
    write({"inputs/deck": "d"})
    cell = """
        def main(diel):
            deck = open("deck").read()
            for step in diel.steps():
                if diel.allreduce(diel.size == 3 and bool(diel.tuples.read_all("enough")), "min"):
                    return deck, diel.is_dynamic
    """
    run = far.submit(one_module(cell, (1, 3), splitdir="case", parallel=True, template="inputs"))
    for size in (1, 3):
        run.resize("m", size)
        until(lambda: run.rings and len(run.rings[0].workers) == size)  # noqa: B023
    run.put("enough")
    assert run.wait().results["m"] == [("d", False), ("d", True), ("d", True)]


def test_a_stopped_run_keeps_its_recorded_sends(far):
    cell = """
        import numpy
        diel.boundary("edges").exchange(numpy.ones((3, 2)))
        print("sent")
        diel.tuples.take("never")
    """
    (flow := one_module(cell, 3)).boundary("edges", chain="m", record="sends.h5")
    run = far.submit(flow)
    until(lambda: run.output.count("sent") == 3)
    run.cancel()
    until(lambda: run.state == "cancelled")
    with h5py.File("sends.h5") as file:
        assert [len(link["values"]) for link in file["edges"].values()] == [1] * 4
