import pytest
from support import one_module

import diel_ipy as dl
from diel_ipy.cluster.limits import Quota

VERSION_2 = {
    "proc/self/cgroup": "0::/pod/user\n",
    "sys/fs/cgroup/pod/cpu.max": "100000 100000\n",
    "sys/fs/cgroup/pod/user/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pod/user/memory.max": "1000000000\n",
    "sys/fs/cgroup/pod/user/memory.stat": "anon 200000000\nfile 700000000\n",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000000\n",
    "sys/fs/cgroup/memory/memory.stat": "total_rss 200000000\ntotal_cache 700000000\n",
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["cgroup v1", "cgroup v2"])
def quota(request, tmp_path):
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Quota(tmp_path)


def test_a_containers_quota_counts_not_the_hosts(quota):
    assert (quota.cores(), quota.memory(), quota.free_memory()) == (1, 10**9, 8 * 10**8)
    with pytest.raises(dl.ClusterError, match=r"(?s)800 MB of 1 GB is free.*room for 9 workers"):
        quota.check_room(10)


@pytest.mark.parametrize(
    ("size", "members", "workers"), [(4, 1, 4), (1, 6, 6), (1, 500, 1), (3, 500, 3)]
)
def test_a_small_workflow_gets_all_its_workers_and_a_large_one_the_cores(
    quota, size, members, workers
):
    flow = one_module("", size)
    flow.group("g", ["m"], members=members)
    assert quota.workers_for(flow.plan()) == workers
