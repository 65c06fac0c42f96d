"""One recorded message or collective, drawn: each rank's data before it and after it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from diel_ipy.executive.messages import RECORDED_RANKS, Called
from diel_ipy.records.calls import Exchange
from diel_ipy.records.launches import module_of
from diel_ipy.records.mirror import Mirror
from diel_ipy.views.colours import series
from diel_ipy.views.scene import LARGE, MARGIN, NORMAL, SMALL, WIDTH, Box, Point, Scene, text_width
from diel_ipy.views.wording import duration

_MEANINGS = {
    "barrier": "No rank leaves until all have come.",
    "bcast": "The root's data is copied to every rank.",
    "reduce": "The data of all ranks is combined, and the root gets the result.",
    "allreduce": "The data of all ranks is combined, and every rank gets the result.",
    "scatter": "The root's data is cut up, and each rank gets one piece.",
    "gather": "The root gets a piece from each rank, in the order of the ranks.",
    "allgather": "Every rank gets a piece from each rank, in the order of the ranks.",
    "alltoall": "Piece j of rank i becomes piece i of rank j.",
}
_LEFT, _SIDE, _RIGHT, _TOP = 128, 340, WIDTH - MARGIN, 100
_FROM, _TO = _LEFT + _SIDE + 8, _RIGHT - _SIDE - 8


def title(exchange: Exchange) -> str:
    first = exchange.parts[0]
    if exchange.collective:
        details = [first.op] * bool(first.op) + [f"root {first.peer}"] * (first.peer >= 0)
        return first.name + (f" ({', '.join(details)})" if details else "")
    return " and ".join(dict.fromkeys(part.name for part in exchange.parts))


def meaning(exchange: Exchange) -> str:
    first = exchange.parts[0]
    if exchange.collective:
        return _MEANINGS[first.role]
    peer = f"rank {first.peer}" if first.peer >= 0 else "any rank"
    tag = f", with tag {first.tag}" if first.tag >= 0 else ""
    if first.role == "receive":
        return f"Rank {first.rank} receives from {peer}{tag}. No send was recorded for it."
    alone = " No receive was recorded for it." * (len(exchange.parts) == 1)
    return f"Rank {first.rank} sends to {peer}{tag}.{alone}"


def describe(mirror: Mirror, exchange: Exchange) -> list[str]:
    module = module_of(mirror.plan, exchange.parts[0].key)
    lines = [f"{title(exchange)}: {meaning(exchange)}"]
    for part in exchange.parts:
        after = _unfinished(part) if part.after is None else ", ".join(part.after) or "nothing"
        told = f"before {', '.join(part.before) or 'nothing'}; after {after}"
        waited = part.role == "barrier" and part.after is not None
        told = f"waited {duration(part.end - part.start)}" if waited else told
        lines.append(f"  {module}[{part.rank}]: {told}")
    return lines


def draw(mirror: Mirror, exchange: Exchange, pointer: Point | None) -> Scene:
    first, scene = exchange.parts[0], Scene(392)
    ranks = min(first.size, RECORDED_RANKS)
    lane = min((scene.height - _TOP - 6) / ranks, 70)
    scene.text((MARGIN, 21), heading := title(exchange), size=LARGE, font="bold", room=400)
    if first.line:
        room = _RIGHT - MARGIN - 20 - min(text_width(heading, LARGE, "bold"), 400)
        line = mirror.places.innermost([first.line], comment=False)
        scene.text((_RIGHT, 22), line, "soft", SMALL, "end", "mono", room)
    more = f" ({ranks} of {first.size} ranks)" if first.size > ranks else ""

    def y(rank: int) -> float:
        return _TOP + (rank + 0.5) * lane

    module = module_of(mirror.plan, first.key)
    for rank in range(ranks):
        scene.rect(Box(MARGIN, y(rank) - lane / 2 + 1, _RIGHT - MARGIN, lane - 2), "card", radius=6)
        scene.text((MARGIN + 8, y(rank)), f"{module[:8]}[{rank}]", size=SMALL)
    pointed = ""
    if first.role == "barrier":
        _draw_barrier(scene, exchange, y, min(lane - 10, 36))
    else:
        _draw_arrows(scene, exchange, y, ranks)
        pointed = _draw_data(scene, exchange, y, min(lane - 8, 42), pointer)
    font = "mono" if pointed else "plain"
    scene.text((MARGIN, 52), pointed or meaning(exchange) + more, font=font, room=_RIGHT - MARGIN)
    return scene


def _unfinished(part: Called) -> str:
    return "filled in by its wait" if part.name.lower() == "irecv" else "it never returned"


def _origin(exchange: Exchange, part: Called, piece: int, after: bool) -> int | None:
    """The rank whose colour a piece has: it keeps that as it moves. None is for no one's."""
    first = exchange.parts[0]
    match first.role:
        case "send" | "receive" if part.role == "receive":
            return first.rank if after and first is not part else None
        case "bcast":
            return first.peer if after or part.rank == first.peer else None
        case "scatter":
            return part.rank if after else piece
        case "gather" | "allgather" | "alltoall" if after:
            return piece
        case "reduce" | "allreduce" if after:
            return None
    return part.rank


