"""What the views need of the Jupyter kernel: who is watching, and their messages in time."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

receivers: dict[str, Callable[[Any], None]] = {}
"""By comm id, what takes the messages of each of our widgets. It must not block."""


def kernel() -> Any:
    """Return the Jupyter kernel that this process is, or None."""
    ipython: Any = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def has_browser() -> bool:
    """Whether the running cell came from a person. nbclient and nbconvert offer no input."""
    return bool(_request().get("content", {}).get("allow_stdin"))


def cell_id() -> str | None:
    found: str | None = _request().get("metadata", {}).get("cellId")
    return found


def _request() -> Any:
    return kernel().get_parent("shell") if hasattr(kernel(), "get_parent") else {}


@cache
def listen() -> bool:
    """Pass messages to the `receivers` even while a cell runs. Return whether that is possible.

    The kernel handles a widget's messages on the thread that runs cells, so they wait until the
    cell ends; JupyterLab's subshells would help, but are off by default. Since version 7, ipykernel
    reads its socket on another thread, and that is where ours are picked out.
    """
    own = kernel()
    thread, onward = (getattr(own, f"shell_channel_thread{end}", None) for end in ("", "_main"))
    if thread is None or onward is None:
        return False

    async def sort(frames: list[Any]) -> None:
        if not (receivers and _deliver(own.session, frames)):
            await onward(frames)

    thread.io_loop.add_callback(own.shell_stream.on_recv, sort, copy=False)
    return True


def _deliver(session: Any, frames: list[Any]) -> bool:
    try:
        signed = session.feed_identities(frames, copy=False)[1]
        message = session.deserialize(signed, content=False, copy=False)  # checks the signature
        if message["msg_type"] != "comm_msg":
            return False
        content = session.unpack(message["content"])
        receiver, sent = receivers[content["comm_id"]], content["data"]["content"]
    except Exception:  # it is not ours, and the kernel knows what to do with it
        return False
    receiver(sent)
    return True
