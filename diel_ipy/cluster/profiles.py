"""Profiles: the options of a `Setup`, kept under a name."""

from __future__ import annotations

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.workflow import checks


def names() -> list[str]:
    return sorted(path.stem for path in _path("any").parent.glob("*.toml"))


def _path(name: Any) -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return folder / "diel" / "profiles" / f"{checks.name(name, 'a profile')}.toml"


def read(name: Any) -> dict[str, Any]:
    path = _path(name)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        hint = nearest(name, names()) or f"\nMake it with: %diel start ... --save-profile {name}"
        raise WorkflowError(f"there is no profile {name!r} in {path.parent}.{hint}") from None
    except (OSError, ValueError) as error:
        raise WorkflowError(f"cannot read {path}: {error}") from None


def write(name: str, options: dict[str, Any]) -> Path:
    path = _path(name)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in options.items())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise WorkflowError(f"cannot write {path}: {error.strerror}.") from None
    return path
