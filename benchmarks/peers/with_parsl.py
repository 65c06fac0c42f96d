"""Parsl's high-throughput executor on two workers, with no log and no usage tracking."""

import os
import sysconfig

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider

from benchmarks.peers.tasks import serve_tasks


@parsl.python_app
def add_one(number):
    return number + 1


if __name__ == "__main__":
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=2,
        poll_period=1,
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )
    options = {"strategy": "none", "initialize_logging": False, "usage_tracking": 0}
    with parsl.load(parsl.Config([executor], **options)):
        serve_tasks(add_one, lambda futures: [future.result() for future in futures])
