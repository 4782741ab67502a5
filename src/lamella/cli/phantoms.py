"""Toy scans to try segmentation on: an organ and a few small lesions in a noisy body.

Each has its own size, spacing, orientation and brightness, as scans from several machines have.
"""

from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer

#: The label values, which have a gap on purpose.
ORGAN, LESION = 1, 4

_BODY, _IN_ORGAN, _IN_LESION, _NOISE = 1.0, 1.5, 2.1, 0.2


class Phantom(NamedTuple):
    """The axes are those of NIfTI, and lengths are in mm."""

    image: Buffer
    labels: Buffer
    affine: Buffer


def simulate(generator: np.random.Generator) -> Phantom:
    spacing = np.array([*[generator.uniform(0.8, 1.2)] * 2, generator.uniform(1.0, 1.8)])
    extent = generator.uniform(64, 88, 3)
    shape = np.round(extent / spacing).astype(int)
    axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)

    labels = np.zeros(shape, np.uint8)
    labels[_lump(generator, points, generator.uniform(-6, 6, 3), 14, 22)] = ORGAN
    for _ in range(generator.integers(1, 4)):
        labels[_lump(generator, points, generator.uniform(-14, 14, 3), 3.5, 6)] = LESION
    body = np.linalg.norm(points[..., :2] / (0.49 * extent[:2]), axis=-1) < 1
    image = np.select([labels == LESION, labels == ORGAN, body], [_IN_LESION, _IN_ORGAN, _BODY])
    image *= 1 + points @ generator.normal(0, 0.002, 3)  # As the field of a coil varies.
    image = (image + generator.normal(0, _NOISE, shape)) * generator.uniform(200, 600)

    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = points[0, 0, 0] + generator.uniform(-100, 100, 3)
    return _turned(generator, Phantom(image.round().astype(np.int16), labels, affine))


def _lump(
    generator: np.random.Generator, points: Buffer, centre: Buffer, least: float, most: float
) -> Buffer:
    """An ellipsoid with dents, whose radii lie between these two."""
    turn = np.linalg.qr(generator.normal(size=(3, 3)))[0]
    scaled = (points - centre) @ turn / generator.uniform(least, most, 3)
    dents = np.sin(scaled @ generator.normal(0, 2, (3, 3)) + generator.uniform(0, 6, 3)).mean(-1)
    return np.asarray(np.linalg.norm(scaled, axis=-1) < 1 + 0.2 * dents)


def _turned(generator: np.random.Generator, phantom: Phantom) -> Phantom:
    """The same body, stored with its axes in another order and direction."""
    image, labels, affine = phantom
    for axis in np.flatnonzero(generator.random(3) < 0.5).tolist():
        image, labels = np.flip(image, axis), np.flip(labels, axis)
        affine[:, 3] += affine[:, axis] * (image.shape[axis] - 1)
        affine[:, axis] *= -1
    order = generator.permutation(3) if generator.random() < 0.3 else np.arange(3)
    return Phantom(image.transpose(order), labels.transpose(order), affine[:, [*order, 3]])
