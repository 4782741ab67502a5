"""Patches of scans: where they lie, what they hold, and training on them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import patch_run
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.data import Patches, Scans
from lamella.data.patches import foreground
from lamella.data.scans import ArrayScan

RANDOM = np.random.default_rng(0)


def everything(patches, **options):
    (batch,) = patches.batches(len(patches), **options)
    return batch


def numbered(*shape):
    """An image whose channels are each voxel's indices, from 1."""
    return 1 + np.indices(shape, "float32")


def test_a_patch_is_a_box_of_one_scan_and_small_scans_are_padded():
    images = [numbered(9, 20, 7), numbered(3, 30, 11)]
    labels = [(image.sum(0) % 3).astype("uint8") for image in images]
    batch = everything(Patches(images, labels, size=(4, 8, 8), count=60), seed=0)
    assert batch.x.shape == (60, 3, 4, 8, 8) and batch.y.shape == (60, 4, 8, 8)
    inside = batch.x[:, 0] > 0
    np.testing.assert_array_equal(batch.y, np.where(inside, batch.x.sum(1) % 3, -1))
    assert set(inside.sum((1, 2, 3))) == {4 * 8 * 7, 3 * 8 * 8}
    for patch, known in zip(batch.x, inside, strict=True):
        assert not np.ptp((patch - np.indices((4, 8, 8)))[:, known], axis=1).any()


def test_each_class_is_favoured_alike_however_small_and_rare():
    labels = [np.zeros((60, 70, 80), "uint8") for _ in range(4)]
    for each in labels:
        each[5:15, 5:15, 5:15], each[30:, :10, 40:] = 1, 9
    labels[2][59, 69, 0] = 5
    patches = Patches(labels, labels, size=8, count=400, foreground=0.5, ignore=9)
    y = everything(patches, seed=1).y
    shares = [(y == label).any((1, 2, 3)).mean() for label in (1, 5)]
    assert shares == pytest.approx([0.25, 0.25], abs=0.06)
    assert ((y == 1) | (y == 5)).any((1, 2, 3))[1::2].all()
    assert not (everything(Patches(labels, labels, size=8, count=99, foreground=0)).y == 5).any()


def test_the_voxels_that_are_kept_come_from_all_over_a_class(monkeypatch):
    monkeypatch.setattr(foreground, "BLOCK_VALUES", 4 * 500)
    labels = np.ones((1, 40, 20, 25), "float32")
    labels[0, 0], labels[0, 3, 4, 5], labels[0, 1] = np.nan, 300, 0
    found = foreground.voxels_by_class(ArrayScan(labels), [0], 400)
    assert found.keys() == {1, 300} and labels.flat[found[300]] == [300]
    assert len(set(found[1])) == 400 and (labels.flat[found[1]] == 1).all()
    assert np.histogram(found[1], 4, (1000, 20000))[0] == pytest.approx([100] * 4, abs=30)


@pytest.mark.parametrize("size", [(6, 10, 12), (10, 12)])
def test_images_and_labels_are_distorted_together(size):
    image = numbered(8, 12, 14)
    patches = Patches([image], [image.astype("int32")], size=size, count=20)
    changes = {"flip": (-1, -2), "rotate": 30, "scale": 0.3, "elastic": 0.1, "chance": 1}
    batch = everything(patches.augmented(**changes), seed=0)
    inside = batch.y > 0
    assert 0.5 < inside.mean() < 1 and (batch.x % 1).any()
    assert abs(batch.x - batch.y)[inside].max() <= 0.5001
    assert not batch.x[~inside].any() and (batch.y[~inside] == -1).all()


def test_scans_of_other_spacings_give_patches_of_one():
    spacings = [(1, 1), (2, 0.5), (1, 1)]
    images = [numbered(round(40 / a), round(40 / b)) * [[[a]], [[b]]] for a, b in spacings]
    scans = Scans.of_arrays(images, None, spacings)
    for spacing, step in ((None, 1), (2, 2)):
        x = everything(Patches(scans, size=10, count=30, spacing=spacing), seed=0).x
        np.testing.assert_allclose(np.diff(x[:, 0, 1:-1], axis=1), step, atol=1e-4)
        np.testing.assert_allclose(np.diff(x[:, 1, :, 1:-1], axis=2), step, atol=1e-4)


def test_a_patch_follows_from_the_seed_and_its_number_alone():
    patches = patch_run.patches().augmented(chance=0.7)
    whole = everything(patches, seed=3)
    for batch in patches.batches(5, True, seed=3, start=1, part=(1, 2)):
        np.testing.assert_array_equal(batch.x, whole.x[batch.rows])
        np.testing.assert_array_equal(batch.y, whole.y[batch.rows])
    assert next(patches.batches(1, seed=3, part=(1, 2))).x.shape == (0, 1, 8, 8, 8)
    assert (everything(patches, seed=4).x != whole.x).any((1, 2, 3, 4)).all()
    np.testing.assert_array_equal(everything(patches).x, everything(patch_run.patches()).x)


def test_arrays_have_the_spacing_that_is_given():
    layers = np.broadcast_to(np.arange(1.0, 7)[:, None, None], (6, 20, 20))
    patches = Patches([layers], size=(6, 4, 4), spacing=(5, 1, 1), count=8)
    turned = everything(patches.augmented(rotate=30, chance=1), seed=0).x
    assert (turned[:, 0, :, 2, 2].round(4) == np.arange(1, 7)).all()  # Slices are not mixed.


