"""Columns, targets and classes are matched by name, or refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_equal

import lamella as lm
from lamella import nn
from lamella.data import Dataset, load, write
from lamella.data.model_schema import NUMBERED

A, B, P, Q = np.random.default_rng(0).normal(size=(4, 6))
FRAME = pd.DataFrame({"a": A, "b": B, "p": P, "q": Q})

every_library = pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: pytest.importorskip("polars").from_pandas(frame),
        pa.table,
        lambda frame: frame.to_records(index=False),
    ],
    ids=["pandas", "pandas on Arrow", "polars", "Arrow", "records"],
)


def model_of(features, targets=None):
    model = nn.Sequential(nn.Input(len(features), name="in"), nn.Dense(2, name="out"))
    model.feature_names, model.target_names = {"in": features}, targets and {"out": targets}
    return model


@every_library
def test_frames_bring_their_names(convert):
    x, y = convert(FRAME[["b", "a"]]), convert(FRAME[["q", "p"]])
    for data in (Dataset(x, y), load((x, y))):
        assert (data.feature_names, data.label_names) == (["b", "a"], ["q", "p"])
        assert_equal((data.x, data.y), (np.c_[B, A], np.c_[Q, P]))
    for make in (Dataset, lambda *parts: load(parts)):
        data = make({"one": x, "two": y}, {"energy": FRAME["p"], "plain": Q})
        assert data.feature_names == {"one": ["b", "a"], "two": ["q", "p"]}
        assert data.label_names == {"energy": ["p"]}
        assert_equal(data.y, {"energy": P, "plain": Q})


def test_places_are_no_names():
    x = pd.DataFrame(np.c_[A, B])
    for data in (Dataset(x, x[0]), load((x, x[0])), load((np.c_[A, B], P))):
        assert data.feature_names is data.label_names is None
        assert_equal(data.x, np.c_[A, B])
    with pytest.raises(lm.LamellaError, match="the columns of x are"):
        Dataset(FRAME[["b", "a"]], feature_names=["a", "b"])


@every_library
def test_a_models_order_holds_for_every_source(convert):
    model, frame = model_of(["a", "2 * b"], ["p", "q"]), FRAME[["q", "b", "p", "a"]]
    x, y = convert(frame[["b", "a"]]), convert(frame[["q", "p"]])
    for data in (
        load(convert(frame), model=model),
        load(convert(frame), label=["q", "p"], model=model),
        load(x, label=y, model=model),
        load((x, y), model=model),
        load(frame.to_dict("records"), model=model),
    ):
        assert data.label_names == ["p", "q"]
        assert_equal((data.x, data.y), (np.c_[A, 2 * B], np.c_[P, Q]))
    assert load(x, model=model).y is None


def test_nulls_categories_and_times_mean_what_their_library_says():
    day = pd.to_datetime(["1970-01-02 01:00", None])
    frame = pd.DataFrame(
        {
            "count": pd.array([3, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "size": pd.Categorical([30, None], [10, 30]),
            "day": day.as_unit("ns"),
            "paris": day.as_unit("s").tz_localize("Europe/Paris"),
            "took": pd.to_timedelta([2, None], "min"),
        }
    )
    first = [3, 1, 30, 90_000, 86_400, 120]
    assert_equal(Dataset(frame).x, [first, [np.nan] * 6])
    filled = load(frame, features=[f"fill({name}, -1)" for name in frame])
    assert filled.x.tolist() == [first, [-1] * 6]


def test_masked_cells_are_missing():
    records = np.ma.array(
        [(1, "p"), (2, "q")], mask=[(0, 0), (1, 1)], dtype=[("a", "i4"), ("kind", "U1")]
    )
    for source in (records, {"a": records["a"], "kind": records["kind"]}):
        assert load(source, features="fill(a, -1)").x.tolist() == [[1], [-1]]
        with pytest.raises(lm.LamellaError, match="row 1.*missing"):
            load(source, features="fill(a, -1)", label="kind")


def test_samples_with_names_in_another_order():
    assert load([{"a": 1, "b": 2}, {"b": 4, "a": 3}]).x.tolist() == [[1, 2], [3, 4]]
    for pick in (lambda frame: frame, lambda frame: frame.iloc[0]):
        with pytest.raises(lm.LamellaError, match=r"row 1 holds \['b', 'a'\]"):
            load([pick(FRAME[["a", "b"]]), pick(FRAME[["b", "a"]])])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["T", "time"], {"features": ["T", "t"]}),
        (["Temp", "b"], {"features": ["TEMP", "temp"]}),
        (["Temp", "b"], {"features": "Temp", "label": "temp"}),
        (["Temp", "b"], {"features": "Temp", "cut": "temp > 0"}),
        (["t", "b"], {"model": model_of(["T", "b"])}),
        (["dt", "b"], {"model": model_of(["log(abs(dT))", "b"])}),
        (["CO", "b"], {"model": model_of(["Co", "b"], ["CO"]), "label": False}),
    ],
)
def test_a_name_in_another_case_that_may_be_another_quantity_is_refused(columns, options):
    with pytest.raises(lm.LamellaError, match="may be another quantity"):
        load(dict(zip(columns, (A, B), strict=True)), **options)


def test_a_name_in_another_case_is_found_where_that_is_safe():
    table = {"T": A, "t": B, "Energy": P, "N": Q}
    assert_equal(load(table, features=["t", "T", "energy"]).x, np.c_[B, A, P])
    assert_equal(load(table, model=model_of(["n", "energy"])).x, np.c_[Q, P])


def test_the_columns_of_several_files(tmp_path):
    first, second = tmp_path / "1.csv", tmp_path / "2.csv"
    write(first, {"Co": [1], "CO": [2], "mass": [3]})
    write(second, {"MASS": [6], "CO": [5], "Co": [4]})
    assert load([first, second]).x.tolist() == [[1, 2, 3], [4, 5, 6]]
    third = tmp_path / "3.csv"
    write(third, {"mass": [6], "CO": [5]})
    for features in (None, ["Co", "mass"]):
        with pytest.raises(lm.LamellaError, match="3.csv has no column 'Co'"):
            load([first, third], features=features)


def test_classes_in_a_dict_go_by_name():
    frames = {"b": FRAME[:1], "a": FRAME[["q", "p", "b", "a"]][1:]}
    data = load(frames, classes=["a", "b"])
    assert_equal((data.x, data.y), (FRAME.to_numpy(), [1, 0, 0, 0, 0, 0]))
    with pytest.raises(lm.LamellaError, match="'b'"):
        load(frames, classes=["a", "B"])


def test_tables_without_a_header_must_be_equally_wide(tmp_path):
    (tmp_path / "1.csv").write_text("1.5,2\n3,4\n")
    (tmp_path / "2.csv").write_text("7,1.5,2\n8,3,4\n")
    with pytest.raises(lm.LamellaError, match="2.csv has 3 columns and the first file has 2"):
        load(tmp_path / "*.csv")


def test_numbers_count_a_models_classes_only_if_they_did_in_training():
    model, table = model_of(["a"]), {"a": [1.0, 2.0], "label": [1, 0]}
    model.class_names = ("signal", "background")
    with pytest.raises(lm.LamellaError, match="the classes have the names"):
        load(table, model=model)
    model.metadata[NUMBERED] = True
    assert load(table, model=model).y.tolist() == [1, 0]


def test_event_numbers_with_gaps_are_not_rounded():
    frame = pd.DataFrame({"a": [1.0, 2.0], "event": pd.array([2**60 + 1, None], "Int64")})
    with pytest.raises(lm.LamellaError, match="would be rounded"):
        load(frame, cut="fill(event, 0) % 2")
