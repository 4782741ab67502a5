"""Orders, resuming, ranks, splits and augmentation, in memory and streaming."""

import threading
import tracemalloc

import datafiles
import numpy as np
import pytest
from datafiles import whole

import lamella as lm
from lamella.data import Dataset, epoch, load, memory
from lamella.data.order import windows, within_budget

COUNT = 203
VOLUMES = np.arange(COUNT * 2 * 4 * 6, dtype="f4").reshape(COUNT, 2, 4, 6)
LABELS = (np.arange(COUNT) >= 150).astype(int) + (np.arange(COUNT) >= 190)


class Disk:
    """Looks like an HDF5 data set, and notes what is read."""

    shape = dtype = chunks = None

    def __init__(self, values, chunk=1, broken=None):
        self.shape, self.dtype, self.chunks = values.shape, values.dtype, (chunk,)
        self.values, self.broken, self.cells = values, broken, 0

    def __getitem__(self, index):
        if self.broken in np.arange(len(self.values))[np.index_exp[index][0]]:
            raise OSError(5, "Input/output error")
        self.cells += self.values[index].size
        return self.values[index].copy()


@pytest.fixture(params=["in memory", "streaming"])
def make(request):
    def make(y=LABELS, **options):
        if request.param == "in memory":
            return Dataset(VOLUMES, y, **options)
        return Dataset(Disk(VOLUMES), Disk(y), memory=VOLUMES.nbytes // 2, **options)

    return make


def rows_of(data, **options):
    return (whole(data, **options)[:, 0, 0, 0] // VOLUMES[0].size).astype(int).tolist()


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith(epoch.THREAD_NAME)]


@pytest.mark.parametrize("size", [1, 8, 50, 500])
def test_an_epoch_follows_from_its_seed_and_resumes_anywhere(make, size):
    order = rows_of(make(), size=size, shuffle=True, seed=2**64 - 1)
    assert sorted(order) == list(range(COUNT)) != order
    assert order != rows_of(make(), size=size, shuffle=True, seed=1)
    data = make().augmented(flip=-1, crop=(3, 3))
    epoch = [batch.x for batch in data.batches(size, True, seed=5)]
    for start in {0, 1, len(epoch) // 2, len(epoch) - 1, len(epoch), len(epoch) + 9}:
        rest = [batch.x for batch in data.batches(size, True, seed=5, start=start)]
        np.testing.assert_equal(rest, epoch[start:])


@pytest.mark.parametrize("augmented", [False, True])
def test_the_parts_of_all_ranks_make_the_batch(make, augmented):
    data = make(VOLUMES[:, 0], weights=np.arange(COUNT))
    data = data.augmented(flip=(2, 3), crop=(4, 5)) if augmented else data
    boxes = {"x_box": (slice(None), slice(1, 3)), "y_box": (slice(2), slice(3, None))}
    ranks = [data.batches(10, True, seed=3, part=(rank, 4), **boxes) for rank in range(4)]
    for batch, *parts in zip(data.batches(10, True, seed=3), *ranks, strict=True):
        np.testing.assert_equal(np.concatenate([part.x for part in parts]), batch.x[:, :, 1:3])
        np.testing.assert_equal(np.concatenate([part.y for part in parts]), batch.y[:, :2, 3:])
        np.testing.assert_equal(np.concatenate([part.weights for part in parts]), batch.rows)
        assert {part.total for part in parts} == {len(batch)}
    assert [len(part) for part in parts] == [1, 1, 1, 0]


def test_only_a_ranks_rows_and_box_are_read_and_skipped_windows_are_not():
    disk = Disk(VOLUMES)
    data = Dataset(disk, memory=VOLUMES.nbytes // 4)
    x = whole(data, size=8, shuffle=True, part=(1, 4), x_box=(slice(1), slice(2)))
    assert disk.cells == x.size < VOLUMES.size / 15
    disk.cells = 0
    assert whole(data, size=8, shuffle=True, start=20).size == disk.cells


def test_ranks_pad_sequences_alike():
    data = load([np.ones(length) for length in (1, 20, 2, 3, 40)])
    assert [batch.x.shape[2] for batch in data.batches(2, part=(0, 2))] == [32, 8, 40]


@pytest.mark.parametrize("chunk", [10, 2000], ids=["small chunks", "chunks beyond a window"])
def test_a_file_sorted_by_class_is_mixed_in_every_batch(tmp_path, chunk):
    labels = np.repeat(np.arange(4), 5000)
    datafiles.hdf5(tmp_path / "a", {"x": np.zeros((20000, 256), "f4"), "y": labels}, chunk)
    data = load(tmp_path / "a", memory=labels.size * 1024 // 4)
    shares = np.array(
        [np.bincount(b.y, minlength=4) / 200 for b in data.batches(200, True, seed=0)]
    )
    # A perfect shuffle spreads a share by sqrt(1/4 * 3/4 / 200).
    assert shares.std() < 1.25 * 0.0306
    assert shares.min() > 0.1


@pytest.mark.parametrize("save", [datafiles.hdf5, datafiles.tree, datafiles.parquet, datafiles.npz])
def test_streaming_stays_within_its_budget(tmp_path, save):
    x = np.zeros((4000, 2048))
    if save is datafiles.parquet:
        lm.data.write(tmp_path / "a.parquet", {"x": x})
    else:
        save(tmp_path / "a", {"x": x}, 20)
    tracemalloc.start()
    try:
        data = load(tmp_path / "a*", memory=x.nbytes // 3)
        assert sum(map(len, data.batches(32, shuffle=True))) == len(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 3 * 1.25
    finally:
        tracemalloc.stop()


def test_the_reader_ends_when_the_batches_are_closed_dropped_or_fail():
    data = Dataset(Disk(VOLUMES, broken=170), memory=VOLUMES.nbytes // 4)
    for end in (lambda batches: batches.close(), lambda batches: None):
        batches = data.batches(4)
        next(batches)
        assert readers()
        end(batches)
        del batches
        assert not readers()
    seen = []
    with pytest.raises(lm.LamellaError, match="cannot read x: Input/output error"):
        seen.extend(batch.rows for batch in data.batches(4))
    assert 130 < len(seen) * 4 <= 170
    assert not readers()


def test_splits_and_folds_keep_each_class_in_its_share(make):
    larger, smaller = make().split(0.7, seed=1)
    assert sorted(rows_of(larger) + rows_of(smaller)) == list(range(COUNT))
    assert np.abs(np.bincount(larger.y) - 0.7 * np.bincount(LABELS)).max() < 1
    assert rows_of(make().split(0.7, seed=1)[1]) == rows_of(smaller)
    assert rows_of(make().split(0.7, seed=2)[1]) != rows_of(smaller)
    np.testing.assert_equal(smaller.y, LABELS[rows_of(smaller)])
    held = []
    for training, test in make().folds(4, seed=0):
        assert sorted(rows_of(training) + rows_of(test, shuffle=True)) == list(range(COUNT))
        assert np.abs(np.bincount(test.y) - np.bincount(LABELS) / 4).max() < 1
        held += rows_of(test)
    assert sorted(held) == list(range(COUNT))


def test_balancing(make):
    weights = np.where(np.arange(COUNT) % 5, 2.0, -1)
    data = make(weights=weights)
    balanced = data.balanced().weights
    np.testing.assert_allclose(np.bincount(LABELS, balanced), weights.sum() / 3)
    np.testing.assert_equal(np.sign(balanced), np.sign(weights))
    for method, count, distinct in (("oversample", 150, COUNT), ("undersample", 13, 39)):
        rows = rows_of(data.balanced(method, seed=0), shuffle=True)
        assert (np.bincount(LABELS[rows]).tolist(), len(set(rows))) == ([count] * 3, distinct)
    with pytest.raises(lm.LamellaError, match="label 0 sum to -"):
        make(weights=-weights).balanced()
    assert np.abs(make(weights=weights * 1e-9).with_unit_weights().weights).mean() == pytest.approx(
        1
    )


def test_flips_and_crops_move_labels_with_their_cells(make):
    data = make(VOLUMES[:, 1]).augmented(flip=3, crop=(3, 4))
    assert (data.shapes, data.label_shape) == ((2, 3, 4), (3, 4))
    seen = set()
    for batch in data.batches(16, shuffle=True, seed=0):
        np.testing.assert_equal(batch.y, batch.x[:, 1])
        seen |= {
            (x - VOLUMES[row, 0, 0, 0]).tobytes()
            for row, x in zip(batch.rows, batch.x, strict=True)
        }
    crops = [VOLUMES[0, :, i : i + 3, j : j + 4] for i in range(2) for j in range(3)]
    assert seen == {crop[..., ::step].tobytes() for crop in crops for step in (1, -1)}
    np.testing.assert_equal(whole(data), VOLUMES[:, :, :3, 1:5])


def test_augmentation_leaves_numbers_alone_and_knows_channels_last():
    images, numbers = np.moveaxis(VOLUMES, 1, -1), np.arange(COUNT * 6).reshape(COUNT, 6)
    data = Dataset({"image": images, "numbers": numbers}, {"cells": images[..., 0], "six": numbers})
    batch = next(data.augmented(flip=2, channels_last=True).batches(COUNT, seed=0))
    np.testing.assert_equal(batch.y["cells"], batch.x["image"][..., 0])
    assert 0.3 < (batch.x["image"] == images).mean() < 0.7
    np.testing.assert_equal((batch.x["numbers"], batch.y["six"]), (numbers, numbers))
    with pytest.raises(lm.LamellaError, match="in step"):
        Dataset(VOLUMES, VOLUMES[:, 0, ::2, ::2]).augmented(flip=-1)
    with pytest.raises(lm.LamellaError, match="cannot crop"):
        Dataset(VOLUMES).augmented(crop=(5, 5))


def test_the_fingerprint_follows_the_content_alone(make):
    changed = VOLUMES.copy()
    changed[77, 1, 2, 3] += 1
    data = make()
    assert data.fingerprint() == Dataset(VOLUMES.copy(), LABELS).fingerprint()
    others = [Dataset(changed, LABELS), make(LABELS[::-1]), data.balanced(), data.augmented(flip=2)]
    others += [data.split(seed=0)[0], data.split(seed=1)[0], data]
    assert len({other.fingerprint() for other in others}) == len(others)


def test_sizes():
    assert [memory.budget(size) for size in ("1.5 GB", "2MiB", 1e3)] == [15 * 10**8, 2**21, 1000]
    with pytest.raises(lm.LamellaError, match="such as '500MB'"):
        memory.budget("plenty")


@pytest.mark.parametrize("size", [1, 8, 500])
def test_a_mixing_gives_its_order_however_the_samples_are_held(size):
    forms = [Dataset(VOLUMES)] + [
        Dataset(Disk(VOLUMES, chunk), memory=VOLUMES.nbytes // share)
        for chunk, share in ((1, 2), (3, 5))
    ]
    for first in forms:
        order = rows_of(first, size=size, shuffle=True, seed=1)
        for data in forms:
            options = {"size": size, "shuffle": True, "seed": 1, "mixing": first.mixing()}
            assert rows_of(data, **options) == order
            rest = [row for batch in data.batches(start=3, **options) for row in batch.rows]
            assert rest == order[3 * size :]
    with pytest.raises(lm.LamellaError, match="of 10 samples"):
        Dataset(VOLUMES[:10]).batches(2, mixing=forms[0].mixing())


def test_the_mixing_of_a_larger_machine_reads_within_this_ones_budget():
    data = Dataset(Disk(VOLUMES))
    orders = windows(Dataset(VOLUMES).mixing(), 4, 1, 0)
    read = list(within_budget(orders, [data.x], VOLUMES.nbytes // 4, 4))
    assert max(map(len, read)) <= COUNT // 12 + 4
    assert sum(map(len, read)) == COUNT


def test_oversampled_data_is_not_split_into_copies_of_itself(make):
    data = make().balanced("oversample").with_unit_weights()
    for attempt in (data.split, lambda: next(data.folds())):
        with pytest.raises(lm.LamellaError, match="split first"):
            attempt()
    assert len(make().balanced("undersample").split()) == 2
