import os

from diel_ipy.engine import machine


def two_sockets(root):
    """Write what Linux shows of 2 sockets, each with 2 cores of 2 threads."""
    files = {"online": "0-7"}
    for cpu in range(8):
        core, socket = f"{cpu % 4},{cpu % 4 + 4}", cpu % 4 // 2
        whole = f"{2 * socket}-{2 * socket + 1},{2 * socket + 4}-{2 * socket + 5}"
        files[f"cpu{cpu}/topology/thread_siblings_list"] = core
        files[f"cpu{cpu}/topology/physical_package_id"] = socket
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
    cpus = {cpu for socket in found["sockets"] for core in socket for cpu in core}
    assert found["cpu"] in set(found["affinity"]) <= cpus & os.sched_getaffinity(0)
    assert "MPI" in found["library"] and "shared memory" in found["transport"]
