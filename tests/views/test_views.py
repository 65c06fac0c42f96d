import io
import json
import os
import pty
import subprocess
import sys
import termios
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from support import one_module, until
from views.stage import KEY, Browser, assert_fits, frame, imagined, sixty_four, texts

import diel_ipy as dl
from diel_ipy import views
from diel_ipy.executive import messages as m
from diel_ipy.records import observations
from diel_ipy.records.frames import PIXELS, FieldFrame
from diel_ipy.views.board import Board
from diel_ipy.views.colours import LEVELS
from diel_ipy.views.scene import WIDTH


def counting(diel, rows=100, columns=100):
    block = np.zeros((rows, columns))
    for step in diel.steps():
        block[:] = step
        block[0, 0] = -1
        diel.show("f", block)


def test_a_frame_is_one_step_on_all_ranks_though_they_never_wait_for_each_other(cluster):
    run, seen = cluster.submit(one_module(counting, 3)), {}
    until(lambda: run.mirror.fields.get("f"))

    def look():
        run.ask_for_frames()
        if shown := run.mirror.fields.get("f"):
            seen[shown.step] = [round(part.values[-1, -1]) for part in shown.parts]
        return len(seen) >= 10

    until(look)
    assert seen == {step: [step - 1] * 3 for step in seen}


def test_a_field_that_one_rank_alone_shows_is_live_too(cluster):
    def main(diel):
        for step in diel.steps():
            if diel.rank == 1:
                diel.show("f", np.full(3, step))

    run = cluster.submit(one_module(main, 2))
    shown = until(lambda: run.ask_for_frames() or run.mirror.fields.get("f"))
    assert [part.rank for part in shown.parts] == [1] and not shown.final


def test_a_browser_that_has_not_drawn_the_last_picture_gets_no_other(cluster):
    run = cluster.submit(one_module(counting))
    browser = Browser(run)
    browser.next("hello")
    for _ in range(2):
        until(lambda seen=run.mirror.snapshot: run.mirror.snapshot is not seen)
    assert browser.pictures.empty()
    browser.next()
    assert browser.around["state"] == "running"
    browser.feed.close()
    assert run.mirror.listeners == []


def test_a_kernel_that_cannot_hear_while_a_cell_runs_still_sends_pictures(cluster):
    browser = Browser(cluster.submit(one_module(counting)), "field", deaf=True)
    first, second = (browser.pictures.get(timeout=60) for _ in range(2))
    browser.feed.close()
    assert (first[0]["serial"], second[0]["serial"]) == (1, 2) and first[0]["pictures"]


def test_of_a_field_of_4000_by_4000_only_a_screenful_travels_for_each_frame(cluster):
    run = cluster.submit(one_module(counting, 4, settings={"rows": 1000, "columns": 4000}))
    until(lambda: run.mirror.fields.get("f"))
    browser, later = Browser(run, "field"), []
    browser.next("hello")
    browser.next(ahead=10**6)
    until(lambda: run.mirror.fields["f"].step > 1)
    with browser.feed.lock:  # so that frames gather, and then share a message
        while not browser.pictures.empty():
            browser.take()
        run.mirror.listeners.append(lambda e: isinstance(e, m.Frame) and later.append(e))
        until(lambda: run.ask_for_frames() or len(later) >= 4)
    message, [pixels] = browser.take()
    browser.feed.close()
    assert len(message["pictures"]) >= 3 and len(pixels) == sum(browser.sizes[-1])
    assert max(size for sizes in browser.sizes for size in sizes) < 1.1 * PIXELS**2
    assert len(json.dumps(message)) < 20_000
    for shown in map(FieldFrame, later[:]):
        assert shown.shape == (4000, 4000) and shown.size < 1.1 * PIXELS**2


