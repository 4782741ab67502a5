"""What is chosen for which scans."""

import numpy as np
import pytest
from segmentation.scans_to_label import LARGE, SMALL, scan

import lamella as lm
from lamella.data.scans import Scans
from lamella.segmentation import training
from lamella.segmentation.plan import Window, as_table, checked_plan
from lamella.segmentation.preparation import scaled


def scans_of(cases):
    images, labels, affines = zip(*cases, strict=True)
    images = [image if image.ndim > 3 else image[None] for image in images]
    return Scans.of_arrays(images, labels, [affine.diagonal()[:3] for affine in affines])


def job_for(cases, memory=None, **choices):
    return training.prepare(scans_of(cases), checked_plan(choices), {}, memory=memory)


def test_each_channel_gets_the_scaling_of_its_units():
    def two_channels(seed):
        image, labels, affine = scan(seed)
        return np.stack([image - 1000, image * (1 + seed)]), labels, affine

    cases = list(map(two_channels, range(5)))
    plan = job_for(cases).plan
    fixed, arbitrary = plan.scaling
    assert isinstance(fixed, Window)
    assert fixed.low < -930 < -670 < fixed.high
    assert fixed.center == pytest.approx(-900, abs=2)
    assert arbitrary in ("standard", "robust", "range")
    first, *_, last = (scaled(case.image, plan).read()[1] for case in scans_of(cases))
    assert first[cases[0][1] == SMALL].mean() == pytest.approx(
        last[cases[-1][1] == SMALL].mean(), rel=0.2
    )


def test_thick_slices_are_neither_pooled_nor_convolved_at_first():
    job = job_for([scan(seed, spacing=(2.5, 0.5, 0.5)) for seed in range(3)])
    assert job.plan.spacing == [2.5, 0.5, 0.5]
    assert job.plan.patch[0] < job.plan.patch[1] / 3
    assert job.model.parameters()[0].shape[2:] == (1, 3, 3)
    assert job.model.output_shape((1, *job.plan.patch)) == (3, *job.plan.patch)


def test_large_scans_are_coarsened_only_as_far_as_their_structures_allow():
    def spacing_for(thickness):
        labels = np.zeros((1600, 1400), np.uint8)
        labels[100:700, 100:700], labels[900 : 900 + thickness, 800:1100] = 1, 2
        scans = Scans.of_arrays([labels[None]], [labels], [(0.1, 0.1)])
        return training.prepare(scans, checked_plan({}), {}).plan.spacing

    assert spacing_for(24) == pytest.approx([0.2, 0.43], abs=0.02)
    assert spacing_for(3)[0] == 0.1


def test_thin_structures_get_the_spacing_of_the_finer_scans():
    cases = [scan(seed, spacing=(step, 0.5, 0.5)) for seed, step in enumerate((1.2, 1.2, 2, 2, 2))]
    job = training.prepare(scans_of(cases), checked_plan({}), {"validation": 0})
    assert job.plan.spacing == [1.2, 0.5, 0.5]


def test_little_memory_gives_smaller_patches_and_a_long_run_a_larger_net():
    cases = [scan(0, extent=44)]
    usual, tight, long = (
        job_for(cases, **options).plan for options in ({}, {"memory": "5MB"}, {"epochs": 100})
    )
    assert 350 * tight.batch_size * np.prod(tight.patch) < 5e6 < 350 * np.prod(usual.patch)
    assert long.width > usual.width


@pytest.mark.parametrize("choices", [{}, {"patch": [9, 30, 17]}, {"spacing": 2, "width": 3}])
def test_a_complete_plan_is_kept(choices):
    cases = [scan(seed) for seed in range(4)]
    plan = job_for(cases, **choices).plan
    assert job_for(cases, **as_table(plan)).plan == plan


def test_a_small_structure_that_the_net_has_given_up_keeps_a_gradient():
    labels = np.zeros((1, 300, 300), int)
    labels[0, :20, :20] = 1
    logits = lm.Variable(np.zeros((1, 2, 300, 300)) - np.array([[[0]], [[6]]]), requires_grad=True)
    slope = lm.grad(training.objective_of(training.LOSS)(logits, labels), logits)
    assert slope[0, 1, :20, :20].sum() < -0.5


def test_a_rare_label_is_trained_on():
    for holder in range(4):
        cases = [scan(seed) for seed in range(4)]
        cases[holder][1][:2, :2, :2] = 7
        job = job_for(cases)
        assert job.plan.labels == [0, LARGE, 7, SMALL]
        assert 7 in job.parts["training"].label_counts()


def test_the_background_is_the_commonest_value_if_none_is_zero():
    image, labels, affine = scan(0)
    assert job_for([(image, np.where(labels, labels, 9), affine)]).plan.labels == [9, LARGE, SMALL]


@pytest.mark.parametrize(
    ("change", "choices", "words"),
    [
        (lambda y: 0 * y, {}, "nothing to learn"),
        (lambda y: y / 7, {}, "fractions"),
        (lambda y: np.arange(y.size).reshape(y.shape) % 500, {}, "number objects"),
        (lambda y: y, {"labels": [0, LARGE]}, "has the label 200"),
        (lambda y: y, {"patch": [8, 8]}, "each of 3 axes"),
        (lambda y: y, {"pach": 8}, "did you mean 'patch'"),
        (lambda y: y, {"scaling": "mri"}, "scaling"),
    ],
)
def test_mistakes(change, choices, words):
    image, labels, affine = scan(0)
    with pytest.raises(lm.LamellaError, match=words):
        job_for([(image, change(labels), affine)], **choices)
