"""The kernel that resamples for augmentation, against SciPy."""

import numpy as np
import pytest

import lamella as lm
from lamella.backends.cpu import machine
from lamella.data.distortion import Distortion
from lamella.data.warping import Warp

ndimage = pytest.importorskip("scipy.ndimage")


def random_warp(shape, extents, seed, elastic=True):
    random, dims = np.random.default_rng(seed), len(shape)
    matrix = np.eye(dims) + random.uniform(-0.4, 0.4, (dims, dims))
    offset = np.multiply(extents, random.uniform(0.2, 0.8, dims)) - matrix @ shape / 2
    knots = random.uniform(-3, 3, (dims, *random.integers(4, 8, dims)))
    return Warp(shape, matrix, offset, knots if elastic else None)


def positions(warp):
    cells = np.indices(warp.shape).reshape(len(warp.shape), -1)
    found = warp.matrix @ cells + warp.offset[:, None]
    if warp.displacement is not None:
        steps = np.subtract(warp.displacement.shape[1:], 3) / np.maximum(cells.max(1), 1)
        among = 1 + cells * steps[:, None]
        found += [ndimage.map_coordinates(x, among, prefilter=False) for x in warp.displacement]
    return found.reshape(-1, *warp.shape)


def applied(warp, values, **options):
    box = warp.box(values.shape[1:])
    return warp.apply(values[:, *box], box, **options)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("fill", [None, 7])
@pytest.mark.parametrize("elastic", [False, True])
@pytest.mark.parametrize(
    ("shape", "extents"),
    [
        ((9, 12, 21), (14, 11, 25)),
        ((4, 1, 3), (40, 30, 20)),
        ((17, 32), (20, 23)),
        ((6, 5), (1, 9)),
        ((37,), (30,)),
    ],
)
def test_it_resamples_as_scipy_does(shape, extents, elastic, fill):
    random = np.random.default_rng(0)
    warp = random_warp(shape, extents, sum(shape), elastic)
    at = positions(warp)
    inside = ((at.T >= -0.5) & np.less(at.T + 0.5, extents)).all(-1).T | (fill is None)
    # Rounding may decide a position that lies between two cells either way.
    clear = (abs(at % 1 - 0.5) > 1e-4).all(0)
    assert (inside & clear).any()

    def expected(values, order):
        each = [ndimage.map_coordinates(x, at, order=order, mode="nearest") for x in values]
        return np.where(inside, each, fill or 0)[:, clear]

    image = random.normal(size=(2, *extents))
    result = applied(warp, image, nearest=False, fill=fill)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result[:, clear], expected(image, 1), atol=5e-5)
    for dtype in ("uint8", "int16", "float32", "int64"):
        labels = random.integers(0, 100, (2, *extents)).astype(dtype)
        result = applied(warp, labels, nearest=True, fill=fill)
        assert result.dtype == dtype
        np.testing.assert_array_equal(result[:, clear], expected(labels, 0))


def test_it_is_exact_on_whole_positions_even_beside_nan_and_far_into_a_scan():
    values = np.random.default_rng(0).normal(size=(1, 5, 11)).astype("float32")
    values[0, 2, 3] = np.nan
    far = (slice(10**8, 10**8 + 5), slice(0, 11))
    warp = Warp((11, 5), np.array([[0.0, 1], [1, 0]]), np.array([1e8, 0]))
    assert warp.box((10**9, 11)) == far
    result = warp.apply(values, far, nearest=False, fill=0)
    np.testing.assert_array_equal(result, values.transpose(0, 2, 1))


@pytest.mark.parametrize("offset", [np.nan, np.inf, -1e30])
def test_no_position_reads_outside(offset):
    warp, box = Warp((3, 9), np.eye(2), np.full(2, offset)), (slice(0, 4), slice(0, 4))
    for nearest in (False, True):
        assert (warp.apply(np.ones((1, 4, 4)), box, nearest=nearest, fill=5) == 5).all()
        assert (warp.apply(np.ones((1, 4, 4)), box, nearest=nearest, fill=None) == 1).all()


def test_the_threads_do_not_change_a_bit():
    values = np.random.default_rng(0).normal(size=(1, 30, 30, 30))
    warp, results = random_warp((32, 32, 32), (30, 30, 30), 1), []
    for threads in (1, 3):
        with machine.using_threads(threads):
            results.append(applied(warp, values, nearest=False, fill=0))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("spacing", [(2, 1, 0.8), (1, 6, 1), (1, 5)])
def test_a_turn_keeps_distances_in_space_and_thick_slices_apart(spacing):
    random, size, dims = np.random.default_rng(0), (8,) * len(spacing), len(spacing)
    turn = Distortion(90, 0, 0, 0, 1, spacing).warp((0,) * dims, size, random)
    in_space = np.diag(spacing) @ turn.matrix / spacing
    np.testing.assert_allclose(in_space @ in_space.T, np.eye(dims), atol=1e-12)
    assert not np.allclose(in_space, np.eye(dims), atol=0.01)
    at = positions(Distortion(90, 0.3, 0.1, 0, 1, spacing).warp((0,) * dims, size, random))
    kept = [np.allclose(*pair) for pair in zip(at, np.indices(size), strict=True)]
    assert kept == [step == 6 for step in spacing]


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_data_sets_images_labels_and_weights_move_together(channels_last):
    y, x = np.indices((20, 24))
    image = np.broadcast_to(
        np.stack([y, x], -channels_last), (6, *np.stack([y, x], -channels_last).shape)
    )
    targets = {
        "row": np.broadcast_to(y, (6, 20, 24)),
        "column": np.broadcast_to(x + 0.5, (6, 20, 24)),
    }
    data = lm.data.Dataset(image, targets, targets["row"].astype("float32"))
    changes = {"rotate": 40, "scale": 0.3, "elastic": 0.1, "chance": 1, "crop": (16, 16)}
    data = data.augmented(flip=-2, channels_last=channels_last, **changes)
    (batch,), (again,) = data.batches(6, seed=1), data.batches(6, seed=1, part=(1, 2))
    rows, columns = np.moveaxis(batch.x, -1 if channels_last else 1, 0)
    assert (rows % 1).any(axis=(1, 2)).all()
    assert abs(batch.y["row"] - rows).max() <= 0.5001
    np.testing.assert_allclose(batch.y["column"], columns + 0.5, atol=1e-4)
    np.testing.assert_array_equal(batch.weights, batch.y["row"])
    np.testing.assert_array_equal(again.x, batch.x[3:])
    np.testing.assert_array_equal(next(data.batches(1)).y["row"][0], y[2:18, 4:20])


def test_changes_of_intensity_follow_the_images_unit_and_leave_the_targets():
    images = np.random.default_rng(0).normal(size=(20, 2, 12, 12)).astype("float32")
    images[:, 1] = 3

    def changed(unit):
        data = lm.data.Dataset(unit * images, images).augmented(intensity=1, chance=0.5)
        return next(data.batches(20, seed=0))

    batch = changed(1)
    np.testing.assert_array_equal(batch.y, images)
    np.testing.assert_allclose(changed(1000).x, 1000 * batch.x, atol=0.01)
    likeness = [
        np.corrcoef(a[0].ravel(), b[0].ravel())[0, 1] for a, b in zip(batch.x, images, strict=True)
    ]
    assert 0.5 < min(likeness) < 0.99
