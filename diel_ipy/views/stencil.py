"""A drawn scene of fields, into which later frames are put without drawing it again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from diel_ipy.records.frames import FieldFrame
from diel_ipy.views.colours import Scale
from diel_ipy.views.scene import Point, Scene

Words = Callable[[FieldFrame], str]


class Stencil:
    """It knows which of the scene's images and texts belong to which of its `frames`."""

    def __init__(self, scene: Scene, frames: Sequence[FieldFrame]) -> None:
        self._scene, self._layouts = scene, [frame.layout for frame in frames]
        self._images: list[tuple[str, Scale, dict[int, int]]] = []
        self._texts: list[tuple[int, str, Words, Point, dict[str, Any]]] = []
        self.usable = bool(frames)
        """False if the scene has anything else that belongs to one step."""

    def images(self, frame: FieldFrame, scale: Scale, by_rank: dict[int, int]) -> None:
        """Note which images are the blocks of `frame`. Only those of bytes can be replaced."""
        self.usable &= len(frame.shape) == 2 and len(by_rank) == frame.ranks
        self._images.append((frame.name, scale, by_rank))

    def text(self, at: Point, frame: FieldFrame, words: Words, **looks: Any) -> None:
        index = len(self._scene.marks)
        self._scene.text(at, words(frame), **looks)
        if len(self._scene.marks) > index:
            self._texts.append((index, frame.name, words, at, looks))

    def filled(self, frames: Sequence[FieldFrame]) -> Scene | None:
        """Return the scene of `frames`; or None if they differ in layout, or leave the scale."""
        if not self.usable or [frame.layout for frame in frames] != self._layouts:
            return None
        scene, named = copy(self._scene), {frame.name: frame for frame in frames}
        scene.marks, scene.images, scene.ramps = [*scene.marks], [*scene.images], {**scene.ramps}
        for name, scale, by_rank in self._images:
            for rank, levels, (low, high) in named[name].levels():
                if low < scale.low or high > scale.high:
                    return None
                index = by_rank[rank]
                scene.images[index] = scene.images[index][0], levels
                scene.ramps[index] = scale.ramp(low, high)
        for index, name, words, at, looks in self._texts:
            scene.text(at, words(named[name]), **looks)
            scene.marks[index] = scene.marks.pop()
        return scene
