import pandas
import pytest
from support import one_module

import diel_ipy as dl


def test_a_sweep_has_one_member_for_each_combination(cluster):
    flow = one_module(lambda diel, a, b, c=0: (diel.member, a, b, c), settings={"c": 9})
    flow.module("only_b", lambda diel, b: b)
    flow.group("g", ["m", "only_b"], sweep={"a": [1, 2], "b": ["x", "y", "z"]})
    run = cluster.run(flow)
    combinations = [(a, b) for a in (1, 2) for b in "xyz"]
    assert run.results["m"] == [(n, *pair, 9) for n, pair in enumerate(combinations)]
    table = pandas.DataFrame(run.table()).query("module == 'only_b'")
    assert list(table.b) == list(table.result) == list("xyzxyz")
    assert set(table.state) == {"done"} and (table.seconds >= 0).all()


def test_a_sweep_over_what_no_module_takes_is_refused(cluster):
    flow = one_module(lambda diel, alpha=1: alpha)
    flow.group("g", ["m"], sweep={"alpah": [1, 2]})
    with pytest.raises(dl.WorkflowError, match="Did you mean 'alpha'"):
        cluster.run(flow)


def study(members):
    def member(diel):
        if diel.member in (1, 4) and diel.rank == 1:
            raise ValueError(f"member {diel.member} diverged")
        return diel.allreduce(diel.member)

    flow = one_module(member, 2)
    flow.module("tidy", lambda diel: "tidied")
    flow.module("statistics", lambda diel: "never")
    flow.module("unrelated", lambda diel: "ran")
    flow.group("g", ["m", "tidy"], members=members)
    flow.group("end", ["statistics"], after=["g"])
    return flow


def test_by_default_a_failure_ends_the_run(cluster):
    with pytest.raises(dl.ModuleError, match=r"m\[1\] \(member 1\) failed") as caught:
        cluster.run(study(1000))
    assert caught.value.run.results["tidy"][-1] is dl.MISSING


def test_keep_going_finishes_the_rest_skips_what_depends_and_lists_every_failure(cluster):
    with pytest.raises(dl.ModuleError) as caught:
        cluster.run(study(6), keep_going=True)
    run, gone = caught.value.run, dl.MISSING
    assert "member 1 diverged" in str(caught.value) and "member 4 diverged" in str(caught.value)
    assert run.results == {
        "m": [0, 0, gone, gone, 4, 4, 6, 6, gone, gone, 10, 10],
        "tidy": ["tidied", gone, "tidied", "tidied", gone, "tidied"],
        "statistics": [gone],
        "unrelated": ["ran"],
    }
    assert [(d.group, d.reason) for d in run.decisions if d.action == "skip"] == [
        ("end", "it comes after 'g', which failed")
    ]
    rows = [(row["state"], row["error"]) for row in run.table() if row["member"] == 1]
    assert rows == [("failed", "ValueError: member 1 diverged"), ("skipped", None)]


def test_keep_going_stops_a_failed_members_partner_and_survives_a_deadlock(cluster):
    flow = one_module("assert diel.member != 0\nif diel.member != 1: diel.send()")
    flow.module("n", source="diel.recv()\ndef main(diel): return 'heard'")
    flow.boundary("wall", length=1, between=("m", "n"))
    flow.group("g", ["m"], members=3)
    flow.group("h", ["n"], members=3)
    with pytest.raises(dl.ModuleError, match=r"(?s)AssertionError.*also a deadlock") as caught:
        cluster.run(flow, keep_going=True)
    assert caught.value.run.results["n"] == [dl.MISSING, dl.MISSING, "heard"]


def test_members_are_made_only_as_they_start(cluster):
    flow = one_module("assert diel.member < 20")
    flow.group("g", ["m"], members=10**9)
    with pytest.raises(dl.ModuleError) as caught:
        cluster.run(flow, quiet=True)
    rings = caught.value.run.rings
    assert len(rings) < 10_000
    assert max(ring.member for ring in rings if ring.outcome == "done") < 20
    assert max(ring.member for ring in rings if ring.outcome == "failed") >= 20


def test_keep_going_finishes_the_others_though_a_failed_members_rank_will_not_stop(cluster):
    code = """
        import time
        diel.barrier()
        if diel.member == 0:
            sum(range(10**12)) if diel.rank else 1 / 0
        time.sleep(0.7)
        def main(diel): return diel.member
    """
    flow = one_module(code, 2)
    flow.group("g", ["m"], members=4)
    with pytest.raises(dl.DielError, match=r"(?s)did not stop.*ZeroDivisionError") as caught:
        cluster.run(flow, keep_going=True)
    assert caught.value.run.results["m"][2:] == [1, 1, 2, 2, 3, 3]
