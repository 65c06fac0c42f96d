"""Sites, hosts and resizes: on the timeline, and in the Chrome trace."""

import json
import time
from collections import defaultdict
from itertools import groupby, pairwise
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import one_module, until
from views.stage import KEY, assert_fits, imagined, pilots, texts

import diel_ipy as dl
from diel_ipy.executive import messages as m
from diel_ipy.records.trace import chrome_trace
from diel_ipy.views.board import Board
from diel_ipy.views.scene import Scene
from diel_ipy.views.timeline import Timeline


def resized(*sizes):
    """A ring that has these sizes, for a second each."""
    run = imagined()
    mirror, workers = run.mirror, tuple(("local", number) for number in range(max(sizes)))
    mirror.began -= len(sizes)
    mirror.apply(m.Started(KEY, workers[: sizes[0]], mirror.began, ""))
    for second, (old, new) in enumerate(pairwise(sizes), 1):
        action = "grow" if new > old else "shrink" if new < old else "keep"
        when, why = mirror.began + second, f"from {old} to {new} at {second}"
        numbers = {"size": old, "new_size": new, "saving": float("inf")}
        mirror.apply(m.Decided(1, 0, when, action, why, numbers=numbers))
        mirror.apply(m.Resized(KEY, when, workers[:new], ()))
    states = [(state, mirror.began + n / 100) for n, state in enumerate(("Empty", "Running"))]
    mirror.apply(m.Snapshot(1, {KEY: tuple(states)}, (), {}, {}))
    mirror.began = time.time() - len(sizes)  # however long the lines above took
    mirror.end()
    return run


def bars(scene):
    """Return the left and right ends of the bars in each lane."""
    lanes = defaultdict(list)
    for mark in scene.marks:
        if mark[0] == "rect" and mark[2] == "series0" and mark[1][2] > 14:
            x, y, width, _ = mark[1]
            lanes[y].append((x, x + width))
    return [sorted(lanes[y]) for y in sorted(lanes)]


