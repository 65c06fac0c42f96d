import pytest
from PIL import Image

from diel_ipy.cli import main


def test_the_demo_solves_the_reference_plate_and_spares_a_picture_of_the_users(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (3, 3)).save("plate.png")
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert "3,372" in out and "0.009995330872591524" in out and "steps/s" in out
    assert "100%" in err and "plate-2.png" in out
    with Image.open("plate.png") as theirs, Image.open("plate-2.png") as ours:
        assert theirs.size == (3, 3) and len(ours.getcolors(10**6)) > 100

    before = (tmp_path / "plate-2.png").read_bytes()
    assert main(["demo", "--plate", "waves", "--size", "20", "--workers", "1"]) == 0
    assert "waves plate, 20 x 20, on 1 worker" in capsys.readouterr().out
    assert (tmp_path / "plate-2.png").read_bytes() != before
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--plate wave", "Did you mean 'waves'"),
        ("--size 0", "--size must be"),
        ("--workers 0", "the number of workers"),
        ("--output mine.png", "diel did not write it"),
        ("--output plate.jpg", "must end in .png"),
        ("--output absent/plate.png", "no folder absent"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_runs(
    tmp_path, monkeypatch, capsys, words, complaint
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.png").write_text("mine")
    assert main(["demo", *words.split()]) == 2
    out, err = capsys.readouterr()
    assert complaint in err and not out
    assert (tmp_path / "mine.png").read_text() == "mine"
