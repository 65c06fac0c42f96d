import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

from diel_ipy.executive import messages as m
from diel_ipy.executive.directory import Directory
from diel_ipy.executive.facts import LaunchKey

STREAM = m.Stream("a", 0, "b", 1, 0)


def calls_of(group, size, proxies):
    """Yield each rank's worker, and its portions with the place of each among all the calls."""
    key = LaunchKey(0, group, 0, 0, 0)
    for rank in range(size):
        portions = []
        for turn, proxy in enumerate(proxies):
            number, span = turn - sum(proxies[:turn]), range(rank, rank + 1)
            if not proxy:
                portions.append((turn, m.Portion(key, STREAM, number, rank, span, size, "")))
            elif rank == 0:
                portions.append((turn, m.Portion(key, STREAM, -1, 0, span, 1, "", True)))
        yield ("local", 10 * group + rank), portions


@settings(max_examples=200)
@given(st.data())
def test_the_nth_receive_meets_the_nth_send_however_the_messages_interleave(data):
    directory, queues = Directory(None), {}
    sent, received = (data.draw(st.lists(st.booleans(), min_size=4, max_size=4)) for _ in "ab")
    senders, receivers = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))
    for worker, portions in calls_of(0, senders, sent):
        queues[worker] = [m.ArrayOffered(p.key, p, turn, b"") for turn, p in portions]
    for worker, portions in calls_of(1, receivers, received):
        queues[worker] = [m.ArrayWanted(p.key, p, turn) for turn, p in portions]
    grants = 0
    while ready := [worker for worker, queue in queues.items() if queue]:
        worker = data.draw(st.sampled_from(ready))
        for asker, reply in directory.handle(worker, queues[worker].pop(0)):
            holders = pickle.loads(reply.found[0][0]).holders
            items = [holder.item for holder in holders.values()]
            assert items == [reply.ticket] * (1 if sent[reply.ticket] else senders)
            queues[asker].append(m.ArrayTaken(None, reply.ticket))
            grants += 1
    assert grants == sum(1 if proxy else receivers for proxy in received)
    assert not (directory.holders() or directory.unreceived() or directory._queues)
