import dataclasses
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import diel_ipy as dl
from diel_ipy.cli.as_json import as_json


@dataclasses.dataclass
class Point:
    x: float


LOOP = [1]
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (dl.MISSING, None),
        (np.array([[1.5, np.nan], [-np.inf, 0]]), [[1.5, "NaN"], ["-Infinity", 0]]),
        ((np.int64(3), np.bool_(True), np.float32(0.5), "é"), [3, True, 0.5, "é"]),
        ({(1, 2): {3, 1}, np.int8(4): 1j}, {"[1, 2]": [1, 3], "4": {"real": 0, "imag": 1}}),
        ([Point(1), Path("a"), Fraction(1, 3), b"x"], [{"x": 1}, "a", "Fraction(1, 3)", "b'x'"]),
        (LOOP, [1, "..."]),
    ],
)
def test_any_result_becomes_strict_ascii_json(value, expected):
    text = as_json("done", {"m": [value]}, None)
    assert text.isascii()
    assert json.loads(text, parse_constant=pytest.fail) == {
        "state": "done",
        "results": {"m": [expected]},
    }
