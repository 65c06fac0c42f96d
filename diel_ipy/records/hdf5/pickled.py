"""`Pickled`: a stored object that only its own code could bring back."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass
from typing import Any, NoReturn

from diel_ipy.errors import DielError
from diel_ipy.serialise import Blob, Packed, Serialiser

_UNTRUSTED = "to get it, use dl.load_run(path, trust=True), which runs code from the file"
_previews = reprlib.Repr()
_previews.maxother = 80


@dataclass(frozen=True, eq=False, repr=False)
class Pickled:
    """Stands in for an object that has not been unpickled. Saving it again keeps the object."""

    type: str
    preview: str
    parts: tuple[bytes, ...]
    """The pickle, and then its out-of-band buffers."""
    reason: str = _UNTRUSTED

    def __repr__(self) -> str:
        return f"<pickled {self.type} {self.preview}: {self.reason}>"

    def __getattr__(self, name: str) -> NoReturn:
        # pickle and copy ask for private names before there are fields to print
        raise AttributeError(name if name.startswith("_") else f"{self!r} has no {name!r}")

    def __call__(self, /, *arguments: Any, **keywords: Any) -> NoReturn:
        """It may stand in for a module's function."""
        raise DielError(f"this cannot be called: {self!r}")

    def unpickled(self, serialiser: Serialiser) -> Any:
        """Return the object, or else a placeholder that says why it cannot be had."""
        try:
            return serialiser.unpack(self.parts)
        except Exception as error:
            why = f"it cannot be unpickled here ({error!r})" if self.parts else "it was not saved"
            return Pickled(self.type, self.preview, self.parts, why)


def pickled(value: Any, serialiser: Serialiser) -> Pickled:
    if isinstance(value, Pickled):
        return value
    kind = type(value).__qualname__
    try:
        packed = serialiser.pack(value)
    except Exception as error:
        raise TypeError(f"a {kind} cannot be stored, as it cannot be pickled: {error}") from None
    return still_packed(packed, kind, _previews.repr(value))


def still_packed(packed: Packed, kind: str = "object", preview: str = "?") -> Pickled:
    return Pickled(
        kind, preview, tuple(bytes(p.view) if isinstance(p, Blob) else p for p in packed)
    )
