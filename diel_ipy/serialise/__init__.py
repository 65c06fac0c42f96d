"""Users' code and values, to bytes and back."""

from diel_ipy.serialise.packed import Blob, Packed, packed_size
from diel_ipy.serialise.values import Serialiser

__all__ = ["Blob", "Packed", "Serialiser", "packed_size"]
