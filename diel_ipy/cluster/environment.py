"""The caller's environment variables, as they were when a set of engines started."""

from __future__ import annotations

import os


class Environment:
    def __init__(self) -> None:
        self._then = dict(os.environ)
        self._raw: dict[bytes, bytes] = {}
        self._changes: dict[str, str | None] = {}

    def changes(self) -> dict[str, str | None]:
        """Return what has been set since, and None for what has been unset."""
        if (raw := os.environ._data) != self._raw:  # type: ignore[attr-defined]  # far quicker
            self._raw, now = dict(raw), dict(os.environ)
            self._changes = {name: now.get(name) for name, _ in self._then.items() ^ now.items()}
        return self._changes
