"""What a run's ranks have printed and displayed, marked by rank, with floods cut."""

from __future__ import annotations

from collections import deque
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from diel_ipy.errors import counted

LINES, CHARACTERS, DISPLAYS = 2000, 200_000, 200
"""What passes at once. After that, output passes while it stays under `_TAIL` lines a `_CALM`."""
_TAIL, _SOURCES, _LINE, _CALM = 50, 16, 2000, 2.0


class Piece(NamedTuple):
    stream: str
    """"stdout", "stderr", or "display", whose content is its data and metadata."""
    content: Any


class Transcript:
    def __init__(self) -> None:
        self._pieces: deque[Piece] = deque(maxlen=20_000)
        self.length = 0
        self._lines, self._characters, self._displays = LINES, CHARACTERS, DISPLAYS
        self._open: tuple[str, str] | None = None
        """The source and stream of a line that has not ended."""
        self._held: dict[tuple[str, str], deque[str]] = {}
        self._held_display: tuple[str, Any] | None = None
        self._cut = self._cut_displays = 0
        self._calm_since, self._flooded = 0.0, False
        self.last_lines: dict[str, str] = {}

    def since(self, position: int) -> list[Piece]:
        """Return the pieces added since the `length` was `position`."""
        return list(islice(reversed(self._pieces), self.length - position))[::-1]

    def text(self) -> str:
        return "".join(piece.content for piece in self._pieces if piece.stream != "display")

    def note(self, text: str) -> None:
        """Add a line of our own."""
        self._end_line()
        self._append("stderr", f"{text}\n")

    def add(self, source: str, stream: str, content: Any, skipped: int = 0) -> None:
        if stream == "display":
            self._add_display(source, content)
            return
        if stream == "stdout":
            self.last_lines[source] = (self.last_lines.pop(source, "") + content)[-600:]
            if len(self.last_lines) > 1000:
                del self.last_lines[next(iter(self.last_lines))]
        if skipped:
            self._cut += skipped + self._drop_held(source, stream)
            self._lines, self._flooded = 0, True
        lines = content.split("\n")
        lines = [f"{line}\n" for line in lines[:-1]] + [lines[-1]] * bool(lines[-1])
        passed: list[str] = []
        while len(passed) < len(lines) and self._lines > 0 and self._characters > 0:
            line = lines[len(passed)]
            if len(line) > (room := max(self._characters, _LINE)):
                lines.insert(len(passed) + 1, line[room:])
                line = line[:room]
            passed.append(line)
            self._lines, self._characters = self._lines - 1, self._characters - len(line)
        self._write(source, stream, passed)
        if len(passed) < len(lines):
            self._hold(source, stream, lines[len(passed) :])

    def release(self, final: bool = False) -> None:
        """Pass on what was held back, if the flood has calmed or the run is over."""
        if not final:
            if monotonic() - self._calm_since < _CALM:
                return
            self._calm_since = monotonic()
            flooded, self._flooded = self._flooded, False
            if flooded:
                return
        if self._cut:
            self.note(f"[... {counted(self._cut, 'character')} of output cut ...]")
        for (source, stream), lines in self._held.items():
            self._write(source, stream, list(lines))
        self._held, self._cut = {}, 0
        if final and self._held_display:
            if self._cut_displays:
                self.note(f"[... {counted(self._cut_displays, 'display')} cut ...]")
            self._displays = 1
            self._add_display(*self._held_display)
        if final:
            self._end_line()

    def _add_display(self, source: str, content: Any) -> None:
        if self._displays:
            self._displays -= 1
            self._end_line()
            self._append("stdout", f"{source} |\n")
            self._append("display", content)
        else:
            self._cut_displays += self._held_display is not None
            self._held_display = source, content

    def _hold(self, source: str, stream: str, lines: list[str]) -> None:
        held = self._held[source, stream] = self._held.pop((source, stream), deque())
        held += [line[-_LINE:] for line in lines[-_TAIL:]]
        cut = sum(map(len, lines)) - sum(len(line[-_LINE:]) for line in lines[-_TAIL:])
        while len(held) > _TAIL:
            cut += len(held.popleft())
        if len(self._held) > _SOURCES:
            cut += self._drop_held(*next(iter(self._held)))
        self._cut += cut
        self._flooded |= bool(cut)

    def _drop_held(self, source: str, stream: str) -> int:
        return sum(map(len, self._held.pop((source, stream), ())))

    def _write(self, source: str, stream: str, lines: list[str]) -> None:
        if not lines:
            return
        if self._open != (source, stream):
            self._end_line()
        mark, marked = f"{source} | ", []
        for line in lines:
            line = line.replace("\r\n", "\n").replace("\r", f"\r{mark}")
            marked.append(line if self._open else mark + line)
            self._open = None if line.endswith("\n") else (source, stream)
        self._append(stream, "".join(marked))

    def _end_line(self) -> None:
        if self._open:
            self._append(self._open[1], "\n")
            self._open = None

    def _append(self, stream: str, content: Any) -> None:
        self._pieces.append(Piece(stream, content))
        self.length += 1
