"""Small scans of a ball and a smaller, brighter one, written by nibabel."""

from pathlib import Path

import nibabel
import numpy as np

LARGE, SMALL = 3, 200


def ball(points, centre, radius):
    return np.linalg.norm(points - centre, axis=-1) < radius


def scan(seed, spacing=None, gain=1, extent=22):
    """The image, its label map and the affine."""
    rng = np.random.default_rng(seed)
    spacing = rng.uniform(0.9, 1.3, 3) if spacing is None else np.array(spacing)
    shape = np.round((extent + rng.uniform(0, 5, 3)) / spacing).astype(int)
    points = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * spacing
    labels = np.zeros(shape, np.uint8)
    labels[ball(points, rng.uniform(7, 9, 3), 6)] = LARGE
    labels[ball(points, rng.uniform(16, 18, 3), 3.5)] = SMALL
    image = 100 + 100 * (labels == LARGE) + 200 * (labels == SMALL) + rng.normal(0, 10, shape)
    return (gain * image).astype(np.float32), labels, np.diag([*spacing, 1])


def write(images, labels, seeds, **options):
    for seed in seeds:
        *arrays, affine = scan(seed, **options)
        for folder, values in zip((images, labels), arrays, strict=True):
            Path(folder).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, affine), Path(folder, f"s{seed}.nii.gz"))
