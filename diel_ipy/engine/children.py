"""Ending the processes that users' code has started."""

from __future__ import annotations

import contextlib
import os
import sys

import psutil


def end_children(reap: bool = True) -> None:
    """Kill the programs that users' code has started. Reap them only once that code has ended."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    if reap and (pools := sys.modules.get("multiprocessing.util")):
        pools._run_finalizers(0)  # as at exit: a pool would replace the workers that we kill
    children = [child for child in psutil.Process().children(recursive=True) if not _stays(child)]
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.kill()
    if reap:
        psutil.wait_procs(children, 1)


def _stays(child: psutil.Process) -> bool:
    """multiprocessing starts one tracker for the life of the process."""
    try:
        return "resource_tracker" in " ".join(child.cmdline())
    except psutil.Error:
        return False
