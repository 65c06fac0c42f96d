"""What resizing, arrays and pilots add to a run's record."""

import h5py
import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.records.hdf5.observations import events_row


def elastic(diel):
    a = diel.array((5, 4), "*,cyclic")
    a.local[...] = np.add.outer(4 * a.indices[0], a.indices[1])
    for _ in diel.steps(carry=[a]):
        if diel.allreduce(bool(diel.tuples.read_all("enough")), "max"):
            break
    diel.write("whole", a.redistribute("cyclic"))
    return diel.rank


@pytest.fixture
def resized(cluster):
    flow = one_module(elastic, (1, 4), outputs=["whole"], checkpoint="s.h5", every=50)
    run = cluster.submit(flow, record_calls=True)
    for size in (2, 3):
        run.resize("m", size)
        until(lambda: [len(ring.workers) for ring in run.rings] == [size])  # noqa: B023
    run.put("enough")
    return run.wait()


def test_a_resized_run_is_saved_whole(resized, check_same):
    resized.save("run.h5")
    loaded = dl.load_run("run.h5")
    assert loaded.results == {"m": [0, 1, 2]}
    assert loaded.rings == resized.rings and len(loaded.rings[0].sizes) > 1
    assert loaded.decisions == resized.decisions and any(d.numbers for d in loaded.decisions)
    assert loaded.mirror.pilots == resized.mirror.pilots != {}
    assert loaded.mirror.options.record_calls
    check_same(events_row(loaded.mirror.observed), events_row(resized.mirror.observed))
    assert loaded.read("whole").tolist() == np.arange(20).reshape(5, 4).tolist()
    assert "pickle" not in _types_in("run.h5", "pilots", "observed", "rings", "decisions")
    assert dl.history(last=1)[0].rings == resized.rings


def _types_in(path, *names):
    found = set()
    with h5py.File(path) as file:
        for name in names:
            file[name].visititems(lambda _, node: found.add(node.attrs.get("type")))
    return found