def test_splits_go_by_scan():
    patches = Patches([np.full((9, 9), n) for n in range(5)], size=4, count=100)

    def scans_of(part):
        return set(everything(part).x.ravel())

    training, held_out = patches.split(0.6, seed=0)
    assert (len(training), len(held_out), len(held_out.with_count(7))) == (60, 40, 7)
    assert len(scans_of(training)) == 3 and scans_of(training) ^ scans_of(held_out) == {*range(5)}
    assert sorted(min(scans_of(part)) for _, part in patches.folds(5)) == [*range(5)]
    trainer = lm.Trainer(nn.Conv(1, 1), lambda outputs: outputs**2)
    with pytest.raises(ArgumentError, match="image .* in the training data too"):
        trainer.fit(patches, validation=held_out)


@pytest.mark.parametrize(
    ("stored", "options", "loss"),
    [
        ([0, 1, -1], {}, "cross_entropy"),
        ([0.0, 1.0, np.nan], {}, "cross_entropy"),
        ([0, 1, 255], {}, lm.Objective("cross_entropy", ignore=255)),
        ([0, 1, 255], {"ignore": 255}, lm.Objective("cross_entropy", ignore=-100)),
        ([7, 255, 1], {"ignore": 1, "label_values": [7, 255]}, "cross_entropy"),
    ],
)
def test_the_trainer_leaves_out_what_is_ignored_or_outside(stored, options, loss):
    image, kinds = RANDOM.normal(size=(1, 5, 6)), RANDOM.integers(0, 3, (5, 6))
    model = nn.Sequential(nn.Input((1, None, None)), nn.Conv(2, 1))
    plain = lm.Trainer(model, lm.Objective("cross_entropy", ignore=2))
    patches = Patches([image], [np.take(stored, kinds)], size=8, count=3, **options)
    expected = plain.evaluate(image[None], kinds[None])
    assert lm.Trainer(model, loss).evaluate(patches) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["mse", lambda outputs, targets: (outputs - targets) ** 2])
@pytest.mark.parametrize(("kind", "options"), [(float, {}), (int, {"ignore": np.nan})])
def test_targets_that_are_numbers_are_interpolated_and_unknown_outside(loss, kind, options):
    image = RANDOM.normal(size=(1, 5, 6))
    target = (2 * image).astype(kind)
    trainer = lm.Trainer(nn.Sequential(nn.Input((1, None, None)), nn.Conv(1, 1)), loss)
    expected = trainer.evaluate(image[None], target[None])["loss"]
    patches = Patches([image], [target], size=8, count=3, **options)
    assert trainer.evaluate(patches)["loss"] == pytest.approx(expected)
    turned = Patches([target], [target], size=4, count=9, **options).augmented(rotate=90, chance=1)
    batch = everything(turned, seed=0)
    np.testing.assert_array_equal(np.nan_to_num(batch.y), batch.x[:, 0])


IMAGE = np.zeros((1, 6, 6))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Patches("images/*.nii", size=4), "load_scans"),
        (lambda: Patches([], size=4), "list of arrays"),
        (lambda: Patches(np.zeros((6, 6, 6)), size=(4, 4, 4)), "must be in a list"),
        (lambda: Patches([IMAGE], [np.zeros((6, 5))], size=4), "label map 0"),
        (lambda: Patches([IMAGE], size=4, foreground=2), "foreground"),
        (lambda: Patches([IMAGE], [IMAGE + 3], size=4, label_values=[0, 1]), "has the label 3"),
        (lambda: Patches([IMAGE], [IMAGE + 0.5], size=4, ignore=-9999), "with NaN"),
        (lambda: Patches([IMAGE], size=4).augmented(flip=1), "no axis of space"),
        (lambda: Patches([IMAGE], size=4).augmented(rotate=400), "in degrees"),
        (lambda: Patches([IMAGE], size=4).split(), "goes by file"),
        (lambda: lm.data.Dataset(np.zeros((3, 4))).augmented(rotate=9), "2 to 3 axes"),
        (lambda: lm.data.Dataset(IMAGE[None]).augmented(scale=0.1, spacing=[1]), "each axis"),
        (lambda: lm.Trainer(nn.Conv(1, 1), "mse").fit(Scans.of_arrays([IMAGE])), "Patches"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_a_killed_run_resumes_to_the_same_bits_on_other_threads(tmp_path):
    script, killed = Path(patch_run.__file__), tmp_path / "killed"
    assert subprocess.run([sys.executable, script, killed, "10"], check=False).returncode == -9
    steps = []
    with lm.backends.cpu.machine.using_threads(3):
        patch_run.fit(killed, on_step=lambda *step: steps.append(step))
    history = patch_run.fit(tmp_path / "whole", report=True)
    assert len(steps) == 3 * 7 - 9
    for name in ("model.lamella", "metrics.jsonl"):
        assert (killed / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert history[-1]["val_loss"] < history[0]["val_loss"]
    with pytest.raises(ArgumentError, match="the training data: was"):
        patch_run.fit(killed, patch_run.patches().augmented(rotate=10))
