"""The link between two sites, on real sockets."""

import contextlib

import pytest
import zmq
from support import until

from diel_ipy.engine.binding import cpus_for
from diel_ipy.transport import link as links
from diel_ipy.transport.control import ControlSocket
from diel_ipy.transport.link import Link


@pytest.fixture
def pair():
    steps = [], []
    low, high = (
        Link("127.0.0.1", (0, 1), steps[0].append),
        Link("127.0.0.1", (1, 0), steps[1].append),
    )
    low.peers_invitation, high.peers_invitation = high.invitation, low.invitation
    with contextlib.closing(low), contextlib.closing(high):
        yield low, high, steps


def swap(low, high, counts):
    got = [], []

    def turn():
        for link, messages in zip((low, high), got, strict=True):
            link.flush()
            messages += link.receive()
        return tuple(map(len, got)) == counts

    until(turn)
    return got


def test_two_that_dial_at_once_keep_the_higher_ids_call(pair):
    low, high, steps = pair
    for number in range(3):
        low.post(number)
        high.post(-number)
        low.flush()
        high.flush()
    assert swap(low, high, (3, 3)) == ([0, -1, -2], [0, 1, 2])
    assert [action for step in steps[0] for action in step.actions if action != "hang up"] == [
        *("dial", "accept")
    ]
    assert [[s.type for s in link.sockets] for link in (low, high)] == [[zmq.ROUTER], [zmq.DEALER]]
    assert {s.mechanism for s in low.sockets + high.sockets} == {zmq.CURVE}


def test_a_caller_without_the_token_opens_nothing(pair):
    low, high, steps = pair
    with contextlib.closing(
        ControlSocket.dial(low.invitation._replace(token=b"guess"))
    ) as stranger:
        stranger.send(["hello"])
        assert low.sockets[0].poll(30_000)
        assert (list(low.receive()), steps[0]) == ([], [])
    high.post(1)
    assert swap(low, high, (1, 0)) == ([1], [])


def test_the_caller_notices_a_break(pair):
    low, high, _ = pair
    high.post(1)
    swap(low, high, (1, 0))
    assert high.trouble() == ""
    low.close()
    assert until(high.trouble) == "broke"


def test_a_call_that_is_not_answered_is_given_up(pair, monkeypatch):
    _, high, _ = pair
    monkeypatch.setattr(links, "DIAL_LIMIT", 0.05)
    high.post(1)
    high.flush()
    assert "had no answer from tcp://127.0.0.1:" in until(high.trouble)


@pytest.mark.parametrize(
    ("workers", "allowed", "quota", "expected"),
    [
        (3, range(8), 8, [{0, 4}, {1, 5}, {2, 6}]),
        (5, range(8), 8, [{0}, {4}, {1}, {5}, {2}]),
        (2, [1, 2, 6], 3, [{1}, {2, 6}]),
        (9, range(8), 8, []),
        (3, range(8), 2, []),
    ],
)
def test_workers_get_cores_of_their_own_or_are_not_bound(workers, allowed, quota, expected):
    sockets = [[[0, 4], [1, 5]], [[2, 6], [3, 7]]]
    assert cpus_for(workers, sockets, allowed, quota) == expected