def test_the_views_of_64_workers_stay_small_and_inside_the_picture():
    board = Board(sixty_four())
    scenes = [view.draw() for view in board.views]
    board.field.apart = True
    for scene in [*scenes, board.field.draw()]:
        assert_fits(scene)
    board.traffic.pointer = (90.0, 75.0)
    matrix = board.traffic.draw()
    assert matrix.images[0][1].shape == (64, 64) and matrix.images[0][1].min() > 0
    assert any(text.startswith("m[") and "m[0] to m[" in text for text in texts(matrix))
    [slider] = [control for control in board.field.controls() if control.label == "From block"]
    slider.act(59)
    assert "63" in texts(board.field.draw())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    "blocks",
    [
        [np.full((2, 2), np.nan)],
        [np.array([[-1.7e308, 1.7e308]]), np.array([[5e-324, np.inf]])],
        [np.array([[0, 5e-324]])],
        [np.zeros((0, 3)), np.ones((1, 3))],
        [np.zeros((0, 0))],
        [np.zeros(0)],
        [np.array([7])],
        [np.array([np.inf, 1j]), np.array([np.nan])],
        [np.eye(3, dtype=bool)],
        [np.ones((2, 3, 4), np.float16)],
        [np.ones((2, 3, 0))],
        [np.ones((1, 5000), np.uint64)],
        [np.ones((2, 2)), np.ones(2)],
    ],
    ids=lambda blocks: "+".join(f"{block.dtype}{block.shape}" for block in blocks),
)
def test_any_field_can_be_drawn_and_pointed_at(blocks, apart):
    board = Board(imagined(len(blocks), frame(blocks, residual=np.nan, size=np.inf)), ["field"])
    board.field.apart, board.field.pointer = apart, (200.0, 100.0)
    json.dumps(board.field.draw().marks, allow_nan=False)
    assert Image.open(io.BytesIO(board.png())).width == WIDTH
    assert board.text().splitlines()[1].startswith("f: ")


def test_nan_and_infinity_have_colours_of_their_own_and_do_not_move_the_scale():
    board = Board(imagined(1, frame([np.array([[0, 10, np.nan, np.inf, -np.inf]])])))
    scene = board.field.draw()
    assert scene.images[0][1].tolist() == [[0, LEVELS - 1, LEVELS, LEVELS + 1, LEVELS + 2]]
    assert {"NaN", "+inf", "-inf", "10"} <= set(texts(scene))


