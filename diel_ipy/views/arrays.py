"""The view of distributed arrays: who owns what on each side of a transfer, and what moves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from diel_ipy.errors import counted
from diel_ipy.executive.messages import ArrayMoved, Ownership
from diel_ipy.records import Run
from diel_ipy.records.wording import size_text
from diel_ipy.views.colours import series
from diel_ipy.views.scene import LARGE, MARGIN, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.view import Control, View

_SIDE, _TOP, _AXIS = 264, 98, 44
_PATCHES, _TOLD = 600, 8
Patch = tuple[int, int, int, int, int]
"""Sampled elements of one owner: their first row and column, how many of each, and the rank."""


class ArraysView(View):
    name = "arrays"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.chosen = 0

    def applies(self) -> bool:
        return bool(self.mirror.observed.transfers)

    def controls(self) -> list[Control]:
        titles = [f"{n}. {_title(moved)}, {_what(moved)}" for n, moved in enumerate(self._all(), 1)]
        choose = Control("select", "Transfer", self.setter("chosen", int), self.chosen, titles)
        return [choose] * (len(titles) > 1)

    def draw(self) -> Scene:
        scene = Scene(392)
        if not (transfers := self._all()):
            return scene.notice("No array has moved. Modules use send_array and recv_array.")
        moved = transfers[max(min(self.chosen, len(transfers) - 1), 0)]
        scene.text((MARGIN, 21), _title(moved), size=LARGE, font="bold", room=400)
        samples = [(0,), (0,), *moved.samples][-2:]
        grids = [_rows(side, len(samples[1])) for side in (moved.source, moved.target)]
        while max(len(list(_patches(grid, samples))) for grid in grids) > _PATCHES:
            samples = [indices[: max(len(indices) * 3 // 4, 1)] for indices in samples]
            grids = [[row[: len(samples[1])] for row in grid[: len(samples[0])]] for grid in grids]
        high = _SIDE if len(moved.samples) > 1 else 90
        lefts, pointed = (MARGIN + _AXIS, WIDTH - MARGIN - _SIDE), ""
        for left, side, grid in zip(lefts, (moved.source, moved.target), grids, strict=True):
            box = Box(left, _TOP + (_SIDE - high) / 2, _SIDE, high)
            heading = f"{side.module}, on {counted(side.ranks, 'rank')}"
            scene.text((left, _TOP - 38), heading, font="bold", room=_SIDE)
            scene.text((left, _TOP - 16), side.layout, "soft", SMALL, room=_SIDE + 10)
            _draw_owners(scene, box, grid, samples, len(moved.samples) > 1)
            if self.pointer and box.holds(self.pointer) and all(samples):
                row = int((self.pointer[1] - box.y) / box.height * len(samples[0]))
                column = int((self.pointer[0] - box.x) / box.width * len(samples[1]))
                pointed = _fate(moved, samples, grids, row, column)
        between = Box(left := lefts[0] + _SIDE + 22, _TOP, lefts[1] - _AXIS - 10 - left, _SIDE)
        pointed = self._draw_moves(scene, between, moved) or pointed
        scene.text((WIDTH - MARGIN, 22), pointed or _what(moved), anchor="end", room=510)
        return scene

    def describe(self) -> str:
        lines = []
        for moved in self._all()[:_TOLD]:
            lines.append(f"array {_title(moved)}: {_what(moved)}; {_amount(moved)}")
            for side in (moved.source, moved.target):
                lines.append(f"  {side.module}: {side.layout}, on {counted(side.ranks, 'rank')}")
            lines += [f"  {_told(moved, move)}" for move in moved.moves[:_TOLD]]
        return "\n".join(lines) or "No array has moved."

    def _all(self) -> list[ArrayMoved]:
        with self.mirror.changed:
            return list(self.mirror.observed.transfers)

    def _draw_moves(self, scene: Scene, box: Box, moved: ArrayMoved) -> str:
        """Draw a band for each pair, as wide as its bytes. Return the words for one pointed at."""
        scene.text((box.centre[0], _TOP - 38), "What moves", anchor="middle", font="bold")
        scene.text((box.centre[0], _TOP - 16), _amount(moved), "soft", SMALL, "middle", room=300)
        moves = sorted(move for move in moved.moves if move[2])
        if not moves:
            return ""
        ranks = max(len({move[end] for move in moves}) for end in (0, 1))
        gaps = min(12 * (ranks - 1), box.height / 3)
        unit = (box.height - gaps) / sum(size for _, _, size in moves)
        tops: list[dict[tuple[int, int, int], float]] = [{}, {}]
        nodes = Scene()
        for end, x in enumerate((box.x, box.right - 26)):
            ordered = sorted(moves, key=lambda move: (move[end], move[1 - end]))
            own = [(rank, list(its)) for rank, its in groupby(ordered, itemgetter(end))]
            y = box.y + (gaps / 2 if len(own) == 1 else 0)
            for rank, its in own:
                node = Box(x, y, 26, unit * sum(size for _, _, size in its))
                nodes.rect(node, series(rank), radius=min(3, node.height / 3))
                if node.height > 15:
                    nodes.text(node.centre, str(rank), "black", SMALL, "middle")
                for move in its:
                    tops[end][move], y = y, y + unit * move[2]
                y += gaps / max(len(own) - 1, 1)
        left, across, pointed = box.x + 28, box.width - 56, ""
        shares = [n / 12 for n in range(13)] if len(moves) <= 256 else [0, 1]
        for move in moves:
            start, rise, thick = tops[0][move], tops[1][move] - tops[0][move], unit * move[2]
            upper = [(left + s * across, start + rise * _eased(s)) for s in shares]
            at = ((self.pointer or (0, 0))[0] - left) / across
            below = (self.pointer or (0, 0))[1] - start - rise * _eased(at)
            if hit := not pointed and 0 <= at <= 1 and 0 <= below < thick:
                pointed = _told(moved, move)
            outline = [*upper, *((x, y + max(thick, 0.5)) for x, y in reversed(upper))]
            scene.area(outline, series(move[0]), 1 if hit else 0.5)
        scene.marks += nodes.marks
        return pointed


def _eased(share: float) -> float:
    return (1 - math.cos(math.pi * share)) / 2


def _title(moved: ArrayMoved) -> str:
    source, target = moved.source.module, moved.target.module
    return f"within {source}" if source == target else f"{source} to {target}"


def _what(moved: ArrayMoved) -> str:
    shape = " x ".join(f"{n:,}" for n in moved.shape) or "one"
    axes = f", along axes {moved.axes[0]} and {moved.axes[-1]}" if len(moved.shape) > 2 else ""
    return f"{shape} {moved.dtype}{axes}"


def _amount(moved: ArrayMoved) -> str:
    sizes = [size for _, _, size in moved.moves if size]
    told = f"{size_text(sum(sizes))} in {counted(len(sizes), 'piece')}"
    return told + ", of the first 32 ranks" * (max(moved.source.ranks, moved.target.ranks) > 32)


def _told(moved: ArrayMoved, move: tuple[int, int, int]) -> str:
    source, target, size = move
    return f"{moved.source.module}[{source}] to {moved.target.module}[{target}]: {size_text(size)}"


def _fate(
    moved: ArrayMoved,
    samples: Sequence[Sequence[int]],
    grids: Sequence[list[Sequence[int]]],
    row: int,
    column: int,
) -> str:
    index = [0] * len(moved.shape)
    for axis, at in zip(moved.axes[::-1], (samples[1][column], samples[0][row]), strict=False):
        index[axis] = at
    source, target = (grid[row][column] for grid in grids)
    return f"{index} goes from {moved.source.module}[{source}] to {moved.target.module}[{target}]"


def _rows(side: Ownership, columns: int) -> list[Sequence[int]]:
    return [side.owners[at : at + columns] for at in range(0, len(side.owners), columns or 1)]


def _patches(grid: list[Sequence[int]], samples: Sequence[Sequence[int]]) -> Iterator[Patch]:
    for top, rows, row in _runs(grid, samples[0]):
        for left, columns, rank in _runs(row, samples[1]):
            yield top, left, rows, columns, rank


def _runs(items: Sequence[Any], indices: Sequence[int]) -> Iterator[tuple[int, int, Any]]:
    """Yield where each run of equal items begins, its length, and its item. A break ends one."""
    for at, stop in pairwise([0, *_breaks(indices), len(items)]):
        for item, run in groupby(items[at:stop]):
            yield at, (length := len(list(run))), item
            at += length


def _draw_owners(
    scene: Scene, box: Box, grid: list[Sequence[int]], samples: Sequence[Sequence[int]], both: bool
) -> None:
    if not all(samples):
        scene.text(box.centre, "no elements", "soft", SMALL, "middle")
        return
    down, across = box.height / len(samples[0]), box.width / len(samples[1])
    for top, left, rows, columns, rank in _patches(grid, samples):
        patch = Box(box.x + left * across, box.y + top * down, columns * across, rows * down)
        roomy = min(patch.width, patch.height) > 9
        scene.rect(patch, series(rank) if rank >= 0 else "card", "paper" * roomy, width=1)
        if rank >= 0 and patch.height >= 16 and patch.width > text_width(str(rank), SMALL) + 2:
            scene.text(patch.centre, str(rank), "black", SMALL, "middle")
    for x in (box.x + at * across for at in _breaks(samples[1])):
        scene.line([(x, box.y), (x, box.bottom)], "paper", 4)
    for y in (box.y + at * down for at in _breaks(samples[0])):
        scene.line([(box.x, y), (box.right, y)], "paper", 4)
    for x, end, anchor in ((box.x, 0, "start"), (box.right, -1, "end")):
        scene.text((x, box.bottom + 14), str(samples[1][end]), "soft", SMALL, anchor)
    for y, end in ((box.y + 8, 0), (box.bottom - 8, -1)) if both else ():
        scene.text((box.x - 6, y), str(samples[0][end]), "soft", SMALL, "end")
    if any(map(_breaks, samples)):
        scene.text((box.centre[0], box.bottom + 14), "gaps skip indices", "soft", SMALL, "middle")


def _breaks(indices: Sequence[int]) -> list[int]:
    """Return where runs of neighbouring indices end. Scattered indices have no such place."""
    steps = [after - before for before, after in pairwise(indices)]
    found = [at for at, step in enumerate(steps, 1) if step > 1]
    return found if len(found) < len(indices) / 8 else []
