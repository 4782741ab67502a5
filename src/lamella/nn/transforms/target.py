"""The last layer of a regression model, which gives its answers in the targets' own units."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentTypeError
from lamella.nn.layers.base import SingleInput
from lamella.nn.model import Model
from lamella.nn.symbol import SampleShape
from lamella.nn.transforms.base import Batch, Transform, checked_batch
from lamella.nn.transforms.scaling import LogTransform, MinMax, Standardize
from lamella.ops.arrays import as_float

METHODS: dict[str, tuple[type[Transform], ...]] = {
    "standardize": (Standardize,),
    "min_max": (MinMax,),
    "log": (LogTransform, Standardize),
}


class TargetScale(SingleInput):
    """Undoes a transform of the targets, so that the net before it works with numbers near 1.

    `method` is "standardize", "min_max", "log" (which then standardises), a transform, or a list
    of transforms in the order in which they act on the targets.
    """

    stepwise = True
    consumed_settings = ("method",)

    def __init__(
        self,
        method: str | Transform | Sequence[Transform] = "standardize",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if isinstance(method, str):
            self.steps = [kind() for kind in METHODS[checks.choice("method", method, METHODS)]]
        else:
            self.steps = checks.listed(method)
        if not self.steps or not all(isinstance(step, Transform) for step in self.steps):
            raise ArgumentTypeError(f"method must be a name or transforms, got {method!r}")

    @property
    def fitted(self) -> bool:
        """Whether all of its transforms are."""
        return all(step.fitted for step in self.steps)

    @property
    def needs_float64(self) -> bool:
        """Whether the targets have a large offset. A model then answers in float64."""
        return any(step.needs_float64 for step in self.steps)

    def build(self, shape: SampleShape) -> None:
        for step in self.steps:
            step.build_once([shape])

    def output_shape(self, shape: SampleShape) -> SampleShape:
        for step in self.steps:
            step.output_shape(shape)
        return shape

    def forward(self, x: Variable) -> Variable:
        for step in reversed(self.steps):
            x = step.inverse(x)
        return x

    def scaled(self, y: Any) -> Variable:
        """Targets, or this layer's results, in the net's units. `y` keeps its shape."""
        given = as_float(y)
        result = given.reshape(self._with_features(given.shape))
        for step in self.steps:
            result = step(result)
        return result.reshape(given.shape)

    def fit(self, y: Any, *, weights: Any = None, mask: Any = None) -> Self:
        """Fits it, or fits it again, to one array of targets."""
        batch = self.checked_targets(y, weights, mask)
        return self.fit_batches(lambda: [batch], again=True)

    def fit_batches(self, batches: Callable[[], Iterable[Batch]], again: bool = False) -> Self:
        with self.naming_errors(self.name), no_grad():
            for step in self.steps:
                if again or not step.fitted:
                    step.fit_batches(batches)
                batches = _through(step, batches)
        return self

    def checked_targets(self, y: Any, weights: Any, mask: Any) -> Batch:
        values: Buffer = as_numbers(y, "the targets")
        return checked_batch(values.reshape(self._with_features(values.shape)), weights, mask)

    def _with_features(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A single target may come without its axis."""
        rank = len(self.input_shapes[0]) if self.input_shapes else 1
        return (*shape[:1], 1, *shape[1:]) if len(shape) == rank else shape


def _through(step: Transform, batches: Callable[[], Iterable[Batch]]) -> Any:
    return lambda: (batch._replace(x=step(batch.x).numpy()) for batch in batches())


def target_scales(model: Model) -> list[TargetScale | None]:
    """For each output, the `TargetScale` that gives it, be that inside a nested model."""
    scales = []
    for output in model.graph.outputs:
        layer = output.layer
        while isinstance(layer, Model):
            layer = layer.graph.outputs[0].layer
        scales.append(layer if isinstance(layer, TargetScale) else None)
    return scales
