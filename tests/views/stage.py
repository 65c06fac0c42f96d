"""Runs that only hear of events, and the other end of a feed."""

import json
import queue
import time

import numpy as np
from support import one_module

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Activity, Block, LaunchKey, Pilot, Position, Wait
from diel_ipy.executive.handshake import Handshaker
from diel_ipy.serialise import Serialiser
from diel_ipy.views.board import Board
from diel_ipy.views.feed import Feed
from diel_ipy.views.scene import WIDTH

KEY = LaunchKey(1, 0, 0, 0, 0)


def texts(scene):
    return [mark[2] for mark in scene.marks if mark[0] == "text"]


def assert_fits(scene, marks=1300):
    json.dumps(scene.marks, allow_nan=False)
    assert len(scene.marks) < marks and scene.height < 520
    for x, y in (mark[1] for mark in scene.marks if mark[0] == "text"):
        assert 0 < x < WIDTH and 0 < y < scene.height


def frame(blocks, step=1, limits=None, **numbers):
    made = [
        Block(rank, step, b.shape, None, Serialiser().pack(b), (1,) * b.ndim, numbers, {})
        for rank, b in enumerate(blocks)
    ]
    return m.Frame(KEY, "f", tuple(block._replace(limits=limits) for block in made), False)


class Nobody:
    def __init__(self):
        self.heard = []
        self.send = self.cancel = self.heard.append


def imagined(flow=1, *events):
    """A run that only hears of events, with no cluster behind it. `flow` may be a module's size."""
    request = prepare(one_module("pass", flow) if isinstance(flow, int) else flow, {}, None, None)
    for event in events:
        request.mirror.apply(event)
    return dl.Run(request.mirror, request.serialiser, Nobody())


def pilots(site, hosts, each, cores=8):
    """Hosts of two sockets, with `each` workers bound to their first cores."""
    sockets = [[[cpu] for cpu in range(first, first + cores)] for first in (0, cores)]
    own = [core for socket in sockets for core in socket]
    whole = [[core[0] for core in socket] for socket in sockets]
    caches = [("L1d", 48 * 2**10, own), ("L2", 2**20, own), ("L3", 32 * 2**20, whole)]
    details = {"sockets": sockets, "caches": caches, "processor": "Example CPU"}
    details |= {"library": "Open MPI 5.0.7", "transport": "pml ucx"}
    return {
        (site, n): Pilot(f"node{n // each}", n, 2 * cores, 256 * 10**9, "openmpi")._replace(
            details={**details, "cpu": n % each, "affinity": [n % each]}
        )
        for n in range(hosts * each)
    }


def sixty_four():
    """One ring of 64 ranks on 4 hosts, each of which has heard from every other."""
    ranks, known = range(64), pilots("hpc", 4, 16)
    heard = {("m", source): (1, 100 + source) for source in ranks}
    return imagined(
        64,
        m.Pilots(1, known),
        m.Started(KEY, tuple(known), 0.0, ""),
        frame([np.full((8, 512), rank) for rank in ranks]),
        m.Snapshot(
            *(1, {}, tuple(Position(KEY, r, (), Wait(f"recv from m[{r}]")) for r in ranks)),
            *({(KEY, rank): Activity(2.0, 1.0, heard, ()) for rank in ranks}, {}),
        ),
    )


def head_to_head(skew=0.0):
    """The steps of two real handshakers that dial at once. The second's clock is `skew` ahead."""
    names, sides = ("home", "hpc"), (Handshaker(0, 1), Handshaker(1, 0))
    found, due = [], [(0, "need"), (1, "need")]
    for tick, (side, event) in enumerate(due):
        step, when = sides[side].hear(event), time.time() + tick + side * skew
        found.append(m.Handshake(1, when, names[side], names[1 - side], sides[side].ids, *step))
        words = {"dial": "hello", "accept": "yes", "refuse": "no"}
        due += [(1 - side, words[action]) for action in step.actions if action in words]
    return found


class Browser:
    """The other end of a feed."""

    def __init__(self, run, *names, deaf=False):
        self.pictures, self.around, self._places = queue.Queue(), {}, []
        self.sizes = []
        """For each message taken, the bytes that the page would read for each of its pictures."""
        self.feed = Feed(Board(run, names), lambda *sent: self.pictures.put(sent), bool, deaf)

    def next(self, kind="drawn", **more):
        self.feed.receive({"kind": kind, **more})
        return self.take()

    def take(self):
        message, buffers = self.pictures.get(timeout=60)
        self.around |= message["around"]
        self.sizes.append([self._size(picture) for picture in message["pictures"]])
        return message, buffers

    def _size(self, picture):
        self._places = picture.get("places", self._places)
        shapes = (self._places[index][4:] for index, _ in picture.get("tiles", ()))
        return sum(int(rows * columns) for rows, columns in shapes)
