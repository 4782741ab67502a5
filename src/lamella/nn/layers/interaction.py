"""Messages between all objects of a set (after Battaglia and others, 2016)."""

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ShapeError
from lamella.nn.layers.activations import SiLU
from lamella.nn.layers.batch_norm import BatchNorm
from lamella.nn.layers.dense import Dense
from lamella.nn.layers.pair_bias import kinematics, pair_features
from lamella.nn.layers.sets import SetLayer, built_on_rows, features_of, through
from lamella.nn.masking import with_mask
from lamella.nn.masks import Masks, aligned
from lamella.nn.pairs import AllPairs, RealPairs, pairs_for
from lamella.nn.rows import rows_for
from lamella.nn.symbol import SampleShape

_PHYSICAL = 8
#: An object has at least this transverse mass with another, in units of their pt.
_LEAST_ANGLE = 1e-4


class Interaction(SetLayer):
    """Adds to each object of a set, (features, length), what it learns from its pairs with others.

    Two dense layers of `width` features act on every pair. They get the sum and the distance of
    linear maps of its two objects, so they can learn how far apart those are. With a second input
    of four-vectors, (4, length), they also get the pair's features as in `PairBias`, its transverse
    mass, and its distances in eta and phi. An object whose pt is 0 has no part in these.

    Unlike attention, it takes the sum over the partners, and so can count pairs of some kind.
    """

    fixed_settings = ("width",)

    def __init__(self, width: int = 16, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.width = checks.integer("width", width, 1)

    def build(self, shape: SampleShape, vectors: SampleShape | None = None) -> None:
        features, width = features_of(self, shape), self.width
        (self.term,) = built_on_rows(features, Dense(width))
        (self.place,) = built_on_rows(features, Dense(width, bias=False))
        self.physics = []
        if vectors is not None:
            self.physics = built_on_rows(_PHYSICAL, BatchNorm(), Dense(width, bias=False))
        self.pair = built_on_rows(width, SiLU(), Dense(width), SiLU())
        self.out = built_on_rows(width, BatchNorm(), Dense(features, bias=False))

    def output_shape(self, shape: SampleShape, vectors: SampleShape | None = None) -> SampleShape:
        features_of(self, shape)
        if vectors is not None and (
            len(vectors) != 2 or vectors[0] != 4 or len({shape[1], vectors[1]} - {None}) > 1
        ):
            raise ShapeError(
                f"its four-vectors must have the shape (4, length), with the length of the set "
                f"{shape}, got {vectors}; nn.FourVectors gives them"
            )
        if bool(self.physics) != (vectors is not None):
            raise ShapeError(f"it was built {'with' if self.physics else 'without'} four-vectors")
        return shape

    def forward(self, *inputs: Variable, masks: Masks = ()) -> Variable:
        self.output_shape(*(given.shape[1:] for given in inputs))
        mask = self.merge_masks(masks) if any(masks) else None
        x, *vectors = aligned(inputs, masks, mask) if mask else inputs
        rows = rows_for(x, mask, 3 * self.term.weight.size)
        pairs = pairs_for(x, mask, 16 * self.width**2)
        x = rows.of(x)
        terms, places = (pairs.ends(rows.spread(layer(x))) for layer in (self.term, self.place))
        y = pairs.take(terms[0] + terms[1] + ops.abs(places[0] - places[1]))
        for given in vectors:
            given = with_mask(mask.apply(given) if mask else given, None)
            y = y + self._physical(pairs, given)
        totals = rows.take(pairs.totals(through(self.pair, y)))
        return rows.sequence(x + through(self.out, totals, rows.mask))

    def _physical(self, pairs: AllPairs | RealPairs, vectors: Variable) -> Variable:
        first, second = zip(*map(pairs.ends, kinematics(vectors)), strict=True)
        (pt1, eta1, phi1), (pt2, eta2, phi2) = first[:3], second[:3]
        chord = ops.abs(ops.sin((phi1 - phi2) / 2))
        transverse = ops.log(pt1) + ops.log(pt2) + 2 * ops.log(ops.maximum(chord, _LEAST_ANGLE))
        extra = [transverse, chord, ops.abs(eta1 - eta2), ops.log(pt1 + pt2)]
        features = pairs.stacked([*pair_features(first, second), *extra])
        known = pairs.stacked([ops.minimum(*pairs.ends(vectors[:, 0]))])[:, 0] > 0
        return through(self.physics, features, known & pairs.distinct)
