"""Reading IDX, .npy and .npz files, and what a data set does."""

import gzip
import io
import struct

import numpy as np
import pytest

import lamella as lm
from lamella.core.errors import FileError, FormatError
from lamella.data import Dataset

VALUES = np.arange(24).reshape(4, 2, 3)
IDX_TYPES = {"u1": 8, "i1": 9, ">i2": 11, ">i4": 12, ">f4": 13, ">f8": 14}


def idx_bytes(values, dtype="u1"):
    header = struct.pack(f">2xBB{values.ndim}I", IDX_TYPES[dtype], values.ndim, *values.shape)
    return header + values.astype(dtype).tobytes()


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", IDX_TYPES)
def test_idx_of_every_element_type(write, dtype, pack):
    values = VALUES + 200 if dtype == "u1" else VALUES - 5
    data = lm.data.load(write(pack(idx_bytes(values, dtype))))
    np.testing.assert_equal(data.x, values)
    assert data.x.dtype.isnative
    assert data.y is None


def test_idx_labels_are_found_beside_the_images(write):
    write(gzip.compress(idx_bytes(np.array([3, 1, 4, 1]))), "a-labels-idx1-ubyte.gz")
    assert lm.data.load(write(idx_bytes(VALUES), "a-images-idx3-ubyte")).y.tolist() == [3, 1, 4, 1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f8", "<f2", ">u2", "i8", "?"])
def test_npy_in_any_type_and_order(write, dtype, order):
    values = VALUES.astype(dtype, order=order)
    for content in (saved(np.save, values), saved(np.savez_compressed, anything=values)):
        x = lm.data.load(write(content)).x
        np.testing.assert_equal(x, values)
        assert x.flags.c_contiguous
        assert x.dtype.isnative


def test_labels_and_weights_from_other_files(write):
    label, weight = write(saved(np.save, [0, 1, 0, 1]), "y"), write(saved(np.save, [1.5] * 4), "w")
    data = lm.data.load(write(saved(np.save, VALUES)), label=label, weight=weight, shapes=(1, 6))
    assert (data.x.shape, data.y.tolist(), data.weights.sum()) == ((4, 1, 6), [0, 1, 0, 1], 6)


def test_npz_by_usual_names_reads_only_what_it_needs(write):
    content = saved(np.savez, X=VALUES, y=np.arange(4), notes=np.array([{}], object))
    data = lm.data.load(write(content))
    np.testing.assert_equal((data.x, data.y), (VALUES, np.arange(4)))


def test_columns_go_side_by_side_and_images_become_channels(write):
    content = saved(np.savez, a=[1, 2], b=[[3, 4], [5, 6]], p=VALUES[:2], q=VALUES[2:], kind=[0, 1])
    features = {"table": ["b", "a"], "image": ["p", "q"], "flat": ["p"]}
    data = lm.data.load(write(content), features=features, shapes={"flat": (6,)}, label="kind")
    assert data.x["table"].tolist() == [[3, 4, 1], [5, 6, 2]]
    np.testing.assert_equal(data.x["image"][:, 1], VALUES[2:])
    assert data.x["flat"].shape == (2, 6)


def test_a_record_array_has_named_columns(write):
    records = np.array([(1.5, 2, 0), (3.5, 4, 1)], [("pt", ">f4"), ("n", "i2"), ("label", "u1")])
    data = lm.data.load(write(saved(np.save, records)), features=["n", "pt"])
    assert (data.x.tolist(), data.y.tolist()) == ([[2, 1.5], [4, 3.5]], [0, 1])


def test_one_file_per_class(write):
    files = {"b": write(saved(np.save, VALUES[:1]), "1"), "a": write(idx_bytes(VALUES[1:]), "2")}
    data = lm.data.load(files)
    np.testing.assert_equal(data.x, VALUES)
    assert (data.y.tolist(), data.classes) == ([0, 1, 1, 1], ("b", "a"))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": VALUES, "kind": np.arange(4)}, {"label": "knid"}, "did you mean 'kind'"),
        ({"x": VALUES, "y": np.arange(3)}, {}, "4 rows of 'x' came with 3 rows of 'y'"),
        ({"x": list("abab")}, {}, "row 0, column 'x': 'a' is not a number"),
        ({"x": VALUES * 1j}, {}, "real numbers"),
        ({"x": 3}, {}, "one row per sample"),
        ({"x": np.array([{}], object)}, {}, "pickled"),
        ({"x": [1], "y": [2], "z": [3]}, {}, "which are the features"),
        ({"x_train": VALUES, "x_test": VALUES}, {}, "'x_train', 'x_test'"),
        ({"x": VALUES, "a": np.arange(4)}, {"features": ["x", "a"]}, "cannot form one input"),
        ({"x": VALUES}, {"shapes": (5,)}, "cannot take the shape"),
    ],
)
def test_arrays_that_make_no_data_set(write, arrays, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        lm.data.load(write(saved(np.savez, **arrays)), **options)


def test_features_are_not_ignored_for_a_single_array(write):
    with pytest.raises(lm.LamellaError, match="takes no `features`"):
        lm.data.load(write(idx_bytes(VALUES)), features=["a"])


FILES = {
    "idx": idx_bytes(VALUES),
    "gz": gzip.compress(idx_bytes(VALUES)),
    "npy": saved(np.save, VALUES),
    "npz": saved(np.savez_compressed, x=VALUES),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_truncation_is_refused(write, kind):
    for length in range(len(FILES[kind])):
        with pytest.raises(FormatError, match="cannot read"):
            lm.data.load(write(FILES[kind][:length]))


@pytest.mark.parametrize("kind", ["gz", "npz"])
def test_a_flipped_bit_in_a_compressed_file_is_harmless_or_refused(write, kind):
    for position in range(len(FILES[kind])):
        content = bytearray(FILES[kind])
        content[position] ^= 1 << position % 8
        try:
            x = lm.data.load(write(content)).x
        except lm.LamellaError:
            continue
        np.testing.assert_equal(x, VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0", "not a ROOT, HDF5, Parquet"),
        (b"\0\0\x08\3" + b"\xff" * 12, "truncated"),
        (FILES["idx"] + b"\0", "goes on after"),
        (FILES["npy"].replace(b"(4, 2, 3), }" + b" " * 12, b"(4000000000000000, 3), }"), "damaged"),
    ],
)
def test_foreign_and_absurd_files(write, content, message):
    with pytest.raises(lm.LamellaError, match=message):
        lm.data.load(write(content))


def test_missing_files_and_folders(tmp_path, write):
    write(b"", "inside.npy")
    with pytest.raises(FileError, match="absent.npy: No such file"):
        lm.data.load(tmp_path / "absent.npy")
    with pytest.raises(FileError, match="is a folder.*inside.npy"):
        lm.data.load(tmp_path)


def numbered(count):
    rows = np.arange(count)
    return Dataset({"a": rows[:, None]}, rows, rows * 2.0)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_gives_every_row_once_with_its_own_label(shuffle):
    batches = list(numbered(23).batches(5, shuffle=shuffle))
    assert [len(batch) for batch in batches] == [5, 5, 5, 5, 3]
    for batch in batches:
        np.testing.assert_equal((batch.x["a"][:, 0], batch.weights / 2), (batch.y, batch.y))
        assert batch.mask is None
    order = np.concatenate([batch.y for batch in batches]).tolist()
    assert sorted(order) == list(range(23))
    assert (order != sorted(order)) == shuffle


def test_shuffles_differ_from_each_other_and_follow_the_seed():
    def epoch():
        return next(numbered(20).batches(20, shuffle=True)).y.tolist()

    lm.seed(3)
    first, second = epoch(), epoch()
    lm.seed(3)
    assert epoch() == first != second


def test_split():
    data = numbered(10)
    larger, smaller = data.split(seed=1)
    assert (len(larger), len(smaller)) == (8, 2)
    assert sorted([*larger.y, *smaller.y]) == list(range(10))
    np.testing.assert_equal(data.split(seed=1)[1].x["a"][:, 0], smaller.y)
    assert data.split(0.7, shuffle=False)[1].y.tolist() == [7, 8, 9]
    with pytest.raises(lm.LamellaError, match="leaves a part empty"):
        data.split(0.99)


def test_sequences_are_padded_to_the_longest_and_negative_weights_can_be_dropped():
    data = lm.data.load([(np.array([1.0]), 0, -2.0), (np.array([2.0, 3.0]), 1, 5.0)])
    assert data.x.tolist() == [[[1, 0]], [[2, 3]]]
    assert data.without_negative_weights().weights.tolist() == [0, 5]
