"""What the kernel tells a worker about a run's files, before the worker asks for any."""

from __future__ import annotations

from typing import NamedTuple


class Manifest(NamedTuple):
    sources: tuple[str, ...]
    """The user's own files that the modules import."""
    roots: tuple[str, ...]
    """Folders to import from, beyond the caller's `sys.path`."""
    packages: dict[str, dict[str, tuple[str, int]]]
    """For each module, the installed packages that it needs, and where it imports each."""
    home: str
    """What `~` means to the caller."""
    prefix: str
    """The caller's Python environment."""


class Welcome(NamedTuple):
    in_place: bool
    """Whether the host has proved that it sees the caller's folder."""
    manifest: Manifest
