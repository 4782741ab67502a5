"""Labels are matched with classes by name, or refused."""

import numpy as np
import pytest

from lamella import nn
from lamella.core.errors import FormatError
from lamella.data import load


@pytest.fixture
def table(tmp_path):
    def table(labels):
        rows = "".join(f"{at % 2}.5;{label}\n" for at, label in enumerate(labels.split()))
        (tmp_path / "a.csv").write_text(f"a;label\n{rows}")
        return tmp_path / "a.csv"

    return table


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ("1.1 1.10 1.2", "1.1 1.10 1.2", [0, 1, 2]),
        ("1.10 1.10", "1.1 1.10", [1, 1]),
        ("01 1 001", "1 01 001", [1, 0, 2]),
        ("1e3 1000", "1000 1e3", [1, 0]),
        ("02 01", "1 2", [1, 0]),
        ("1.0 -1.000e+00 1", "-1 1", [1, 0, 1]),
        ("TRUE FALSE", "TRUE FALSE", [0, 1]),
        ("TRUE FALSE", "no yes", [1, 0]),
        ("1 NA", "NA 1", [1, 0]),
        ("9007199254740993 9007199254740992", "9007199254740992 9007199254740993", [1, 0]),
        ("b B", "B b", [1, 0]),
    ],
)
def test_labels_are_matched_as_they_are_spelt(table, labels, classes, expected):
    assert load(table(labels), classes=classes.split()).y.tolist() == expected


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ("1.1 1.2 1.10", None, "line 4.*'1.10' is the same number as '1.1' on line 2.*`classes`"),
        ("01 1", None, "line 3.*'1' is the same number as '01'"),
        ("01 1", ["1", "2"], "line 3.*'01' and '1' would be one class"),
        ("1.10 1.2", ["1.1", "1.2"], "line 2.*no class '1.10'"),
        ("Co CO", ["Co", "Ni"], "line 3.*no class 'CO'"),
        ("a b.", ["a", "b"], "line 3.*no class 'b.'"),
        ("0 1", ["1", "2", "other"], "line 2.*no class '0'"),
        ("cat 1", ["cat", "dog"], "line 3.*no class '1'"),
        ("1 2", ["cat", "dog"], "line 3.*no class '2'.*from 0"),
    ],
)
def test_a_near_miss_is_refused(table, labels, classes, message):
    with pytest.raises(FormatError, match=message):
        load(table(labels), features="a", classes=classes)


def test_labels_stay_numbers_for_formulas_and_cuts(table):
    assert load(table("1 1.0 2")).y.tolist() == [1, 1, 2]
    path = table("1.1 1.10 1.2")
    assert load(path, label="1 * `label`").y.tolist() == [1.1, 1.1, 1.2]
    assert load(path, classes=["1.10", "1.1"], cut="label < 1.15").y.tolist() == [1, 0]


def test_typed_labels_are_matched_by_value():
    a = np.zeros(2)
    assert load({"a": a, "y": np.array([True, False])}, classes=[True, False]).y.tolist() == [0, 1]
    assert load({"a": a, "y": np.float32([0.1, 0.2])}, classes=[0.2, 0.1]).y.tolist() == [1, 0]


def test_numbers_do_not_count_the_classes_of_a_model(table):
    model = nn.Sequential(nn.Input(1), nn.Dense(2))
    model.class_names = ("signal", "background")
    with pytest.raises(FormatError, match=r"line 2.*classes=\['signal', 'background'\]"):
        load(table("0 1"), model=model)
    assert load(table("0 1"), model=model, classes=model.class_names).y.tolist() == [0, 1]
