"""Tables as R, MATLAB, NumPy, pandas and Excel write them. No row vanishes, and none appears."""

import csv
import gzip
import io
from datetime import UTC, datetime

import numpy as np
import pytest

from lamella.core.errors import FormatError
from lamella.data import load
from lamella.data.readers import text

X = [[1.5, 2], [3, -4.25], [5, 6]]
SPECTRA = np.random.default_rng(0).normal(size=(30, 4)).round(4) / 8


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


def lines_of(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("names", [["L\xe4nge (\xb5m)", "T (\xb0C)"], ["\u20ac", "\u2030"]])
def test_encodings(saved, encoding, names):
    data = load(saved(f"{';'.join(names)}\r\n1,5;2\r\n".encode(encoding)))
    assert (data.feature_names, data.x.tolist()) == (names, [[1.5, 2]])


def test_symbols_in_utf_8_are_not_taken_for_another_encoding(saved):
    assert load(saved("\xd7;a;\u03c6\n0.15;-1;1\n")).feature_names == ["\xd7", "a", "\u03c6"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("padding", range(3))
def test_the_first_accent_may_come_late_and_at_the_end_of_a_sample(saved, encoding, padding):
    start = "a,kind\n" + "1,x\n" * 2045 + " " * padding + "2,"
    assert len(start) == 2**13 - 3 + padding
    path = saved(gzip.compress(f"{start}\u20ac\n".encode(encoding)))
    assert load(path, label="kind").classes == ("x", "\u20ac")


def test_a_change_of_encoding_is_named(saved):
    path = saved(("a,kind\n" + "1,\xe9\n" * 5000).encode() + b"2,\xe9\n")
    with pytest.raises(FormatError, match="line 5002 .* save all of the file as UTF-8"):
        load(path, label="kind")
    with pytest.raises(FormatError, match="save it as UTF-8"):
        load(saved(b"a,\x81\n1,2\n"))


HABITS = {
    "write.table": '"a" "b"\n"1" 1.5 2\n"2" 3 -4.25\n"3" 5 6\n',
    "write.table, named rows": '"a" "b"\n"Mazda, RX4" 1.5 2\n"x, y" 3 -4.25\n"z, z" 5 6\n',
    "write.table, no quotes": "a\tb\n1\t1.5\t2\n2\t3\t-4.25\n3\t5\t6\n",
    "write.table, genes": "a b\nTP53 1.5 2\nMYC 3 -4.25\nKRAS 5 6\n",
    "write.table, decimal commas": '"a" "b"\n"7" 1,5 2,0\n"2" 3,0 -4,25\n"9" 5,0 6,0\n',
    "write.csv": '"","a","b"\n"1",1.5,2\n"2",3,-4.25\n"3",5,6\n',
    "write.csv2": '"";"a";"b"\n"1";1,5;2\n"2";3;-4,25\n"3";5e+00;6\n',
    "MATLAB": "% Made by hand\n%\n%   a   b\n   1.5e+00   2 % odd\n % 7 7\n   3  -4.25\n   5   6\n",
    "MATLAB, commas": "% from two sources, merged\na,b\n1.5,2\n%7,7\n3,-4.25\n5,6\n",
    "savetxt, a row commented out": "# a b\n#7 7\n1.5 2\n3 -4.25\n5 6\n# footer\n",
    "a long preamble": '# a 5" disk, "x\n' * 300 + "a,b\n1.5,2\n3,-4.25\n5,6\n",
    "commented rows": "a,b\n#7,7\n1.5,2\n# 7,7\n  #7,7\n3,-4.25\n#a,b\n5,6\n#7,7\n",
    "Excel": "sep=;\r\na;b;\r\n1,5;2;\r\n3;-4,25\r\n5;6;;\r\n",
    "another separator": "sep=:\na:b\n1.5:2\n3:-4.25\n5:6\n",
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits(saved, habit):
    data = load(saved(HABITS[habit]))
    assert (data.feature_names, data.x.tolist()) == (["a", "b"], X)


@pytest.mark.parametrize("last", ["1.5;2", "1,5;2", "1,5\t2"])
def test_the_first_decimal_mark_may_come_late(saved, last):
    path = saved(f"a{last[3]}b\n" + f"1{last[3]}2\n" * 300 + last)
    assert load(path).x[-1].tolist() == [1.5, 2]


def test_what_numpy_saves(tmp_path):
    for options in ({}, {"header": "a b c d"}, {"header": "a,b,c,d", "delimiter": ","}):
        np.savetxt(tmp_path / "a.txt", SPECTRA, **options)
        data = load(tmp_path / "a.txt")
        np.testing.assert_equal(data.x, SPECTRA)
        assert data.feature_names[0] == ("a" if options else "c0")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("NaN NaN\n1 2\n3 4\n", [-1, 1, 3]),
        ("NA,x\n1,y\n3,y\n", [-1, 1, 3]),
        (",\n1,2\n3,4\n", [-1, 1, 3]),
        ("TRUE,FALSE\nFALSE,TRUE\n", [1, 0]),
        ("% land only\n% from two sources, merged\n1 2\n3 4\n", [1, 3]),
        ("sep=;\n1,5\n2,5\n", [1.5, 2.5]),
        ("1970-01-02 00:00\n1970-01-03 00:00\n", [86400, 172800]),
        ("c0,b\n1,2\n,\n\n5,6\n,\n", [1, -1, 5, -1]),
        ('c0;b\n"";""\n1;2\n ; \n', [-1, 1, -1]),
        ("c0\tb\n1\t2\n\t\n5\t6\n", [1, -1, 5]),
        ("c0;b\n1;2\n;\n;\n;\n", [1, -1, -1, -1]),
        ("1.5\nnan\n", [1.5, -1]),
        ("c0\n1\nc0\n3\n", [1, 3]),
        ("c0\n1\n\n3\n\n\n", [1, -1, 3]),
        ('c0\n\n1\n""\n', [-1, 1, -1]),
        ("c0\r\r\n1\r\r\n3\r\r\n", [1, 3]),
        ("c0,b\n1,2\n#N/A,4\n", [1, -1]),
    ],
)
def test_each_row_is_kept(saved, content, expected):
    assert load(saved(content), features="fill(c0, -1)").x.ravel().tolist() == expected


def test_padding_at_the_end_is_skipped_only_where_no_row_moves_up(saved, tmp_path):
    path, other = saved("a,b\n1,2\n,\n,\n"), tmp_path / "other.csv"
    other.write_text("a,b\n3,4\n,\n")
    assert load(path).x.tolist() == [[1, 2]]
    with pytest.raises(FormatError, match="table.csv, line 3"):
        load([path, other])
    assert load({"p": path, "q": other}).x.tolist() == [[1, 2], [3, 4]]


def test_an_empty_row_is_skipped_only_where_labels_are_read(saved):
    path = saved("n,label\n9007199254740993,0\n,\n5,1\n,\n")
    data = load(path)
    assert (data.x.ravel().tolist(), data.y.tolist()) == ([2**53 + 1, 5], [0, 1])
    with pytest.raises(FormatError, match="line 3, column 'n': the value is missing"):
        load(path, label=False)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["#1", "#2", "#3"], [0, 1, 2]),
        (["red", "#ff0000", "blue"], [0, 1, 2]),
        (["ann", '"#bob"', "%"], [0, 1, 2]),
        (["ann", "# bob", "cy"], [0, 2]),
        (["ash", "% fat", "salt"], [0, 1, 2]),
        (["run1", "#run2", "run3"], [0, 2]),
        (['"ann"', '#"bob"', '"cy"'], [0, 2]),
    ],
)
def test_a_first_cell_that_begins_like_a_comment(saved, names, expected):
    path = saved("name,a\n" + lines_of(zip(names, range(3), strict=True)))
    assert load(path, features="a").x.ravel().tolist() == expected


