"""Index arithmetic: who owns what."""

from diel_ipy.layouts.blocks import overlap, share

__all__ = ["overlap", "share"]
