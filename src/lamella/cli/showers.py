"""A toy simulation of particle showers in a calorimeter, for the demo. It is not physics-grade.

Each shower is a cloud of energy spots, gamma-distributed in depth and spreading sideways. The
classes differ in where the shower starts, in whether a track leads to it, and in its lumps.
"""

import math

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.dataset import Dataset

CLASSES = ("electron", "photon", "neutral pion", "charged pion")
#: Layers in depth, then cells across.
GRID = (16, 12, 12)

_ELECTRON, _PHOTON, _NEUTRAL_PION, _CHARGED_PION = range(len(CLASSES))
_SPOTS = 360
_LUMPS = 6
# Energies are in units of the electronic noise of one cell.
_TRACK_ENERGY = 4.0
_READOUT_THRESHOLD = 2.0
_EVENTS_AT_ONCE = 1000


def simulate(count: int, seed: int) -> Dataset:
    """`count` events of shape (1, *GRID), as log(1 + energy), with the classes in equal shares."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation(count) % len(CLASSES)
    cells = np.empty((count, 1, *GRID), np.float32)
    for start in range(0, count, _EVENTS_AT_ONCE):
        rows = slice(start, start + _EVENTS_AT_ONCE)
        energy = _deposits(generator, labels[rows])
        energy += generator.standard_normal(energy.shape, np.float32)
        cells[rows, 0] = np.log1p(np.where(energy > _READOUT_THRESHOLD, energy, 0))
    return Dataset(cells, labels, classes=CLASSES)


def _deposits(generator: np.random.Generator, labels: Buffer) -> Buffer:
    """The energy in each cell. Arrays are (event, spot), with a leading 2 for the sideways axes."""
    count, kind = len(labels), labels[:, None]
    energy = np.exp(generator.uniform(math.log(300), math.log(2000), (count, 1)))
    entry = GRID[1] / 2 + generator.uniform(-1.5, 1.5, (2, count, 1))
    slope = generator.normal(0, 0.08, (2, count, 1))

    start, lump_depth, lump_offset = _lumps(generator, kind)
    depth = lump_depth + generator.gamma(0.45 * np.log(energy), 1.1, (count, _SPOTS))
    width = (0.35 + 0.07 * (depth - lump_depth)) * np.where(kind == _CHARGED_PION, 1.15, 1)
    scatter = width * generator.standard_t(4, (2, count, _SPOTS))
    spot_energy = energy / _SPOTS * generator.exponential(1, (count, _SPOTS))
    shower = _histogram(depth, entry + slope * depth + lump_offset + scatter, spot_energy)

    # A charged particle ionises every layer that it crosses before it showers.
    layers = np.broadcast_to(np.arange(GRID[0]) + 0.5, (count, GRID[0]))
    crossed = np.isin(kind, (_ELECTRON, _CHARGED_PION)) & (layers < start + 1)
    track_energy = crossed * _TRACK_ENERGY * generator.lognormal(0, 0.3, layers.shape)
    total: Buffer = shower + _histogram(layers, entry + slope * layers, track_energy)
    return total


def _lumps(generator: np.random.Generator, kind: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """Where each shower starts, and the depth and sideways offset of each spot's sub-shower."""
    count = len(kind)
    free_path = np.choose(kind, (0.5, 1.2, 1.2, 2.5))
    start = np.where(kind == _ELECTRON, 0.5, 1) + free_path * generator.exponential(1, (count, 1))
    start = np.minimum(start, GRID[0] / 2)

    # A hadron scatters its energy over several sub-showers.
    hadronic = kind == _CHARGED_PION
    depth = start + hadronic * generator.exponential(1.0, (count, _LUMPS))
    offset = hadronic * generator.normal(0, 0.6, (2, count, _LUMPS))

    # A neutral pion is two photons, often too close to tell apart.
    angle = generator.uniform(0, 2 * math.pi, (count, 1))
    distance = (kind == _NEUTRAL_PION) * generator.uniform(0.7, 2.6, (count, 1))
    second_photon = np.arange(_LUMPS) < generator.integers(2, _LUMPS - 1, (count, 1))
    offset += np.stack([np.cos(angle), np.sin(angle)]) * distance * (second_photon - 0.5)

    lump = np.arange(_SPOTS) % _LUMPS
    return start, depth[:, lump], offset[:, :, lump]


def _histogram(depth: Buffer, sideways: Buffer, energy: Buffer) -> Buffer:
    shape = (len(depth), *GRID)
    cell = np.floor([depth, *sideways]).astype(np.int64)
    inside = ((cell >= 0) & (cell < np.reshape(GRID, (3, 1, 1)))).all(axis=0)
    index = np.ravel_multi_index((np.nonzero(inside)[0], *cell[:, inside]), shape)
    return np.bincount(index, energy[inside], math.prod(shape)).reshape(shape).astype(np.float32)
