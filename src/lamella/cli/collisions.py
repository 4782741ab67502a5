"""A toy simulation of collider events in NanoAOD's layout. It is not physics-grade.

The signal has a particle of 125 GeV that decays to two b jets. The tracks of a b jet miss the
collision point more often than others. A few weights are negative, as a generator's can be.
"""

import math

import numpy as np

from lamella.core.dtypes import Buffer

#: The number of objects in each event, and their quantities end to end.
Collection = tuple[Buffer, dict[str, Buffer]]

_SLOTS, _LEAST_PT = 12, 20
_LIGHT, _BOTTOM = 0, 5


def simulate(
    generator: np.random.Generator, entries: Buffer, signal: bool
) -> tuple[dict[str, Buffer], dict[str, Collection]]:
    """The branches with one value for each event, and the collections. `entries` number them."""
    count = len(entries)
    # With gaps, as a trigger leaves them.
    event = (7 * entries + generator.integers(7, size=count)).astype("u8")
    sign = np.where(generator.random(count) < 0.1, -1, 1)
    weight = sign * (0.002 if signal else 0.3) * generator.lognormal(0, 0.3, count)
    scalars = {
        "run": np.ones(count, "u4"),
        "event": event,
        "genWeight": weight.astype("f4"),
        "HLT_IsoMu24": generator.random(count) < 0.9,
        "MET_pt": generator.gamma(2, 28 if signal else 25, count).astype("f4"),
    }
    jets = _jets(generator, count, signal)
    return scalars, {"Jet": jets, "Track": _tracks(generator, jets)}


def _jets(generator: np.random.Generator, count: int, signal: bool) -> Collection:
    """By falling pt. The last two slots are those of the decay."""
    shape = (count, _SLOTS)
    pt, eta = _LEAST_PT + generator.exponential(45, shape), generator.normal(0, 1.6, shape)
    phi, is_b = generator.uniform(-math.pi, math.pi, shape), generator.random(shape) < 0.2
    real = np.arange(_SLOTS) < generator.poisson(2.0 if signal else 3.2, (count, 1))
    for slot, (x, y, z) in enumerate(_decay(generator, count) if signal else (), start=-2):
        place, transverse = np.s_[:, slot], np.hypot(x, y)
        pt[place], eta[place], phi[place] = transverse, np.arcsinh(z / transverse), np.arctan2(y, x)
        is_b[place], real[place] = True, transverse > _LEAST_PT
    tag = np.where(is_b, generator.beta(2, 0.8, shape), generator.beta(0.7, 2.5, shape))
    numbers = {"pt": pt, "eta": eta, "phi": phi, "mass": pt * generator.uniform(0.08, 0.2, shape)}
    quantities = {name: x.astype("f4") for name, x in (numbers | {"btag": tag}).items()}
    quantities["hadronFlavour"] = np.where(is_b, _BOTTOM, _LIGHT).astype("i4")
    order, counts = np.argsort(-pt * real, axis=1), real.sum(axis=1)
    kept = np.arange(_SLOTS) < counts[:, None]
    return counts, {name: np.take_along_axis(x, order, 1)[kept] for name, x in quantities.items()}


def _decay(generator: np.random.Generator, count: int) -> list[Buffer]:
    """The momenta of two massless daughters, each (3, count)."""
    mass, rapidity = generator.normal(125, 12, count), generator.normal(0, 1, count)
    pt, cos = generator.exponential(70, count), generator.uniform(-1, 1, count)
    phi, around = generator.uniform(-math.pi, math.pi, (2, count))
    transverse, sin = np.hypot(mass, pt), np.sqrt(1 - cos**2)
    parent = np.stack([pt * np.cos(phi), pt * np.sin(phi), transverse * np.sinh(rapidity)])
    energy = transverse * np.cosh(rapidity)
    at_rest = mass / 2 * np.stack([sin * np.cos(around), sin * np.sin(around), cos])
    return [
        own + parent * ((parent * own).sum(axis=0) / (energy + mass) + mass / 2) / mass
        for own in (at_rest, -at_rest)
    ]


def _tracks(generator: np.random.Generator, jets: Collection) -> Collection:
    """`dxy` is the distance from the collision point in mm, and `jetIdx` counts within an event."""
    counts, jet = jets
    owner = np.repeat(np.arange(counts.sum()), generator.poisson(np.log(jet["pt"]) * 1.5))
    event, size = np.repeat(np.arange(len(counts)), counts)[owner], len(owner)
    pt = 1 + jet["pt"][owner] * generator.beta(1, 8, size)
    displaced = generator.random(size) < np.where(jet["hadronFlavour"][owner] == _BOTTOM, 0.5, 0.03)
    flight = displaced * generator.exponential(0.25, size)
    phi = jet["phi"][owner] + generator.normal(0, 0.1, size)
    numbers = {
        "pt": pt,
        "eta": jet["eta"][owner] + generator.normal(0, 0.1, size),
        "phi": (phi + math.pi) % (2 * math.pi) - math.pi,
        "dxy": flight + generator.normal(0, np.hypot(0.02, 0.15 / pt)),  # Soft ones scatter more.
    }
    quantities = {name: values.astype("f4") for name, values in numbers.items()}
    quantities["jetIdx"] = (owner - (np.cumsum(counts) - counts)[event]).astype("i4")
    return np.bincount(event, minlength=len(counts)), quantities
