import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import shared

from diel_ipy import WorkflowError
from diel_ipy.workflow.cfg import syntax
from diel_ipy.workflow.cfg.text import NAME, file_text, is_key


def read(path):
    return syntax.parse(Path(path)).plain()


def sample(name):
    return shared("data/libconfig") / name


@pytest.mark.parametrize("number", [0, 1, 2, 3, 5, 6])
def test_libconfigs_inputs_read_as_its_outputs(number):
    inside = "tests/testdata"
    found = read(sample(f"{inside}/input_{number}.cfg"))
    assert found == read(sample(f"{inside}/output_{number}.cfg"))
    assert len(found) == {2: 3, 3: 3, 5: 1}.get(number, 0)


def test_libconfigs_examples_have_their_values():
    assert read(sample("tests/testdata/binhex.cfg")) == {
        "regular_int": 12,
        "regular_bigint": 10**10,
        "hex_int": 32,
        "hex_bigint": 2**33 - 1,
        "bin_int": 15,
        "bin_bigint": 0b100001000010000010000100001,
        "mixed": [1, 2, 3],
    }
    store = read(sample("examples/c/example.cfg"))
    assert store["inventory"]["books"][1]["price"] == 9.99
    assert store["hours"]["sun"] == {"open": 11, "close": 16}
    assert read(sample("examples/c/cfg_includes/other.cfg")) == {}
    assert read(sample("examples/c/cfg_includes/cfg_subincludes/extra2.cfg")) == {"extra2": 12345}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("tests/testdata/override_setting.cfg", 4),
        ("tests/testdata/bad_input_0.cfg", 2),
        ("examples/c/example4.cfg", 5),
        *((f"examples/c/cfg_includes/book{number}.cfg", 1) for number in range(1, 5)),
        ("examples/c++/invalid.cfg", 6),
    ],
)
def test_libconfigs_bad_files_fail_on_their_line(name, line):
    with pytest.raises(WorkflowError, match=re.escape(f"{name}, line {line}: ")):
        read(sample(name))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("TRUE", True), ("fAlse", False), ("-7L", -7), ("+7LL", 7), ("0o17", 15), ("0Q17", 15)],
        *[("1.", 1.0), ("-.5", -0.5), ("1e3", 1000.0), ("2.5E-1", 0.25), ("(1,2,)", [1, 2])],
        *[('"a" /* b */ "c"', "ac"), ('"# // /*"', "# // /*"), ('"two\nlines"', "two\nlines")],
        *[(r'"\x41\t\"\\"', 'A\t"\\'), (r'"\xc3\xa9"', "é"), (r'"C:\data"', r"C:\data")],
        ("{ true-x: [], b = ((), {}) }", {"true-x": [], "b": [[], {}]}),
    ],
)
def test_each_form_of_value(write, text, value):
    assert repr(read(write(f"x = {text}".encode()))) == repr({"x": value})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a = 1\nb = [1, 2.0]", "line 2: an array in"),
        ("a = 1\nb = [(1)]", "line 2: syntax error"),
        ('a = 1\nb = "open\n\n', "line 2: syntax error: this text is never closed"),
        ("a = 1\n/* open", "line 2: syntax error: this comment is never closed"),
        ("a = (\n{ b = 1 \n)", "line 3: syntax error: expected a key or '}'.*\nThe '{' on line 2"),
        ("a = ({}\n{})", r"line 2: syntax error: expected ',' or '\)'"),
        ("a = word", 'double quotes: "word"'),
        ("a = 'word'", "plain double quotes"),
        ("a = 1\na = 2", "line 2: 'a' is repeated: it was set on line 1"),
        ("a = 9223372036854775808", "does not fit"),
        ("a = " + "9" * 5000, "does not fit"),
        ("a = " + "(" * 100_000, "nested 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_placed_and_explained(write, text, complaint):
    with pytest.raises(WorkflowError, match=complaint):
        read(write(text.encode()))


def test_a_file_from_windows_reads_the_same(write):
    text = 'a = "é\nb" # comment\nb = 1\n'
    expected = read(write(text))
    assert read(write(text.replace("\n", "\r\n").encode("utf-8-sig"))) == expected
    assert read(write(text.encode() + "// größe".encode("cp1252"))) == expected
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(WorkflowError, match=r"line 1: .*Save the file as UTF-8"):
            read(write(text.encode(encoding)))


def test_includes_are_textual_and_start_at_the_first_files_folder(write):
    write('{ a = 1 },\n@include "parts/two.cfg"', "in/parts/one.cfg")
    write("{ a = 2 }", "in/parts/two.cfg")
    main = write('x = (\n@include "parts/one.cfg"\n)', "in/main.cfg")
    assert read(main) == {"x": [{"a": 1}, {"a": 2}]}
    write("{\n a = }", "in/parts/two.cfg")
    with pytest.raises(WorkflowError, match=r"two\.cfg, line 2"):
        read(main)


def test_an_include_loop_is_named(write):
    write('\n@include "a.cfg"', "b.cfg")
    with pytest.raises(WorkflowError, match=r"b\.cfg, line 2: .*a\.cfg -> b\.cfg -> a\.cfg"):
        read(write('@include "b.cfg"', "a.cfg"))


def test_includes_that_multiply_are_refused(write, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_INCLUDES", 200)
    write("", "0.cfg")
    for level in range(1, 10):
        path = write(f'@include "{level - 1}.cfg"\n' * 10, f"{level}.cfg")
    with pytest.raises(WorkflowError, match="200 includes at most"):
        read(path)


def test_what_is_no_small_file_is_refused(write):
    with write("").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(WorkflowError, match="too large"):
        read("study.cfg")
    with pytest.raises(WorkflowError, match="not a file"):
        read(write('@include "."'))
    with pytest.raises(WorkflowError, match=r"Did you mean 'study\.cfg'"):
        read("studdy.cfg")


keys = st.from_regex(NAME, fullmatch=True).filter(is_key)
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=20)
scalars |= st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=12)


@settings(max_examples=60)
@given(st.dictionaries(keys, values, max_size=4))
def test_what_is_written_reads_back(write, tree):
    assert repr(read(write(file_text(tree).encode()))) == repr(tree)


pieces = st.sampled_from([*'a=:;,(){}[]"\\#/*@.-e1 \n', "true", "0x", '@include "study.cfg"', "a="])


@settings(max_examples=300)
@given(st.lists(pieces).map(lambda parts: "".join(parts).encode()) | st.binary())
def test_any_bytes_parse_or_fail_with_a_line_of_the_file(write, data):
    try:
        assert isinstance(read(write(data)), dict)
    except WorkflowError as error:
        assert int(re.match(r"study\.cfg, line (\d+): ", str(error))[1]) <= len(data) + 1
