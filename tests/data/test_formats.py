"""Every format gives what its own library wrote, in memory and streaming."""

import collections

import datafiles
import h5py
import numpy as np
import pyarrow as pa
import pytest
import uproot
from datafiles import whole
from support import TESTS

import lamella as lm
from lamella import nn
from lamella.core.errors import FileError, FormatError
from lamella.data import Dataset, load

COUNT = 40
ROWS = np.arange(COUNT)
TABLE = {
    "pt": ROWS * 1.5,
    "n": (ROWS % 4).astype("i4"),
    "kind": np.where(ROWS % 3, "signal", "background"),
    "w": ROWS / 8 - 1,
}
IMAGES = np.arange(COUNT * 6, dtype="f4").reshape(COUNT, 2, 3)
HITS = [[row + step / 4 for step in range(row % 11)] for row in range(COUNT)]
EVENTS = TESTS / "data" / "events.root"

either_way = pytest.mark.parametrize("memory", [None, 200], ids=["in memory", "streaming"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@either_way
@pytest.mark.parametrize("save", datafiles.ALL)
def test_columns_formulas_cuts_weights_and_text_labels(path, save, memory):
    save(path, TABLE, chunk=7)
    features = ["n", "sqrt(pt)"]
    data = load(path, features=features, label="kind", weight="2*w", cut="n != 1", memory=memory)
    kept = TABLE["n"] != 1
    assert data.in_memory == (memory is None)
    assert (data.shapes, data.feature_names, data.label_kind) == ((2,), features, "class")
    np.testing.assert_equal(whole(data), np.c_[TABLE["n"], np.sqrt(TABLE["pt"])][kept])
    assert data.classes == ("background", "signal")
    np.testing.assert_equal(data.y, TABLE["kind"][kept] == "signal")
    np.testing.assert_equal(whole(data, "weights"), 2 * TABLE["w"][kept])


@either_way
@pytest.mark.parametrize("save", datafiles.WITH_ARRAYS)
def test_numbers_beside_an_image(path, save, memory):
    save(path, {"image": IMAGES, **TABLE}, chunk=7)
    features = {"table": ["pt", "n"], "image": "image"}
    data = load(path, features=features, shapes={"image": (1, 2, 3)}, memory=memory)
    assert data.shapes == {"table": (2,), "image": (1, 2, 3)}
    for batch in data.batches(9, shuffle=True):
        np.testing.assert_equal(batch.x["image"][:, 0], IMAGES[batch.rows])
        np.testing.assert_equal(batch.x["table"][:, 0], TABLE["pt"][batch.rows])
    assert load(path, label="kind", weight="w").shapes == {"scalars": (2,), "image": (2, 3)}


@either_way
@pytest.mark.parametrize("save", datafiles.WITH_SEQUENCES)
def test_sequences_are_padded_to_few_lengths_and_masked(path, save, memory):
    save(path, {"hits": HITS, "pt": TABLE["pt"]}, chunk=7)
    data = load(path, features={"hits": ["hits", "hits - pt"], "pt": ["pt"]}, memory=memory)
    assert data.shapes == {"hits": (2, None), "pt": (1,)}
    lengths = set()
    for batch in data.batches(3, shuffle=True, seed=1):
        assert list(batch.mask) == ["hits"]
        lengths.add(batch.mask["hits"].shape[1])
        for row, x, mask in zip(batch.rows, batch.x["hits"], batch.mask["hits"], strict=True):
            assert x[0, mask].tolist() == HITS[row]
            np.testing.assert_equal(x[1, mask], np.array(HITS[row]) - TABLE["pt"][row])
            assert not x[:, ~mask].any()
    assert lengths == {8, 10}
    np.testing.assert_equal(data.mask["hits"].sum(1), ROWS % 11)


def test_lists_of_one_length_take_a_shape_and_others_are_named(path):
    datafiles.tree(path, {"flat": IMAGES.reshape(COUNT, 6).tolist(), "hits": HITS, "n": ROWS})
    np.testing.assert_equal(load(path, features="flat", shapes=(2, 3)).x, IMAGES)
    with pytest.raises(FormatError, match="entry 7: the shape .2, 3. needs 6 values, got 7"):
        load(path, features="hits", shapes=(2, 3), cut="n > 5")
    with pytest.raises(FormatError, match="entry 0: 'flat' has 6 values but 'hits' has 0"):
        load(path, features={"both": ["flat", "hits"]})
    with pytest.raises(lm.LamellaError, match="cannot form one input.*dict"):
        load(path, features={"both": ["n", "hits"]})
    apart = load(path, features=["flat", "n", "hits"])
    assert apart.feature_names == {"scalars": ["n"], "flat": ["flat"], "hits": ["hits"]}


@either_way
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("save", datafiles.ALL)
def test_a_value_that_is_not_finite_is_named_unless_it_is_cut_or_filled(path, save, value, memory):
    save(path, {"pt": np.where(ROWS == 23, value, ROWS), "n": ROWS}, chunk=7)
    place = {datafiles.csv: "line 25", datafiles.tree: "entry 23", datafiles.rntuple: "entry 23"}
    with pytest.raises(FormatError, match=f"data.*{place.get(save, 'row 23')}, column 'pt'"):
        whole(load(path, features=["n", "pt"], cut="n > 9", memory=memory))
    assert len(load(path, features="pt", cut="isfinite(pt)", memory=memory)) == COUNT - 1
    assert whole(load(path, features="fill(pt, -1)", memory=memory))[23] == -1


def test_nulls_and_masked_cells_are_missing_values():
    for column in (pa.array([1, None]), pa.array([True, None]), pa.array([[1.0, 2], None])):
        with pytest.raises(FormatError, match="row 1, column 'a'.*missing"):
            load(pa.table({"a": column}))
    for column in ([1, None], np.ma.array([1, 2], mask=[0, 1]), [np.ones(2), [1, None]]):
        with pytest.raises(FormatError, match="row 1, column 'a'.*missing"):
            load({"a": column})
    for column in (["p", None], ["p", ""], ["p", "NA"]):
        with pytest.raises(FormatError, match="row 1, column 'kind': the label is missing"):
            load({"a": [1, 2], "kind": column}, label="kind")


@pytest.mark.parametrize("save", datafiles.ALL)
def test_names_match_in_any_case_and_a_misspelt_one_is_corrected(path, save):
    save(path, TABLE)
    np.testing.assert_equal(load(path, features=["PT", "N + 1"]).x, np.c_[ROWS * 1.5, ROWS % 4 + 1])
    for options in ({"features": "knid"}, {"label": "knid"}, {"features": "n", "cut": "knid > 1"}):
        with pytest.raises(lm.LamellaError, match="did you mean 'kind'"):
            load(path, **options)


@pytest.mark.parametrize("save", datafiles.WITH_SEQUENCES)
def test_truncated_files_are_refused(path, save):
    save(path, {"image": IMAGES})
    content = path.read_bytes()
    for length in (20, 200, 1000):
        path.write_bytes(content[:length])
        with pytest.raises(lm.LamellaError, match="cannot read.*data"):
            load(path)


@pytest.mark.parametrize(("chunk", "size"), [(7, 5), (1, 5), (7, 23), (12, 4), (3, 1)])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("memory", [None, 170])
def test_a_tree_over_two_files_gives_every_entry_once(tmp_path, chunk, size, shuffle, memory):
    datafiles.tree(tmp_path / "part9.root", {"entry": np.arange(12)}, chunk)
    datafiles.tree(tmp_path / "part10.root", {"entry": np.arange(12, 23)}, chunk)
    batches = list(load(f"{tmp_path}/part*.root:events", memory=memory).batches(size, shuffle))
    assert [len(batch) for batch in batches] == [min(size, 23 - at) for at in range(0, 23, size)]
    entries = np.concatenate([batch.x for batch in batches]).ravel().tolist()
    assert (sorted(entries) if shuffle else entries) == list(range(23))


@pytest.mark.parametrize("memory", [None, 70])
def test_a_shuffled_epoch_of_hdf5_keeps_each_row_with_its_label(path, memory):
    datafiles.hdf5(path, {"x": np.arange(10.0), "y": np.arange(10)})
    batches = list(load(path, memory=memory).batches(4, shuffle=True, seed=0))
    x, y = (np.concatenate([getattr(batch, name) for batch in batches]) for name in "xy")
    assert x.ravel().tolist() == y.tolist() != sorted(y) == list(range(10))


def test_one_tree_per_class(path):
    datafiles.tree(path, {"pt": ROWS[:5], "w": np.ones(5)}, name="signal")
    datafiles.tree(path, {"w": np.ones(3), "pt": ROWS[5:8]}, name="other")
    sources = {"signal": f"{path}:signal", "other": [f"{path}:other"]}
    data = load(sources, weight="w", cut="pt > 2")
    assert (data.x.ravel().tolist(), data.y.tolist()) == ([3, 4, 5, 6, 7], [0, 0, 1, 1, 1])
    assert load(sources, classes=["other", "signal"]).y.tolist() == [1] * 5 + [0] * 3
    for source, options, message in [
        (path, {}, "has the trees .'signal', 'other'.; name one"),
        (f"{path}:singal", {}, "did you mean 'signal'"),
        (sources, {"cut": "pt > 4"}, "class 'signal' has no samples"),
        (sources, {"cut": "pt > 40"}, "no sample passes"),
        (f"{path}x*", {}, "no file matches"),
    ]:
        with pytest.raises(lm.LamellaError, match=message):
            load(source, **options)


@pytest.mark.parametrize("memory", [None, "100kB"])
def test_a_file_that_root_itself_wrote(memory):
    trees = ("signal", "background")
    features = {"scalars": ["pt", "eta", "mass", "njets"], "image": ["image"], "hits": ["hits"]}
    options = {"features": features, "shapes": {"image": (1, 8, 8)}, "weight": "weight"}
    data = load({name: f"{EVENTS}:{name}" for name in trees}, **options, memory=memory)
    assert data.shapes == {"scalars": (4,), "image": (1, 8, 8), "hits": (1, None)}
    batch = next(data.batches(1000, start=1))
    with uproot.open(EVENTS) as file:
        expected = file["background"].arrays()
    np.testing.assert_equal(batch.x["scalars"][:, 2], expected["mass"].to_numpy())
    np.testing.assert_equal(batch.x["image"].reshape(-1, 64), expected["image"].to_numpy())
    hits = [
        x[0, mask].tolist() for x, mask in zip(batch.x["hits"], batch.mask["hits"], strict=True)
    ]
    assert hits == expected["hits"].to_list()
    assert batch.y.all()


def test_hdf5_groups_compounds_byte_orders_and_open_objects(path):
    with h5py.File(path, "w") as file:
        file["run/images"], file["run/labels"] = IMAGES.astype(">u2"), TABLE["kind"].astype("S")
        file["run/note"], file["run/other"], file["loop"] = 3, IMAGES, file
        file["jets"] = np.rec.fromarrays([ROWS, ROWS / 2], [("n", ">i2"), ("pt", "f8")])
    with h5py.File(path) as file:
        for source in (f"{path}:run", f"{path}:/run/images", file["run"], file["run/images"]):
            data = load(source)
            np.testing.assert_equal((data.x, data.classes), (IMAGES, ("background", "signal")))
            assert data.x.dtype.isnative
        direct = Dataset(file["run/images"], ROWS)
        np.testing.assert_equal(whole(direct), IMAGES)
        streamed = load(file["run"], memory=100)
    for data in (direct, streamed):
        with pytest.raises(FormatError, match="cannot read"):
            whole(data)
    np.testing.assert_equal(load(f"{path}:jets", features=["pt"]).x[:, 0], ROWS / 2)
    np.testing.assert_equal(load(path, features="jets.n + `run/other`[0, 0]").x[:, 0], ROWS * 7)


@pytest.mark.parametrize("order", "CF")
def test_npy_files_and_memory_maps_stream(tmp_path, order):
    for index, rows in enumerate(np.split(ROWS, [15])):
        np.save(tmp_path / f"x{index}.npy", IMAGES[rows].astype(">f4", order=order))
        np.save(tmp_path / f"y{index}.npy", TABLE["kind"][rows])
    data = load(tmp_path / "x*.npy", label=tmp_path / "y*.npy", memory=300)
    np.testing.assert_equal((whole(data), data.y), (IMAGES, TABLE["kind"] == "signal"))
    np.testing.assert_equal(whole(data, x_box=(slice(1, 2), slice(2))), IMAGES[:, 1:, :2])
    mapped = Dataset(np.load(tmp_path / "x0.npy", mmap_mode="r"))
    assert not mapped.in_memory
    np.testing.assert_equal(whole(mapped), IMAGES[:15])
    np.save(tmp_path / "x1.npy", IMAGES)
    with pytest.raises(FormatError, match="x1.npy: it has changed"):
        whole(data)
    (tmp_path / "x0.npy").unlink()
    with pytest.raises(FileError, match="x0.npy"):
        whole(data)


def test_more_files_than_are_kept_open(tmp_path):
    for row in range(150):
        np.save(tmp_path / f"{row}.npy", np.full((1, 4), row))
    data = load(tmp_path / "*.npy", memory=1000)
    assert whole(data)[:, 0].tolist() == list(range(150))


class Indexed:
    def __len__(self):
        return COUNT

    def __getitem__(self, row):
        return IMAGES[row % COUNT], TABLE["kind"][row % COUNT], TABLE["w"][row % COUNT]


class Frame:
    columns = ("x", "y", "weight")

    def __getitem__(self, name):
        return dict(zip(self.columns, (IMAGES, TABLE["kind"], TABLE["w"]), strict=True))[name]


def refilled():
    buffer = np.empty((2, 3))
    for image, kind, weight in zip(IMAGES, TABLE["kind"], TABLE["w"], strict=True):
        buffer[:] = image
        yield buffer, kind, weight


Sample = collections.namedtuple("Sample", "x y weight")


@either_way
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (Indexed, {}),
        (refilled, {}),
        (Frame, {"weight": "weight"}),
        (lambda: (IMAGES, TABLE["kind"], TABLE["w"]), {}),
        (lambda: [Sample(*Indexed()[row]) for row in ROWS], {"weight": "weight"}),
        (lambda: (Sample(*Indexed()[row])._asdict() for row in ROWS), {"weight": "weight"}),
        (IMAGES.tolist, {"label": TABLE["kind"].tolist(), "weight": TABLE["w"]}),
    ],
)
def test_python_objects(source, options, memory):
    data = load(source(), **options, memory=memory)
    np.testing.assert_equal((whole(data), data.weights), (IMAGES, TABLE["w"]))
    np.testing.assert_equal(data.y, TABLE["kind"] == "signal")


