"""The edge convolution (after Wang and others, 2019, as in Qu and Gouskos's ParticleNet)."""

from lamella import ops
from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ShapeError
from lamella.core.recording import is_for_one_sample
from lamella.nn.edges import edges_for
from lamella.nn.layer import Layer
from lamella.nn.layers.activations import ReLU
from lamella.nn.layers.batch_norm import BatchNorm
from lamella.nn.layers.dense import Dense
from lamella.nn.layers.sets import SetLayer, built_on_rows, checked_widths, features_of, through
from lamella.nn.masking import with_mask
from lamella.nn.masks import Masks, aligned
from lamella.nn.rows import rows_for
from lamella.nn.symbol import SampleShape
from lamella.primitives.neighbours import Neighbours


class EdgeConv(SetLayer):
    """relu(shortcut(x) + the mean of edge(x, other - x) over each object's k nearest others).

    `edge` has a dense layer, a batch norm and a ReLU for each number in `channels`, and `shortcut`
    is a dense layer and a batch norm. The result is (the last of channels, length).

    Distances are those between the features, or between the points of a second input, (dimensions,
    length). Ties are settled by the features, and not by the order of the objects. In a set of k
    or fewer, each has all the others as neighbours.
    """

    fixed_settings = ("channels",)

    def __init__(self, channels: Ints, k: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.channels = checked_widths("channels", channels, 1)
        self.k = checks.integer("k", k, 1)

    def build(self, shape: SampleShape, points: SampleShape | None = None) -> None:
        features, layers = features_of(self, shape), list[Layer]()
        for width in self.channels:
            layers += [Dense(width, bias=False), BatchNorm(), ReLU()]
        self.edge = built_on_rows(2 * features, *layers)
        self.shortcut = built_on_rows(features, Dense(self.channels[-1], bias=False), BatchNorm())

    def output_shape(self, shape: SampleShape, points: SampleShape | None = None) -> SampleShape:
        features_of(self, shape)
        if points is not None and (len(points) != 2 or len({shape[1], points[1]} - {None}) > 1):
            raise ShapeError(
                f"its points must have the shape (dimensions, length), with the length of the "
                f"set {shape}, got {points}"
            )
        return self.channels[-1], shape[1]

    def forward(self, *inputs: Variable, masks: Masks = ()) -> Variable:
        self.output_shape(*(given.shape[1:] for given in inputs))
        mask = self.merge_masks(masks) if any(masks) else None
        x, *points = aligned(inputs, masks, mask) if mask else inputs
        features, k = x.shape[1], min(self.k, x.shape[2]) or 1
        if mask is None and is_for_one_sample():  # No place is then left empty.
            k = min(k, max(x.shape[2] - 1, 0))
        cost = sum(layer.weight.size for layer in self.edge[::3])
        rows = rows_for(x, mask, k * cost)
        x = rows.of(x)
        objects = rows.spread(x)
        where = with_mask(points[0], None).transpose(0, 2, 1) if points else objects
        nearest = apply(Neighbours(k), where.detach(), objects.detach(), rows.real)
        edges = edges_for(rows, mask, nearest, cost)

        # The first dense layer is linear in both ends of an edge, so it runs once for each object.
        weight = self.edge[0].weight
        own, other = weight[:, :features] - weight[:, features:], weight[:, features:]
        first = edges.sum_of_ends(ops.dense(x, own), ops.dense(x, other))
        mean = edges.mean(through(self.edge[1:], first, edges.mask))
        return rows.sequence(ops.relu(mean + through(self.shortcut, x, rows.mask)))
