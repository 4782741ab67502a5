"""Simulated collider events with collections of objects, in NanoAOD's layout.

Each simulation is a function of (generator, number of events, whether they are signal), and gives
the branches. They are toys, which differ in where the signal shows and in what things are called.
"""

import awkward as ak
import numpy as np


def collection(real, order, **columns):
    """The `real` slots of arrays of (events, slots), by rising `order`."""
    slots = np.argsort(np.where(real, order, np.inf), 1)
    kept = np.take_along_axis(real, slots, 1)
    flat = {name: np.take_along_axis(v, slots, 1)[kept].astype("f4") for name, v in columns.items()}
    return ak.unflatten(ak.zip(flat), real.sum(1))


def decay(rng, mass, rapidity, pt):
    """(pt, eta, phi) of both massless daughters of an isotropic decay."""
    n = len(mass)
    phi, around = rng.uniform(-np.pi, np.pi, n), rng.uniform(0, 2 * np.pi, n)
    cos = rng.uniform(-1, 1, n)
    transverse, sin = np.hypot(mass, pt), np.sqrt(1 - cos**2)
    parent = np.stack([pt * np.cos(phi), pt * np.sin(phi), transverse * np.sinh(rapidity)])
    energy = transverse * np.cosh(rapidity)
    at_rest = mass / 2 * np.stack([sin * np.cos(around), sin * np.sin(around), cos])
    for q in (at_rest, -at_rest):
        x, y, z = q + parent * ((parent * q).sum(0) / (energy + mass) + mass / 2) / mass
        yield np.hypot(x, y), np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x)


def resonance(rng, n, signal):
    """The signal has two more jets, mostly b-tagged, from a particle of 125 GeV.

    It has under 1% of the summed weight, and weights can be negative.
    """

    def btag(share, size):
        return np.where(rng.random(size) < share, rng.beta(3, 0.7, size), rng.beta(0.5, 3, size))

    shape = (n, 16)
    pt, eta = 20 + rng.exponential(45, shape), rng.normal(0, 1.6, shape)
    phi, tag = rng.uniform(-np.pi, np.pi, shape), btag(0.25, shape)
    real = np.arange(shape[1]) < rng.poisson(2.0 if signal else 3.2, (n, 1))
    if signal:
        pair = decay(rng, rng.normal(125, 12, n), rng.normal(0, 1, n), rng.exponential(70, n))
        for slot, daughter in zip((-1, -2), pair, strict=True):
            pt[:, slot], eta[:, slot], phi[:, slot] = daughter
            tag[:, slot], real[:, slot] = btag(0.7, n), pt[:, slot] > 20
    muons, mass = rng.poisson(0.8, n), pt * rng.uniform(0.08, 0.2, shape)
    muon = {"pt": 10 + rng.exponential(35, muons.sum()), "eta": rng.normal(0, 1.2, muons.sum())}
    sign = np.where(rng.random(n) < (0.1 if signal else 0.22), -1, 1)
    return {
        "genWeight": (sign * (0.002 if signal else 0.3) * rng.lognormal(0, 0.3, n)).astype("f4"),
        "MET_pt": rng.gamma(2, 28 if signal else 25, n).astype("f4"),
        "HLT_IsoMu24": rng.random(n) < 0.9,
        "Jet": collection(real, -pt, pt=pt, eta=eta, phi=phi, mass=mass, btag=tag),
        "Muon": ak.unflatten(ak.zip({k: v.astype("f4") for k, v in muon.items()}), muons),
    }


