import numpy as np
import pytest
from support import LESSON, one_module, until

import diel_ipy as dl
from diel_ipy import jacobi


def uneven(diel):
    """The ranks never wait for each other, and run at different speeds."""
    import time

    for step in diel.steps():
        time.sleep(0.001 * diel.rank)
        diel.show("step", np.full(2, step))


def paused_at(run):
    [step] = set(run.field("step"))
    return step


def started(cluster, flow):
    run = cluster.submit(flow)
    until(lambda: run.mirror.fields and all(run.mirror.fields.values()))
    return run


def test_a_pause_holds_all_ranks_at_one_step_and_a_step_takes_exactly_one(cluster):
    run = started(cluster, one_module(uneven, 3))
    for _ in range(3):
        run.pause()
        assert run.state == "paused"
        first = paused_at(run)
        for taken in (1, 2, 3):
            run.step()
            assert paused_at(run) == first + taken
        run.resume()
        assert run.state == "running"


def test_steps_that_are_not_waited_for_all_count(cluster):
    run = started(cluster, one_module(uneven, 2))
    run.pause()
    first = paused_at(run)
    for _ in range(9):
        run.step(wait=False)
    run.step()
    assert paused_at(run) == first + 10


def test_a_paused_run_is_no_deadlock_and_can_be_cancelled(cluster):
    run = started(cluster, one_module(uneven, 2))
    run.pause()
    with run.awaited():
        for _ in range(4):
            until(lambda seen=run.mirror.snapshot: run.mirror.snapshot is not seen)
    assert run.state == "paused"
    held = paused_at(run)
    run.cancel()
    assert (run.state, run.notes, paused_at(run)) == ("cancelled", [], held)


def test_a_pause_returns_when_another_module_only_waits_for_the_held_one(cluster):
    def listener(diel):
        diel.tuples.take("never")

    flow = one_module(uneven, 2)
    flow.module("listener", listener)
    run = started(cluster, flow)
    run.pause()
    assert run.state == "paused"


def test_a_launch_that_starts_during_a_pause_holds_before_its_first_step(cluster):
    def gate(diel):
        diel.tuples.take("go")

    def counter(diel):
        for step in diel.steps(3):
            diel.tuples.put("took", step)

    flow = one_module(counter)
    flow.module("gate", gate)
    flow.group("g", ["gate", "m"])
    run = cluster.submit(flow)
    run.pause()
    run.put("go")
    until(lambda: len(run.rings) == 2)
    run.step()
    assert run.tuples == [("took", 0)]
    run.resume()
    assert len(run.wait().tuples) == 3


def dialled(diel):
    import time

    changes, last = [], None
    for step in diel.steps():
        time.sleep(0.0005 * diel.rank)
        if (level := diel.control("level", 1, 0, 9)) != last:
            changes.append((step, last := level))
        diel.show("step", np.full(2, step))
        if not level:
            return changes


def test_a_control_changes_on_all_ranks_at_the_same_step(cluster):
    run = cluster.submit(one_module(dialled, 3))
    for level in (5, 7, 0):
        run.set("level", level)
    first, *others = run.wait().results["m"]
    assert first[0] == (0, 1) and first[-1][1] == 0
    assert others == [first, first]


def test_a_control_that_is_set_in_a_pause_counts_from_the_very_next_step(cluster):
    run = started(cluster, one_module(dialled, 2))
    run.pause()
    held = paused_at(run)
    run.set("level", 0)
    run.step()
    assert run.wait().results["m"] == [[(0, 1), (held + 1, 0)]] * 2


def test_later_launches_start_with_the_value_that_was_set(cluster):
    def main(diel):
        for step in diel.steps():
            if diel.control("heat", 0.5, 0, 1) == 1:
                return step

    flow = one_module(main)
    flow.group("g", ["m"], iterations=2)
    run = cluster.submit(flow)
    run.set("heat", 1)
    assert run.wait().results["m"][1] == 0


def test_wrong_steering_is_refused_and_changes_nothing(cluster, monkeypatch):
    monkeypatch.setattr("diel_ipy.records.steerable._DECLARATION", 0)
    run = started(cluster, one_module(dialled, 2))
    for wrong, complaint in [
        (lambda: run.set("levle", 1), "Did you mean 'level'"),
        (lambda: run.set("level", 10), "from 0 to 9"),
        (lambda: run.set("level", 1.5), "whole numbers"),
        (lambda: run.set("level", float("nan")), "must be a number"),
        (lambda: run.speed(0), "0.1 or more"),
        (lambda: run.drop_seam("edges"), "no chain 'edges'"),
        (lambda: run.slow_rank("m", 2), "2 ranks"),
    ]:
        with pytest.raises(dl.DielError, match=complaint):
            wrong()
    assert (run.mirror.steered, run.notes) == (0, [])
    run.cancel()
    with pytest.raises(dl.DielError, match="cancelled"):
        run.set("level", 2)