@either_way
def test_python_sequences_of_different_lengths(memory):
    lengths = [3] * 4096 + [5, 1]
    data = load((np.full((2, n), row) for row, n in enumerate(lengths)), memory=memory)
    (batch,) = data.batches(4096, start=1)
    assert batch.x[:, 1].tolist() == [[4096] * 5, [4097, 0, 0, 0, 0]]
    assert data.mask.sum(1).tolist() == lengths
    with pytest.raises(lm.LamellaError, match=r"row 1 has the shape \(3, 2\)"):
        load([np.ones((2, 2)), np.ones((3, 2))])


def test_a_model_finds_its_columns_and_classes_by_name(path):
    model = nn.Sequential(nn.Input((1, 2, 1), name="in"), nn.Dense(3))
    model.feature_names, model.class_names = {"in": ["n", "2*pt"]}, ("signal", "x", "background")
    datafiles.csv(path, {name.upper(): TABLE[name] for name in reversed(TABLE)})
    data = load(path, label="kind", model=model)
    np.testing.assert_equal(data.x[:, 0, :, 0], np.c_[TABLE["n"], 2 * TABLE["pt"]])
    np.testing.assert_equal(data.y, np.where(TABLE["kind"] == "signal", 0, 2))
    assert load(path, label=False, model=model).y is None
    assert load(np.ones((5, 2)), model=model).shapes == (1, 2, 1)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([" b", "a ", "b"], None, [1, 0, 1]),
        (["cat", "cat", "DOG"], ["dog", "cat"], "row 2.*no class 'DOG'"),
        (["Aa", "AA", "NA"], ["AA", "Aa", "NA"], [1, 0, 2]),
        ([1.0, 0.0, 1.0], ["a", "b"], [1, 0, 1]),
        ([1, -1, 1], [-1, 1], [1, 0, 1]),
        (["cat", "cat", "Cat"], None, "row 2.*'Cat' is spelt almost as 'cat'"),
        (["cat", "cat.", "cat"], None, "row 1.*'cat.' is spelt almost as 'cat'"),
        (["\xe9", "e\u0301", "a"], None, [1, 1, 0]),
        (["1", "0", "O"], None, "row 2.*'O' is not a number"),
        (["cat", "dgo", "cat"], ["cat", "dog"], "row 1.*did you mean 'dog'"),
        ([0, 1, 2], ["a", "b"], "row 2.*no class '2'"),
    ],
)
def test_labels(labels, classes, expected):
    source = {"a": [1, 2, 3], "kind": labels}
    if isinstance(expected, str):
        with pytest.raises(FormatError, match=expected):
            load(source, label="kind", classes=classes)
    else:
        assert load(source, label="kind", classes=classes).y.tolist() == expected


