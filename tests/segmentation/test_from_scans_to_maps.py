"""The commands on scans, from training to label maps."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import datafiles
import nibabel
import numpy as np
import pytest
from commands import results, run
from PIL import Image
from scipy import ndimage
from segmentation.scans_to_label import LARGE, SMALL, scan, write

import lamella as lm
from lamella.cli import segmenting
from lamella.cli.config import Config, DataSection
from lamella.segmentation import label_maps

CONFIG = """
[data]
path = "images/*.nii.gz"
label = "labels/*.nii.gz"
[segmentation]
patch = 16
depth = 1
steps = 60
learning_rate = 0.03
[train]
epochs = 2
batch_size = 2
"""
SHORT = {"epochs": 2, "steps": 3, "patch": 8, "width": 2, "batch_size": 2, "progress": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    with chdir(folder):
        write("images", "labels", range(5))
        write("new", "truth", (10, 11))
        Path("net.toml").write_text(CONFIG)
        Path("printed.txt").write_text(run("train net.toml"))
    return folder


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_new_scans_get_their_labels(folder):
    assert "[2/2] wrote maps/s11.nii.gz" in run("predict runs/net 'new/*.nii.gz' -o maps")
    scores = json.loads(run("evaluate runs/net new --label truth --json"))
    for name in ("s10", "s11"):
        paths = [f"{place}/{name}.nii.gz" for place in ("maps", "truth", "new")]
        np.testing.assert_array_equal(*(nibabel.load(path).affine for path in paths[::2]))
        found, true = map(voxels, paths[:2])
        assert set(np.unique(found)) == {0, LARGE, SMALL}
        for label in (LARGE, SMALL):
            expected = dice(found == label, true == label)
            assert scores["scans"][name][f"dice_{label}"] == pytest.approx(expected)
            assert expected > 0.8
    assert "s11" in run("evaluate runs/net new --label truth")


def test_the_run_says_and_keeps_what_it_chose(folder):
    for text in (Path("printed.txt").read_text(), run("inspect runs/net")):
        assert "Labels: 3, 200, on the background 0" in text
        assert "in fixed units" in text
    assert results("runs/net")["validation"]["dice_200"] > 0.8
    assert Path("runs/net/report.html").read_text().count("data:image/png") >= 3
    assert "200: " in run("info images --label labels")
    assert "1 of float32" in run("inspect new/s10.nii.gz")


def test_the_saved_config_is_the_same_run(trained, monkeypatch, caplog):
    monkeypatch.chdir("/")
    before = (trained / "runs/net/model.lamella").read_bytes()
    run("train", trained / "runs/net/config.toml")
    assert "ended after epoch 2" in caplog.text
    assert (trained / "runs/net/model.lamella").read_bytes() == before


def test_a_scan_that_is_stored_another_way_gets_the_same_labels(folder):
    given = nibabel.load("new/s10.nii.gz")
    turn = np.array([[2, -1], [0, 1], [1, -1]])
    nibabel.save(given.as_reoriented(turn), "new/turned.nii")
    run("predict runs/net new -o maps")
    expected = nibabel.load("maps/s10.nii.gz").as_reoriented(turn)
    np.testing.assert_array_equal(voxels("maps/turned.nii"), expected.dataobj)
    np.testing.assert_allclose(nibabel.load("maps/turned.nii").affine, expected.affine, atol=1e-5)


@pytest.mark.parametrize("spacing", [(0.6, 0.7, 2.1), (2, 1.5, 0.5)])
def test_tiles_give_the_interpolated_logits_of_the_whole(trained, monkeypatch, spacing):
    model = lm.load(trained / "runs/net/model.lamella")
    plan, image = lm.segmentation.Plan.of(model), scan(3, spacing)[0]
    own = lm.data.Scans.of_arrays([image[None]], spacings=[spacing])[0].image
    (logits,) = model.predict(label_maps.scaled(own, plan).at(plan.spacing).read()[None], raw=True)
    factors = (1, *np.divide(image.shape, logits.shape[1:]))
    resized = ndimage.zoom(logits, factors, order=1, mode="nearest", grid_mode=True)
    monkeypatch.setattr(label_maps, "_TILE_VALUES", 8 * 10**3)
    monkeypatch.setattr(label_maps, "_VALUES_AT_ONCE", 500)
    found = lm.segmentation.label_map(model, image, spacing=spacing)
    clear = np.diff(np.sort(resized, axis=0)[-2:], axis=0)[0] > 1e-4
    np.testing.assert_array_equal(found[clear], np.array(plan.labels)[resized.argmax(0)][clear])


def test_other_units_are_pointed_out(trained, caplog):
    model = lm.load(trained / "runs/net/model.lamella")
    for gain in (1, 30):
        lm.segmentation.label_map(model, scan(0, gain=gain, extent=8)[0])
        assert ("If its units differ" in caplog.text) == (gain > 1)


def test_no_input_and_no_true_map_is_replaced(folder):
    Path("links").mkdir()
    Path("links/s10.nii.gz").symlink_to(Path("new/s11.nii.gz").absolute())
    before = {path: path.read_bytes() for path in Path().glob("*/s1?.nii.gz")}
    assert "holds the images" in run("predict runs/net new -o new --overwrite", status=1)
    assert "did not write" in run("predict runs/net new -o truth", status=1)
    assert "would destroy" in run("predict runs/net new -o links --overwrite", status=1)
    assert before == {path: path.read_bytes() for path in before}
    for _ in range(2):
        run("predict runs/net new/s10.nii.gz -o maps")
    run("predict runs/net new/s10.nii.gz -o one.nii")
    np.testing.assert_array_equal(voxels("one.nii"), voxels("maps/s10.nii.gz"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict runs/net new", "name a folder with -o"),
        ("predict runs/net new -o maps --cut x", "--cut is not for"),
        ("predict runs/net new -o new/maps", "taken for images"),
        ("predict runs/net 'new/**/*.nii.gz' -o new/maps", "taken for images"),
        ("train images --label labels --fold 1", "--fold is for rows"),
        ("predict runs/net new -o maps.csv", "name a folder"),
        ("evaluate runs/net new", "--label"),
        ("train images --label truth", "s0"),
        ("train images --label labels --weight 2", "`weight` is for rows"),
        ("train images --label labels --test new", "--test-label"),
        ("train images --label labels --test images --test-label labels", "include those"),
        ("train images", "--label"),
    ],
)
def test_mistakes(folder, line, words):
    assert words in run(line, status=1)


def test_a_pattern_without_quotes(folder):
    assert "in quotes" in run("train new/s10.nii.gz new/s11.nii.gz --label truth", status=2)


@pytest.mark.parametrize(
    ("suffix", "shuffled", "wanted"),
    [("npy", False, True), ("npy", True, False), ("h5", True, True)],
)
def test_volumes_of_one_size_are_not_taken_for_rows(tmp_path, suffix, shuffled, wanted):
    """Shuffled slices stand for unrelated images, which only .npy files can label as rows."""
    labels = (np.square(np.indices((24, 20, 20)) - 10).sum(0) < 81).astype("uint8")
    labels = np.random.default_rng(0).permutation(labels) if shuffled else labels
    for folder, values in (("images", labels + 0.5), ("labels", labels)):
        (tmp_path / folder).mkdir()
        for path in (tmp_path / folder / f"{case}.{suffix}" for case in "ab"):
            np.save(path, values) if suffix == "npy" else datafiles.hdf5(path, {"data": values})
    data = DataSection(path=f"{tmp_path}/images/*.{suffix}", label=f"{tmp_path}/labels/*.{suffix}")
    assert segmenting.is_wanted(Config(data=data)) == wanted


def test_other_channels_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, channels in (("images", ("t1", "t2")), ("new", ("flair", "t1")), ("labels", [""])):
        Path(folder).mkdir()
        for case in ("a", "b"):
            for channel in channels:
                values = scan(0, extent=16)[not channel]
                np.save(f"{folder}/{case}{channel and '_'}{channel}.npy", values)
    model = lm.segmentation.train("images", "labels", **SHORT)
    with pytest.raises(lm.LamellaError, match=r"takes the channels \['t1', 't2'\]"):
        lm.segmentation.predict(model, "new", "maps")


def test_a_run_that_is_stopped_resumes_to_the_same_bits(folder, monkeypatch):
    expected = lm.segmentation.train("images", "labels", **SHORT).state()
    fit = lm.Trainer.fit

    def stop(record):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lm.Trainer, "fit", lambda *x, **options: fit(*x, **options, on_epoch=stop))
        lm.segmentation.train("images", "labels", out="again", **SHORT)
    monkeypatch.setattr("lamella.segmentation.report.write_report", lambda *_: None)
    found = lm.segmentation.train("images", "labels", out="again", **SHORT).state()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values)


def test_ignored_voxels_are_in_no_score(folder):
    for path in Path("truth").iterdir():
        given, labels = nibabel.load(path), voxels(path)
        nibabel.save(nibabel.Nifti1Image(np.where(labels == LARGE, 9, labels), given.affine), path)
    assert "has the label 9" in run("evaluate runs/net new --label truth", status=1)
    model = lm.segmentation.train("new", "truth", ignore=9, **SHORT)
    assert model.class_names == ("0", "200")
    model = lm.load("runs/net/model.lamella")
    model.metadata["segmentation"]["ignore"] = 9
    scores = lm.segmentation.evaluate(model, "new", "truth")
    assert not scores["dice_3"] > 0
    assert scores["dice_200"] > 0.8


def pictures(folder, count, rng):
    Path(folder).mkdir(parents=True)
    for number in range(count):
        yield Path(folder, f"{number}.png"), rng.integers(60, size=(*rng.integers(12, 20, 2), 3))


def test_pictures_with_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("masks").mkdir()
    for path, values in pictures("photos", 3, np.random.default_rng(0)):
        Image.fromarray(values.astype(np.uint8)).save(path.with_suffix(".jpg"))
        Image.fromarray(255 * (values[..., 0] > 30).astype(np.uint8)).save(f"masks/{path.name}")
    Path("net.toml").write_text("[segmentation]\nsteps = 2\n")
    printed = run("train net.toml --data photos --label masks --epochs 1 --no-report")
    assert "images with 3 channels" in printed
    run("predict runs/net photos -o maps")
    with Image.open("maps/1.png") as found, Image.open("photos/1.jpg") as given:
        assert found.size == given.size


def test_a_folder_for_each_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for channel, name in enumerate(("red", "green")):
        for path, values in pictures(f"things/{name}", 10, np.random.default_rng(channel)):
            values[..., channel] += 150
            Image.fromarray(values.astype(np.uint8)).save(path)
    run("train things --epochs 8 --no-report")
    header, first, *_ = (x.split(",") for x in run("predict runs/things things/red").splitlines())
    assert header == ["file", "green", "red"]
    assert first[0].endswith("red/0.png")
    assert float(first[2]) > 0.5


def test_simulated_scans_differ_and_replace_nothing(tmp_path):
    run("simulate --scans 2", tmp_path)
    first, second = (nibabel.load(path) for path in sorted(tmp_path.glob("labels/*")))
    assert first.shape != second.shape
    assert set(np.unique(first.dataobj)) == {0, 1, 4}
    assert "exists already" in run("simulate --scans 2", tmp_path, status=1)