def assert_valid_trace(text):
    """By the Trace Event Format: its required fields, and slices that nest within each thread."""
    events = json.loads(text, parse_constant=lambda word: 1 / 0)["traceEvents"]
    threads = defaultdict(list)
    for event in events:
        assert event["name"] and type(event["pid"]) is type(event["tid"]) is int
        if event["ph"] == "X":
            assert event["ts"] >= 0 and event["dur"] >= 0
            threads[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        else:
            assert event["args"]["name"] if event["ph"] == "M" else event["s"] in "gpt"
    assert set(threads) == {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    assert len({thread for _, thread in threads}) == len(threads)
    for slices in threads.values():
        for start, end in slices:
            assert not any(start < other < end < last for other, last in slices)
    return events


def test_a_ring_gains_and_loses_lanes_and_each_decision_has_its_mark_and_its_reason():
    view = Board(resized(1, 3, 3, 2, 3), ["rings"]).view
    assert_fits(scene := view.draw())
    [first], [second], [early, late] = bars(scene)
    second_long = (first[1] - first[0]) / 5
    ends = [round((x - first[0]) / second_long) for x in (*second, *early, *late)]
    assert ends == [1, 5, 1, 3, 4, 5]
    assert sum(mark[0] == "area" for mark in scene.marks) == 3 + 1  # and the one that is told
    assert {"1 to 3", "3 to 2", "2 to 3"} <= set(texts(scene))
    assert "4 s, grow m: from 2 to 3 at 4" in texts(scene)
    top = min(mark[1][1] for mark in scene.marks if mark[0] == "rect" and mark[1][2] > 800)
    view.pointer = (first[0] + 2 * second_long, top - 10)
    assert "2 s, keep m: from 3 to 3 at 2" in texts(view.draw())
    assert "shrink 'm': from 3 to 2 at 3" in view.describe()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_the_trace_of_any_resizes_is_valid_and_has_each_workers_time_in_the_ring(sizes):
    run = resized(*sizes)
    events = assert_valid_trace(chrome_trace(run.mirror, run.seconds))
    held = sum(event["dur"] for event in events if event.get("cat") == "launch") / 1e6
    assert abs(held - sum(sizes) - sizes[-1] * (run.seconds - len(sizes))) < 0.001
    assert sum(event["ph"] == "i" for event in events) == len(sizes) - 1


def test_workers_with_the_same_number_on_two_sites_have_lanes_under_their_own_hosts():
    known = {**pilots("local", 1, 2), **pilots("hpc", 2, 1)}
    run = imagined(2, m.Pilots(1, known))
    for member, site in enumerate(("hpc", "local")):
        run.mirror.apply(m.Started(KEY._replace(member=member), ((site, 0), (site, 1)), 0.0, ""))
    view = Board(run, ["rings"]).view
    assert_fits(scene := view.draw())
    assert [text for text in texts(scene) if "node" in text or "worker" in text] == [
        *("local · node0", "worker 0", "worker 1"),
        *("hpc · node0", "worker 0", "hpc · node1", "worker 1"),
    ]
    assert len(bars(scene)) == 4 and "hpc · node1: workers 1" in view.describe()
    events = assert_valid_trace(chrome_trace(run.mirror, 1.0))
    assert sum(event["name"] == "thread_name" for event in events) == 4


@pytest.mark.parametrize(
    ("count", "letters", "named"), [(7, 5, 7), (9, 6, 9), (14, 4, 14), (40, 3, 14), (9, 30, 8)]
)
def test_the_key_tells_each_module_that_it_names_apart_and_counts_the_rest(count, letters, named):
    flow, names = dl.Workflow(), [f"{n:02}".rjust(letters, "m") for n in range(count)]
    for name in names:
        flow.module(name, source="pass")
    flow.group("g", names)
    started = [m.Started(KEY._replace(position=n), (("a", n),), 0.0, "") for n in range(count)]
    scene = Scene(100)
    Timeline(imagined(flow, *started).mirror, 1.0)._draw_key(scene, 10, 100)
    assert_fits(scene)
    looks = [
        tuple(mark[2] for mark in marks)
        for kind, marks in groupby(scene.marks, itemgetter(0))
        if kind == "rect"
    ]
    assert len(set(looks)) == len(looks) == named
    assert texts(scene)[named:] == [f"and {count - named} more"] * (count > named)


def test_the_trace_of_a_real_ensemble_with_long_waits_is_valid(cluster):
    flow = one_module("import time\ntime.sleep(0.04 * diel.rank)\ndiel.barrier()", 2)
    flow.group("g", ["m"], members=6, iterations=2)
    run = cluster.run(flow)
    events = assert_valid_trace(chrome_trace(run.mirror, run.seconds))
    assert {"launch", "state", "wait"} <= {event.get("cat") for event in events}


def test_the_heat_map_and_the_timeline_follow_a_real_resize(cluster):
    def main(diel):
        a = diel.array((12, 12))
        for _ in diel.steps(carry=[a]):
            diel.barrier()
            diel.show("f", a)

    run = cluster.submit(one_module(main, (1, 3)))
    board = Board(run)

    def ranks_shown():
        run.ask_for_frames()
        return (shown := run.mirror.fields.get("f")) and shown.ranks

    for size in (3, 2):
        run.resize("m", size)
        until(lambda size=size: ranks_shown() == size)
        marks = board.field.draw().marks
        assert sum(mark[0] == "rect" and mark[3] == "white" for mark in marks) == size
    run.cancel()
    shown = texts(Board(run, ["rings"]).view.draw())
    assert "worker 2" in shown and any("shrink m: from 3 to 2 ranks" in text for text in shown)
    assert "m[2] computed" in board.traffic.describe()
    assert_valid_trace(chrome_trace(run.mirror, run.seconds))
