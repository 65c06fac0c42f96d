"""About files on their way to and from hosts.

A worker's question has a ticket, and the kernel answers it with a `Reply`. Paths are the caller's,
and absolute.
"""

from __future__ import annotations

from typing import NamedTuple

from diel_ipy.executive.facts import Address
from diel_ipy.executive.messages.routes import for_kernel, for_side_thread
from diel_ipy.serialise.packed import Blob


class FileFacts(NamedTuple):
    """Never sent alone. A folder or a link has no `digest`."""

    path: str
    mode: int
    """All of `st_mode`, and so its kind too."""
    size: int = 0
    modified: int = 0
    digest: str = ""
    target: str = ""


@for_kernel
class AskWelcome(NamedTuple):
    """A worker's first question in a run. It is answered once every host has been examined."""

    run: int
    worker: Address
    ticket: int


@for_side_thread
class ExamineHost(NamedTuple):
    run: int
    worker: Address
    token_file: str
    packages: tuple[str, ...]
    prefix: str
    path: tuple[str, ...]
    """The caller's, which counts for a host that shares its folder and its Python `prefix`."""


@for_kernel
class HostExamined(NamedTuple):
    run: int
    worker: Address
    token: str
    """What it read in the token's file, if anything."""
    missing: tuple[str, ...]
    python: str


@for_kernel
class AskInputs(NamedTuple):
    """For the facts of what these paths name."""

    run: int
    worker: Address
    ticket: int
    patterns: tuple[str, ...]
    """A module's `files`, as declared. Each must name something."""
    paths: tuple[str, ...]
    """Files, if they exist; or with a final "/", folders without what they hold."""
    scripts: tuple[str, ...]
    """Python files, which come with those that they import."""


@for_kernel
class AskSplitdir(NamedTuple):
    """Make it, copy the template in, and give the facts of what it holds."""

    run: int
    worker: Address
    ticket: int
    folder: str
    template: str | None


@for_kernel
class AskWritten(NamedTuple):
    """Whether any member of a group has written a named output."""

    run: int
    worker: Address
    ticket: int
    name: str
    group: int


@for_kernel
class AskPieces(NamedTuple):
    run: int
    worker: Address
    ticket: int
    pieces: tuple[tuple[str, int, int], ...]
    """The path, offset and length of each."""


class FileChange(NamedTuple):
    """Never sent alone."""

    action: str
    """A "piece" of a draft; "keep" that, or make it a "checkpoint"; add to a "log"; "remove"; or
    "rename" to the `target`."""
    facts: FileFacts
    offset: int = 0
    data: bytes | Blob = b""


@for_kernel
class ChangeFiles(NamedTuple):
    run: int
    worker: Address
    ticket: int | None
    """None if no answer is wanted."""
    changes: tuple[FileChange, ...]
    returns: tuple[tuple[str, str, bool], ...] = ()
    """A module, one of its `returns`, and whether that named anything."""
