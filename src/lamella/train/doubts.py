"""Data and models that are valid, but with which training would silently go worse than it could."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.notices import tell
from lamella.data.fields import Key, keyed, title
from lamella.nn import Identity, Model, Permute, Reshape, Sigmoid, Softmax
from lamella.train.source import Source

_TINY_WEIGHT = 1e-5
#: A feature whose whole range has fewer float32 numbers in it is mostly rounded away.
_FEWEST_LEVELS = 64


def about_data(source: Source) -> None:
    # The loss is not divided by the weights' sum, so gradients would drown in the optimizer's eps.
    weights = source.data.weights
    if weights is not None and (size := np.abs(weights, dtype=float).mean()) < _TINY_WEIGHT:
        tell(
            f"The sample weights have a mean magnitude of {size:.3g}, and the gradients are as "
            "small, so the model may learn nothing. Rescale them, as with_unit_weights() does."
        )
    if source.data.in_memory and source.stepper.model.dtype == FLOAT32:
        for key, (low, high) in _ranges(source).items():
            _about_rounding(key, low, high, keyed("x", source.data.feature_names).get(key, ()))


def about_activations(model: Model, activations: Sequence[str | None]) -> None:
    """`activations` are what the losses, by output, are about to give the model."""
    graph, before = model.graph, model.output_activation
    for name, output, activation in zip(
        graph.output_names, graph.outputs, activations, strict=True
    ):
        dropped = before.get(name) if isinstance(before, Mapping) else before
        if dropped and not activation:
            tell(
                f"This loss fits the raw values of {name!r}, so predict no longer applies the "
                f"model's {dropped}. To fit probabilities, set output_activation to None and end "
                f"the model in nn.{dropped.title()}()."
            )
        while isinstance(output.layer, Identity | Permute | Reshape):
            (output,) = output.parents
        if activation and isinstance(output.layer, Softmax | Sigmoid):
            tell(
                f"This loss takes logits, but {graph.name_of(output)!r} has made probabilities of "
                "them, so that would be done twice. Leave the layer out, as "
                f"model.cut({graph.name_of(output.parents[0])!r}) does."
            )


def _ranges(source: Source) -> dict[Key, Buffer]:
    """The least and the largest value of each column, of the tables that float32 may round."""
    found: dict[Key, Buffer] = {}
    with closing(source.samples(source.inference_size())) as batches:
        for batch in batches:
            for key, x in keyed("x", batch.x).items():
                if x.ndim == 2 and not np.can_cast(x.dtype, FLOAT32):
                    rows = np.vstack([x, found.get(key, x[:1])], dtype=float)
                    found[key] = np.array([rows.min(axis=0), rows.max(axis=0)])
            if not found:
                break
    return found


def _about_rounding(key: Key, low: Buffer, high: Buffer, names: list[str]) -> None:
    size, spread = np.maximum(-low, high), high - low
    # A spread that is the rounding error of float64 itself holds nothing to lose.
    lost = (spread > 1e-12 * size) & (spread < _FEWEST_LEVELS * np.finfo(FLOAT32).eps * size)
    for column in np.flatnonzero(lost)[:1]:
        named = len(names) == len(low)
        what = f"The feature {names[column]!r}" if named else f"Column {column} of {title(key)}"
        tell(
            f"{what} varies by only {spread[column]:.3g} around {high[column]:.10g}, which float32 "
            'mostly rounds away. Subtract the offset, or train with precision="float64".'
        )
