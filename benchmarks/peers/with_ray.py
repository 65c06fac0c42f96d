"""Ray on two workers, with no dashboard and no task events."""

import ray

from benchmarks.peers.tasks import serve_tasks


@ray.remote(enable_task_events=False)
def add_one(number):
    return number + 1


if __name__ == "__main__":
    ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=2**28,
        _node_ip_address="127.0.0.1",
    )
    serve_tasks(add_one.remote, ray.get)
    ray.shutdown()