def _draw_data(
    scene: Scene, exchange: Exchange, y: Callable[[int], float], high: float, pointer: Point | None
) -> str:
    """Return the whole text of the piece under the pointer."""
    pointed = ""
    most = max(len(texts or ()) for part in exchange.parts for texts in (part.before, part.after))
    width = min((_SIDE - 6) / max(most, 1), 260)
    scene.heading((_FROM - 8 - text_width("Before", SMALL, "bold"), _TOP - 14), "Before")
    scene.heading((_TO + 8, _TOP - 14), "After")
    parts = {(part.rank, part.role): part for part in exchange.parts}
    for part in parts.values():
        if part.role == "receive" and (part.rank, "send") in parts:
            part = part._replace(before=())  # a rank that sends to itself has one row for both
        if part.after is None:
            colour = "soft" if part.name.lower() == "irecv" else "red"
            scene.text((_TO + 8, y(part.rank)), _unfinished(part), colour, SMALL)
        for after, texts in ((False, part.before), (True, part.after or ())):
            left = _TO + 8 if after else _FROM - 5 - width * len(texts)
            for piece, text in enumerate(texts):
                box = Box(left + piece * width, y(part.rank) - high / 2, width - 3, high)
                origin = _origin(exchange, part, piece, after)
                fill, ink = ("paper", "ink") if origin is None else (series(origin), "black")
                scene.rect(box, fill, "soft" if origin is None else "", 5)
                size = NORMAL if text_width(text, NORMAL, "mono") < box.width - 4 else SMALL
                scene.text(box.centre, text, ink, size, "middle", "mono", box.width - 2)
                pointed = text if pointer and box.holds(pointer) else pointed
    return pointed


def _moves(exchange: Exchange, ranks: int) -> Iterator[tuple[int, int]]:
    first = exchange.parts[0]
    every = [part.rank for part in exchange.parts]
    one = [first.peer] if 0 <= first.peer < ranks else []
    sources, targets = {
        "send": ([first.rank], one),
        "receive": (one, [first.rank]),
        "bcast": (one, every),
        "scatter": (one, every),
        "gather": (every, one),
        "reduce": (every, one),
    }.get(first.role, (every, every))
    return ((source, target) for source in sources for target in targets)


def _draw_arrows(scene: Scene, exchange: Exchange, y: Callable[[int], float], ranks: int) -> None:
    moves, op = list(_moves(exchange, ranks)), exchange.parts[0].op
    if not op:
        for source, target in moves:
            # Heads that met in one point would make a blot.
            spread = 20 / ranks * (source - target) * (len(moves) > 1)
            ends = (_FROM, y(source)), (_TO, y(target) + max(min(spread, 14), -14))
            scene.arrow(*ends, "soft", 1 if len(moves) > RECORDED_RANKS else 2)
        return
    node = Box((_FROM + _TO) / 2 - 33, (y(0) + y(ranks - 1)) / 2 - 16, 66, 32)
    for source in {source for source, _ in moves}:
        scene.line([(_FROM, y(source)), node.centre], "soft", 2)
    for target in {target for _, target in moves}:
        scene.arrow(node.centre, (_TO, y(target)))
    scene.rect(node, "ink", radius=16)
    scene.text(node.centre, op if op.isupper() else "f", "paper", SMALL, "middle")


def _draw_barrier(scene: Scene, exchange: Exchange, y: Callable[[int], float], high: float) -> None:
    parts = exchange.parts
    start, end = min(part.start for part in parts), max(part.end for part in parts)

    def x(time: float) -> float:
        return _LEFT + (_RIGHT - 150 - _LEFT) * (time - start) / max(end - start, 1e-9)

    for part in parts:
        left = x(part.start)
        bar = Box(left, y(part.rank) - high / 2, max(x(part.end) - left, 3), high)
        scene.rect(bar, series(part.rank), radius=3)
        told = f"waited {duration(part.end - part.start)}"
        told, colour = (_unfinished(part), "red") if part.after is None else (told, "ink")
        scene.text((_RIGHT - 8, y(part.rank)), told, colour, SMALL, "end")
    last = x(exchange.time)
    scene.line([(last, _TOP - 4), (last, y(parts[-1].rank) + high / 2 + 6)], "ink", 2)
    anchor = "end" if last > WIDTH / 2 else "start"
    scene.text((last, _TOP - 14), "The last rank comes", "soft", SMALL, anchor, "bold")
