"""The view of the machine: hosts, their sockets, caches and cores, and where each rank sits."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from heapq import nlargest
from socket import gethostname
from typing import NamedTuple

import psutil

from diel_ipy.errors import counted
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.records import Run
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.run import Nobody
from diel_ipy.records.wording import ranges, size_text
from diel_ipy.serialise import Serialiser
from diel_ipy.views.colours import series
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.view import Control, View
from diel_ipy.workflow import Workflow
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan

_ROW, _STACK, _HEIGHT, _SOCKETS, _TOLD = 24, 4, 470, 4, 16
_LEFT, _RIGHT = MARGIN + 126, WIDTH - MARGIN - 10


class _Sitter(NamedTuple):
    worker: int
    rank: str
    """Such as "plate[2]": what it runs, or ran last."""
    colour: str
    cpu: int | None
    affinity: list[int]

    @property
    def name(self) -> str:
        return f"worker {self.worker}" if self.worker >= 0 else "rank 0 of the site"


class _Host(NamedTuple):
    site: str
    pilot: Pilot
    sitters: list[_Sitter]

    @property
    def sockets(self) -> list[list[list[int]]]:
        return self.pilot.details.get("sockets") or [[[cpu] for cpu in range(self.pilot.cores)]]

    @property
    def cpus(self) -> set[int]:
        return {cpu for cores in self.sockets for core in cores for cpu in core}

    def is_bound(self, sitter: _Sitter) -> bool:
        """Whether it is kept to one core, of several."""
        cores = [core for own in self.sockets for core in own]
        own = set(sitter.affinity)
        return len(cores) > 1 and bool(own) and any(own <= set(core) for core in cores)

    def hardware(self) -> str:
        pilot, cores = self.pilot, sum(map(len, self.sockets))
        parts = [pilot.details.get("processor"), counted(len(self.sockets), "socket")]
        parts += [counted(cores, "core")]
        parts += [f"{counted(pilot.cores, 'CPU')} usable"] * (pilot.cores < len(self.cpus))
        return ", ".join(filter(None, [*parts, size_text(pilot.memory) * bool(pilot.memory)]))

    def mpi(self) -> str:
        details = self.pilot.details
        library = details.get("library") or self.pilot.mpi or "MPI"
        return f"{library}: {details.get('transport') or 'its transport is not known'}"


def without_a_run(pilots: Mapping[Address, Pilot]) -> Run:
    """Return run 0, which has these pilots and did nothing."""
    mirror = Mirror(0, Workflow(), Plan((), (), {}), Options("", (), {}, 0))
    mirror.pilots = dict(pilots)
    mirror.end()
    return Run(mirror, Serialiser(), Nobody())


class MachineView(View):
    name = "machine"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._first, self._all_fit = 0, True
        self._seen: dict[Address, int] = {}

    def applies(self) -> bool:
        return len({(at[0], pilot.host) for at, pilot in self.mirror.pilots.items()}) > 1

    def controls(self) -> list[Control]:
        if self._all_fit:
            return []
        count, move = len(self._hosts()), self.setter("_first", int)
        reading = f"{self._first + 1} of {count}"
        return [Control("slider", "From host", move, self._first, (0, count - 1, 1), reading)]

    def draw(self) -> Scene:
        scene, hosts = Scene(), self._hosts()
        if not hosts:
            return scene.notice("No pilot has reported yet.")
        self._first = max(min(self._first, len(hosts) - 1), 0)
        y, shown, pointed = 10.0, 0, ""
        for host in hosts[self._first :]:
            bottom, told = self._draw_host(part := Scene(), host, y)
            if shown and bottom > _HEIGHT:
                break
            scene.marks += part.marks
            y, shown, pointed = bottom + 8, shown + 1, pointed or told
        self._all_fit = shown == len(hosts)
        loose = any(not h.is_bound(s) for h in hosts[self._first :][:shown] for s in h.sitters)
        note = (
            "A rank that is not bound (outlined) may move, and is drawn where it was last seen."
            * loose
        )
        more = "" if self._all_fit else f"{shown} of {len(hosts)} hosts"
        scene.text((MARGIN, y + 8), pointed or note, "ink" if pointed else "soft", SMALL, room=790)
        scene.text((WIDTH - MARGIN, y + 8), more, "soft", SMALL, "end")
        scene.height = round(y + 24)
        return scene

    def describe(self) -> str:
        lines, hosts = [], self._hosts()
        for host in hosts[:_TOLD]:
            lines += [f"site {host.site}, host {host.pilot.host}: {host.hardware()}"]
            caches = host.pilot.details.get("caches", ())
            kinds = [f"{len(shared)} x {name} of {_bytes(size)}" for name, size, shared in caches]
            lines += [f"  {text}" for text in (", ".join(kinds), host.mpi()) if text]
            lines += [f"  {_seat(host, sitter)}" for sitter in host.sitters[:_TOLD]]
        lines += [f"... and {len(hosts) - _TOLD:,} more hosts"] * (len(hosts) > _TOLD)
        return "\n".join(lines) or "No pilot has reported."

    def _hosts(self) -> list[_Host]:
        mirror, ranks = self.mirror, dict[Address, tuple[str, str]]()
        with mirror.changed:
            modules = {name: series(n) for n, name in enumerate(mirror.workflow.modules)}
            keys = mirror.rings if mirror.over else mirror.live
            for key in nlargest(1000, keys, key=lambda key: mirror.rings[key].times[0]):
                ring = mirror.rings[key]
                for rank, worker in enumerate(ring.workers):
                    label = f"{ring.module}[{rank}]"
                    ranks.setdefault((ring.site, worker), (label, modules[ring.module]))
        hosts: dict[tuple[str, str], _Host] = {}
        for address, pilot in mirror.pilots.items():
            host = hosts.setdefault((address[0], pilot.host), _Host(address[0], pilot, []))
            place = self._cpu(address, pilot), pilot.details.get("affinity", [])
            host.sitters.append(_Sitter(address[1], *ranks.get(address, ("", "series6")), *place))
        return list(hosts.values())

    def _cpu(self, address: Address, pilot: Pilot) -> int | None:
        """A rank on the kernel's own host can be looked up. Others said where they started."""
        alive = not self.mirror.over or not self.mirror.plan.groups
        if alive and pilot.pid and pilot.host == gethostname():
            with contextlib.suppress(psutil.Error, AttributeError):  # only some systems tell
                self._seen[address] = psutil.Process(pilot.pid).cpu_num()
        return self._seen.get(address, pilot.details.get("cpu"))

    def _draw_host(self, scene: Scene, host: _Host, top: float) -> tuple[float, str]:
        """Return where it ends, and the words for the core under the pointer."""
        name = f"{host.site} · {host.pilot.host}"
        scene.text((MARGIN + 10, top + 17), name, font="bold", room=330)
        room = _RIGHT - MARGIN - 26 - min(text_width(name, font="bold"), 330)
        scene.text((_RIGHT, top + 17), host.hardware(), "ink", SMALL, "end", room=room)
        scene.text((MARGIN + 10, top + 39), host.mpi(), "soft", SMALL, room=_RIGHT - MARGIN)
        used = {sitter.cpu for sitter in host.sitters}
        sockets = list(enumerate(host.sockets))
        if len(sockets) > _SOCKETS:
            sockets.sort(key=lambda one: not any(map(used.intersection, one[1])))
            sockets = sorted(sockets[:_SOCKETS])
        across = min(len(sockets), 2)
        width, y, pointed = (_RIGHT - _LEFT + 12) / across, top + 54, ""
        for first in range(0, len(sockets), across):
            drawn = [
                self._draw_socket(scene, host, number, Box(_LEFT + n * width, y, width - 12, 0), n)
                for n, (number, _) in enumerate(sockets[first : first + across])
            ]
            y = max(bottom for bottom, _ in drawn) + 6
            pointed = pointed or max(told for _, told in drawn)
        if unplaced := [s.worker for s in host.sitters if s.cpu not in host.cpus]:
            scene.text((_LEFT, y + 8), f"workers {ranges(unplaced)}: core unknown", "soft", SMALL)
            y += _ROW
        card = Scene()
        card.rect(Box(MARGIN, top, WIDTH - 2 * MARGIN, y - top), "card", "faint", 8)
        scene.marks[:0] = card.marks
        return y, pointed

    def _draw_socket(
        self, scene: Scene, host: _Host, number: int, room: Box, beside: int
    ) -> tuple[float, str]:
        cores = host.sockets[number]
        width, y = room.width / len(cores), room.y
        gap = min(width / 6, 4)
        column = {cpu: n for n, core in enumerate(cores) for cpu in core}

        def bar(first: int, last: int, fill: str, ink: str, *texts: str) -> Box:
            box = Box(room.x + first * width, y, (last + 1 - first) * width - gap, _ROW - 3)
            scene.rect(box, fill, radius=min(4, box.width / 4))
            if text := next((t for t in texts if text_width(t, SMALL) < box.width - 4), ""):
                scene.text(box.centre, text, ink, SMALL, "middle")
            return box

        def label(text: str) -> None:
            if not beside:
                scene.text((room.x - 10, y + _ROW / 2 - 1), text, "soft", SMALL, "end")

        bar(0, len(cores) - 1, "soft", "paper", f"socket {number}")
        levels: dict[str, list[tuple[int, list[int]]]] = {}
        for name, size, shared in host.pilot.details.get("caches", ()):
            own = ([column[cpu] for cpu in cpus if cpu in column] for cpus in shared)
            levels.setdefault(name, []).extend((size, columns) for columns in own if columns)
        for name in sorted(filter(levels.get, levels), reverse=True):
            y += _ROW
            alike = len({size for size, _ in levels[name]}) == 1
            label(f"{name} {_bytes(levels[name][0][0])}" if alike else name)
            for size, columns in levels[name]:
                bar(min(columns), max(columns), "faint", "ink", name if alike else _bytes(size))
        y += _ROW
        label("cores")
        usable = {cpu for sitter in host.sitters for cpu in sitter.affinity} or host.cpus
        for n, core in enumerate(cores):
            looks = ("ink", "paper") if usable.intersection(core) else ("faint", "soft")
            bar(n, n, *looks, *[f"CPU {ranges(core)}"] * (width > 76), str(core[0]))
        y += _ROW
        label("ranks")
        first_row, bottom, pointed = y, y + _ROW, ""
        for n, core in enumerate(cores):
            here = [sitter for sitter in host.sitters if sitter.cpu in core]
            for row, sitter in enumerate(here[:_STACK]):
                y = first_row + row * _ROW
                bottom = max(bottom, y + _ROW)
                if row == _STACK - 1 and (left := len(here) - row) > 1:
                    bar(n, n, "faint", "ink", f"and {left} more", f"+{left}")
                    break
                full = f"{sitter.name}: {sitter.rank}".removesuffix(": ")
                rank = sitter.rank.rpartition("[")[2][:-1]
                wide = (full, sitter.rank or full) if width > 76 else ()
                texts = (*wide, rank or "idle")
                if host.is_bound(sitter):
                    bar(n, n, sitter.colour, "black", *texts)
                else:
                    box = bar(n, n, "paper", "ink", *texts)
                    scene.rect(box, "", sitter.colour, min(4, box.width / 4), width=2.5)
            strip = Box(room.x + n * width, room.y, width, max(bottom, y) - room.y)
            if self.pointer and strip.holds(self.pointer):
                seats = "; ".join(_seat(host, sitter) for sitter in here[:2])
                pointed = seats or f"No rank was seen on CPU {ranges(core)}."
        return bottom, pointed


def _bytes(size: int) -> str:
    """Caches come in powers of two."""
    power = min(int(math.log2(max(size, 1))) // 10, 3)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _seat(host: _Host, sitter: _Sitter) -> str:
    who = f"{sitter.name} ({sitter.rank})" if sitter.rank else sitter.name
    if host.is_bound(sitter):
        return f"{who} is bound to CPU {ranges(sitter.affinity)}"
    may = f"may use CPUs {ranges(sitter.affinity)}" if sitter.affinity else "is not bound"
    return f"{who} {may}" + ("" if sitter.cpu is None else f", and was last seen on {sitter.cpu}")
