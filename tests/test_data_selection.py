"""A label or a weight does not become a feature unnoticed."""

import h5py
import numpy as np
import pytest

from lamella.core.errors import ArgumentError, FormatError
from lamella.data import Dataset, load, write

ROWS = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=(2, 200))
TABLE = {"x1": NOISE[0], "x2": NOISE[1], "xs": ROWS * 1e-9, "label": ROWS // 100}


@pytest.mark.parametrize("pattern", ["*", "x*"])
@pytest.mark.parametrize("label", [None, "label"])
def test_a_pattern_leaves_out_the_label_and_the_weight(pattern, label):
    data = load(TABLE, features=[pattern], label=label, weight="2 * xs")
    assert data.feature_names == ["x1", "x2"]
    assert data.y.tolist() == TABLE["label"].tolist()
    with pytest.raises(ArgumentError, match="besides the label"):
        load(TABLE, features=["lab*"], label=label)


@pytest.mark.parametrize("name", ["weight", "w", "genWeight", "evt_wgt"])
def test_a_feature_that_is_named_like_a_weight_is_pointed_out(name, caplog):
    table = {"width": NOISE[0], name: NOISE[1], "label": ROWS % 2}
    load(table, weight=name)
    load(table, features=["width", name])
    assert not caplog.text
    assert load(table).feature_names == ["width", name]
    assert f"like a sample weight: {name!r}." in caplog.text


@pytest.mark.parametrize("memory", [None, 1000])
def test_a_feature_that_gives_the_label_away_is_pointed_out(tmp_path, caplog, memory):
    write(tmp_path / "a.h5", TABLE | {"is_background": 1 - TABLE["label"]})
    load(tmp_path / "a.h5", features=["x1", "xs"], memory=memory)
    assert not caplog.text
    load(tmp_path / "a.h5", memory=memory)
    assert "gives the label away: 'xs', 'is_background'." in caplog.text
    load({"a": NOISE[0], "copy": NOISE[1], "target": NOISE[1]}, memory=memory)
    assert "gives the label away: 'copy'." in caplog.text


def test_classes_that_are_named_by_their_numbers_keep_them(tmp_path):
    for name, value in (("one", 1), ("zero", 0)):
        write(tmp_path / f"{name}.csv", {"a": [value] * 3})
    data = load({1: tmp_path / "one.csv", 0: tmp_path / "zero.csv"})
    assert data.classes == ("0", "1")
    assert data.y.tolist() == data.x[:, 0].tolist()


def test_hdf5_names_may_begin_with_a_slash(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw/a"], file["kind"] = NOISE.T, ROWS % 2
    data = load(tmp_path / "a.h5", features=["/raw/a"], label="/kind")
    np.testing.assert_equal((data.x, data.y), (NOISE.T, ROWS % 2))


def test_cuts_on_any_or_all_of_a_samples_values():
    table = {"row": [0, 1, 2, 3], "hits": [[1.0, 9.0], [], [7.0], [2.0, 3.0]]}
    for cut, rows in (("any(hits > 5)", [0, 2]), ("all(hits > 5)", [1, 2])):
        assert load(table, features="row", cut=cut).x[:, 0].tolist() == rows
    with pytest.raises(FormatError, match="row 1.*missing"):
        load({"a": np.array([[1, 2], [np.nan, 2]])}, features="a[1]", cut="all(a > 0)")


def test_shapes_may_name_columns():
    table, shapes = TABLE | {"image": np.ones((200, 6))}, {"image": (1, 2, 3)}
    data = load(table, features=["x1", "image", "x2"], shapes=shapes)
    assert data.shapes == {"scalars": (2,), "image": (1, 2, 3)}
    assert data.feature_names == {"scalars": ["x1", "x2"], "image": ["image"]}
    data = load(table, features={"a": ["x1"], "b": ["image"]}, shapes=shapes)
    assert data.shapes == {"a": (1,), "b": (1, 2, 3)}


@pytest.mark.parametrize("form", [list, np.array])
def test_text_labels_beside_an_array_point_to_load(form):
    x, y = np.eye(2), form(["b", "a"])
    with pytest.raises(ArgumentError, match=r"lm.data.load\(\(x, y\)\)"):
        Dataset(x, y)
    assert load((x, y)).y.tolist() == [1, 0]
