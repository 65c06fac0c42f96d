"""Where each kind of message goes."""

from __future__ import annotations

from typing import Any, TypeVar

from diel_ipy.executive.facts import Address

Message = tuple[Any, ...]
Instruction = tuple[Address | None, Message]
"""A message, and the worker to send it to; None is the kernel."""
Kind = TypeVar("Kind", bound=type)

FOR_SIDE_THREAD: set[type] = set()
FOR_KERNEL: set[type] = set()


def for_side_thread(kind: Kind) -> Kind:
    """Mark a kind that a worker must see to while its main thread runs the user's code."""
    FOR_SIDE_THREAD.add(kind)
    return kind


def for_kernel(kind: Kind) -> Kind:
    """Mark a kind of a worker's that the executive only passes on."""
    FOR_KERNEL.add(kind)
    return kind


def run_of(message: Any) -> int:
    """Return the number of the run that a message to the executive or the kernel is about."""
    first = message[0]
    return first if type(first) is int else run_of(first)
