import pytest
from support import one_module
from views.stage import KEY, assert_fits, imagined, texts

import diel_ipy as dl
from diel_ipy.executive import messages as m
from diel_ipy.views.board import Board


def test_a_real_transfer_shows_its_owners_and_what_moves_also_once_saved(cluster, tmp_path):
    flow = dl.Workflow()
    flow.module("a", source="diel.send_array(diel.array((6, 4)), to='b').wait()", size=2)
    taker = "diel.recv_array(diel.array((6, 4), '*,cyclic'), source='a').wait()"
    flow.module("b", source=taker, size=2)
    cluster.run(flow).save(tmp_path / "run.h5")
    view = Board(dl.load_run(tmp_path / "run.h5")).view
    assert_fits(scene := view.draw())
    assert {"a to b", "6 x 4 float64", "192 B in 4 pieces"} <= set(texts(scene))
    owners = [m[2] for m in scene.marks if m[0] == "text" and m[3] == "black"]
    assert owners[:6] == ["0", "1", "0", "1", "0", "1"]
    view.pointer = (61.0, 360.0)
    assert "[5, 0] goes from a[1] to b[0]" in texts(view.draw())
    view.pointer = (376.0, 100.0)
    assert "a[0] to b[0]: 48 B" in texts(view.draw())
    assert "a[1] to b[0]: 48 B" in view.describe()


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (96,), (96, 96), (96, 96, 2)], ids=str)
def test_any_transfer_of_32_ranks_stays_small_and_can_be_pointed_at(shape):
    rows, columns = (1, 1, *shape[:2])[-2:]
    owners = tuple((row + column) % 32 for row in range(rows) for column in range(columns))
    sides = [m.Ownership(module, "cyclic", 32, owners) for module in ("m", "m")]
    moves = tuple((source, target, 8) for source in range(32) for target in range(32))
    samples = tuple(tuple(range(length)) for length in shape[:2])
    moved = m.ArrayMoved(KEY, shape, "int8", (0, 1)[: len(shape)], samples, *sides, moves)
    run = imagined(32, moved, moved._replace(key=KEY._replace(iteration=1)))
    board = Board(run, ["arrays"])
    board.view.pointer = (200.0, 230.0)
    assert_fits(board.view.draw(), marks=2500)
    assert board.png() and board.text().count("array within m") == 1


def test_a_cyclic_array_is_shown_whole_and_the_pointer_names_each_values_rank(cluster):
    code = "a = diel.array((4, 4), 'cyclic')\na.local[:] = 10 + diel.rank\ndiel.show('f', a)"
    field = Board(cluster.run(one_module(code, 3))).field
    field.pointer = (60.0, 250.0)
    assert "[2, 0] = 12 on rank 2" in texts(field.draw())
