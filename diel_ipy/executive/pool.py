"""The pilots of all sites, and which of them are free to form a ring."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.workflow.elasticity import Needs

LAST_MINUTE = 60.0
"""With fewer seconds left than this, or than a tenth of all that it had, a site takes no ring."""


@dataclass(eq=False, slots=True)
class _Host:
    memory: float
    """The bytes that no rank has been promised."""
    free: list[Address] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Site:
    name: str
    mpi: str
    ends_at: float
    closes_at: float
    size: int
    free: int = 0
    hosts: dict[_Host, None] = field(default_factory=dict)
    """Those with a free pilot."""
    leaving: str = ""


class Pool:
    """`now` is the time by which what pilots have left is judged. Its owner keeps it current."""

    def __init__(self, pilots: Mapping[Address, Pilot], now: float = 0.0) -> None:
        self.now, self.free = now, 0
        self.pilots: dict[Address, Pilot] = {}
        self.has_shrunk = False
        self.absent: set[Address] = set()
        """Those that did not come to their ring, and are given no other until they answer."""
        self._sites: dict[str, _Site] = {}
        self._host_of: dict[Address, _Host] = {}
        self._promised: dict[Address, int] = {}
        self.add(pilots)

    def add(self, pilots: Mapping[Address, Pilot]) -> None:
        hosts: dict[tuple[str, str], _Host] = {}
        for name, size in Counter(site for site, _ in pilots).items():
            own = [pilot for (site, _), pilot in pilots.items() if site == name]
            end = min(pilot.ends_at for pilot in own)
            margin = min(LAST_MINUTE, (end - self.now) / 10)
            self._sites[name] = _Site(name, own[0].mpi, end, end - margin, size)
        for worker, pilot in pilots.items():
            host = _Host(pilot.memory or math.inf)
            self._host_of[worker] = hosts.setdefault((worker[0], pilot.host), host)
        self.pilots = {**self.pilots, **pilots}
        self.give_back(pilots)

    def remove(self, name: str) -> None:
        if site := self._sites.pop(name, None):
            self.has_shrunk = True
            self.free -= 0 if site.leaving else site.free
            for worker in [worker for worker in self.pilots if worker[0] == name]:
                del self._host_of[worker]
                self._promised.pop(worker, None)
                self.absent.discard(worker)
            self.pilots = {w: pilot for w, pilot in self.pilots.items() if w[0] != name}

    def dismiss(self, name: str, reason: str) -> None:
        """Form no more rings on a site."""
        if (site := self._sites.get(name)) and not site.leaving:
            site.leaving = reason
            self.free -= site.free

    def departures(self, in_use: Callable[[str], bool]) -> list[tuple[str, str]]:
        """Remove the sites that are to go and have fallen idle. Return each, with its reason."""
        gone = []
        for site in list(self._sites.values()):
            if self.now > site.closes_at:
                self.dismiss(site.name, "too little of its wall time is left")
            idle = site.free + sum(worker[0] == site.name for worker in self.absent) == site.size
            if site.leaving and idle and not in_use(site.name):
                self.remove(site.name)
                gone.append((site.name, site.leaving))
        return gone

    def sites_for(self, needs: Needs) -> list[str]:
        return [site.name for site in self._sites.values() if self._suits(site, needs)]

    def sites_with(self, width: int, needs: Needs) -> list[str]:
        """Return the sites on which such a ring could form now."""
        rooms = {n: self._room(self._sites[n], needs, ()) for n in self.sites_for(needs)}
        return [name for name, room in rooms.items() if sum(room.values()) >= width]

    def size_of(self, site: str) -> int:
        return self._sites[site].size

    def free_on(self, name: str) -> int:
        site = self._sites[name]
        return 0 if site.leaving else site.free

    def take(self, width: int, needs: Needs, avoid: Collection[str] = ()) -> tuple[Address, ...]:
        """Take a ring from the first site that has one, on as few hosts as can be; or nothing."""
        for site in self._sites.values():
            if site.free >= width and site.name not in avoid and self._suits(site, needs):
                room = self._room(site, needs, ())
                if snug := [host for host in room if room[host] >= width]:
                    host = min(snug, key=room.__getitem__)
                    return tuple([self._take_one(site, host, needs) for _ in range(width)])
                if sum(room.values()) >= width:
                    return self.extend((), width, needs, site.name)
        return ()

    def room_beside(self, ring: tuple[Address, ...], needs: Needs) -> int:
        """Return how many more workers a ring could get now."""
        site = self._sites[ring[0][0]]
        return 0 if site.leaving else sum(self._room(site, needs, ring).values())

    def extend(
        self, ring: tuple[Address, ...], more: int, needs: Needs, name: str, spread: bool = False
    ) -> tuple[Address, ...]:
        """Take `more` workers for a ring: on its own hosts first, or with `spread` on others."""
        site, taken = self._sites[name], []
        room, ranks = self._room(site, needs, ring), Counter(self._host_of[w] for w in ring)
        for _ in range(more):
            host = max(room, key=lambda h: (-ranks[h] if spread else ranks[h] > 0, room[h]))
            taken.append(self._take_one(site, host, needs))
            ranks[host] += 1
            room[host] -= 1
            if not room[host]:
                del room[host]
        return tuple(taken)

    def give_back(self, workers: Iterable[Address]) -> None:
        for worker in workers:
            if (host := self._host_of.get(worker)) and worker not in self.absent:
                site = self._sites[worker[0]]
                heapq.heappush(host.free, worker)
                host.memory += self._promised.pop(worker, 0)
                site.hosts[host] = None
                site.free += 1
                self.free += not site.leaving

    def when_idle(self, more: Mapping[Address, Pilot] | None = None) -> Pool:
        """Return a pool like this one, with every pilot that still serves free, and `more`."""
        serving = {
            worker: pilot
            for worker, pilot in self.pilots.items()
            if worker not in self.absent and not self._sites[worker[0]].leaving
        }
        return Pool({**serving, **(more or {})}, self.now)

    def offer(self) -> str:
        """Say what each site has, for a group whose needs none of them meets."""
        lines = []
        for site in self._sites.values():
            own = {w: pilot for w, pilot in self.pilots.items() if w[0] == site.name}
            hosts = {pilot.host: pilot.memory for pilot in own.values()}
            facts = [f"workers: {site.size}", f"hosts: {len(hosts)}", f"MPI: {site.mpi or '?'}"]
            facts.append(f"memory of a host: {max(hosts.values()) / 1e9:.3g} GB")
            facts += [f"time left: {site.ends_at - self.now:.0f} s"] * (site.ends_at < math.inf)
            facts += [f"worker {w[1]} does not answer" for w in own if w in self.absent]
            facts += [f"it is leaving, as {site.leaving}"] * bool(site.leaving)
            lines.append(f"  site {site.name!r}: {', '.join(facts)}")
        return "\n".join(lines) or "  There is no site."

    def _suits(self, site: _Site, needs: Needs) -> bool:
        return (
            not site.leaving
            and needs.site in (None, site.name)
            and is_mpi(needs.mpi, site.mpi)
            and site.ends_at - self.now >= needs.seconds
        )

    @staticmethod
    def _fitting(host: _Host, needs: Needs, ranks: int) -> int:
        by_memory = host.memory / needs.memory if needs.memory else math.inf
        by_count = (needs.ranks_per_host or math.inf) - ranks
        return int(min(len(host.free), by_count, by_memory))

    def _room(self, site: _Site, needs: Needs, ring: tuple[Address, ...]) -> dict[_Host, int]:
        if not (needs.memory or needs.ranks_per_host):
            return {host: len(host.free) for host in site.hosts}
        ranks = Counter(self._host_of[worker] for worker in ring)
        return {h: n for h in site.hosts if (n := self._fitting(h, needs, ranks[h])) > 0}

    def _take_one(self, site: _Site, host: _Host, needs: Needs) -> Address:
        worker = heapq.heappop(host.free)
        if not host.free:
            del site.hosts[host]
        if needs.memory:
            host.memory -= needs.memory
            self._promised[worker] = needs.memory
        site.free -= 1
        self.free -= 1
        return worker


def is_mpi(wanted: str | None, found: str) -> bool:
    """Find "openmpi" in "Open MPI 5.0". Before a site is up, its version or all may be unknown."""
    wanted, found = (mpi.lower().replace(" ", "") for mpi in (wanted or "", found))
    return wanted in found or wanted.startswith(found)
