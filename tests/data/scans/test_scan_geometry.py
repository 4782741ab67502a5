"""Orientation and resampling, against nibabel, SciPy and Pillow."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scan_files import affine, blobs, nifti, noise
from scipy import ndimage

from lamella.core.errors import ArgumentError, IndexingError
from lamella.data.scans import ArrayScan, Grid, open_scan, resampling


def spaced(values, spacing):
    return ArrayScan(values[None], Grid.plain(values.shape, spacing))


@pytest.mark.parametrize("angle", [0, 0.4])
def test_each_of_the_48_orientations_gives_nibabels_canonical_volume(tmp_path, angle):
    upright = nib.Nifti1Image(noise(4, 5, 6), affine(angle=angle))
    turns = itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    )
    for number, (order, signs) in enumerate(turns):
        nib.save(upright.as_reoriented(np.c_[order, signs]), path := tmp_path / f"{number}.nii")
        scan, wanted = open_scan(path), nib.as_closest_canonical(nib.load(path))
        view = scan.at()
        np.testing.assert_array_equal(view.read()[0], wanted.get_fdata().T)
        np.testing.assert_allclose(
            view.grid.affine[::-1, [2, 1, 0, 3]], wanted.affine[:3], atol=1e-5
        )
        np.testing.assert_array_equal(view[0, 1:3, 2, 1:], view.read()[0, 1:3, 2, 1:])
        np.testing.assert_array_equal(view.on(scan.grid).read(), scan.read())


def test_a_resampled_voxel_has_the_value_of_its_place_in_space(tmp_path):
    matrix, slope = affine((-0.8, 1.1, 2.5), 0.3)[:, [2, 0, 1, 3]], np.array([1.0, -2.0, 0.5])
    places = nib.affines.apply_affine(matrix, np.indices((9, 20, 16)).transpose(1, 2, 3, 0))
    view = open_scan(nifti(tmp_path / "a.nii", places @ slope, matrix)).at((1.5, 0.7, 0.5))
    np.testing.assert_allclose(view.grid.spacing, (1.5, 0.7, 0.5), rtol=0.01)
    indices = np.stack([*np.indices(view.grid.shape), np.ones(view.grid.shape)], -1)
    wanted = indices @ view.grid.affine.T @ slope[::-1]
    np.testing.assert_allclose(view[0, 1:-1, 1:-1, 1:-1], wanted[1:-1, 1:-1, 1:-1], atol=1e-4)


def test_enlarging_is_scipys_linear_zoom():
    values = noise(5, 7, 6, dtype="int16")
    view = spaced(values, (3, 1.5, 1)).at((1, 1, 0.7))
    zoom = np.divide(view.grid.shape, values.shape)
    wanted = ndimage.zoom(values.astype(float), zoom, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(view.read()[0], wanted, atol=1e-4)


def test_shrinking_smooths_as_pillow_does():
    scan = spaced(values := noise(50, 41), 1)
    wanted = Image.fromarray(values).resize((9, 31), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(scan.on(scan.grid.resized((31, 9)))[0], wanted, atol=1e-4)


def test_a_label_is_the_one_with_most_weight():
    labels = blobs(6, 9, 8)
    view = spaced(labels, (2.3, 1, 1)).at((1, 0.7, 1), labels=True)
    zoom = np.divide(view.grid.shape, labels.shape)
    weights = {
        label: ndimage.zoom(1.0 * (labels == label), zoom, order=1, mode="nearest", grid_mode=True)
        for label in (0, 3, 7)
    }
    found = view.read()[0]
    assert found.dtype == np.uint8 and set(np.unique(found)) == {0, 3, 7}
    own = sum(weight * (found == label) for label, weight in weights.items())
    np.testing.assert_allclose(own, np.max([*weights.values()], axis=0), atol=1e-6)


@pytest.mark.parametrize("labels", [False, True])
def test_the_bits_do_not_depend_on_the_box(monkeypatch, labels):
    scan = spaced(blobs(9, 30, 21), (3, 0.6, 1.3))
    wanted = scan.at(1, labels).read()
    monkeypatch.setattr(resampling, "_VOXELS_AT_ONCE", 200)
    view = scan.at(1, labels)
    np.testing.assert_array_equal(view.read(), wanted)
    np.testing.assert_array_equal(view[:, 5:6, 3:11, 20:], wanted[:, 5:6, 3:11, 20:])


def test_nan_stays_where_it_is():
    values = np.ones((4, 4), "float32")
    values[0, 0] = np.nan
    assert np.isnan(spaced(values, (3, 1)).at(1).read()).sum() == 4
    assert np.isnan(spaced(values, (3, 1)).at(1, labels=True).read()).sum() == 3


def test_a_spacing_that_is_nearly_the_same_changes_nothing():
    scan = spaced(noise(20, 30), (1.001, 0.999))
    assert scan.at(1) is scan
    assert (bare := ArrayScan(noise(1, 4, 4))).at(0.5) is bare


def test_grids_at_an_angle_and_bad_spacings_are_refused(tmp_path):
    one, other = (
        open_scan(nifti(tmp_path / f"{a}.nii", noise(9, 9, 9), affine(angle=a))) for a in (0, 0.1)
    )
    with pytest.raises(ArgumentError, match="not parallel"):
        one.on(other.grid)
    for spacing in (0, (1, 1), (1, -1, 1), np.nan):
        with pytest.raises(ArgumentError, match="spacing"):
            one.at(spacing)


def test_a_scan_is_indexed_as_an_array():
    scan = ArrayScan(values := noise(2, 5, 6, 7))
    for key in (0, np.s_[..., 2], np.s_[:, -1, ::2], np.s_[1, 4:1:-2, ..., 9:], np.s_[:, :, 1:99]):
        np.testing.assert_array_equal(scan[key], values[key])
    with pytest.raises(IndexingError):
        scan[0, 5]
    scan.read()[...] = 0
    assert values.any()
