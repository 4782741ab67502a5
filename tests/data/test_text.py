"""Text tables as people save them give the same result as clean ones, or say what is wrong."""

import gzip

import numpy as np
import pytest

from lamella.core.errors import FormatError
from lamella.data import load
from lamella.data.readers import text

CLEAN = "pt,eta,kind\n1.5,-0.25,e\n2500,1,mu\n0.001,3,e\n"
X = [[1.5, -0.25], [2500, 1], [0.001, 3]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": 'pt,eta,kind\n"1,5","-0,25",e\n2500,1,mu\n"0,001",3,e\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows": CLEAN.replace("\n", "\r\n"),
    "a title with as many commas": "Run 5, March, final\n" + CLEAN,
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Run 7, first pass\nExported 2024\n\n" + CLEAN,
    "padded title": "Run 7;;\n;;\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "comments": "# made by hand\n# a, b, c\n" + CLEAN + "# end\n",
    "header in a comment": "# " + CLEAN.replace(",", " "),
    "other case": CLEAN.replace("pt,eta,kind", "PT,Eta,KIND"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",e\n", ', "e"\n'),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters on some rows": CLEAN.replace("e\n", "e,,\n"),
    "row index": ",pt,eta,kind\n0,1.5,-0.25,e\n1,2500,1,mu\n2,0.001,3,e\n",
    "joined files": CLEAN.replace("2500", "pt,eta,kind\n2500"),
    "thousands": CLEAN.replace("2500", '"2,500.0"'),
    "thousands and decimal commas": GERMAN.replace("2500", "2.500,00"),
    "thousands in spaces": GERMAN.replace("2500", "2\xa0500"),
    "other spellings": "pt,eta,kind\n+1.5,\u22120.25,e\n2.5D+3,TRUE,mu\n1E-3,3.,e\n",
}


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.mark.parametrize("form", FORMS)
def test_the_same_table_however_it_was_saved(saved, form):
    data = load(saved(FORMS[form]), label="kind")
    assert (data.x.tolist(), data.y.tolist(), data.classes) == (X, [0, 1, 0], ("e", "mu"))
    assert [name.lower() for name in data.feature_names] == ["pt", "eta"]


@pytest.mark.parametrize("end", ["", "\n\n"])
def test_an_empty_cell_is_never_a_zero_and_nothing_is_cut_to_an_integer(saved, end):
    path = saved("a,b\n1,7\n\n2.5e+3,8\n,9\n" + end)
    with pytest.raises(FormatError, match="table.csv, line 5, column 'a': the value is missing"):
        load(path)
    assert load(path, features="fill(a, -1)").x.ravel().tolist() == [1, 2500, -1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,N/A\n", "line 3, column 'b': the value is missing"),
        ('a\n1\n""\n3\n', "line 3, column 'a': the value is missing"),
        ("1,\n3,4\n5,6\n", "line 1, column 'c1': the value is missing"),
        ("a,b\n1,2\n#N/A,4\n", "line 3, column 'a': the value is missing"),
        ("a,b\n1,2\n3,-inf\n", "line 3, column 'b': the value is -inf"),
        ("a,b\n1,2\n3,4 GeV\n5,6\n", "line 3, column 'b': '4 GeV' is not a number"),
        ("a,b\nGeV,cm\n1,2\n3,4\n", "line 2, column 'a': 'GeV' is not a number"),
        ('a,b\n1,2\n"1,234",4\n', "line 3, column 'a': '1,234' is not a number.*thousands"),
        ("a\tb\n1\t2\n1,234\t4\n", "line 3, column 'a': '1,234' is not a number.*thousands"),
        ("a;b\n1,5;2\n1.234;4,5\n", "line 3, column 'a': '1.234'.*decimal comma"),
        ("a;b\n1,5;1.234\n2;4\n3;5\n", "line 2, column 'b': '1.234'.*decimal comma"),
        ("a,b\n1,2\n3\n4,5\n6,7\n", "line 3: expected 2 cells separated by ',', got 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3: expected 2 cells"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", "line 1 does not name the 3 columns"),
        ('a,b\n1,2\n"3,4\n5,6\n', "quote that opens on line 3 never closes"),
        ("x\n1,5\n2,5\n", "line 1 does not name the 2 columns"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 does not name the 4 columns"),
        ("0,1,2\n3,4,5\n", "line 1 may be data or a header"),
        ("a,a\n1,2\n", "more than one column 'a'"),
        ("a,b\n", "no rows"),
    ],
)
def test_what_is_wrong_is_named(saved, content, message):
    with pytest.raises(FormatError, match=message):
        load(saved(content))


def test_tables_without_a_header(saved):
    data = load(saved("5.1,3.5,setosa\n4.9,3,other\n"), label="c2")
    assert (data.x.tolist(), data.classes) == ([[5.1, 3.5], [4.9, 3]], ("other", "setosa"))
    assert load(saved("1 2\n3 4\n")).x.tolist() == [[1, 2], [3, 4]]
    assert load(saved(",0,1,2\n0,5,6,7\n")).x.tolist() == [[5, 6, 7]]


def test_a_quoted_cell_keeps_its_delimiters_and_line_ends(saved):
    path = saved('a,kind\n1,"x, ""y""\n\nz"\n2,5" disk\nnan,w\n')
    assert load(path, label="kind", cut="isfinite(a)").classes == ('5" disk', 'x, "y"\n\nz')
    with pytest.raises(FormatError, match="line 6, column 'a'"):
        load(path, label="kind")


def test_a_column_may_change_its_type_far_down(saved, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_LINES", 2)
    path = saved("a,kind\n1,01\n2,01\n3.5,b\n4,b\n5,b\n")
    data = load(path, label="kind")
    np.testing.assert_equal((data.x[:, 0], data.classes), ([1, 2, 3.5, 4, 5], ("01", "b")))
