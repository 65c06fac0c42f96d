"""Engines on two hosts that share no folder with the kernel."""

import contextlib
import json
import sys
import zipfile

import psutil
import pytest
import zmq
from hosts.sightings import kernel, leftovers, until_clear, where
from support import one_module, program
from zmq.utils.monitor import recv_monitor_message

import diel_ipy as dl
from diel_ipy.cli import main
from diel_ipy.cluster.jobs import lifeline
from diel_ipy.transport.control import ControlSocket, Invitation


def shakes_hands(url, server_key):
    with zmq.Context() as context, context.socket(zmq.DEALER) as client:
        client.linger = 0
        if server_key:
            client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
            client.curve_serverkey = server_key
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with client.get_monitor_socket(events) as monitor:
            client.connect(url)
            assert monitor.poll(30_000)
            event = recv_monitor_message(monitor)["event"]
        assert not client.poll(0)
        return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


class TestOneCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def remote(cls, hosts):
        setup = ["WORD='a b'", 'export WORD="$WORD $(hostname)"']
        with dl.Cluster(3, **hosts.options("ant:1,bee", setup=setup, mpi="mpich")) as cluster:
            yield cluster
        until_clear(hosts)

    def test_ranks_span_the_hosts_and_all_get_what_the_set_up_lines_export(self, remote):
        assert where(remote, "WORD") == (["ant", "bee", "bee"], {"MPICH"}, {"a b ant"})

    def test_the_hosts_see_neither_the_kernels_folders_nor_each_others(self, hosts, tmp_path):
        hosts["ant"].sh("touch /tmp/ants ~/ants")
        assert not hosts["bee"].path("/tmp/ants").exists()
        assert not any(host.path(path).exists() for host in hosts for path in (tmp_path, __file__))

    def test_a_client_without_the_key_gets_nothing_from_any_port(self, remote, hosts):
        engines = remote._conductor.home.engines
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        here = [p for p in family if p.name().startswith(("python", "pytest"))]
        ours = [p for p in here if p not in hosts["ant"].processes() + hosts["bee"].processes()]
        listening = [c.laddr for p in ours for c in p.net_connections() if c.status == "LISTEN"]
        assert {address.ip for address in listening} - {"127.0.0.1"} == {hosts.address}
        ports = {address.port for address in listening if address.ip == hosts.address}
        info = json.loads((engines.folder / "security/ipcontroller-client.json").read_text())
        control = int(engines.control.socket.last_endpoint.rpartition(b":")[2])
        assert {info["registration"], info["iopub"], control} <= ports
        for url in (f"tcp://{hosts.address}:{port}" for port in ports):
            assert not shakes_hands(url, None)
            assert not shakes_hands(url, zmq.curve_keypair()[0])
        url = f"tcp://{hosts.address}:{info['registration']}"
        assert shakes_hands(url, info["curve_serverkey"].encode())
        assert len(where(remote)[0]) == 3

    def test_no_key_is_on_a_command_line(self, remote, hosts):
        engines = remote._conductor.home.engines
        token = json.loads(engines._ranks._roll.invitation)[2]
        key = json.loads(engines._launchers.connection("engine"))["curve_serverkey"]
        lines = [p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"])]
        assert any("ipyparallel.engine" in word for line in lines for word in line)
        assert not [line for line in lines for word in line if token in word or key in word]

    def test_the_one_key_that_mpiexec_passes_on_is_void_once_the_ranks_have_called(
        self, remote, hosts
    ):
        engines = remote._conductor.home.engines
        roll, key = engines._ranks._roll, json.loads(engines._launchers.connection("engine"))
        passed_on = [p.environ() for p in hosts["bee"].processes("jobs.keeper")]
        assert {one[lifeline.VARIABLE] for one in passed_on} == {roll.invitation}
        assert not any(key["curve_serverkey"] in text for one in passed_on for text in one.values())
        url, *keys = json.loads(roll.invitation)
        late = ControlSocket.dial(Invitation(url, *map(bytes.fromhex, keys)))
        with contextlib.closing(late), roll._lock:
            before = dict(roll.hosts)
            roll.attend()
            late.send([lifeline.Hello(1, "late", lifeline.versions())])
            assert roll._end.socket.poll(30_000)
            roll.attend()
            assert roll.hosts == before

    def test_a_crash_on_the_other_host_is_explained_and_the_next_run_works(self, remote):
        code = """
            import ctypes, socket
            if diel.rank == diel.comm.allgather(socket.gethostname()).index("bee"):
                print("last words from", socket.gethostname())
                ctypes.string_at(0)
            diel.barrier()"""
        with pytest.raises(dl.WorkerLostError, match=r"(?s)m\[\d\].*SIGSEGV.*string_at") as caught:
            remote.run(one_module(code, 3), quiet=True)
        assert "last words from bee" in caught.value.run.output
        assert len(where(remote)[0]) == 3


def test_open_mpi_spans_the_hosts_and_nothing_is_left(hosts):
    program("mpiexec.openmpi")
    with dl.Cluster(2, **hosts.options(mpi="openmpi", setup="export WORD=yes")) as cluster:
        assert where(cluster, "WORD") == (["ant", "bee"], {"Open MPI"}, {"yes"})
    until_clear(hosts)


def test_nothing_on_the_hosts_outlives_a_killed_kernel(hosts):
    with kernel(hosts.options(), "running"):
        assert all(leftovers([host]) for host in hosts)
    until_clear(hosts)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"hosts": "nobody@ant"}, r"(?s)job on nobody@ant ended.*Permission denied"),
        ({"hosts": "ant,nobody@bee"}, r"(?s)Permission denied"),
        ({"setup": "module load x"}, r"(?s)module: command not found.*line failed: module load x"),
        ({"python": "/nowhere/python"}, "/nowhere/python: No such file"),
        ({"python": f"{sys.base_prefix}/bin/python3", "setup": "cd /"}, "Install diel-ipy there"),
        ({"mpi": "/nowhere/mpiexec"}, "on ant, /nowhere/mpiexec is not a program"),
        ({"address": "198.17.255.255"}, "is not an address of this machine"),
    ],
)
def test_a_start_that_fails_says_why_in_the_hosts_words(hosts, options, said):
    with pytest.raises(dl.ClusterError, match=said):
        dl.Cluster(2, **hosts.options(**options)).start()
    until_clear(hosts)


