"""What the views know of a run beyond its record, as one plain value and back."""

from __future__ import annotations

from typing import Any

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Edge, Glance, LaunchKey, Opaque, Place, Rank, TupleRow
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.observations import Observations


def observed_row(mirror: Mirror) -> dict[str, Any]:
    observed = mirror.observed
    return {
        "switched": mirror.switched,
        "views": events_row(observed),
        "spent": [
            {"module": module, "rank": rank, "seconds": seconds, "waited": waited}
            for (module, rank), (seconds, waited) in observed.spent.items()
        ],
        "space": _space_row(observed.glance, observed.sizes) if observed.glance else None,
    }


def restore_observed(mirror: Mirror, row: dict[str, Any]) -> None:
    def who(place: tuple[int, ...] | None) -> Rank | None:
        return None if place is None else (LaunchKey(mirror.number, *place[:-1]), place[-1])

    observed, mirror.switched = mirror.observed, row["switched"]
    _restore_events(observed, row.get("views", {}))  # version 1 has none
    for spent in row["spent"]:
        observed.spent[spent["module"], spent["rank"]] = [spent["seconds"], spent["waited"]]
    if space := row["space"]:
        observed.glanced(
            Glance(
                held=space["held"],
                size=space["bytes"],
                puts=space["puts"],
                rows=tuple(TupleRow(_key(keys), who(by)) for keys, by in space["oldest"]),
                filter="",
                searching=False,
                blocked=tuple((who(by), call) for by, call in space["blocked"]),
                recent=tuple((verb, who(by), text) for verb, by, text in space["recent"]),
                sizes=tuple(space["counts"]),
            )
        )


def events_row(observed: Observations) -> dict[str, Any]:
    """Return the events that it has kept whole."""
    kept: dict[str, list[Any]] = {"calls": observed.calls, "handshakes": observed.handshakes}
    kept |= {"transfers": observed.transfers, "samples": list(observed.samples.values())}
    return {name: [_fields(event) for event in events] for name, events in kept.items()}


def _fields(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return {name: _fields(field) for name, field in value._asdict().items()}
    return tuple(map(_fields, value)) if isinstance(value, tuple) else value


def _restore_events(observed: Observations, saved: dict[str, Any]) -> None:
    for row in saved.get("calls", ()):
        line = row["line"] and Place(**row["line"])
        observed.hear(m.Called(**{**row, "key": LaunchKey(**row["key"]), "line": line}))
    for row in saved.get("handshakes", ()):
        observed.hear(m.Handshake(**row))
    for row in saved.get("transfers", ()):
        sides = {side: m.Ownership(**row[side]) for side in ("source", "target")}
        observed.hear(m.ArrayMoved(**{**row, "key": LaunchKey(**row["key"]), **sides}))
    for row in saved.get("samples", ()):
        edges = tuple(Edge(**edge) for edge in row["edges"])
        observed.hear(m.Sampled(**{**row, "key": LaunchKey(**row["key"]), "edges": edges}))


def _space_row(glance: Glance, counts: list[tuple[float, int]]) -> dict[str, Any]:
    def place(who: Rank | None) -> tuple[int, ...] | None:
        return None if who is None else (*who[0][1:], who[1])

    return {
        "held": glance.held,
        "bytes": glance.size,
        "puts": glance.puts,
        "oldest": [(_plain(row.keys), place(row.putter)) for row in glance.rows],
        "blocked": [(place(who), call) for who, call in glance.blocked],
        "recent": [(verb, place(who), text) for verb, who, text in glance.recent],
        "counts": counts,
    }


def _plain(key: Any) -> Any:
    if isinstance(key, Opaque):
        return {"preview": key.preview}
    return tuple(map(_plain, key)) if isinstance(key, tuple) else key


def _key(plain: Any) -> Any:
    if isinstance(plain, dict):
        return Opaque(plain["preview"])
    return tuple(map(_key, plain)) if isinstance(plain, tuple) else plain
