"""The colours, as viewers who lack one kind of cone see them.

The matrices are those of Machado, Oliveira and Fernandes (2009) at full severity, for linear RGB.
"""

from itertools import combinations

import numpy as np
import pytest

from diel_ipy.views import colours

SIGHTS = {
    "all cones": np.eye(3),
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "tritanopia": [
        [1.255528, -0.076749, -0.178779],
        [-0.078411, 0.930809, 0.147602],
        [0.004733, 0.691367, 0.303900],
    ],
}
XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
APART = 15
"""A distance in CIELAB. About 2.3 can just be noticed."""

pytestmark = pytest.mark.parametrize("sight", SIGHTS)
themes = pytest.mark.parametrize("theme", [colours.LIGHT, colours.DARK], ids=["light", "dark"])


def seen(colour, sight):
    """Return X, Y and Z, as parts of white's."""
    data = bytes.fromhex(colour[1:]) if isinstance(colour, str) else colour
    rgb = np.frombuffer(data, np.uint8).reshape(-1, 3) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return (linear @ np.transpose(SIGHTS[sight])).clip(0, 1) @ XYZ.T / XYZ.sum(axis=1)


def lab(colour, sight):
    xyz = seen(colour, sight)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)


def distance(one, other, sight):
    return np.linalg.norm(lab(one, sight) - lab(other, sight), axis=1).min()


def contrast(one, other, sight):
    darker, lighter = sorted(seen(colour, sight)[0, 1] + 0.05 for colour in (one, other))
    return lighter / darker


def test_the_simulation_confuses_a_red_with_a_green_only_where_it_should(sight):
    pair = "#c8503c", "#788c32"
    confused = distance(*pair, sight) < distance(*pair, "all cones") / 2
    assert confused == (sight in ("protanopia", "deuteranopia"))


def test_modules_and_ranks_can_be_told_apart_and_their_labels_read(sight):
    series = {colours.LIGHT[colours.series(number)] for number in range(7)}
    assert len(series) == 7
    assert [pair for pair in combinations(series, 2) if distance(*pair, sight) < APART] == []
    assert min(contrast(colour, colours.LIGHT["black"], sight) for colour in series) >= 4.5


@themes
def test_the_colours_of_states_can_be_told_apart(theme, sight):
    pairs = combinations(("blue", "orange", "green", "red"), 2)
    assert [(a, b) for a, b in pairs if distance(theme[a], theme[b], sight) < APART] == []


@themes
def test_text_stands_out_from_what_it_is_written_on(theme, sight):
    for ground in ("paper", "card"):
        for ink in ("ink", "soft", "blue", "orange", "green", "red"):
            least = 4.5 if ink in ("ink", "soft") or sight == "all cones" else 3
            assert contrast(theme[ink], theme[ground], sight) >= least, (ink, ground)


def test_a_higher_value_is_lighter_and_no_value_looks_like_nan_or_infinity(sight):
    ramp = colours.palette()[: 3 * colours.LEVELS]
    assert (np.diff(lab(ramp, sight)[::6, 0]) > 0).all()
    marks = [colours.LIGHT[name] for name in colours.MARKED.values()]
    assert [mark for mark in marks if distance(ramp, mark, sight) < APART] == []
    assert [pair for pair in combinations(marks, 2) if distance(*pair, sight) < APART] == []
