"""Angles and masses of objects that are given by (pt, eta, phi, mass), number by number."""

import math

import numpy as np

from lamella.core.dtypes import Buffer


def wrapped(angle: Buffer) -> Buffer:
    """From -pi to pi. An angle within that range keeps its bits."""
    rest = np.fmod(angle, 2 * math.pi)
    return np.where(np.abs(rest) > math.pi, rest - np.copysign(2 * math.pi, rest), rest)


def delta_r(eta1: Buffer, phi1: Buffer, eta2: Buffer, phi2: Buffer) -> Buffer:
    distance: Buffer = np.sqrt((eta1 - eta2) ** 2 + wrapped(phi1 - phi2) ** 2)
    return distance


def mass(px: Buffer, py: Buffer, pz: Buffer, energy: Buffer) -> Buffer:
    """Rounding must not make that of a massless object missing."""
    result: Buffer = np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))
    return result


def invariant_mass(*coordinates: Buffer) -> Buffer:
    """Of the sum of several objects, each with its four coordinates in turn."""
    total: list[Buffer] = [np.zeros(())] * 4
    for at in range(0, len(coordinates), 4):
        pt, eta, phi, own_mass = coordinates[at : at + 4]
        energy = np.hypot(pt * np.cosh(eta), own_mass)
        vector = (pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy)
        total = [a + b for a, b in zip(total, vector, strict=True)]
    return mass(*total)
