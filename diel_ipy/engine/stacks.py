"""Stacks, exceptions and variables, in a form that can leave the worker."""

from __future__ import annotations

import linecache
import reprlib
import sys
import traceback
from collections.abc import Iterable
from types import FrameType, FunctionType, ModuleType
from typing import Any

from diel_ipy.executive.facts import Failure, Place
from diel_ipy.serialise import Packed, Serialiser, packed_size
from diel_ipy.serialise.origins import users_own

SMALL = 64 * 1024
"""`inspect` gives a variable whole if it packs into this many bytes."""

Frames = list[tuple[FrameType, int]]


def frames_of(error: BaseException) -> Frames:
    return list(traceback.walk_tb(error.__traceback__))


def frames_now(thread: int) -> Frames:
    """Return the frames of another thread, from its entry into the user's code."""
    frames = list(traceback.walk_stack(sys._current_frames()[thread]))[::-1]
    entries = [n for n, (frame, _) in enumerate(frames) if frame.f_code.co_name == "call_user"]
    return frames[entries[0] + 1 :] if entries else []


def places(frames: Frames) -> tuple[Place, ...]:
    shown = users_own(frames, lambda item: item[0].f_code.co_filename)
    shown = shown if len(shown) <= 24 else [*shown[:8], *shown[-16:]]
    found = ((frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in shown)
    return tuple(
        Place(f, line, name, linecache.getline(f, line).strip()) for f, line, name in found
    )


def failure(error: BaseException, depth: int = 3) -> Failure:
    summary = traceback.TracebackException.from_exception(error, limit=0, compact=True)
    kind, text = type(error).__name__, "".join(summary.format_exception_only()).strip()
    if not isinstance(error, SyntaxError):
        text = text.partition(": ")[2]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if isinstance(error, BaseExceptionGroup):
        cause = error.exceptions[0]
    earlier = failure(cause, depth - 1) if isinstance(cause, Exception) and depth else None
    return Failure(
        kind, text if len(text) < 5000 else text[:5000] + "...", places(frames_of(error)), earlier
    )


def variables(frames: Iterable[FrameType], serialiser: Serialiser) -> Packed:
    """Pack, for each variable of these frames, a preview and, if it is small, its value."""
    found: dict[str, Any] = {}
    for frame in users_own(list(frames), lambda frame: frame.f_code.co_filename):
        found.update(frame.f_locals)
    return serialiser.pack(
        {
            name: (_preview(value), _if_small(value, serialiser))
            for name, value in found.items()
            if name.isidentifier()
            and not name.startswith("__")
            and name != "diel"
            and not isinstance(value, ModuleType | FunctionType | type)
        }
    )


def _preview(value: Any) -> str:
    try:
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            start = ", ".join(map(str, value.flat[:4])) if hasattr(value, "flat") else ""
            return f"<{type(value).__name__} {value.dtype} {tuple(value.shape)}: {start}, ...>"
        if isinstance(value, bytes | bytearray):
            return f"<{len(value):,} bytes: {bytes(value[:20])!r}...>"
        return reprlib.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _if_small(value: Any, serialiser: Serialiser) -> Packed | None:
    try:
        if max(sys.getsizeof(value), getattr(value, "nbytes", 0)) > SMALL:
            return None
        packed = serialiser.pack(value)
    except Exception:
        return None
    if packed_size(packed) >= SMALL or not isinstance(data := packed[0], bytes):
        return None
    return (
        None if b"mpi4py" in data or b"diel_ipy.t" in data or b"of_this_launch" in data else packed
    )
