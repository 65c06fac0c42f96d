"""ipyparallel's controller, without the races of its start.

It is run as a file, so that it need not import the package.
"""

import os
import socket
import threading
from pathlib import Path
from typing import Any

from ipyparallel.controller.app import IPController

_held: list[socket.socket] = []


def reserve_port() -> int:
    """Return a port that the system gives to nobody else, and that ZeroMQ can still listen on.

    ipyparallel lets go of its twenty ports well before it binds them, so two controllers that
    start together can choose the same. This socket never listens, and so opens nothing.
    """
    _held.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return int(holder.getsockname()[1])


class Controller(IPController):  # type: ignore[misc]
    heartmonitor_process: Any

    def next_port(self, pool_name: str = "common") -> int:
        return reserve_port()

    def init_hub(self) -> None:
        super().init_hub()
        # A fork could inherit a lock from ZeroMQ's threads, and nobody would see it die.
        monitor = self.heartmonitor_process.run
        self.heartmonitor_process = threading.Thread(target=monitor, daemon=True)

    def save_connection_dict(self, fname: str, cdict: dict[str, Any]) -> None:
        """An engine reads its file as soon as that exists."""
        super().save_connection_dict(draft := f"{fname}.draft", cdict)
        folder = Path(self.profile_dir.security_dir)
        (folder / draft).replace(folder / fname)


def _end_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Without one of its threads, the controller would look alive and do nothing."""
    threading.__excepthook__(failure)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = _end_with_thread
    Controller.launch_instance()
