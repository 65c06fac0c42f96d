"""What a rank prints and displays, on its way to the cell.

Descriptors 1 and 2 lead to files, not pipes: C code that holds the GIL can then never fill them and
block, and what a rank printed just before it crashed can still be read.
"""

from __future__ import annotations

import builtins
import codecs
import ctypes
import io
import os
import sys
import threading
from typing import Any

from diel_ipy.engine.site import Site
from diel_ipy.engine.traces import MAGIC, SENT, STREAMS, trace
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.executive.messages import Output

_PART = 64 * 1024
"""Of a flood, this much of the start and of the end of what is new is passed on each time."""
_SPENT = 2**20
_PUNCH_HOLE = 0x03

_libc = ctypes.CDLL(None)


class _Stream:
    def __init__(self, path: os.PathLike[str], descriptor: int) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._sink, self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND), descriptor
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._sent = self._freed = 0
        self._empty()
        self.connect()

    def connect(self) -> None:
        os.dup2(self._sink, self._descriptor)

    def open(self) -> io.TextIOWrapper:
        raw = io.BufferedWriter(io.FileIO(self._descriptor, "w", closefd=False))
        return io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True)

    def begin(self) -> None:
        if self._sent > _SPENT:
            self._empty()

    def take(self) -> list[tuple[str, int]]:
        """Return what is new, in parts, each with the bytes that were skipped before it."""
        start, end = self._sent, os.lseek(self._file, 0, os.SEEK_END)
        if end == start:
            return []
        if reopened := os.pread(self._file, len(MAGIC), 0) != MAGIC:
            start = 0  # `echo > /dev/stdout` begins the file anew
        spans = [(start, end - start, 0)]
        if end - start > 2 * _PART:
            spans = [(start, _PART, 0), (end - _PART, _PART, end - start - 2 * _PART)]
        parts = [(self._decoder.decode(os.pread(self._file, n, at)), gap) for at, n, gap in spans]
        if reopened:
            self._empty()
            return parts
        self._mark(end)
        if end - self._freed > 16 * _SPENT and hasattr(_libc, "fallocate"):
            first, size = ctypes.c_int64(4096), ctypes.c_int64(end - _SPENT)
            _libc.fallocate(self._file, _PUNCH_HOLE, first, size)  # so a flood cannot fill the disk
            self._freed = end
        return parts

    def _empty(self) -> None:
        os.ftruncate(self._file, SENT.size)
        self._freed = 0
        self._mark(SENT.size)

    def _mark(self, sent: int) -> None:
        self._sent = sent
        os.pwrite(self._file, SENT.pack(MAGIC, sent), 0)


class Outputs:
    """Takes over this process's standard streams, `display` and `input`, for good."""

    def __init__(self, site: Site, uplink: Uplink) -> None:
        self._uplink, self._lock = uplink, threading.Lock()
        self._streams = {
            name: _Stream(trace(site.folder, site.rank, name), descriptor)
            for name, descriptor in STREAMS.items()
        }
        self._files = {name: stream.open() for name, stream in self._streams.items()}
        self._source: tuple[LaunchKey, int] | None = None
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        builtins.input = _refuse_input
        if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
            self._take_over_display(shell)
        else:
            builtins.display = lambda *values, **_: print(*values, sep="\n")  # type: ignore[attr-defined]

    def begin(self, key: LaunchKey, rank: int) -> None:
        with self._lock:
            for name, stream in self._streams.items():
                stream.connect()
                stream.take()  # what came between launches belongs to none
                stream.begin()
                if self._files[name].closed:
                    self._files[name] = stream.open()
                setattr(sys, name, self._files[name])
            self._source = key, rank

    def end(self) -> None:
        self.flush_lines()
        self._source = None

    def flush_lines(self) -> None:
        """Pass on even a line that has not ended. This is for the main thread."""
        for file in self._files.values():
            if not file.closed:
                file.flush()
        self.flush()

    def flush(self) -> None:
        _libc.fflush(None)
        with self._lock:
            for name, stream in self._streams.items() if (source := self._source) else ():
                for text, skipped in stream.take():
                    assert source is not None
                    self._uplink.send(Output(*source, name, text, skipped))

    def _publish(self, data: dict[str, Any], metadata: Any = None, *_: Any, **__: Any) -> None:
        self.flush_lines()
        if source := self._source:
            still = {kind: item for kind, item in data.items() if "jupyter.widget" not in kind}
            self._uplink.send(Output(*source, "display", (still, metadata or {})))

    def _take_over_display(self, shell: Any) -> None:
        shell.display_pub.publish = self._publish
        shell.display_pub.clear_output = lambda wait=False: None
        shell.config.pop("IPKernelApp", None)  # or tqdm would draw a widget that nobody sees
        png = shell.display_formatter.formatters["image/png"]
        png.for_type_by_name("matplotlib.figure", "Figure", _as_png)
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"


def _as_png(figure: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", bbox_inches="tight")
    return file.getvalue()


def _refuse_input(prompt: object = "") -> str:
    raise RuntimeError(
        "input() cannot be used in a module: its ranks have no keyboard."
        " Ask in the notebook, and pass the answer as a setting or a tuple."
    )
