"""Four-vectors from an object's features, and features from four-vectors."""

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.layers.base import SameLength, SingleInput
from lamella.nn.layers.pair_bias import FLOOR, WIDEST_ETA
from lamella.nn.layers.sets import features_of
from lamella.nn.masking import with_mask
from lamella.nn.masks import Mask
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol
from lamella.ops.arrays import as_float

_COMPONENTS = ("pt", "eta", "phi", "px", "py", "pz", "mass", "energy")
#: A squared mass below this share of the squared energy is float32's rounding, and counts as 0.
_ROUNDING = 4e-6


class FourVectors(SingleInput):
    """pt, eta, phi and mass, (4, length), from these positions among the features of a set.

    Give `phi`, with `pt` and `eta` if they are known, or else `px`, `py` and perhaps `pz`. Either
    may come with `mass` or `energy`. An unknown eta or mass is 0. An unknown pt follows from the
    energy, or is 1. With no position at all the result is zero, which stands for "no momentum".

    A row of numbers, (features,), gives a set of one.
    """

    stepwise = True
    fixed_settings = _COMPONENTS

    def __init__(
        self,
        *,
        pt: int | None = None,
        eta: int | None = None,
        phi: int | None = None,
        px: int | None = None,
        py: int | None = None,
        pz: int | None = None,
        mass: int | None = None,
        energy: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.pt, self.eta, self.phi, self.px, self.py, self.pz = pt, eta, phi, px, py, pz
        self.mass, self.energy = mass, energy
        given = self._positions().keys()
        momentum = given - {"mass", "energy"}
        polar = {"phi"} <= momentum <= {"pt", "eta", "phi"}
        cartesian = {"px", "py"} <= momentum <= {"px", "py", "pz"}
        if given and (not (polar or cartesian) or len(given - momentum) > 1):
            raise ArgumentError(
                "a four-vector is phi with pt and eta, or px and py with pz, and then the mass or "
                f"the energy; only phi, or px and py, must be given; got {', '.join(given)}"
            )

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) not in (1, 2) or not shape[0]:
            raise ShapeError(f"it wants a set or a row of numbers, got samples of shape {shape}")
        for component, position in self._positions().items():
            if position >= shape[0]:
                raise ShapeError(f"{component} is feature {position}, but there are {shape[0]}")
        return 4, shape[1] if len(shape) > 1 else 1

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(x.shape[1:])
        x = as_float(x) if x.ndim == 3 else as_float(x)[:, :, None]
        x = with_mask(mask.apply(x) if mask else x, None)
        given = {component: x[:, position] for component, position in self._positions().items()}
        zero = ops.broadcast_to(Variable(0, dtype=x.dtype), x.shape[::2])
        if not given:
            return ops.stack([zero] * 4, 1)
        if "px" in given:
            pt = _root(given["px"] ** 2 + given["py"] ** 2)
            along = given.get("pz", zero) / ops.maximum(pt, FLOOR)
            eta = ops.sign(along) * ops.log(ops.abs(along) + ops.sqrt(along**2 + 1))
            phi = ops.atan2(given["py"], ops.where(pt > 0, given["px"], 1))
            given |= {"pt": pt, "eta": eta, "phi": phi}
        eta, mass = ops.clip(given.get("eta", zero), -WIDEST_ETA, WIDEST_ETA), given.get("mass")
        if "energy" in given and "pt" in given:
            square = given["energy"] ** 2
            mass = _root(square * (1 - _ROUNDING) - (given["pt"] * ops.cosh(eta)) ** 2)
        elif "energy" in given:
            given["pt"] = given["energy"] / ops.cosh(eta)
        parts = [given.get("pt", zero + 1), eta, given["phi"], zero if mass is None else mass]
        return ops.stack(parts, 1)

    def _positions(self) -> dict[str, int]:
        given = {component: getattr(self, component) for component in _COMPONENTS}
        return {key: checks.integer(key, n, 0) for key, n in given.items() if n is not None}


class Kinematics(SameLength):
    """Features that a net can learn from, for the four-vectors of a set, (4, length).

    The first four are whether pt is above 0, log(pt), eta and log(1 + mass / pt). `azimuth` adds
    the cosine and the sine of phi; without it, turning the set about the beam changes nothing.
    The last two place an object within its set: the logarithm of its share of the summed pt, and
    its distance from the pt-weighted centre. `offsets` adds that distance along eta and along phi.
    """

    def __init__(
        self, *, azimuth: bool = False, offsets: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.azimuth, self.offsets = (
            checks.flag("azimuth", azimuth),
            checks.flag("offsets", offsets),
        )

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if features_of(self, shape) != 4:
            raise ShapeError(f"it wants pt, eta, phi and mass, (4, length), got the shape {shape}")
        return 6 + 2 * self.azimuth + 2 * self.offsets, shape[1]

    def forward(self, vectors: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(vectors.shape[1:])
        vectors = with_mask(mask.apply(as_float(vectors)) if mask else as_float(vectors), None)
        size, there = ops.maximum(vectors[:, 0], 0), vectors[:, 0] > 0
        pt, eta = ops.where(there, size, 1), ops.clip(vectors[:, 1], -WIDEST_ETA, WIDEST_ETA)
        cos, sin = ops.cos(vectors[:, 2]), ops.sin(vectors[:, 2])
        share = size / ops.maximum(size.sum(1, keepdims=True), FLOOR)
        # The centre lies within the circle, and so is defined even where the momenta cancel.
        along, x, y = (v - (share * v).sum(1, keepdims=True) for v in (eta, cos, sin))
        features = [there.astype(pt.dtype), ops.log(pt), eta, ops.log1p(abs(vectors[:, 3]) / pt)]
        features += [cos, sin] * self.azimuth
        features.append(ops.log(ops.where(there, ops.maximum(share, FLOOR), 1)))
        features.append(ops.where(there, ops.sqrt(along**2 + x**2 + y**2 + FLOOR), 0))
        if self.offsets:
            features += [ops.where(there, offset, 0) for offset in (along, y * cos - x * sin)]
        return ops.stack(features, 1)


def _root(square: Variable) -> Variable:
    """0 for what is not positive, where its slope is 0 too."""
    return ops.where(square > 0, ops.sqrt(ops.where(square > 0, square, 1)), 0)
