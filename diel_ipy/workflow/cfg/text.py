"""Writing the libconfig syntax."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

NAME = r"[A-Za-z*][-A-Za-z0-9_*]*"
ESCAPES = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))
_WIDTH = 100


def is_key(word: str) -> bool:
    return bool(re.fullmatch(NAME, word)) and word.lower() not in ("true", "false")


def file_text(settings: Mapping[str, Any]) -> str:
    """Return a file of scalars, lists and dicts."""
    return "".join(f"{key} = {_value(value, '')};\n" for key, value in settings.items())


def _value(value: Any, margin: str) -> str:
    inner = margin + "    "
    if isinstance(value, dict):
        parts, ends, comma = [f"{k} = {_value(v, inner)};" for k, v in value.items()], "{}", ""
    elif isinstance(value, list):
        parts, ends, comma = [_value(item, inner) for item in value], "()", ","
    else:
        return _scalar(value)
    line = f"{comma} ".join(parts)
    if len(inner + line) < _WIDTH - 20 and "\n" not in line:
        return f"{{ {line} }}" if line and not comma else f"{ends[0]}{line}{ends[1]}"
    lines = f"{comma}\n".join(inner + part for part in parts)
    return f"{ends[0]}\n{lines}\n{margin}{ends[1]}"


def _scalar(value: bool | float | str) -> str:
    if isinstance(value, str):
        return '"' + re.sub(r'[\x00-\x1f\x7f\\"\udc80-\udcff]', _escaped, value) + '"'
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value) + "L" * (isinstance(value, int) and not -(2**31) <= value < 2**31)


def _escaped(found: re.Match[str]) -> str:
    return "\\" + ESCAPES.get(found[0], f"x{ord(found[0]) & 0xFF:02X}")