def leptons(rng, n, signal):
    """In the signal, one lepton and the missing momentum come from a particle of 150 GeV.

    In the background, they come from one of any mass. Negative weights grow with the jets' number.
    """
    mass = rng.normal(150, 8, n) if signal else 50 + rng.gamma(3, 38, n)
    charged, neutrino = decay(rng, mass, rng.normal(0, 1, n), rng.exponential(60, n))
    is_muon, branches = rng.random(n) < 0.5, {}
    for name, own in (("Muon", is_muon), ("Electron", ~is_muon)):
        pt, eta = 10 + rng.exponential(40, (n, 4)), rng.normal(0, 1.3, (n, 4))
        phi, iso = rng.uniform(-np.pi, np.pi, (n, 4)), rng.exponential(0.3, (n, 4))
        real = rng.random((n, 4)) < 0.15
        real[:, 0], pt[:, 0], eta[:, 0], phi[:, 0] = own, *charged
        iso[:, 0] = rng.exponential(0.08 if signal else 0.12, n)
        iso[rng.random((n, 4)) < 0.1] = -999
        branches[name] = collection(real, -pt, pt=pt, eta=eta, phi=phi, iso=iso)
    jets, pt = rng.poisson(2.3 if signal else 2, n), 25 + rng.exponential(40, (n, 10))
    eta, phi = rng.normal(0, 2, pt.shape), rng.uniform(-np.pi, np.pi, pt.shape)
    x, y = (neutrino[0] * part(neutrino[2]) + rng.normal(0, 6, n) for part in (np.cos, np.sin))
    sign = np.where(rng.random(n) < 0.03 + 0.04 * jets, -1, 1)
    return branches | {
        "Jet": collection(np.arange(10) < jets[:, None], -pt, pt=pt, eta=eta, phi=phi),
        "MET_pt": np.hypot(x, y).astype("f4"),
        "MET_phi": np.arctan2(y, x).astype("f4"),
        "genWeight": (sign * (0.01 if signal else 1) * rng.lognormal(0, 0.2, n)).astype("f4"),
    }


def constituents(rng, n, signal):
    """Each entry is a jet of about 25 particles, with (px, py, pz, energy).

    The signal has two prongs from 80 GeV, and the background from a soft splitting of any mass.
    """
    shape, jet = (n, 48), rng.uniform(400, 600, (n, 1))
    share = rng.uniform(0.1, 0.5, (n, 1)) if signal else 0.5 * 0.1 ** rng.random((n, 1))
    mass = rng.normal(80, 6, (n, 1)) if signal else rng.gamma(6, 12, (n, 1))
    apart, around = mass / jet / np.sqrt(share * (1 - share)), rng.uniform(0, 2 * np.pi, (n, 1))
    real = np.arange(shape[1]) < 4 + rng.poisson(20 if signal else 22, (n, 1))
    second, soft = np.arange(shape[1]) % 2 == 1, rng.random(shape) < 0.2
    part = rng.gamma(0.6, 1, shape) * real + 1e-3
    sums = [(part * (second == side)).sum(1, keepdims=True) for side in (True, False)]
    pt = jet * part * np.where(second, share / sums[0], (1 - share) / sums[1])
    pt, width = np.where(soft & (pt < 10), 1 + pt / 4, pt), np.where(soft & (pt < 10), 0.3, 0.03)
    offset = apart * np.where(second, 1 - share, -share)
    eta = rng.normal(0, 1, (n, 1)) + offset * np.cos(around) + rng.normal(0, width)
    phi = rng.uniform(-np.pi, np.pi, (n, 1)) + offset * np.sin(around) + rng.normal(0, width)
    charge = rng.choice([-1, 0, 1], shape)
    d0 = rng.normal(0, np.where(rng.random(shape) < (0.06 if signal else 0.03), 0.3, 0.03))
    momentum = {"px": np.cos(phi), "py": np.sin(phi), "pz": np.sinh(eta), "energy": np.cosh(eta)}
    columns = {name: pt * factor for name, factor in momentum.items()}
    return {"part": collection(real, -pt, **columns, charge=charge, d0=np.where(charge, d0, -999))}


def hits(rng, n, signal):
    """Nothing here has a usual name. Among noise, the signal has three hits close together."""
    shape = (n, 24)
    u, v, size = rng.uniform(-5, 5, shape), rng.uniform(-5, 5, shape), rng.lognormal(0, 1, shape)
    size[:, :3] = rng.lognormal(0.8, 0.7, (n, 3))
    if signal:
        for values in (u, v):
            values[:, :3] = np.clip(values[:, :1] + rng.normal(0, 0.9, (n, 3)), -5, 5)
    real = np.arange(shape[1]) < 3 + rng.poisson(6, (n, 1))
    return {"hit": collection(real, rng.random(shape), u=u, v=v, size=size)}
