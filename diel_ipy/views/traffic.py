"""The view of traffic: who sent how much to whom, and where each rank's time went."""

from __future__ import annotations

import math

import numpy as np

from diel_ipy.errors import counted
from diel_ipy.records import Run
from diel_ipy.records.launches import Traffic, module_of
from diel_ipy.records.trace import chrome_trace
from diel_ipy.records.wording import size_text
from diel_ipy.views.colours import Scale
from diel_ipy.views.lessons import Calls, Handshakes, Lesson
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.view import Control, Download, View
from diel_ipy.views.wording import duration

_RANKS, _CELLS, _TOLD = 128, 1000, 8


class TrafficView(View):
    name = "traffic"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.calls, self.handshakes = Calls(run.mirror), Handshakes(run.mirror)
        self.lesson: Lesson | None = self.calls if run.mirror.options.record_calls else None
        """What is stepped through, in place of the totals."""

    def applies(self) -> bool:
        plan = self.mirror.plan
        wide = any(group.widest > 1 for group in plan.groups)
        return bool(plan.boundaries or self._lessons()) or wide

    def controls(self) -> list[Control]:
        save = Control("button", "Save trace", lambda _: self._download())
        found = self.lesson.controls() if self.lesson else [save]
        if lessons := self._lessons():
            choices, texts = [None, *lessons], ["totals", *(lesson.title for lesson in lessons)]
            choose = self.setter("lesson", lambda index: choices[index])
            at = choices.index(self.lesson) if self.lesson in choices else 0
            found.insert(0, Control("select", "Show", choose, at, texts))
        return found

    def draw(self) -> Scene:
        if self.lesson:
            return self.lesson.draw(self.pointer)
        scene, times, traffic = Scene(392), self._times(), self._traffic()
        pairs = (name for sent in traffic for name in (sent.source, sent.target))
        names = list(dict.fromkeys([*times, *pairs]))[:_RANKS]
        if not names:
            return scene.notice("No rank has reported yet.")
        lane = min(304 / len(names), 76)
        labels = min(max(text_width(name, SMALL) for name in names) + 6, 130)
        grid = Box(
            MARGIN + labels, 74, min(lane * 1.15, 350 / len(names)) * len(names), lane * len(names)
        )
        scene.height = max(round(grid.bottom + 14), 160)
        stride = math.ceil(19 / lane)
        for row in range(0, len(names), stride):
            at = (grid.x - 8, grid.y + (row + 0.5) * lane)
            scene.text(at, names[row], size=SMALL, anchor="end", room=labels)
        self._draw_matrix(scene, grid, names, traffic)
        left = max(grid.right + 40, 500)
        self._draw_times(scene, Box(left, grid.y, WIDTH - MARGIN - left, grid.height), names, times)
        return scene

    def describe(self) -> str:
        traffic = self._traffic()
        total = _amount(sum(sent.messages for sent in traffic), sum(sent.bytes for sent in traffic))
        lines = [f"traffic: {total}"]
        lines += [f"  {_told(sent)}" for sent in traffic[:_TOLD]]
        for name, (computed, waited) in list(self._times().items())[:_TOLD]:
            lines.append(f"  {name} computed {duration(computed)} and waited {duration(waited)}")
        return "\n".join([*lines, *(line for one in self._lessons() for line in one.describe())])

    def _lessons(self) -> list[Lesson]:
        calls: list[Lesson] = [self.calls] * self.mirror.options.record_calls
        return calls + [self.handshakes] * bool(self.mirror.observed.handshakes)

    def _download(self) -> Download:
        trace = chrome_trace(self.mirror, self.run.seconds)
        return Download(f"run-{self.run.number}.trace.json", trace.encode())

    def _traffic(self) -> list[Traffic]:
        return sorted(self.run.traffic, key=lambda sent: -sent.bytes)

    def _times(self) -> dict[str, tuple[float, float]]:
        """The seconds that each rank of each module has computed, and waited."""
        mirror = self.mirror
        with mirror.changed:
            spent = dict(mirror.observed.spent)
            for (key, rank), activity in mirror.observed.activities.items():
                seconds, waited = spent.get(who := (module_of(mirror.plan, key), rank), (0, 0))
                spent[who] = [seconds + activity.seconds, waited + activity.waited]
        order = {name: number for number, name in enumerate(mirror.plan.modules)}
        ranks = sorted(spent.items(), key=lambda item: (order[item[0][0]], item[0][1]))
        return {f"{m}[{rank}]": (max(s - w, 0), max(w, 0)) for (m, rank), (s, w) in ranks}

    def _draw_matrix(
        self, scene: Scene, grid: Box, names: list[str], traffic: list[Traffic]
    ) -> None:
        width, height = grid.width / len(names), grid.height / len(names)
        index = {name: number for number, name in enumerate(names)}
        whole = max(text_width(name, SMALL) for name in names) < width
        for column in range(0, len(names), math.ceil(24 / width)):
            label = names[column] if whole else names[column].rpartition("[")[2][:-1]
            at = (grid.x + (column + 0.5) * width, grid.y - 12)
            scene.text(at, label, "soft", SMALL, "middle")
        told = "From each row's rank to each column's" if traffic else "No message has arrived."
        gap = min(width / 30, 2)
        cells = [sent for sent in traffic if sent.source in index and sent.target in index]
        if len(cells) > _CELLS:
            told, cells = self._draw_dense(scene, grid, index, cells), []
        else:
            scene.rect(grid, "card", radius=4)
        for sent in cells:
            x, y = grid.x + index[sent.target] * width, grid.y + index[sent.source] * height
            share = 0.12 + 0.5 * math.sqrt(sent.bytes / max(traffic[0].bytes, 1))
            cell = Box(x + gap, y + gap, width - 2 * gap, height - 2 * gap)
            pointed = bool(self.pointer and cell.holds(self.pointer))
            scene.rect(cell, "blue", "ink" if pointed else "", 2 * gap, share, 2)
            told = _told(sent) if pointed else told
            if width > 62:
                scene.text(cell.centre, size_text(sent.bytes), "ink", SMALL, "middle")
        total = size_text(sum(sent.bytes for sent in traffic))
        scene.text((MARGIN, 18), f"{total} sent", font="bold")
        scene.text((MARGIN, 40), told, "soft", SMALL, room=480)

    def _draw_dense(
        self, scene: Scene, grid: Box, index: dict[str, int], cells: list[Traffic]
    ) -> str:
        """Draw a matrix of very many pairs as a heat map, and return the words above it."""
        pairs = {(index[sent.source], index[sent.target]): sent for sent in cells}
        sizes = np.zeros((len(index), len(index)))
        sizes[tuple(zip(*pairs, strict=True))] = [sent.bytes for sent in cells]
        scene.image(grid, Scale(0, max(sizes.max(), 1) ** 0.5).indices(sizes**0.5))
        if self.pointer and grid.holds(self.pointer):
            row = int((self.pointer[1] - grid.y) / grid.height * len(index))
            column = int((self.pointer[0] - grid.x) / grid.width * len(index))
            if sent := pairs.get((row, column)):
                return _told(sent)
        return "From each row's rank to each column's; lighter is more"

    def _draw_times(
        self, scene: Scene, box: Box, names: list[str], times: dict[str, tuple[float, float]]
    ) -> None:
        scene.text((box.x, 18), "Where the time went", font="bold")
        for indent, word, colour in ((0, "computing", "series0"), (130, "waiting", "series1")):
            scene.rect(Box(box.x + indent, 33, 14, 14), colour, radius=3)
            scene.text((box.x + indent + 20, 40), word, "soft", SMALL)
        longest, lane = max(map(sum, times.values()), default=0) or 1, box.height / len(names)
        if times:
            scene.text((box.right, box.y - 12), duration(longest), "soft", SMALL, "end")
        for row, name in enumerate(names):
            x, height = box.x, min(0.8 * lane, 40)
            for seconds, colour in zip(times.get(name, ()), ("series0", "series1"), strict=False):
                top = box.y + (row + 0.5) * lane - height / 2
                scene.rect(bar := Box(x, top, box.width * seconds / longest, height), colour)
                if bar.width > 46 and height > 15:
                    share = f"{seconds / sum(times[name]):.0%}"
                    scene.text(bar.centre, share, "black", SMALL, "middle")
                x = bar.right


def _amount(messages: int, size: int) -> str:
    return f"{size_text(size)} in {counted(messages, 'message')}"


def _told(sent: Traffic) -> str:
    return f"{sent.source} to {sent.target}: {_amount(sent.messages, sent.bytes)}"