@pytest.mark.parametrize("first", ["%fat", "Na"])
def test_names_that_look_like_something_else(saved, first):
    assert load(saved(f"{first}\n1\n2\n")).feature_names == [first]
    assert load(saved(f"# Meat\n{first},inf\n1,2\n3,4\n")).feature_names == [first, "inf"]


def test_spaces_within_cells_do_not_separate_them(saved):
    assert load(saved("a,pixels\n1,1 2 3\n0,4 5 6\n"), features="a").x.tolist() == [[1], [0]]


TIME = np.arange(30) / 8


@pytest.mark.parametrize(
    "rows", [np.arange(240).reshape(30, 8), np.c_[TIME, 10 * np.exp(-TIME), 28 + np.sin(TIME)]]
)
def test_a_series_may_start_from_round_numbers(saved, rows):
    path = saved(lines_of([f"{value:g}" for value in row] for row in rows))
    np.testing.assert_allclose(load(path, features="*").x, rows, rtol=1e-5)


def test_wavelengths_above_counts_of_their_own_size(saved):
    counts = np.random.default_rng(0).integers(900, size=(20, 10))
    np.testing.assert_equal(load(saved(lines_of([range(400, 500, 10), *counts]))).x, counts)


@pytest.mark.parametrize(
    "header", ["400,410,420,430", "906.5,904.5,902.5,900.5", '"1","3","2","0"']
)
def test_a_header_of_numbers(saved, header):
    data = load(saved(f"{header}\n{lines_of(SPECTRA)}"), features="*")
    np.testing.assert_equal(data.x, SPECTRA)
    assert data.feature_names == header.replace('"', "").split(",")


def test_a_header_of_numbers_beside_an_index_and_a_label(saved):
    rows = lines_of([at, *row, "xy"[at % 2]] for at, row in enumerate(SPECTRA))
    data = load(saved(f",400,410,420,430,kind\n{rows}"), label="kind")
    np.testing.assert_equal((data.x, data.classes), (SPECTRA, ("x", "y")))


