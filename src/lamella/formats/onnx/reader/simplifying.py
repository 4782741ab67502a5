"""Fuses the layers that ONNX has as several nodes, such as a product and its bias."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.nn.interface import ordered_calls, sample_axes
from lamella.primitives.window import padding_setting

_RESHAPES = (nn.Reshape, nn.Flatten)
_POOLS = {"mean": nn.GlobalAvgPool, "max": nn.GlobalMaxPool}


def simplified(inputs: Sequence[nn.Input], outputs: Sequence[nn.Symbol]) -> list[nn.Symbol]:
    calls = ordered_calls(inputs, outputs)
    uses = Counter([*outputs, *(parent for call in calls for parent in call.parents)])
    fuser = _Fuser()
    new: dict[nn.Symbol, nn.Symbol] = {item: item for item in inputs}
    for call in calls:
        alone = uses[call.parents[0]] == 1
        call.parents = tuple(new[parent] for parent in call.parents)
        result = _shortcut(call) or (fuser.fused(call) if alone else None) or call
        # What follows was built for this kind, on which a Dense and an insertion depend.
        new[call] = result if result.kind == call.kind or len(call.shape) == 1 else call
        uses[new[call]] += uses[call] if new[call] is not call else 0
    for layer in (call.layer for call in new.values() if isinstance(call.layer, nn.Affine)):
        for variable in (layer.weight, layer.bias):
            if variable.size == 1:  # The file has no such weight.
                variable.requires_grad = False
    return [new[output] for output in outputs]


def _shortcut(call: nn.Symbol) -> nn.Symbol | None:
    """The same value, without a detour."""
    layer, parent = call.layer, call.parents[0]
    before = parent.layer
    if isinstance(layer, nn.Reduce) and layer.kind in _POOLS and len(parent.shape) > 1:
        is_global = layer.axes == tuple(range(2, len(parent.shape) + 1)) and parent.shape[0]
        if is_global and not (call.kind and len(parent.shape) > 2):
            pooled = _POOLS[layer.kind](name=layer.name).connect(parent)
            kept = nn.Reshape([n or 0 for n in call.shape]).connect(pooled)
            return nn.Symbol(call.type, kept.layer, kept.parents)
    if isinstance(layer, _RESHAPES) and isinstance(before, _RESHAPES):
        source = parent.parents[0]
        if source.shape == call.shape and call.shape.count(None) < 2:
            return source
        if None in call.shape or None not in source.shape:
            call.parents = (source,)
    if isinstance(layer, nn.Permute) and isinstance(before, nn.Permute):
        order = [before.order[axis - 1] for axis in layer.order]
        source = parent.parents[0]
        return source if order == sorted(order) else nn.Permute(order).connect(source)
    if isinstance(layer, nn.Slice) and isinstance(before, nn.Concat) and layer.axis == before.axis:
        start, total = 0, parent.shape[layer.axis - 1]
        for piece in parent.parents if total else ():
            end = start + (piece.shape[layer.axis - 1] or 0)
            if layer.selected_indices(total or 0) == range(start, end):
                return piece
            start = end
    return None


class _Fuser:
    def __init__(self) -> None:
        #: So that calls of a shared layer stay calls of one layer.
        self._made: dict[Any, nn.Layer] = {}

    def fused(self, call: nn.Symbol) -> nn.Symbol | None:
        """One call for this one and the one before it, which nothing else reads."""
        layer, parent = call.layer, call.parents[0]
        before = parent.layer
        if isinstance(layer, nn.Affine | nn.Rescale):
            return self._with_weights(call, *_weight_and_bias(call))
        if isinstance(layer, nn.Conv) and isinstance(before, nn.Pad) and not before.value:
            unpadded = layer.padding != "same" and not np.any(padding_setting(layer.padding))
            if unpadded and np.max(before.padding) < 2**16:
                options = {"padding": tuple(before.padding), "padding_mode": before.mode}  # type: ignore[arg-type]
                return self._remade(layer, parent.parents[0], options, {}, layer)
        if isinstance(layer, nn.Upsample) and isinstance(before, nn.Upsample):
            scales: Any = [item.scale for item in (layer, before) if item.mode == "nearest"]
            if len(scales) == 2 and None not in scales and not np.mod(scales, 1).any():
                return nn.Upsample(np.multiply(*scales).tolist()).connect(parent.parents[0])
        return None

    def _with_weights(self, call: nn.Symbol, weight: Buffer, bias: Buffer) -> nn.Symbol | None:
        parent = call.parents[0]
        before, only_adds = parent.layer, (weight == 1).all()
        if isinstance(before, nn.Affine | nn.Rescale):
            first, offset = _weight_and_bias(parent)
            if not only_adds or offset.any():
                return None
            # A Rescale is a new layer in each call, and has no weights to share.
            pair = before, call.layer
            key = tuple(repr(item) if isinstance(item, nn.Rescale) else item for item in pair)
            if key in self._made and self._made[key].parameters():
                return self._made[key].connect(parent.parents[0])
            options: Any = {"name": before.name}
            before.name = None
            fused: nn.Layer
            if isinstance(before, nn.Rescale) and isinstance(call.layer, nn.Rescale):
                fused = nn.Rescale(before.scale, offset=call.layer.offset, **options)
            else:
                options["trainable"] = bool(before.parameters() or call.layer.parameters())
                fused = nn.Affine(first, bias, **options)
            self._made[key] = fused
            return fused.astype(before.dtype).connect(parent.parents[0])
        normalizes = isinstance(before, nn.LayerNorm | nn.GroupNorm)
        if not normalizes and not isinstance(before, nn.Dense | nn.Conv | nn.ConvTranspose):
            return None
        axes = sample_axes(before.axis if normalizes else 1, parent.shape)
        units = [n if axis in axes else 1 for axis, n in enumerate(parent.shape, 1)]
        # One number for many units is not a trained weight.
        fits = [list(values.shape) == units for values in (weight, bias)]
        if before.has_bias or not (fits[1] or not bias.any()):
            return None
        shape = [n or 0 for axis, n in enumerate(units, 1) if axis in axes]
        values = {"bias": bias.reshape(shape)} if fits[1] and (only_adds or bias.any()) else {}
        if normalizes and not before.affine and fits[0]:
            values["weight"] = weight.reshape(shape)
        elif not (only_adds and values and before.weight is not None):
            return None
        options = {"bias": "bias" in values} | ({"affine": True} if normalizes else {})
        # A norm without weights is a new layer in each call, and its Affine tells what is shared.
        owner = before if before.parameters() else (repr(before), call.layer)
        return self._remade(before, parent.parents[0], options, values, owner)

    def _remade(
        self, old: Any, x: nn.Symbol, options: Any, values: dict[str, Buffer], owner: Any
    ) -> nn.Symbol:
        """A call of a layer like `old` but for some options and new weights. The rest are tied."""
        key = (owner, repr(options), *(array.tobytes() for array in values.values()))
        if key in self._made:
            return self._made[key].connect(x)
        layer = self._made[key] = type(old)(**old.config() | options).astype(old.dtype)
        layer.name, old.name = old.name, None
        symbol: nn.Symbol = layer.connect(x)
        for name, variable in old.variables().items():
            setattr(layer, name, variable)
        for name, array in values.items():
            getattr(layer, name).assign(array)
        return symbol


def _weight_and_bias(call: nn.Symbol) -> tuple[Buffer, Buffer]:
    """The weight and the bias of an Affine or a Rescale, with the rank of a sample."""
    layer, rank = call.layer, len(call.shape)
    pair = (
        (layer.scale, layer.offset) if isinstance(layer, nn.Rescale) else (layer.weight, layer.bias)
    )
    weight, bias = (np.array(np.asarray(item), ndmin=rank) for item in pair)
    return weight, bias
