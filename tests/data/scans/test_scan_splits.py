"""Copies of an image, and the slices of one volume, stay on one side of a split."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import zarr
from PIL import Image
from scan_files import nifti, noise

import lamella as lm
from lamella.core.errors import ArgumentError
from lamella.data import Patches, load_scans


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.astype("uint8")).save(name)


def slices(template, count=8, seed=0):
    """One pattern fades into another."""
    for z, share in enumerate(np.linspace(0, 1, count)):
        first, last = noise(2, 12, 12, seed=seed)
        picture(template.format(z=z, v=seed), first * share + last * (1 - share))


def files(part):
    if isinstance(part, lm.data.Scans | Patches):
        return [case.image.origin for case in getattr(part, "scans", part)]
    return part.values_of("file").tolist()


def divisions(data):
    """The files of each part, for splits and folds."""
    splits = [data.split(0.6, seed=seed) for seed in range(6)]
    return [list(map(files, parts)) for parts in (*splits, *data.folds(3, seed=0))]


def test_copies_in_any_format_and_orientation_stay_together():
    for n in range(4):
        nifti(Path(f"i/{n}.nii"), noise(6, 7, 8, seed=n))
    shutil.copy("i/0.nii", "i/copy.nii")
    nib.save(nib.load("i/0.nii").as_reoriented([[2, -1], [0, 1], [1, -1]]), "i/turned.nii.gz")
    zarr.create_array("i/z.zarr", data=noise(6, 7, 8).T)
    copies, scans = {"i/0.nii", "i/copy.nii", "i/turned.nii.gz", "i/z.zarr"}, load_scans("i")
    for data in (scans, Patches(scans, size=4, spacing=2)):
        for parts in (*divisions(data), list(map(files, data.split(0.4, shuffle=False)))):
            assert all(parts) and any(copies <= set(part) for part in parts)
    assert load_scans("i/[012].nii").shared_cases(load_scans("i/z.zarr")) == "i/0.nii"
    with pytest.raises(ArgumentError, match="copies of only 1"):
        load_scans(sorted(copies)).split()


def test_images_that_differ_in_a_corner_or_are_blank_are_no_copies():
    first, second = noise(300, 300), noise(300, 300)
    second[0, 0] += 1
    for pair in ([first, second], [np.zeros((9, 9)), np.zeros((9, 9))]):
        training, held_out = Patches(pair, size=4).split()
        assert training.shared_rows(held_out) is None


def test_copies_in_folders_of_classes_stay_together_and_classes_keep_their_shares():
    for n in range(20):
        picture(f"pets/{'cat' if n < 10 else 'dog'}/{n}.png", noise(8, 8, seed=n // 2))
    data = lm.data.load("pets")
    for training, held_out in divisions(data):
        assert {int(Path(name).stem) // 2 for name in training}.isdisjoint(
            int(Path(name).stem) // 2 for name in held_out
        )
    assert np.bincount(data.split(0.6, seed=0)[1].y).tolist() == [4, 4]
    assert "which is also" in data.shared_rows(lm.data.load(shutil.copy("pets/cat/0.png", "a.png")))


@pytest.mark.parametrize("template", ["i/v{v}/{z}.png", "i/v{v}_{z:03}.tif", "i/{z}_of_v{v}.png"])
def test_the_slices_of_a_volume_stay_together(template):
    for volume in range(4):
        slices(template, 7 + volume, volume)
    for data in (load_scans("i"), lm.data.load("i", label=False), lm.data.load({"a": "i"})):
        for parts in divisions(data):
            training, held_out = ({name.partition("v")[2][0] for name in part} for part in parts)
            assert training and held_out and training.isdisjoint(held_out)


def test_one_volume_is_split_in_order_and_unrelated_images_are_not(caplog):
    slices("one/{z}.png", 12)
    for n in range(12):
        picture(f"many/{n}.png", noise(12, 12, seed=n))
    assert [case.name for case in load_scans("one").split(0.75)[1]] == ["9", "10", "11"]
    assert [part[0].name for _, part in load_scans("one").folds(3)] == ["0", "4", "8"]
    assert "split in their order" in caplog.text
    assert len({tuple(held_out) for _, held_out in divisions(load_scans("many"))}) > 4
