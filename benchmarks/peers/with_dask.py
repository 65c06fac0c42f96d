"""Dask's distributed scheduler on two worker processes, with no dashboard."""

from distributed import Client, LocalCluster

from benchmarks.peers.tasks import serve_tasks


def add_one(number):
    return number + 1


if __name__ == "__main__":
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        serve_tasks(lambda number: client.submit(add_one, number, pure=False), client.gather)
