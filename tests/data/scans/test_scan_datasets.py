"""Files of one sample each as an ordinary data set."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scan_files import affine, blobs, nifti, noise

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, FileError, FormatError, ShapeError

equal = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(name)


def pets(root="pets"):
    """Of several sizes and kinds. Dogs are brighter."""
    for n in range(6):
        picture(f"{root}/cat/{n}.png", noise(10 + n, 12, 3, dtype="uint8", seed=n) // 4)
        picture(f"{root}/dog/old/{n}.JPG", noise(12, 9 + n, dtype="uint8", seed=n) // 4 + 150)
    Path(root, "cat/._0.png").write_text("not a picture")
    Path(root, "README.txt").write_text("pets")


def classifier(shape):
    return nn.Sequential(nn.Input(shape), nn.GlobalAvgPool(), nn.Dense(2))


def test_a_folder_for_each_class_is_trained_on(caplog):
    pets()
    data = lm.data.load("pets")
    assert "brought to 12 x 12" in caplog.text
    assert (data.classes, data.shapes, data.x.dtype) == (("cat", "dog"), (3, 12, 12), np.uint8)
    equal(data.y, [0] * 6 + [1] * 6)
    equal(data.x[2], np.moveaxis(noise(12, 12, 3, dtype="uint8", seed=2) // 4, -1, 0))
    assert data.values_of("file")[7] == "pets/dog/old/1.JPG"
    training, held_out = data.split(0.5, seed=0)
    assert training.shared_rows(held_out) is None
    assert data.shared_rows(lm.data.load("pets/cat/1.png")) == "1 rows of pets/cat/1.png"

    model = classifier(data.shapes)
    lm.Trainer(model, "cross_entropy").fit(training, epochs=1)
    picture("new/dog/a.png", noise(30, 20, dtype="uint8"))
    new = lm.data.load("new", model=model)
    assert (new.shapes, new.y.tolist()) == ((3, 12, 12), [1])
    assert model.predict(lm.data.load("new", model=model, label=False)).shape == (1, 2)


def test_patterns_dicts_shapes_and_streams_give_the_same_samples():
    pets()
    wanted = lm.data.load("pets", shapes=(1, 8, 6))
    assert wanted.shapes == (1, 8, 6)
    for source in ("pets/*", "pets/**/*", {"cat": "pets/cat", "dog": "pets/dog/*/*.JPG"}):
        data = lm.data.load(source, shapes=(1, 8, 6), memory=100)
        assert not data.in_memory and data.fingerprint() == wanted.fingerprint()
    equal(lm.data.load("pets", classes=["dog", "cat"]).y, [1] * 6 + [0] * 6)
    assert lm.data.load("pets/cat").y is None


def test_folders_that_are_no_classes_are_refused():
    for root in ("split/train", "split/test"):
        pets(root)
    for name in ("pair/images/a", "pair/images/b", "pair/masks/a", "pair/masks/b"):
        picture(f"{name}.png", blobs(4, 4))
    for name in ("cases/1/ct", "cases/1/seg", "cases/2/ct", "cases/2/seg"):
        picture(f"{name}.png", blobs(4, 4))
    for root in ("split", "pair", "cases"):
        with pytest.raises(ArgumentError, match="do not seem to be classes"):
            lm.data.load(root)
    picture("split/test/stray.png", blobs(4, 4))
    with pytest.raises(ArgumentError, match="stray.png is in none"):
        lm.data.load("split/test")
    with pytest.raises(ArgumentError, match="in the class 'a' and in 'b'"):
        lm.data.load({"a": "pair/images", "b": "pair"})
    with pytest.raises(ArgumentError, match="take no `cut`"):
        lm.data.load("split/train", cut="x > 0")
    Path("labels.csv").write_text("file,label\n")
    with pytest.raises(FormatError, match="labels.csv: it is a table"):
        lm.data.load("pair/images", label="labels.csv")


def test_scans_of_one_size_with_label_maps():
    for n in range(2):
        matrix = affine((0.8, 1.1, 2.5 * (-1) ** n))
        nifti(Path(f"i/{n}.nii.gz"), noise(6, 7, 8), matrix)
        nifti(Path(f"l/{n}.nii.gz"), blobs(6, 7, 8).astype("float32"), matrix)
    data = lm.data.load("i/*.nii.gz", label="l/*.nii.gz")
    equal(data.x[:, 0], [noise(6, 7, 8).T, noise(6, 7, 8).T[::-1]])
    equal(data.y, [blobs(6, 7, 8).T, blobs(6, 7, 8).T[::-1]])
    assert data.label_kind == "class"
    assert lm.data.load("i", label="l", classes=["0", "3", "7"]).y.max() == 2
    nifti(Path("i/2.nii"), noise(6, 7, 8), affine((1, 1, 1)))
    nifti(Path("l/2.nii"), blobs(6, 7, 8), affine((1, 1, 1)))
    with pytest.raises(ShapeError, match="i/2.nii has 8 x 7 x 6 voxels of 1 x 1 x 1"):
        lm.data.load("i", label="l")
    assert set(np.unique(lm.data.load("i", label="l", shapes=(1, 5, 5, 9)).y)) == {0, 3, 7}


def test_a_net_that_gives_maps_gets_images_at_their_own_size():
    picture("a.png", blobs(12, 10))
    model = nn.Sequential(nn.Input((1, 4, 4)), nn.Conv(2, 1))
    assert lm.data.load("a.png", model=model).shapes == (1, 12, 10)


def test_a_value_that_is_not_finite_is_found_in_its_file():
    nifti(Path("i/a.nii"), noise(3, 3, 3))
    nifti(Path("i/b.nii"), noise(3, 3, 3) * np.nan)
    with pytest.raises(FormatError, match="b.nii: the value at"):
        lm.data.load("i")


def test_arrays_are_stretched_only_on_request():
    for name, rows in (("a/1", 5), ("a/2", 6), ("b/1", 7)):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path("d", name), noise(rows, 4))
    with pytest.raises(FileError, match="d/a is a folder"):
        lm.data.load("d/a")
    with pytest.raises(ShapeError, match="give `shapes`"):
        lm.data.load("d")
    assert lm.data.load("d", shapes=(1, 6, 4)).classes == ("a", "b")
    picture("a.png", blobs(4, 4))
    with pytest.raises(FormatError, match="flat picture, but volumes"):
        lm.data.load("a.png", shapes=(1, 4, 4, 4))
