"""Recognising an activation or a layer norm in the nodes that it was taken apart into.

Each exporter does that in its own way. So no pattern is matched: every chain of elementwise nodes
is run on probes that span all magnitudes, and is replaced if it gives what a layer gives.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.tensors import Tensor
from lamella.onnx.folding import ELEMENTWISE

# The last axis stands for the axes that a mean is taken over. Each row has a scale of its own.
_SCALES = np.array([1e-4, 0.01, 0.3, 1, 1.7, 3, 5, 9, 17, 40, 1e3, 1e6, 1e12, 1e38])
_PROBES = _SCALES[:, None] * np.array([-1, -0.61, -0.23, 0, 0.13, 0.37, 0.79, 1.1])
_PROBES = np.vstack([_PROBES, np.arange(8)])
_IDS = -1
# How many nodes back a chain may start.
_LONGEST_CHAIN = 16
_LAYERS: list[Callable[[], nn.Layer]] = [
    nn.GELU,
    partial(nn.GELU, approximate=True),
    nn.SiLU,
    nn.Mish,
    nn.Softplus,
    nn.HardSwish,
    nn.HardSigmoid,
    nn.Gauss,
]


class _Curve(NamedTuple):
    values: Buffer
    #: The places of the axes that it has taken means over.
    axes: tuple[int, ...] = ()


class Prober:
    """For each Symbol, what it is as a function of each of those that it alone depends on."""

    def __init__(self) -> None:
        self._curves: dict[nn.Symbol, dict[nn.Symbol, _Curve]] = {}

    def of(self, symbol: nn.Symbol) -> dict[nn.Symbol, _Curve]:
        return {**self._curves.get(symbol, {}), symbol: _Curve(_PROBES)}

    def note(self, op: Operation, inputs: Sequence[Any], result: nn.Symbol) -> None:
        """Follows an elementwise node, whose Tensors are in one layout."""
        if any(isinstance(x, np.ndarray) and x.size != 1 for x in inputs):
            return
        known = [self.of(x.symbol) if isinstance(x, Tensor) else None for x in inputs]
        first, *others = (curves for curves in known if curves is not None)
        found = {}
        for root in [root for root in first if all(root in c for c in others)][-_LONGEST_CHAIN:]:
            axes = {curves[root].axes for curves in (first, *others)} - {()}
            probe = op.with_inputs(
                curves[root].values if curves else None if x is None else x.reshape(())
                for x, curves in zip(inputs, known, strict=True)
            )
            if len(axes) < 2:
                found[root] = _Curve(_evaluated(probe), next(iter(axes), ()))
        self._curves[result] = found

    def note_mean(self, x: nn.Symbol, axes: tuple[int, ...], result: nn.Symbol) -> None:
        with np.errstate(all="ignore"):
            self._curves[result] = {
                root: _Curve(curve.values.mean(-1, keepdims=True), axes)
                for root, curve in self.of(x).items()
                if curve.axes in ((), axes)
            }

    def recognised(self, symbol: nn.Symbol) -> tuple[nn.Layer, nn.Symbol] | None:
        """One layer that gives this Symbol, and what to call it on."""
        for root, (values, axes) in self._curves.get(symbol, {}).items():
            if root.shape != symbol.shape or values.shape != _PROBES.shape:
                continue
            if axes and (eps := _epsilon(values)):
                return nn.LayerNorm(axes, eps=eps, affine=False), root
            layer = None if axes else _activation(values)
            if layer is not None and type(layer) is not type(symbol.layer):
                return layer, root
        return None

    def adopt(self, symbol: nn.Symbol, replaced: nn.Symbol) -> None:
        self._curves[symbol] = self._curves[replaced]

    def source_of_ids(self, symbol: nn.Symbol) -> nn.Symbol:
        """Goes back through the nodes that leave valid ids as they are: casts, and wrapping."""
        curves = self.of(symbol).items()
        return next(root for root, c in curves if np.array_equal(c.values[_IDS], _PROBES[_IDS]))


def _evaluated(op: Operation) -> Buffer:
    with np.errstate(all="ignore"):
        if op.kind == "Cast":
            return np.asarray(np.trunc(op.inputs[0]))
        return np.asarray(ELEMENTWISE[op.kind](op, *op.inputs), np.float64)


@cache
def _layer_outputs() -> list[Buffer]:
    with np.errstate(all="ignore"):
        return [make()(_PROBES).numpy() for make in _LAYERS]


def _activation(values: Buffer) -> nn.Layer | None:
    for make, wanted in zip(_LAYERS, _layer_outputs(), strict=True):
        if _close(values, wanted):
            return make()
    floor = float(f"{-values.flat[_PROBES.argmin()]:.7g}")
    below = np.expm1(np.minimum(_PROBES, 0))
    fits = 0 < floor < np.inf and _close(values, np.maximum(_PROBES, 0) + floor * below)
    return nn.ELU(floor) if fits else None


def _close(values: Buffer, wanted: Buffer) -> bool:
    """Far out, zero must be zero: a tiny offset may be there to keep a logarithm finite."""
    slack = np.where(abs(_PROBES) < 100, 1e-7, 0)
    with np.errstate(all="ignore"):
        return bool((abs(values - wanted) <= slack + 3e-7 * abs(wanted)).all())


def _epsilon(values: Buffer) -> float | None:
    """The eps for which these are the normalised probes, if there is one."""
    centred, variance = _PROBES - _PROBES.mean(-1, keepdims=True), _PROBES.var(-1, keepdims=True)
    with np.errstate(all="ignore"):
        eps = float(f"{(centred[0, 0] / values[0, 0]) ** 2 - variance[0, 0]:.7g}")
        fits = 0 < eps < np.inf and _close(values, centred / np.sqrt(variance + eps))
    return eps if fits else None
