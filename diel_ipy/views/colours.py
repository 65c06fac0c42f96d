"""The colours of the views: Okabe and Ito's hues, at lightnesses that keep them apart for the
colour-blind.

No view relies on colour alone. Each state also has a word.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_SERIES = ("#3995d3", "#ecaa38", "#59d0a6", "#d694bf", "#f0e770", "#c8b6f4", "#c8dfe7")
SERIES = len(_SERIES)
_FIXED = {
    **{f"series{number}": colour for number, colour in enumerate(_SERIES)},
    "black": "#14171c",
    "white": "#ffffff",
    "nan": "#00cfbe",
    "low": "#3d7bff",
}
LIGHT = {
    "paper": "#ffffff",
    "card": "#f1f4f8",
    "faint": "#d5dae1",
    "soft": "#555f6d",
    "ink": "#14171c",
    "blue": "#00559c",
    "orange": "#966400",
    "green": "#007e5b",
    "red": "#b0122a",
    **_FIXED,
}
DARK = {
    "paper": "#15181d",
    "card": "#242932",
    "faint": "#3b424e",
    "soft": "#aab3c0",
    "ink": "#f2f4f7",
    "blue": "#51ace2",
    "orange": "#f0b040",
    "green": "#41d9a8",
    "red": "#fc8859",
    **_FIXED,
}

LEVELS = 253
MARKED = {"NaN": "nan", "+inf": "white", "-inf": "low"}
"""The values that have no place on a scale, and their colours, which follow its `LEVELS`."""
_LARGEST = 1e300


def series(number: int) -> str:
    """Return the colour of the `number`-th module or rank. Black text is legible on each."""
    return f"series{number % SERIES}"


@cache
def palette() -> bytes:
    """Red, green and blue for each index that `Scale.indices` gives."""
    from matplotlib import colormaps

    ramp = colormaps["inferno"](np.linspace(0, 0.93, LEVELS), bytes=True)[:, :3]
    marks = "".join(_FIXED[colour][1:] for colour in MARKED.values())
    return bytes(ramp.tobytes()) + bytes.fromhex(marks)


class Scale(NamedTuple):
    """A range of values. With none in it, `low` is above `high`."""

    low: float = math.inf
    high: float = -math.inf

    def including(self, values: Any) -> Scale:
        if not np.size(values):
            return self
        low, high = float(np.min(values)), float(np.max(values))
        if not (math.isfinite(low) and math.isfinite(high)):
            return self.including(np.asarray(values)[np.isfinite(values)])
        low, high = (min(max(limit, -_LARGEST), _LARGEST) for limit in (low, high))
        return Scale(min(self.low, low), max(self.high, high))

    def rounded(self) -> Scale:
        """Widen it to round numbers, so that it seldom has to change."""
        if self.low > self.high:
            return Scale(0.0, 1.0)
        if (span := self.high - self.low) <= max(abs(self.high) * 1e-13, 1 / _LARGEST):
            return Scale(self.low, self.low + max(abs(self.low), 1.0))
        unit = 10.0 ** math.floor(math.log10(span))
        unit /= 5 if span < 2 * unit else 1
        low, high = math.floor(self.low / unit + 1e-9), math.ceil(self.high / unit - 1e-9)
        return Scale(low * unit, high * unit)

    def part(self, value: Any) -> Any:
        """Return how far along the range a value lies, from 0 to 1."""
        part = np.asarray(value, float).clip(self.low, self.high)
        part -= self.low
        part /= self.high - self.low
        return part

    def ramp(self, low: float, high: float) -> tuple[float, float]:
        """Return the indices of two finite values, to a hundredth."""
        span, limits = self.high - self.low, (low, high)
        first, last = (min(max((limit - self.low) / span, 0), 1) * (LEVELS - 1) for limit in limits)
        return round(first, 2), round(last, 2)

    def indices(self, values: Any) -> Any:
        levels = self.part(values)
        levels *= LEVELS - 1
        levels += 0.5
        if not np.isfinite(values).all():
            for offset, odd in enumerate(_odd(values)):
                levels[odd] = LEVELS + offset
        return levels.astype(np.uint8)


def marked(values: Any) -> list[str]:
    """Return those of `MARKED` that are among `values`."""
    if np.isfinite(values).all():
        return []
    return [word for word, odd in zip(MARKED, _odd(values), strict=True) if odd.any()]


def _odd(values: Any) -> tuple[Any, ...]:
    return np.isnan(values), np.isposinf(values), np.isneginf(values)
