"""Painting scenes into PNG and GIF files, in the light theme."""

from __future__ import annotations

import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from diel_ipy.views.colours import LIGHT, palette
from diel_ipy.views.scene import WIDTH, Scene

_FONTS = {"plain": "DejaVuSans", "bold": "DejaVuSans-Bold", "mono": "DejaVuSansMono"}
_ANCHORS = {"start": "lm", "middle": "mm", "end": "rm"}
_SIGNATURE = ("Software", "diel_ipy")
_ZOOM = 2
"""Pillow draws shapes with hard edges, so they are drawn large and then reduced."""


def png(scene: Scene) -> bytes:
    signature = PngImagePlugin.PngInfo()
    signature.add_text(*_SIGNATURE)
    paint(scene).save(file := io.BytesIO(), "PNG", pnginfo=signature)
    return file.getvalue()


def is_ours(path: Path) -> bool:
    """Whether a file is a picture that `png` made."""
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return bool(picture.info.get(_SIGNATURE[0]) == _SIGNATURE[1])
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def gif(scenes: Iterable[Scene]) -> bytes:
    first, *rest = (paint(scene).quantize(method=Image.Quantize.FASTOCTREE) for scene in scenes)
    times = [80] * len(rest) + [1500]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=times, loop=0)
    return file.getvalue()


def paint(scene: Scene) -> Image.Image:
    picture = Image.new("RGB", (_ZOOM * WIDTH, _ZOOM * round(scene.height)), LIGHT["paper"])
    for number, (box, indices) in enumerate(scene.images):
        if ramp := scene.ramps.get(number):
            indices = (np.linspace(*ramp, 256) + 0.5).astype(np.uint8)[indices]
        left, top, right, bottom = (round(_ZOOM * n) for n in (box.x, box.y, box.right, box.bottom))
        tile = Image.fromarray(indices)
        tile.putpalette(palette())
        size = (max(right - left, 1), max(bottom - top, 1))
        picture.paste(tile.resize(size, Image.Resampling.NEAREST).convert("RGB"), (left, top))
    pen = ImageDraw.Draw(picture, "RGBA")
    for kind, places, *looks in scene.marks:
        _PAINTERS[kind](pen, [_ZOOM * place for place in places], *looks)
    return picture.reduce(_ZOOM)


def _colour(name: str, opacity: float = 1) -> tuple[int, ...] | None:
    return (*ImageColor.getrgb(LIGHT[name]), round(255 * opacity)) if name else None


@cache
def _font(font: str, size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", f"{_FONTS[font]}.ttf"), size)


def _rect(
    pen: Any, at: list[float], fill: str, stroke: str, radius: float, opacity: float, width: float
) -> None:
    x, y, across, down = at
    corners = [round(n) for n in (x, y, x + max(across, 1), y + max(down, 1))]
    colours = _colour(fill, opacity), _colour(stroke, opacity)
    pen.rounded_rectangle(corners, int(_ZOOM * radius), *colours, round(_ZOOM * width))


def _line(pen: Any, at: list[float], colour: str, width: float) -> None:
    pen.line(at, _colour(colour), round(_ZOOM * width), joint="curve")


def _area(pen: Any, at: list[float], colour: str, opacity: float) -> None:
    pen.polygon(at, _colour(colour, opacity))


def _text(
    pen: Any, at: list[float], text: str, colour: str, size: int, anchor: str, font: str
) -> None:
    pen.text(at, text, _colour(colour), _font(font, _ZOOM * size), _ANCHORS[anchor])


_PAINTERS: dict[str, Any] = {"rect": _rect, "line": _line, "area": _area, "text": _text}
