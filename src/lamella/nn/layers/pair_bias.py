"""A bias for attention, learnt from pairs of four-vectors (after Qu, Li and Qian, 2022)."""

import math

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ShapeError
from lamella.nn.layer import Layer
from lamella.nn.layers.activations import GELU
from lamella.nn.layers.base import SingleInput
from lamella.nn.layers.batch_norm import BatchNorm
from lamella.nn.layers.dense import Dense
from lamella.nn.layers.sets import built_on_rows, checked_widths, features_of, through
from lamella.nn.masking import with_mask
from lamella.nn.masks import Mask
from lamella.nn.pairs import pairs_for
from lamella.nn.symbol import SampleShape, Symbol

_PAIR_FEATURES = 4
#: The least that a logarithm is taken of. An object paired with itself has distances of zero.
FLOOR = 1e-8
#: No detector sees beyond this eta, and a placeholder such as -999 would overflow.
WIDEST_ETA = 10.0


class PairBias(SingleInput):
    """From four-vectors, the bias (heads, length, length) of `Attention` or `TransformerBlock`.

    The input is (4, length): pt, eta, phi and mass as measured, not standardised. With (3, length)
    the objects are massless. Each pair has four features, the logarithms of its distance ΔR in eta
    and phi, of kT = min(pt) * ΔR, of z = min(pt) / sum(pt), and of its squared mass. They go
    through a dense layer, a batch norm and a GELU for each of `hidden`, and a last dense layer.
    """

    fixed_settings = ("heads", "hidden")

    def __init__(self, heads: int, *, hidden: Ints = (32, 32), name: str | None = None) -> None:
        super().__init__(name=name)
        self.heads = checks.integer("heads", heads, 1)
        self.hidden = checked_widths("hidden", hidden, 0)

    def build(self, shape: SampleShape) -> None:
        self.output_shape(shape)
        layers = list[Layer]()
        for width in self.hidden:
            layers += [Dense(width, bias=False), BatchNorm(), GELU()]
        # A bias would add the same to all scores of a query, which changes nothing.
        self.mlp = built_on_rows(_PAIR_FEATURES, *layers, Dense(self.heads, bias=False))

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if features_of(self, shape) not in (3, 4):
            raise ShapeError(
                "it wants pt, eta, phi and perhaps mass, in samples of shape (3, length) or "
                f"(4, length), got {shape}"
            )
        return self.heads, shape[1], shape[1]

    def output_kind(self, *parents: Symbol) -> str | None:
        return None

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active().replace(of_pairs=True)

    def forward(self, vectors: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(vectors.shape[1:])
        cost = sum(layer.weight.size for layer in self.mlp[::3])
        pairs = pairs_for(vectors, mask, cost, for_matrices=True)
        vectors = with_mask(mask.apply_unless_zero(vectors) if mask else vectors, None)
        first, second = zip(*map(pairs.ends, kinematics(vectors)), strict=True)
        features = pairs.stacked(pair_features(first, second))
        return pairs.matrices(through(self.mlp, features, pairs.mask))


def kinematics(vectors: Variable) -> list[Variable]:
    """Each object's pt, eta and phi. With a mass, also its square, the momentum and the energy."""
    pt = ops.maximum(ops.abs(vectors[:, 0]), FLOOR)
    eta = ops.clip(vectors[:, 1], -WIDEST_ETA, WIDEST_ETA)
    if vectors.shape[1] == 3:
        return [pt, eta, vectors[:, 2]]
    square, momentum = vectors[:, 3] ** 2, pt * ops.cosh(eta)
    return [pt, eta, vectors[:, 2], square, momentum, ops.sqrt(momentum**2 + square)]


def pair_features(first: tuple[Variable, ...], second: tuple[Variable, ...]) -> list[Variable]:
    (pt1, eta1, phi1, *massive1), (pt2, eta2, phi2, *massive2) = first, second
    eta, phi = ops.abs(eta1 - eta2), ops.abs(phi1 - phi2)
    phi = phi - 2 * math.pi * ops.floor(phi / (2 * math.pi) + 0.5)
    distance2, softer = eta**2 + phi**2, ops.minimum(pt1, pt2)
    # These sums have no negative terms. E1 * E2 - p1 · p2 would cancel for close objects.
    mass2 = 4 * (pt1 * pt2) * (ops.sinh(eta / 2) ** 2 + ops.sin(phi / 2) ** 2)
    if massive1:
        (square1, p1, e1), (square2, p2, e2) = massive1, massive2
        excess = (square1 * p2**2 + square2 * p1**2 + square1 * square2) / (e1 * e2 + p1 * p2)
        mass2 = mass2 + (square1 + square2) + 2 * excess
    terms = (distance2, softer**2 * distance2, softer / (pt1 + pt2), mass2)
    distance, kt, z, mass = (ops.log(ops.maximum(term, FLOOR)) for term in terms)
    return [distance / 2, kt / 2, z, mass]
