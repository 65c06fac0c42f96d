import os
import socket

import pytest
from views.stage import assert_fits, pilots, sixty_four, texts

from diel_ipy.engine import machine
from diel_ipy.executive.facts import Pilot
from diel_ipy.views.board import Board
from diel_ipy.views.machine import without_a_run


def two_sockets(root):
    """Write what Linux shows of 2 sockets, each with 2 cores of 2 threads."""
    files = {"online": "0-7"}
    for cpu in range(8):
        core, package = f"{cpu % 4},{cpu % 4 + 4}", cpu % 4 // 2
        whole = f"{2 * package}-{2 * package + 1},{2 * package + 4}-{2 * package + 5}"
        files[f"cpu{cpu}/topology/thread_siblings_list"] = core
        files[f"cpu{cpu}/topology/physical_package_id"] = package
        caches = [(1, "Data", "48K", core), (1, "Instruction", "32K", core)]
        for index, cache in enumerate([*caches, (3, "Unified", "32768K", whole)]):
            for name, value in zip(
                ("level", "type", "size", "shared_cpu_list"), cache, strict=True
            ):
                files[f"cpu{cpu}/cache/index{index}/{name}"] = value
    for name, value in files.items():
        (path := root / "sys/devices/system/cpu" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    return root


def test_a_container_with_two_cpus_still_sees_its_hosts_sockets_cores_and_caches(tmp_path):
    found = machine.hardware(two_sockets(tmp_path), [2, 6])
    assert found["sockets"] == [[[0, 4], [1, 5]], [[2, 6], [3, 7]]]
    assert found["caches"] == [
        ("L1d", 48 * 2**10, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("L3", 32 * 2**20, [[0, 1, 4, 5], [2, 3, 6, 7]]),
    ]


def test_a_system_that_hides_its_hardware_has_the_cpus_that_may_be_used(tmp_path):
    assert machine.hardware(tmp_path, [3, 5]) == {
        "processor": "",
        "sockets": [[[3], [5]]],
        "caches": [],
    }


def test_the_transport_is_read_from_the_build_the_settings_and_what_is_mapped():
    mpich = "MPICH Device:       ch4:ucx ofi"
    assert machine.transport(mpich, "", {"UCX_TLS": "tcp"}) == "ch4:ucx, UCX_TLS=tcp"
    assert machine.transport(mpich, "", {"MPIR_CVAR_CH4_NETMOD": "ofi"}) == "ch4:ofi"
    maps = "/a/mca_pml_ob1.so\n/a/mca_btl_vader.so\n/a/mca_btl_self.so\n/dev/shm/vader_segment.a"
    assert machine.transport("Open MPI", maps, {}) == (
        "pml ob1, btl self/vader, shared memory within a host"
    )


def test_a_real_rank_is_on_a_cpu_that_it_may_use(ranks):
    [found] = ranks(lambda diel: machine.describe())
    cpus = {cpu for cores in found["sockets"] for core in cores for cpu in core}
    assert found["cpu"] in set(found["affinity"]) <= cpus & os.sched_getaffinity(0)
    assert "MPI" in found["library"] and "shared memory" in found["transport"]


def test_the_view_has_each_hosts_parts_and_ranks_and_scrolls_through_many_hosts():
    view = Board(sixty_four(), ["machine"]).view
    assert_fits(scene := view.draw())
    for text in ("hpc · node0", "Open MPI 5.0.7: pml ucx", "socket 1", "L3 32 MiB", "2 of 4 hosts"):
        assert text in texts(scene)
    [slider] = view.controls()
    slider.act(3)
    view.pointer = (150.0, 150.0)
    assert "worker 48 (m[48]) is bound to CPU 0" in texts(view.draw())
    assert "site hpc, host node3: Example CPU, 2 sockets, 16 cores, 256 GB" in view.describe()


@pytest.mark.parametrize(
    "known",
    [pilots("a", 1, 256, cores=128), {("a", 0): Pilot()}, {}],
    ids=["large", "mute", "none"],
)
def test_any_machine_can_be_drawn_without_a_run(known):
    board = Board(without_a_run(known), ["machine"])
    assert_fits(board.view.draw(), marks=1400)
    assert board.png() and board.text().startswith(f"The cluster: {len(known)} worker")


def test_watch_shows_the_real_machine_before_a_run_and_its_ranks_after_one(shell, capsys):
    shell.cell("%diel watch machine")
    printed = capsys.readouterr().out
    assert "The cluster: 4 workers" in printed and "worker 3 " in printed
    assert socket.gethostname() in printed and "shared memory" in printed
    shell.cell("%%diel run --size 2\npass")
    shell.cell("%diel watch machine")
    assert "(cell[1])" in capsys.readouterr().out
