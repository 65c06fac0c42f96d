"""Every message between the kernel, the executive and the workers."""

# ruff: noqa: F403

import typing

from diel_ipy.executive.messages.arrays import *
from diel_ipy.executive.messages.commands import *
from diel_ipy.executive.messages.events import *
from diel_ipy.executive.messages.lessons import *
from diel_ipy.executive.messages.orders import *
from diel_ipy.executive.messages.reports import *
from diel_ipy.executive.messages.routes import *
from diel_ipy.executive.messages.sites import *
from diel_ipy.executive.messages.staging import *

KINDS: tuple[typing.Any, ...] = tuple(
    kind
    for kind in list(globals().values())
    if hasattr(kind, "_fields") and kind.__module__.startswith(__name__)
)
