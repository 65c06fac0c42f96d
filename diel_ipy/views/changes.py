"""What a browser must be sent to get from the scene that it has to the next. See `scene.js`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from diel_ipy.views.scene import Box, Scene


class Changes:
    """It begins with a browser that has nothing."""

    def __init__(self) -> None:
        self._height = 0.0
        self._marks: list[tuple[Any, ...]] = []
        self._places: list[tuple[Any, ...]] = []
        self._tiles: list[tuple[Any, bytes]] = []
        self._surround: dict[str, Any] = {}

    def surround(self, now: dict[str, Any]) -> dict[str, Any]:
        before, self._surround = self._surround, now
        return {name: now[name] for name in now if name not in before or before[name] != now[name]}

    def scene(self, scene: Scene, zoom: float, pixels: list[bytes]) -> dict[str, Any]:
        """Return what differs, if anything does, and add the bytes of new images to `pixels`."""
        found: dict[str, Any] = {}
        if (scene.height, len(scene.marks)) != (self._height, len(self._marks)):
            found["size"] = scene.height, len(scene.marks)
        if marks := _differing(scene.marks, self._marks):
            found["marks"] = marks
        fitted = [_fitted(indices, box, zoom) for box, indices in scene.images]
        places = [(*box, *own.shape) for (box, _), own in zip(scene.images, fitted, strict=True)]
        if places != self._places:
            found["places"], self._tiles = [list(map(float, place)) for place in places], []
        tiles = [(scene.ramps.get(index), own.tobytes()) for index, own in enumerate(fitted)]
        if new := _differing(tiles, self._tiles):
            found["tiles"] = [(index, ramp) for index, (ramp, _) in new]
            pixels += [data for _, (_, data) in new]
        self._height, self._marks = scene.height, scene.marks
        self._places, self._tiles = places, tiles
        return found


def _differing(now: list[Any], before: list[Any]) -> list[tuple[int, Any]]:
    known = len(before)
    return [(n, item) for n, item in enumerate(now) if n >= known or item != before[n]]


def _fitted(indices: Any, box: Box, zoom: float) -> Any:
    """Leave out the rows and columns that the screen has no pixel for."""
    for axis, length in enumerate((box.height, box.width)):
        if 0 < (pixels := math.ceil(length * zoom)) < indices.shape[axis]:
            indices = indices.take(np.arange(pixels) * indices.shape[axis] // pixels, axis)
    return indices