def test_the_colour_scale_does_not_shrink_with_the_values():
    run = imagined(1, frame([np.array([[0, 100.0]])]))
    run.mirror.apply(frame([np.array([[0, 50.0]])], step=2))
    assert Board(run).field.draw().images[0][1].tolist() == [[0, LEVELS // 2]]


@pytest.mark.parametrize("members", [(0, 1), (1, 0)])
def test_fields_keep_their_order_whichever_launch_shows_first_also_once_saved(members, tmp_path):
    run, shown = imagined(), {0: ("sea", "ice"), 1: ("air", "ice")}
    for member in members:
        for name in shown[member]:
            run.mirror.apply(m.Offered(KEY._replace(member=member), name, None))
    run.mirror.end()
    run.save(tmp_path / "run.h5")
    for one in (run, dl.load_run(tmp_path / "run.h5")):
        assert Board(one).field.names() == ["sea", "ice", "air"]
        assert "fields: sea, ice, air" in repr(one)


def test_a_run_that_was_cut_short_does_not_pass_off_an_early_frame_as_its_last():
    late = frame([np.ones((2, 2))], step=9)
    thinned = late._replace(blocks=(late.blocks[0]._replace(shape=(4, 4), strides=(2, 2)),))
    run = imagined(1, frame([np.zeros((4, 4))]), thinned, m.RunOver(1, []))
    with pytest.raises(dl.DielError, match="no whole frame"):
        run.field("f")


def test_a_reel_is_bounded_and_spans_the_whole_run():
    reel = observations.Reel()
    for step in range(5000):
        reel.add(FieldFrame(frame([np.zeros(1)], step)))
    steps = [kept.step for kept in reel.frames]
    assert observations.FRAMES // 2 <= len(steps) <= observations.FRAMES
    assert steps[0] == 0 and steps[-1] > 4900 and len({b - a for a, b in pairwise(steps)}) == 1


def test_a_frame_holds_what_crossed_each_seam_and_the_boundaries_as_curves(cluster):
    def main(diel):
        grid = np.full((3, 5), diel.rank + 1.0)
        diel.boundary("wall").insert(np.arange(3.0))
        diel.boundary("edges").exchange(grid)
        diel.show("f", grid[1:-1])

    flow = one_module(main, 2)
    flow.module("other", source="pass")
    flow.boundary("edges", chain="m")
    flow.boundary("wall", length=6, between=("m", "other"))
    run = cluster.run(flow)
    edges = [edge for part in run.mirror.fields["f"].parts for edge in part.edges if edge.side]
    crossed = [(edge.side, np.frombuffer(edge.values).tolist(), edge.size) for edge in edges]
    assert crossed == [("down", [2.0] * 5, 40), ("up", [1.0] * 5, 40)]
    assert "boundary wall" in texts(Board(run).field.draw())


def test_widgets_save_their_pictures_and_a_run_its_trace(cluster, tmp_path):
    def main(diel):
        diel.tuples.read("go", timeout=999)
        for step in diel.steps(2):
            diel.show("f", np.eye(4) * step)

    run = cluster.submit(one_module(main, 2))
    until(lambda: any(p.wait and p.rank == 0 for p in run.mirror.snapshot.positions))
    run.put("go")
    field = views.Field(run.wait())
    field.save_png(tmp_path / "f.png")
    field.save_gif(tmp_path / "f.gif")
    assert "f: 8 x 4 on 2 ranks of m; step 2; values from 0 to 1" in field.text()
    field.close()
    with Image.open(tmp_path / "f.png") as still, Image.open(tmp_path / "f.gif") as animation:
        assert (still.format, animation.n_frames) == ("PNG", 2)
    run.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    [launch] = [event for event in events if event["name"] == "m[0]"]
    waits = [e for e in events if e.get("cat") == "wait" and e["tid"] == launch["tid"]]
    assert waits and all(0 <= wait["ts"] - launch["ts"] < launch["dur"] for wait in waits)


def test_watch_prints_text_where_there_is_no_notebook_and_names_the_nearest_view(shell, capsys):
    shell.cell("%%diel run --size 2\ndiel.tuples.put('hello', diel.rank)\ndiel.comm.bcast('x')")
    shell.cell("%diel watch tuples traffic rings field")
    printed = capsys.readouterr().out
    for text in ("('hello', 1) from cell[1]", "cell[0] to cell[1]", "group cell: done", "No field"):
        assert text in printed
    with pytest.raises(dl.WorkflowError, match="Did you mean 'traffic'"):
        shell.cell("%diel watch trafic")
    with pytest.raises(dl.DielError, match="needs a Run"):
        views.Panel(None)


SCRIPT = """
import sys
import diel_ipy as dl
flow = dl.Workflow()
flow.module("m", source="import time; time.sleep(0.2)")
flow.group("g", ["m"], members=5)
with dl.Cluster(1) as cluster:
    cluster.run(flow)
print([name for name in ("ipywidgets", "matplotlib", "PIL") if name in sys.modules])
"""


def test_a_terminal_gets_a_progress_line_and_no_widget_is_imported():
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    termios.tcsetwinsize(theirs, (24, 100))
    done = subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, stderr=theirs)
    written = os.read(ours, 10**5).decode()
    os.close(ours)
    os.close(theirs)
    assert done.stdout == b"[]\n" and "/5 launches" in written


def test_the_boundaries_of_modules_that_show_nothing_are_curves_live_and_at_the_end(cluster):
    def main(diel, level):
        wall = diel.boundary("wall")
        wall.insert(np.full(6, level))
        diel.tuples.read("go", timeout=999)
        wall.insert(np.full(6, 2 * level))

    flow = dl.Workflow()
    for name, level in (("sea", 1.0), ("air", 5.0)):
        flow.module(name, main, settings={"level": level})
    flow.boundary("wall", length=6, between=("sea", "air"))
    run = cluster.submit(flow)
    field = Board(run).field
    until(lambda: "in air: values sampled from 5 to 5" in field.describe())
    run.put("go")
    run.wait()
    assert "in sea: values sampled from 2 to 2" in field.describe()
    assert {"boundary wall, in air", "boundary wall, in sea"} <= set(texts(field.draw()))
    assert field.applies() and not run.mirror.fields
