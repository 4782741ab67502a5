"""Random turns, scaling, elastic changes and changes of intensity."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, Shape
from lamella.data.warping import Warp

#: Slices that are more than so many of their pixels apart are not mixed with each other.
_MOST_ANISOTROPY = 3
#: Along each axis. They are a third of the sample apart.
_KNOTS = 6
# What an `intensity` of 1 allows. Noise and shifts are in units of the sample's deviation.
_NOISE, _SHIFT, _GAIN, _CONTRAST, _GAMMA, _BLUR = 0.3, 0.2, 1.25, 1.25, 1.5, 0.25


@dataclass(frozen=True)
class Distortion:
    """How far each kind of change may go, and its chance. See `Dataset.augmented`."""

    rotate: float
    scale: float
    elastic: float
    intensity: float
    chance: float
    #: The size of a cell along each axis.
    spacing: tuple[float, ...] = ()

    @classmethod
    def checked(
        cls, rotate: Any, scale: Any, elastic: Any, intensity: Any, chance: Any
    ) -> "Distortion | None":
        """None if it would change nothing."""
        limits = (
            checks.number("rotate, in degrees,", rotate, 0, 180),
            checks.number("scale, the share by which sizes may change,", scale, 0, 1),
            checks.number("elastic, a share of the size,", elastic, 0, 0.25),
            checks.number("intensity", intensity, 0, 2),
        )
        chance = checks.number("chance", chance, 0, 1)
        return cls(*limits, chance) if any(limits) else None

    @property
    def moves(self) -> bool:
        return bool(self.chance and (self.rotate or self.scale or self.elastic))

    def warp(self, start: Shape, size: Shape, random: np.random.Generator) -> Warp | None:
        """A change of that box about its centre, or None if none is drawn."""
        limits = self.rotate, self.scale, self.elastic
        turns, scales, bends = (random.random(3) < self.chance) & np.greater(limits, 0)
        if not (turns or scales or bends) or not (axes := self._fine_axes(size)):
            return None
        spacing, matrix = np.array(self.spacing), np.eye(len(size))
        for plane in itertools.combinations(axes, 2) if turns else ():
            angle, turn = np.radians(random.uniform(-self.rotate, self.rotate)), np.eye(len(size))
            cos, sin = np.cos(angle), np.sin(angle)
            turn[np.ix_(plane, plane)] = [[cos, -sin], [sin, cos]]
            matrix = turn @ matrix
        if scales:
            matrix[axes] *= _factor(1 + self.scale, random)
        matrix *= spacing / spacing[:, None]  # The turn is one in space, and not one of indices.
        displacement = None
        if bends:
            displacement = np.zeros((len(size), *[_KNOTS] * len(size)))
            most = self.elastic * (spacing * size)[axes].min()
            for axis in axes:
                displacement[axis] = random.uniform(-most, most, displacement.shape[1:])
                displacement[axis] /= spacing[axis]
        middle = np.subtract(size, 1) / 2
        return Warp(size, matrix, start + middle - matrix @ middle, displacement)

    def shade(self, image: Buffer, random: np.random.Generator) -> None:
        """Changes each channel of float32 (channels, ...) in place, relative to its own values."""
        if not self.intensity:
            return
        strength = self.intensity
        blurs, bends, stretches, brightens, is_noisy = random.random(5) < self.chance
        for values in image if blurs or bends or stretches or brightens or is_noisy else ():
            mean, deviation = _moments(values)
            if not 0 < deviation < np.inf:  # One NaN must not spread over the whole channel.
                continue
            if blurs:
                _blur(values, self._fine_axes(values.shape), random.random() * _BLUR * strength)
            if bends:
                _bend(values, _factor(_GAMMA**strength, random))
            contrast = _factor(_CONTRAST**strength, random) if stretches else 1.0
            gain = _factor(_GAIN**strength, random) if brightens else 1.0
            shift = random.uniform(-1, 1) * _SHIFT * strength * deviation if brightens else 0.0
            if stretches or brightens:
                values *= gain * contrast
                values += gain * (1 - contrast) * mean + shift
            if is_noisy:
                noise = random.standard_normal(values.shape, np.float32)
                noise *= random.random() * _NOISE * strength * deviation
                values += noise

    def _fine_axes(self, size: Shape) -> list[int]:
        steps = {axis: step for axis, step in enumerate(self.spacing) if size[axis] > 1}
        # Of two axes neither is a stack of slices, however they differ.
        coarsest = sorted(steps.values())[:2][-1:] or [0]
        return [axis for axis, step in steps.items() if step <= _MOST_ANISOTROPY * coarsest[0]]


def _factor(most: float, random: np.random.Generator) -> float:
    """From 1 / most to most, and as often below 1 as above."""
    return float(most ** random.uniform(-1, 1))


def _moments(values: Buffer) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        return float(values.mean()), float(values.std())


def _blur(values: Buffer, axes: list[int], share: float) -> None:
    """Each cell gives that share of itself to each neighbour."""
    for axis in axes:
        lines = np.moveaxis(values, axis, 0)
        flow = lines[1:] - lines[:-1]
        flow *= share
        lines[:-1] += flow
        lines[1:] -= flow


def _bend(values: Buffer, gamma: float) -> None:
    """The least and the largest value stay."""
    low, span = float(values.min()), float(np.ptp(values)) or 1.0
    values -= low
    values /= span
    with np.errstate(divide="ignore"):  # NumPy's logarithm is far quicker than its power.
        np.log(values, out=values)
    values *= gamma
    np.exp(values, out=values)
    values *= span
    values += low