@pytest.mark.parametrize("first", [[0, 0, 0, 0], [0.1, 0.2, 0.3, 0.4], [90.5, 0.1, 70.5, 80.5]])
def test_an_unusual_first_row_is_data(saved, first):
    np.testing.assert_equal(load(saved(lines_of([first, *SPECTRA]))).x, [first, *SPECTRA])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("7157,672,1956,33\n" + lines_of(SPECTRA), "line 1 may be data or a header, '7157"),
        ("0,1\n" + lines_of(SPECTRA[:, :2]), "line 1 may be data or a header"),
        (lines_of(np.roll(range(8), n) for n in range(5)), "line 1 may be data or a header"),
        ("about 1.5,2,-3.25\n1,2,3\n4,5,6\n", "line 1 may be data or a header"),
        ("1.5,-,3\n1,2,3\n4,5,6\n", "line 1 does not name the 3 columns"),
        ("name,a\nann,1\n#bob,2\ncy,3\n", "line 3: '#bob,2' may be a comment or a row; put"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "line 3, column 'a': '#DIV/0!' is not a number"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "quote that opens on line 2 never closes"),
        ("cat\ndog\ncat\n", "line 3: 'cat' is also on line 1"),
        ("1,,2\n" * 300 + "1,7,2\n", "line 301: '7' is the first value in column 2"),
        ("t,a\n01/02/2024,1\n", "line 2, column 't': '01/02/2024' .* written as 2024-01-31"),
        ("t,a\n2024-02-29,1\n2024-02-30,1\n", "line 3, column 't': '2024-02-30'"),
    ],
    ids=range(12),
)
def test_what_is_ambiguous_is_refused(saved, content, message):
    with pytest.raises(FormatError, match=message):
        load(saved(content), features="*")


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_what_the_csv_module_writes(saved, monkeypatch, delimiter):
    monkeypatch.setattr(text, "_BLOCK_LINES", 7)
    notes = ["two\nlines", 'a "b", c', "C:\\x\\", "x\n\n# y\n1,2", 'x\\"y', "a  b", "x;y", "z"]
    notes += ["x\n" * 300 + "y"]
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter)
    writer.writerows([["a", "note", "b"], *([at, notes[at % 9], -at] for at in range(300))])
    data = load(saved(stream.getvalue()), features=["a", "b"], label="note", classes=notes)
    assert data.x.tolist() == [[at, -at] for at in range(300)]
    assert data.y.tolist() == [at % 9 for at in range(300)]


@pytest.mark.parametrize("delimiter", ", ")
def test_quotes_with_a_backslash_as_r_writes_them(saved, delimiter):
    notes = ['5"', 'say "a", b', '5" disk', 'a "b"\nc']
    rows = [[f'"{at}"', '"' + note.replace('"', '\\"') + '"', at] for at, note in enumerate(notes)]
    content = "".join(delimiter.join(map(str, row)) + "\n" for row in [['"kind"', '"a"'], *rows])
    data = load(saved(content), features="a", label="kind", classes=notes)
    assert data.y.tolist() == data.x.ravel().tolist() == [0, 1, 2, 3]


def test_a_quote_inside_a_cell_opens_nothing(saved):
    path = saved('a,kind\n1,the "big\n2,one" here\n')
    assert load(path, label="kind").classes == ('one" here', 'the "big')


@pytest.mark.parametrize("values", [[2**63 - 1, -(2**63), 2**53 + 1], [1, 2, 2**64 - 1, 2**63 + 1]])
def test_long_integers_are_exact(saved, monkeypatch, values):
    monkeypatch.setattr(text, "_BLOCK_LINES", 2)
    assert load(saved("n\n" + lines_of(zip(values))), features="n").x.ravel().tolist() == values


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-02-29", "1969-12-31"],
        ["2024-02-29T23:59:58.25", "2024-03-01 00:00:01.123456789", "2024-03-01 07:30"],
        ["2024-02-29T12:00:00Z", "2024-02-29 12:00:00+05:30", "2024-07-01T00:00:00-0400"],
    ],
)
def test_dates_are_seconds_since_1970(saved, stamps):
    times = map(datetime.fromisoformat, stamps)
    expected = [time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times]
    path = saved("t,a\n" + lines_of([stamp, 1] for stamp in stamps))
    assert load(path, features="t").x.ravel().tolist() == expected


def test_dates_in_a_cut_and_as_classes(saved):
    path = saved("t,a\n2024-01-31,1\n2024-02-01,2\n")
    assert load(path, features="a", cut='t >= "2024-02"').x.tolist() == [[2]]
    assert load(path, features="a", cut='t == "2024-01-31"').x.tolist() == [[1]]
    assert load(path, label="t", classes=["2024-02-01", "2024-01-31"]).y.tolist() == [1, 0]


def test_a_wide_table_is_read_at_most_twice(saved, monkeypatch):
    """Even if one column after another turns out to hold text."""
    monkeypatch.setattr(text, "_BLOCK_LINES", 1)
    passes, blocks = [], text.Text._blocks
    monkeypatch.setattr(text.Text, "_blocks", lambda self: passes.append(1) or blocks(self))
    path = saved("a,b,c,d\n1,1,1,1\n2,x,1,1\n3,1,x,1\n4,1,1,x\n")
    assert load(path, features="a", cut='b == "1" && c == "1" && d == "1"').x.tolist() == [[1]]
    assert len(passes) == 2
