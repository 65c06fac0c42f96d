"""The link handshake, over every order in which its events can come."""

import copy

import pytest

from diel_ipy.executive.handshake import Handshaker


class World:
    """Two sites. Each one's call is a connection, with a queue in each direction."""

    def __init__(self, to_send):
        self.sides = [Handshaker(0, 1), Handshaker(1, 0)]
        self.unsent = [list(range(count)) for count in to_send]
        self.got = [[], []]
        self.flying = {(caller, to): [] for caller in (0, 1) for to in (0, 1)}
        self.calls, self.dropped, self.story = [], set(), []

    def moves(self):
        yield from (("post", side) for side in (0, 1) if self.unsent[side])
        for side, machine in enumerate(self.sides):
            if machine.waiting and machine.state in ("idle", "open"):
                yield "flush", side
        for (caller, to), queue in self.flying.items():
            if queue:
                yield "deliver", caller, to
                if caller in self.dropped:  # what is on a dropped call may or may not arrive
                    yield "lose", caller, to

    def make(self, kind, side, to=None):
        machine = self.sides[side]
        if kind == "post":
            machine.waiting.append(self.unsent[side].pop(0))
        elif kind == "flush":
            self.hear(side, "need")
            self.flying[side if machine.caller else 1 - side, 1 - side] += machine.release()
        elif kind == "lose" or (to == side and side in self.dropped):
            self.flying[side, to].clear()
        elif isinstance(message := self.flying[side, to].pop(0), str):
            self.hear(to, message)
        else:
            assert self.sides[to].state == "open"
            self.got[to].append(message)

    def hear(self, side, event):
        for action in self.sides[side].hear(event).actions:
            self.story.append((side, action))
            if action == "dial":
                self.calls.append(side)
                self.flying[side, 1 - side].append("hello")
            elif action == "hang up":
                self.dropped.add(side)
            else:
                self.flying[1 - side, 1 - side].append("yes" if action == "accept" else "no")


def endings(to_send):
    todo, seen = [World(to_send)], set()
    while todo:
        world = todo.pop()
        if (state := repr((list(map(vars, world.sides)), *list(vars(world).values())[1:]))) in seen:
            continue
        seen.add(state)
        if not (moves := list(world.moves())):
            yield world
        for move in moves:
            todo.append(copy.deepcopy(world))
            todo[-1].make(*move)


@pytest.mark.parametrize("to_send", [(2, 0), (0, 2), (1, 1), (3, 2)])
def test_every_interleaving_ends_on_one_link_with_all_messages_in_order(to_send):
    worlds = list(endings(to_send))
    assert worlds
    for world in worlds:
        assert [side.state for side in world.sides] == ["open", "open"]
        assert world.got == [list(range(to_send[1])), list(range(to_send[0]))]
        (kept,) = set(world.calls) - world.dropped
        assert [side.caller for side in world.sides] == [kept == 0, kept == 1]


def test_head_to_head_the_lower_id_accepts_and_drops_its_own_attempt():
    stories = {frozenset(world.story) for world in endings((1, 1)) if len(world.calls) == 2}
    always = {(0, "dial"), (1, "dial"), (0, "accept"), (0, "hang up")}
    assert stories == {frozenset(always), frozenset({*always, (1, "refuse")})}


def test_nobody_dials_before_there_is_something_to_send():
    assert [world.calls for world in endings((0, 0))] == [[]]
