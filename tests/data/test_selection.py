"""A label, a weight or an identifier does not become a feature unasked."""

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


IDENTIFIERS = [
    *("event", "event_id", "EventId", "eventNumber", "EventInfo.eventNumber", "fRunNumber", "run"),
    *("lumi", "id", "ID", "luminosityBlock", "index", "idx", "entry", "PassengerId", "patient_no"),
    *("objid", "galaxy_id", "meta/id", "Unnamed: 0", "lumi block", "level_0"),
]
WEIGHTS = ["weight", "Weight", "w", "genWeight", "evt_wgt", "weight_mc", "mcEventWeights", "mc_w"]
WEIGHTS += ["w_total", "evtw", "xsec", "scaleFactor_PILEUP", "ScaleFactor_LepTRIGGER", "SF_btag"]
FEATURES = [
    *("width", "valid", "pid", "pdgId", "Jet_jetId", "layer_id", "molecular_weight", "birthweight"),
    *("weight_kg", "Weight (g)", "W", "refractive_index", "n_events", "runtime", "humidity"),
    *("acid", "weighted_mean", "row", "Δw", "scale_factor"),
]


@pytest.mark.parametrize("name", IDENTIFIERS + WEIGHTS)
def test_identifiers_and_weights_are_features_only_if_asked_for(name, caplog):
    table = {"a": NOISE[0], name: NOISE[1], "label": ROWS % 2}
    for features in (["a", name], "*"):
        np.testing.assert_equal(load(table, features=features).x, NOISE.T)
    assert not caplog.text
    for label in (None, "label", False):
        np.testing.assert_equal(load(table, label=label).x, NOISE.T[:, :1])
    assert len(caplog.messages) == 3
    assert f"{'weights' if name in WEIGHTS else 'identifiers'} ({name!r})" in caplog.text


def test_features_with_similar_names_stay(caplog):
    assert load(dict.fromkeys(FEATURES, NOISE[0])).feature_names == FEATURES
    assert load(dict.fromkeys("uvw", NOISE[0])).feature_names == ["u", "v", "w"]
    assert not caplog.text


def test_a_patients_weight_is_a_feature():
    table = {"age": 50 + NOISE[0], "weight": 70 + NOISE[1], "label": ROWS % 2}
    assert load(table).feature_names == ["age", "weight"]
    assert load(table | {"weight": np.where(ROWS % 2, 0.01, 1)}).feature_names == ["age"]
    table["decay_length"] = table.pop("age")
    assert load(table).feature_names == ["decay_length"]


@pytest.mark.parametrize("name", ["No.", "Sr.No", "shot_number", "trackid", "sample", "row"])
def test_a_doubtful_name_is_an_identifier_if_no_number_is_there_twice(name):
    table = {"reynolds_number": 7 * ROWS + 1000, "label": ROWS // 100}
    assert load(table | {name: 3.0 * ROWS + 5000}).feature_names == ["reynolds_number"]
    for values in (ROWS % 150, ROWS / 2):
        assert name in load(table | {name: values}).feature_names


@pytest.mark.parametrize("memory", [None, 1000])
def test_a_column_that_counts_the_rows_is_an_identifier(tmp_path, memory):
    counters = {"n": ROWS, "k": np.random.default_rng(0).permutation(ROWS) + 1}
    features = {"a": NOISE[0], "year": 1800 + ROWS, "hits": ROWS % 150}
    write(tmp_path / "a.h5", counters | features | {"label": ROWS // 100})
    for label in (None, False):
        assert set(load(tmp_path / "a.h5", label=label, memory=memory).feature_names) == {*features}
    assert load({"step": ROWS, "target": NOISE[0]}).feature_names == ["step"]


def test_identifiers_alone_are_refused():
    with pytest.raises(ArgumentError, match=r"only identifiers \('event'\)"):
        load({"event": ROWS, "label": ROWS // 100})


@pytest.mark.parametrize("memory", [None, 1000])
def test_the_label_in_disguise_is_refused_but_a_good_feature_is_not(tmp_path, caplog, memory):
    write(tmp_path / "a.h5", TABLE | {"is_background": 1 - TABLE["label"]})
    with pytest.raises(ArgumentError, match="read off 'is_background', which"):
        load(tmp_path / "a.h5", memory=memory)
    assert load(tmp_path / "a.h5", features="*", memory=memory).shapes == (4,)
    table = {"a": NOISE[0], "copy": NOISE[1], "p": NOISE[1], "q": ROWS / 3}
    for label in ("p", ["q", "p"]):
        with pytest.raises(ArgumentError, match="read off 'copy'"):
            load(table, label=label, memory=memory)
    assert load(TABLE, memory=memory).feature_names == ["x1", "x2", "xs"]
    assert not caplog.text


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


def test_a_refusal_leaves_the_file_free_to_be_mended(tmp_path):
    write(tmp_path / "a.h5", TABLE)
    with pytest.raises(ArgumentError) as kept:
        load(tmp_path / "a.h5", label="kind")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["kind"] = ROWS % 2
    assert "no data set 'kind'" in str(kept.value)
    assert load(tmp_path / "a.h5", label="kind").y.tolist() == (ROWS % 2).tolist()
