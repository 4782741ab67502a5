"""Refuses a graph in which a sample's result depends on the others of its batch."""

import numpy as np

from lamella import nn
from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import FormatError, LamellaError
from lamella.formats.onnx.reader.tensors import MIXES_SAMPLES
from lamella.formats.onnx.reader.trials import Trials

#: A graph that is in doubt is run even at so many times the usual cost.
_MOST_COST = 8
_IN_DOUBT = (
    "it seems to work across the batch axis, and is too large to be tried while it is loaded. A "
    "Lamella model treats each sample by itself. Tell lm.load which axis has the samples with "
    "batch_axis=, or export the net for a fixed batch size of 1"
)


def check_samples_stay_apart(layer: nn.OnnxGraph, trials: Trials) -> None:
    size, axis, _ = trials.program.batching
    if axis is None or size == 1:
        return
    too_costly = trials.cost > _MOST_COST
    if trials.cost > 1 and trials.keeps_samples_apart(trusts_picks=too_costly):
        return
    if too_costly:
        raise FormatError(_IN_DOUBT)
    _try_random_samples(layer, size or 2)


def _try_random_samples(layer: nn.OnnxGraph, count: int) -> None:
    """A sample must give the same at another place of a batch, among other samples."""
    rng, rows = np.random.default_rng(0), []
    for _, dtype, _, example in layer.inputs:
        numbers = rng.random((count + 1, *example)) + 0.5
        if np.dtype(dtype).kind == "f":  # Else both batches would have the same mean and extremes.
            numbers[0] *= 0.2
            numbers[1:-1] *= 0.6
        rows.append(numbers.astype(dtype))  # Integers are 0 or 1, which any table has rows for.

    def results(start: int) -> list[Buffer]:
        found = layer(*(Variable(x[start : start + count], dtype=x.dtype) for x in rows))
        return [y.numpy().astype(FLOAT64) for y in (found if layer.outputs[1:] else [found])]

    try:
        with no_grad(), np.errstate(all="ignore"):
            pairs = list(zip(results(0), results(1), strict=True))
    except LamellaError:  # It takes no such input.
        return
    for first, second in pairs:
        finite = np.isfinite(first[1:]) & np.isfinite(second[:-1])
        a, b = first[1:][finite], second[:-1][finite]
        if not np.allclose(a, b, 1e-3, 1e-3 * abs(a).max(initial=1e-3)):
            raise FormatError(MIXES_SAMPLES)
