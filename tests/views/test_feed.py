"""What a moving field costs: few messages, which hold only what has changed."""

import numpy as np
from support import one_module, until
from views.stage import Browser, frame, imagined, texts

from diel_ipy.executive import messages as m
from diel_ipy.records.frames import FieldFrame
from diel_ipy.views import stills
from diel_ipy.views.board import Board


def plate(diel):
    import time

    block = np.zeros((128, 256))
    block[0] = 100
    for step in diel.steps():
        time.sleep(0.002)
        block[1:] = step % 100
        diel.show("f", block, residual=1 / (step + 1))


def moving(step, ranks=2, limits=(0.0, 80.0)):
    levels = np.random.default_rng(step).integers(0, 256, (ranks, 40, 80), np.uint8)
    return frame(levels, step, limits, residual=1.0)


def test_a_browser_gets_no_more_messages_than_it_has_allowed(cluster):
    run = cluster.submit(one_module(plate))
    browser = Browser(run)
    first, _ = browser.next("hello")
    browser.feed.receive({"kind": "drawn", "serial": first["serial"], "ahead": 3})
    assert [browser.take()[0]["serial"] - first["serial"] for _ in range(3)] == [1, 2, 3]
    for _ in range(3):
        until(lambda seen=run.mirror.snapshot: run.mirror.snapshot is not seen)
    assert browser.pictures.empty()
    browser.feed.close()


def test_frames_share_a_message_which_has_their_bytes_and_two_texts_and_no_more(cluster):
    run = cluster.submit(one_module(plate, 2))
    until(lambda: run.mirror.fields.get("f"))
    browser = Browser(run, "field")
    assert browser.next("hello")[0]["whole"]

    def lean():
        message, buffers = browser.next(ahead=6)
        pictures = message["pictures"]
        plain = all(set(picture) == {"marks", "tiles", "delay"} for picture in pictures)
        plain = plain and all(len(picture["marks"]) <= 2 for picture in pictures)
        # A first frame that the page has got already is left out, and the next keeps its delay.
        several = len(pictures) > 1 and pictures[0]["delay"] == 0
        return several and plain and not message["around"] and (pictures, buffers)

    pictures, [pixels] = until(lean, 60)
    browser.feed.close()
    assert len(pixels) == 128 * 256 * sum(len(picture["tiles"]) for picture in pictures)
    assert pictures[1]["delay"] > 0


def test_no_more_values_are_ordered_than_the_screen_has_pixels_for():
    run = imagined(2, moving(1))
    browser = Browser(run, "field")
    browser.next("hello", zoom=1)
    browser.feed.receive({"kind": "drawn"})
    until(lambda: run.control.heard[-1].pixels == 336)
    browser.feed.close()
    assert run.control.heard[-1].frames > 1


def test_a_frame_put_into_the_last_scene_looks_as_if_it_were_drawn_anew():
    field = Board(imagined(2, moving(1))).field
    drawn, later = field.draw(), [FieldFrame(moving(1000, limits=(10.0, 60.0)))]
    filled = field.draw_moving(later, anew=False)
    anew = field.draw_moving(later, anew=True)
    assert sum(a is not b for a, b in zip(filled.marks, drawn.marks, strict=True)) == 2
    assert "step 1,000" in texts(filled) and "step 1" in texts(drawn)
    assert stills.png(filled) == stills.png(anew) != stills.png(drawn)


def test_levels_get_the_colours_of_the_values_that_they_stand_for():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    edge = frame([np.array([[0, 100.0]])])
    pictures = [
        np.asarray(stills.paint(Board(imagined(1, edge, later)).field.draw()), int)[50:370, 50:370]
        for later in (frame([levels], 2, (20.0, 71.0)), frame([20 + levels / 5], 2))
    ]
    assert abs(pictures[0] - pictures[1]).max() <= 3


def test_the_scale_and_the_outlines_follow_a_frame_that_does_not_fit_the_last_scene():
    field = Board(imagined(2, moving(1))).field
    field.draw()
    assert "900" in texts(field.draw_moving([FieldFrame(moving(2, limits=(0.0, 900.0)))], False))
    grown = field.draw_moving([FieldFrame(moving(3, ranks=3))], False)
    assert "120 x 80 on 3 ranks of m" in texts(grown)
    assert sum(mark[0] == "rect" and mark[3] == "white" for mark in grown.marks) == 3


def test_a_page_that_says_hello_again_gets_everything_again():
    browser = Browser(imagined(2, moving(1), m.RunOver(1, [])), "field")
    (first, pixels), (again, same) = browser.next("hello"), browser.next("hello")
    browser.feed.close()
    assert again == {**first, "serial": 2} and pixels == same


def test_a_field_that_moved_at_the_screens_size_is_whole_and_exact_in_a_pause(cluster):
    def main(diel):
        for step in diel.steps():
            diel.show("f", np.full((512, 512), step / 3))

    run = cluster.submit(one_module(main))
    until(lambda: run.mirror.fields.get("f"))
    browser = Browser(run, "field")
    browser.next("hello", zoom=1)
    browser.next(ahead=10**6)
    until(lambda: not (shown := run.mirror.fields["f"]).exact and shown.size < 70_000)
    run.pause()
    until(lambda: run.mirror.fields["f"].whole)
    browser.feed.close()
