"""The Stop button and a restart, in a real Jupyter kernel."""

import os

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support import until

from diel_ipy.cluster import mpis


@pytest.fixture
def kernel(tmp_path):
    manager, client = start_new_kernel(
        kernel_name="python3", cwd=tmp_path, env=os.environ | mpis.plain_environment(alone=True)
    )

    def cell(code, on_output=lambda text: None):
        texts = []

        def hook(message):
            if message["msg_type"] == "stream":
                texts.append(message["content"]["text"])
                on_output("".join(texts))

        reply = client.execute_interactive(code, output_hook=hook, timeout=90)
        return reply["content"], "".join(texts)

    manager.cell = cell
    yield manager
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_stop_ends_the_cell_the_next_is_right_and_a_restart_leaves_nothing(kernel):
    kernel.cell("%load_ext diel_ipy")
    spinning = (
        "%%diel run --size 4 --quiet\ndiel.comm.isend(3, 0)\ndiel.barrier()\n"
        "if diel.rank: diel.allreduce(1)\nprint('spinning')\nwhile True: pass"
    )
    reply, _ = kernel.cell(spinning, lambda text: "spinning" in text and kernel.interrupt_kernel())
    assert reply["ename"] == "KeyboardInterrupt"
    assert "diel_ipy" not in "".join(reply["traceback"])

    kernel.cell("from mpi4py.MPI import COMM_WORLD")
    _, text = kernel.cell("%%diel run --size 4 --quiet\nprint(COMM_WORLD.allreduce(100))")
    assert sorted(text.splitlines()) == [f"cell[{rank}] | 400" for rank in range(4)]

    kernel.cell("def helper():\n    return nmae")
    reply, _ = kernel.cell("%%diel run --quiet\nhelper()")
    assert reply["ename"] == "ModuleError"
    assert "cell 6, line 2\n    helper()\n  cell 5, line 2, in helper" in reply["traceback"][0]

    kernel.cell("%%diel run --size 4 --background --quiet\nwhile True: pass")
    family = psutil.Process(kernel.provisioner.pid).children(recursive=True)
    assert len(family) > 5
    kernel.restart_kernel()
    until(lambda: not any(process.is_running() for process in family))