def test_a_control_whose_default_is_out_of_range_fails_at_its_line(ranks):
    with pytest.raises(dl.ModuleError, match="needs a default from low to high"):
        ranks("diel.control('heat', 5, 0, 1)")


def test_the_speed_limit_spaces_the_steps_and_counts_as_neither_work_nor_wait(cluster):
    def main(diel):
        import time

        times = []
        for _ in diel.steps():
            times += [time.monotonic()] * diel.control("go", 0, 0, 1)
            if len(times) == 6:
                return times[-1] - times[0]

    run = cluster.submit(one_module(main))
    run.speed(20)
    run.set("go", 1)
    assert run.wait().results["m"][0] > 4 / 20
    assert run.mirror.observed.spent["m", 0][0] < run.seconds - 4 / 20


def relax(diel, grid, long_form):
    edges, mine = diel.boundary("edges"), diel.share(len(grid) - 2)
    grid = grid[mine.start : mine.stop + 2].copy()
    diel.tuples.read("go")
    for _ in diel.steps(60):
        if long_form:
            edges.up.insert(grid[1])
            edges.down.insert(grid[-2])
            edges.move()
            edges.up.copy(out=grid[0])
            edges.down.copy(out=grid[-1])
        else:
            edges.exchange(grid)
        grid[1:-1, 1:-1] = 0.25 * (
            grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
        )
    return grid[1:-1, 1:-1]


@pytest.mark.parametrize("long_form", [False, True])
@pytest.mark.parametrize("seam", [None, 0, 2])
def test_a_dropped_seam_is_marked_on_the_run_and_found_by_check(cluster, seam, long_form):
    grid = jacobi.plate("spots", 48)
    flow = one_module(relax, 4, settings={"grid": grid, "long_form": long_form})
    flow.boundary("edges", chain="m")
    run = cluster.submit(flow)
    if seam is not None:
        run.drop_seam("edges", seam)
    run.put("go")
    verdict = jacobi.check(run.wait().results["m"], grid, steps=60)
    if seam is None:
        assert verdict and "to the bit" in str(verdict) and not run.notes
    else:
        assert not verdict and verdict.seams == (seam,)
        assert f"between ranks {seam} and {seam + 1}" in str(verdict)
        assert run.notes == [
            f"teaching switch: the exchange at seam {seam} of 'edges' was dropped."
        ]
        assert run.notes[0] in repr(run)


def test_a_seam_can_be_dropped_and_mended_in_mid_run_with_no_message_astray(cluster):
    def main(diel):
        edges, grid, stale = diel.boundary("edges"), np.zeros((3, 4)), []
        for step in diel.steps():
            grid[1] = step
            edges.exchange(grid)
            assert grid.max() == step
            stale += [step] * bool(grid.min() < step)
            if diel.control("stop", 0, 0, 1):
                return stale

    flow = one_module(main, 3)
    flow.boundary("edges", chain="m", periodic=True)
    run = cluster.submit(flow)
    run.set("stop", 0)
    run.pause()
    run.drop_seam("edges", 2)
    run.step()
    run.step()
    run.drop_seam(None)
    run.resume()
    run.set("stop", 1)
    first, middle, last = run.wait().results["m"]
    assert first == last and len(first) == 2 and middle == []
    assert len(run.notes) == 1


def test_the_others_wait_for_a_slowed_rank(cluster):
    def main(diel):
        diel.tuples.read("go")
        for _ in diel.steps(10):
            diel.barrier()

    run = cluster.submit(one_module(main, 2))
    run.slow_rank("m", 1, seconds=0.03)
    run.put("go")
    spent = run.wait().mirror.observed.spent
    assert spent["m", 1][0] - spent["m", 1][1] > 0.29
    assert spent["m", 0][1] > 0.2
    assert "m[1] was slowed" in run.notes[0]


def test_the_magics_pause_step_resume_and_cancel_the_current_run(shell):
    shell.cell(LESSON[1])
    shell.cell("%diel boundary edges --chain plate")
    run = shell.cell("%diel run --background --set tolerance=-1")
    until(lambda: run.mirror.fields.get("temperature"))

    def step():
        run.field("temperature")
        return run.mirror.whole_fields["temperature"].step

    shell.cell("%diel pause")
    before = step()
    shell.cell("%diel step")
    assert (run.state, step()) == ("paused", before + 1)
    shell.cell("%diel resume")
    assert run.state == "running"
    shell.cell("%diel cancel")
    assert run.state == "cancelled"
