import struct

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _check_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.names:
            for name in wanted.dtype.names:
                _check_same(np.asarray(got[name]), np.asarray(wanted[name]))
        elif wanted.dtype.kind in "OT":
            _check_same(got.ravel().tolist(), wanted.ravel().tolist())
        elif wanted.dtype.char in "gG":  # their padding is arbitrary
            np.testing.assert_array_equal(got, wanted)
        else:
            assert got.tobytes() == wanted.tobytes()
    elif isinstance(wanted, dict):
        _check_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            _check_same(*pair)
    elif isinstance(wanted, float | complex):
        assert struct.pack("2d", got.real, got.imag) == struct.pack("2d", wanted.real, wanted.imag)
    else:
        assert got == wanted


@pytest.fixture(scope="session")
def check_same():
    """Assert that two values agree in every type, order and bit."""
    return _check_same
