import io
import math
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lipscope as ls
from lipscope.formats.tables import read_numbers, read_table
from lipscope.formats.vnnlib import read_vnnlib

VALUES = [[0.25, -1.5], [1200.5, 3]]
DECLARED = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)\n"


def written(folder, content, name="file.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0.25,-1.5\n1200.5,3", []),
        ("\ufeffa,b\r\n\r\n0.25,-1.5\r\n,\r\n1200.5,3\r\n\r\n", ["a", "b"]),
        ("a,b\r0.25,-1.5\r1200.5,3\r", ["a", "b"]),
        ("Run of 4 May;\n\na, in m;b\n0,25;-1,5\n1200,5;3\n", ["a, in m", "b"]),
        ('sep=;\n"a";"b";\n"0.25";"-1.5";\n"1200.5";"3";\n', ["a", "b"]),
        ('a,b\n"0,25","-1,5"\n"1200,5",3\n', ["a", "b"]),
        ("a\tb\n2.5E-1\t\N{MINUS SIGN}1.5\n+1200.5\t3\n", ["a", "b"]),
        ("# a b\n  0.25   -1.5\n# a remark\n1200.5 3\n", ["a", "b"]),
        (",0,1\n0,0.25,-1.5\n1,1200.5,3\n", ["0", "1"]),
        ('"","a","b"\n"first",0.25,-1.5\n"second",1200.5,3\n', ["a", "b"]),
        ("\xb5m,b\n0.25, -1.5\n1200.5, 3\n".encode("cp1252"), ["\ufffdm", "b"]),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text, names):
    table = read_table(written(tmp_path, text))
    assert (table.values.tolist(), table.names) == (VALUES, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,200;3\n", "may mark thousands or decimals"),
        ("a;b\n1,5;3\n1.200;4\n", "'1.200' on line 3 has a point"),
        ("1,oops\n2,3\n", "line 1, column 2 holds 'oops'"),
        ("a,b\n1,2\n#DIV/0!,3\n", "line 3, column 1 holds '#DIV/0!'"),
        ("a,b\nNA,NA\n1,2\n", "line 2, column 1 holds 'NA'"),
        ("a,b\n1,2\n,3\n", "line 3, column 1 is empty"),
        ("0,1,2,3\n5,6,7,8\n", "data or columns' numbers"),
        ("a,b\n", "no row of numbers"),
        ("1,2\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ls.InputError, match=re.escape(message)):
        read_table(written(tmp_path, text))


def test_arrays_are_chosen_by_name_and_never_unpickled(tmp_path):
    np.savez(tmp_path / "two.npz", x=VALUES, y=[1, 0])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    assert read_table(f"{tmp_path}/two.npz:x").values.tolist() == VALUES
    assert read_table(tmp_path / "two.npz", without="x").values.tolist() == [1, 0]
    for name, message in ("two.npz", "Choose one"), ("two.npz:z", "no array named 'z'"), ("objects.npy", "plain"):
        with pytest.raises(ls.InputError, match=message):
            read_table(f"{tmp_path}/{name}")


def test_typed_numbers():
    assert read_numbers("[1, -inf 2e-3]").tolist() == [1, -math.inf, 0.002]
    assert read_numbers("0.5").shape == ()
    with pytest.raises(ls.InputError, match="neither numbers"):
        read_numbers("1,,2")


@pytest.mark.parametrize(
    ("text", "boxes", "ignores"),
    [
        ("(assert (<= X_0 1e0)) ; (a remark\n(assert (< (- 2) X_0)) (assert (= X_1 .5))", [([-2, 0.5], [1, 0.5])], 0),
        ("(assert (and (>= X_0 0) (>= X_0 1) (<= Y_0 X_1)))", [([1, -math.inf], math.inf)], 1),
        (
            "(assert (<= X_0 5)) (assert (= X_1 0)) (assert (or (>= X_0 4) (>= X_0 6) (and (<= X_0 1) (>= X_0 0))))",
            [([4, 0], [5, 0]), ([0, 0], [1, 0])],
            0,
        ),
        ("(assert (or (and (= X_0 1) (= X_1 2) (<= Y_0 0)) (and (= X_1 2) (= X_0 1) (>= Y_0 1))))", [([1, 2],) * 2], 1),
        (
            "(assert (= X_1 0)) (assert (or (<= X_0 0) (<= Y_0 0)))",
            [([-math.inf, 0], 0), ([-math.inf, 0], [math.inf, 0])],
            1,
        ),
    ],
)
def test_the_boxes_of_a_property(tmp_path, text, boxes, ignores):
    found = read_vnnlib(written(tmp_path, DECLARED + text))
    assert found.boxes == [ls.Box(*sides) for sides in boxes]
    assert len(found.notes) == ignores


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(assert (<= X_0 X_1))", "line 2: 'X_1' is not a number"),
        ("\n(assert (<= (+ X_0 X_1) 1))", "line 3: .* not a side of a box"),
        ("(assert (not (<= X_0 1)))", "not a side of a box"),
        ("(assert (<= X_0 nan))", "not a number"),
        ("(assert (<= X_0 0,5))", "not a number"),
        ("(assert (<= X_2 1))", "X_2 is not declared"),
        ("(declare-const X_999999999 Real)", "does not declare the input X_2"),
        ("(assert (<= X_0 0)) (assert (>= X_0 1))", "empty"),
        ("(assert (<= X_0 1)", "never closed"),
        ("(" * 1000, "nested"),
        ("".join(f"(assert (or (<= X_0 {n}) (<= X_1 {n})))" for n in range(40)), "limit is 1,024 boxes"),
    ],
)
def test_what_is_not_a_box_is_refused(tmp_path, text, message):
    with pytest.raises(ls.InputError, match=message):
        read_vnnlib(written(tmp_path, DECLARED + text))


def test_published_properties(shared):
    first, second = read_vnnlib(shared / "models/acasxu_disjunctive.vnnlib").boxes
    assert (first.upper[0], first.lower[2], second.upper[0], second.lower[2]) == (0.66, -0.5, 0.679857769, 0.2)


def saved(save):
    save(file := io.BytesIO(), VALUES)
    return file.getvalue()


SAMPLES = {
    "a.vnnlib": f"{DECLARED}(assert (or (and (<= X_0 1) (>= X_1 (- 2.5))) (<= Y_0 0)))".encode(),
    "a.csv": b'sep=;\n# c\n;a;b\n0;"1,5";2\n1;3;4e1\n',
    "a.npy": saved(np.save),
    "a.npz": saved(np.savez_compressed),
}
EDITS = st.tuples(
    st.integers(0, 300), st.integers(0, 3), st.binary(max_size=2) | st.sampled_from([*b'();,\n"# 9'.split()])
)


@settings(max_examples=200)
@given(st.sampled_from(list(SAMPLES)), st.lists(EDITS, min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, edits):
    content = bytearray(SAMPLES[name])
    for place, length, new in edits:
        content[place % len(content) : place % len(content) + length] = new
    path = written(tmp_path_factory.getbasetemp(), bytes(content), name)
    with suppress(ls.InputError):
        assert read_vnnlib(path).boxes if name == "a.vnnlib" else not np.isnan(read_table(path).values).any()
