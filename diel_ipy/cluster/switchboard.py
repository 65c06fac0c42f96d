"""The kernel's part in the links between sites: it tells each how to reach the others."""

from __future__ import annotations

from collections.abc import Iterator

from diel_ipy.cluster.site_life import SiteLife
from diel_ipy.executive import messages as m

_DOUBT = 1.5
"""Seconds for which a broken link may yet turn out to be a site that has died."""
_SILENCE = 30.0


class Switchboard:
    """Ids go by the order of joining, and are not used again. The home site's is always 0."""

    def __init__(self) -> None:
        self._sites: dict[int, SiteLife] = {}
        self._last_id = 0
        self._broken: dict[frozenset[int], tuple[float, str]] = {}
        self._unanswered: dict[tuple[int, int], float] = {}
        """When each site must have answered a `Listen` for each peer."""
        self._held: dict[int, m.Meet] = {}
        """A site may call the executive only once all others are ready for it, or they would
        drop what their workers send there."""
        self.steps: list[m.Handshake] = []
        """The handshakes of the links that there are now."""

    def connect(self, site: SiteLife, now: float) -> None:
        if not site.is_home:
            site.id = self._last_id = self._last_id + 1
        for other in self._sites.values():
            for one, peer in ((site, other), (other, site)):
                assert one.engines and peer.engines
                # Between two local sites that address is loopback's.
                toward = (one.engines if one.setup.remote else peer.engines).address
                _tell(one, m.Listen(peer.name, toward, (one.id, peer.id)))
                self._unanswered[one.id, peer.id] = now + _SILENCE
        self._sites[site.id] = site

    def disconnect(self, site: SiteLife, unfinished: tuple[int, ...] = ()) -> None:
        if self._sites.get(site.id) is site:
            del self._sites[site.id]
            self.steps = [step for step in self.steps if site.id not in step.ids]
            self._broken = {ids: why for ids, why in self._broken.items() if site.id not in ids}
            for other in self._sites.values():
                _tell(other, m.Part(site.name, unfinished))
            self._unanswered = {ids: t for ids, t in self._unanswered.items() if site.id not in ids}
            self._held = {n: meet for n, meet in self._held.items() if site.id not in (n, 0)}
            self._let_join()

    def hear(
        self, site: SiteLife, event: m.Listening | m.Broken | m.Handshake | m.Joined, now: float
    ) -> SiteLife | None:
        """Return the peer that the event is about, or None if that has gone since."""
        if (peer := self._sites.get(event.ids[1])) is None:
            return None
        if isinstance(event, m.Listening):
            self._unanswered.pop(event.ids, None)
            if site.is_home:
                self._held[peer.id] = m.Meet(site.name, event.invitation)
            else:
                _tell(peer, m.Meet(site.name, event.invitation))
            self._let_join()
        elif isinstance(event, m.Broken):
            cause = f"the link from site {site.name!r} to site {peer.name!r} {event.cause}"
            self._broken.setdefault(frozenset(event.ids), (now + _DOUBT, cause))
        elif isinstance(event, m.Handshake):
            self.steps.append(event)
        return peer

    def cut_off(self, now: float) -> Iterator[tuple[SiteLife, str]]:
        """Yield the later site of each link that is broken, and each silent one, with the cause."""
        for ids, (when, cause) in list(self._broken.items()):
            if now > when and ids in self._broken:
                yield self._sites[max(ids)], cause
        for pair, when in list(self._unanswered.items()):
            if now > when and pair in self._unanswered:
                silent = self._sites[pair[0]]
                cause = f"site {silent.name!r} did not answer within {_SILENCE:g} s"
                yield self._sites[pair[0] or pair[1]], cause

    def _let_join(self) -> None:
        for number in list(self._held):
            if not any(number in ids for ids in self._unanswered):
                _tell(self._sites[number], self._held.pop(number))


def _tell(site: SiteLife, message: m.Message) -> None:
    assert site.engines is not None
    site.engines.control.send([message])