def wheel(folder, name, needs=""):
    path, info = folder / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(f"{name}.py", "import numpy\nanswer = int(numpy.prod([6, 7]))\n")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n"
        file.writestr(f"{info}/METADATA", metadata)
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "")
    return path


def test_requirements_are_installed_once_on_each_host_in_the_sites_own_place(hosts, tmp_path):
    options = hosts.options(setup="export PIP_NO_INDEX=1")
    flow = one_module("def main(diel):\n import only_here\n return only_here.answer", 3)
    marks, file = [], wheel(tmp_path, "only_here", "numpy")
    for _ in range(2):
        with dl.Cluster(3, requirements=file, **options) as one:
            assert one.run(flow, quiet=True).results["m"] == [42] * 3
        found = [path for host in hosts for path in host.path("/root/.cache").rglob("only_here.py")]
        marks.append([(path, path.stat().st_ctime_ns) for path in found])
    assert len(marks[0]) == 2 and marks[0] == marks[1]
    assert not hosts["ant"].sh(f"find {sys.prefix} -maxdepth 4 -name 'only_here*'")
    with pytest.raises(dl.ClusterError, match=r"(?s)pip could not install.*absent"):
        dl.Cluster(1, requirements=wheel(tmp_path, "needy", "absent"), **options).start()


def test_doctor_tries_every_host(hosts, capsys):
    ssh_options = f"--ssh-options=-F {hosts.shared}/ssh_config"
    assert main(["doctor", "--launcher", "ssh", "--hosts", "ant,bee", ssh_options]) == 0
    said = capsys.readouterr().out
    assert f"call back on {hosts.address}" in said and "on ant, bee started" in said


def test_a_notebook_moves_by_its_start_line_and_adds_a_site(shell, hosts, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    shell.diel_notebook._cluster = None  # leave the shared one running
    ssh = f'--launcher ssh --hosts ant --ssh-options "-F {hosts.shared}/ssh_config"'
    shell.cell(f'%diel start --workers 1 {ssh} --setup "export WORD=$HOME" --save-profile far')
    cluster = shell.diel_notebook.cluster
    assert where(cluster, "WORD")[::2] == (["ant"], {"/root"})
    shell.cell("%diel start --workers 1 --profile far\n%diel start")
    assert shell.diel_notebook.cluster is cluster
    shell.cell("%diel site add other --workers 1 --profile far --hosts bee\n" * 2)
    assert sorted(pilot.host for pilot in cluster.pilots.values()) == ["ant", "bee"]
    shell.cell("%diel site remove other")
    assert len(cluster.sites) == 1
    with pytest.raises(dl.WorkflowError, match="a site needs a size"):
        shell.cell("%diel site add other")
    shell.cell("%diel start --workers 1")
    assert not shell.diel_notebook.cluster.setup.remote
    until_clear(hosts)