def test_several_targets_and_patterns_of_features():
    source = {"px1": ROWS, "e": ROWS / 2, "px0": -ROWS, "kind": TABLE["kind"]}
    data = load(source, features=["px*"], label={"where": ["e", "e/2"], "what": "kind"})
    assert (data.feature_names, data.label_shape) == (["px1", "px0"], {"where": (2,), "what": ()})
    assert data.label_kind == {"where": "number", "what": "class"}


def test_lists_of_records_and_a_label_for_each_step(path):
    jets = [[{"pt": pt, "flavour": row % 3} for pt in hits] for row, hits in enumerate(HITS)]
    for save in (datafiles.parquet, datafiles.rntuple):
        save(path, {"jet": jets})
        data = load(path, features="jet.pt", label="jet.flavour")
        assert (data.shapes, data.label_shape) == ((1, None), (None,))
        batch = next(data.batches(3))
        assert batch.x[2, 0, batch.mask[2]].tolist() == HITS[2]
        assert batch.y[:, :3].tolist() == [[0, 0, 0], [1, 0, 0], [2, 2, 0]]


def test_several_inputs_from_python_and_labels_beside_a_table():
    x = {"image": IMAGES, "pt": TABLE["pt"][:, None]}
    samples = (({name: values[row] for name, values in x.items()}, row) for row in ROWS)
    for source in (samples, (x, ROWS)):
        data = load(source)
        np.testing.assert_equal((data.x, data.y), (x, ROWS))
    data = load({"pt": ROWS}, label=TABLE["kind"], weight=TABLE["w"][:, None], cut="pt > 37")
    assert (data.feature_names, data.y.tolist(), data.weights.shape) == (["pt"], [1, 0], (2,))


def test_streaming_inputs_can_be_sliced_or_read_whole():
    x = load(IMAGES, memory=100).x
    np.testing.assert_equal(
        (np.asarray(x), x[[5, 2, 5]], x[::7]), (IMAGES, IMAGES[[5, 2, 5]], IMAGES[::7])
    )
