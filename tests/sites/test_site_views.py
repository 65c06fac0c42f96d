from views.stage import assert_fits, texts

import diel_ipy as dl
from diel_ipy import views
from diel_ipy.views.board import Board


def test_a_run_on_two_sites_shows_their_lanes_hosts_and_real_handshake(sites, tmp_path):
    flow = dl.Workflow()
    for name, site in (("here", "local"), ("there", "second")):
        flow.module(name, source="diel.barrier('all')", size=2, needs={"site": site})
    run = sites.run(flow)
    rings, machine, traffic = Board(run, ["rings", "machine", "traffic"]).views
    lanes = [text.partition(" · ")[0] for text in texts(rings.draw()) if " · " in text]
    assert lanes == ["local", "second"] and texts(rings.draw()).count("worker 1") == 2
    assert "site second, host" in machine.describe() and "(there[1])" in machine.describe()
    traffic.controls()[0].act(1)
    shown = []
    for at in range(len(traffic.handshakes.labels())):
        traffic.handshakes.at = at
        assert_fits(scene := traffic.draw())
        shown += texts(scene)
    assert {"local (id 0)", "dials", "hello", "yes", "open"} <= set(shown)
    stills = []
    for step in (None, len(traffic.handshakes.labels()), 1):
        (widget := views.Handshake(run, step)).save_png(tmp_path / "step.png")
        widget.close()
        stills.append((tmp_path / "step.png").read_bytes())
    assert stills[0] == stills[1] != stills[2]
