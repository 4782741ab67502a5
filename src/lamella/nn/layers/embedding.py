"""The layer that turns ids into vectors."""

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import LARGEST_EXACT_IN_FLOAT32
from lamella.core.errors import ShapeError
from lamella.nn.initializers import Init, checked_init, new_weight
from lamella.nn.layers.base import SingleInput
from lamella.nn.masks import TIME_AXIS, Mask
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol


class Embedding(SingleInput):
    """Looks ids from 0 to count - 1 up in `weight`, a trained table of shape (count, features).

    One id per sample, of shape () or (1,), gives (features,). Ids of shape (1, time) or (time,)
    give the sequence (features, time), and (1, *space) gives (features, *space).
    """

    takes_any_time_axis = True
    fixed_settings = ("count", "features")

    def __init__(
        self, count: int, features: int, *, init: Init = "normal", name: str | None = None
    ) -> None:
        super().__init__(name=name)
        # Ids come as floats, and in float32 larger ones would be rounded to their neighbours.
        self.count = checks.integer("count", count, 1, LARGEST_EXACT_IN_FLOAT32)
        self.features = checks.integer("features", features, 1)
        self.init = checked_init(init)

    def build(self, shape: SampleShape) -> None:
        size = (self.count, self.features)
        self.weight = new_weight(self.init, size, self.dtype, size)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) > 1 and shape[0] != 1:
            raise ShapeError(
                f"it wants one id for each step, in samples of shape (1,) or (1, time), got "
                f"{shape}; give each kind of id an Embedding of its own, through a Slice"
            )
        # A layer that was built for (time,) gives a sequence of one step too.
        single = shape == (1,) and self.input_shapes == (shape,)
        return (self.features, *(shape[1:] if single or len(shape) > 1 else shape))

    def output_kind(self, *parents: Symbol) -> str | None:
        stepped = len(self.output_shape(parents[0].shape)) == 2
        return SEQUENCE if stepped else parents[0].kind

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active().replace(axis=TIME_AXIS) if y.ndim > TIME_AXIS else None

    def forward(self, ids: Variable, mask: Mask | None = None) -> Variable:
        steps = self.output_shape(ids.shape[1:])[1:]
        ids = ids if mask is None else mask.apply_unless_zero(ids)
        return ops.embedding(ids.reshape(len(ids), *steps), self.weight)
