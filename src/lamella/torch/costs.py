"""Estimates of time, in microseconds. Nothing is timed, so that every run chooses alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lamella.torch.steps import Call, Step, Value


@dataclass(frozen=True)
class _Prices:
    call: float
    #: A convolution's call sets up much more.
    convolution: float
    #: For each element that is read or written.
    element: float
    weight: float
    #: For each product of a matrix multiplication, and of a convolution or attention.
    dense: float
    spatial: float


_EAGER = _Prices(call=4.5, convolution=50, element=2.5e-4, weight=1.5e-4, dense=2e-5, spatial=2e-5)
_SAVED = _Prices(call=4, convolution=40, element=1e-4, weight=0, dense=1.2e-6, spatial=8e-6)
# What it costs to enter a region, to pass it a tensor, and to change the layout of an element.
_ENTRY, _TENSOR, _REORDER = 22.0, 1.0, 3.5e-4
# Without a gradient, we lose so much on each element where channels or queries fill no vector.
_FEW, _FEW_CHANNELS, _FEW_QUERIES = 8, 2e-4, 1e-4
# With a gradient, arithmetic takes so many times as long, and a call's overhead so many.
_WORK_FACTOR, _OVERHEAD_FACTOR = 3.0, 4.5

_DENSE = {"linear", "matmul", "mm", "bmm", "mv"}
_DENSE_WITH_SUM = {"addmm", "baddbmm"}
_LOOKUPS = {"embedding", "index", "index_select", "gather"}
# Whole layers, with about how many calls PyTorch makes inside. Each row meets each weight once.
_LAYERS = {
    "_transformer_encoder_layer_fwd": 20,
    "_native_multi_head_attention": 10,
    **dict.fromkeys(["lstm_cell", "gru_cell"], 12),
}
# For these, eager PyTorch writes and reads again so many arrays as large as the first argument.
_TEMPORARIES = {"cross_entropy_loss": 2}
# Lamella runs these with the channels last.
_CHANNELS_LAST = ("conv", "batch_norm", "instance_norm", "group_norm", "pool", "upsample")


def eager_time(step: Step) -> float:
    return sum(_time(call, _EAGER) for call in step.calls) or _EAGER.call


def saving(steps: Iterable[Step], crossing: Sequence[Value]) -> float:
    """What a region gains on eager PyTorch, if these tensors enter or leave it."""
    calls = [call for step in steps for call in step.calls]
    activations = [value for value in crossing if not value.root.is_parameter]
    overhead = _ENTRY + _TENSOR * len(crossing)
    # Fusion saves nothing on what must be in memory anyway.
    work = _SAVED.element * sum(value.size for value in activations)
    if any(word in call.name for call in calls for word in _CHANNELS_LAST):
        work += _REORDER * sum(x.size for x in activations if _has_channels_first(x))
        work += _FEW_CHANNELS * sum(map(_softmax_of_few_channels, calls))
    work += _FEW_QUERIES * sum(map(_read_for_few_queries, calls))
    cost = _with_gradient(overhead, work, any(map(_has_gradient, calls)))
    return sum(_time(call, _SAVED) for call in calls) - cost


def _time(call: Call, prices: _Prices) -> float:
    overhead, work = prices.convolution if call.name.startswith("conv") else prices.call, 0.0
    if not call.is_view and call.outputs:
        calls = _LAYERS.get(call.name, 1)
        overhead *= calls
        work = calls * prices.element * sum(value.size for value in call.outputs)
        if call.name in _LOOKUPS:
            work *= 2
        else:
            for value in call.reads:
                work += value.size * (prices.weight if value.root.is_parameter else prices.element)
        spatial = prices.dense if _is_pointwise_convolution(call) else prices.spatial
        if temporaries := _TEMPORARIES.get(call.name):
            work += 2 * temporaries * prices.element * call.reads[0].size
        work += prices.dense * _dense_products(call) + spatial * _spatial_products(call)
    return _with_gradient(overhead, work, _has_gradient(call))


def _with_gradient(overhead: float, work: float, gradient: bool) -> float:
    return overhead * _OVERHEAD_FACTOR + work * _WORK_FACTOR if gradient else overhead + work


def _has_channels_first(value: Value) -> bool:
    shape = value.shape or ()
    return len(shape) > 2 and shape[1] > 1 and value.strides[1] != 1


def _has_gradient(call: Call) -> bool:
    return call.grad and any(value.requires_grad for value in call.outputs)


def _softmax_of_few_channels(call: Call) -> int:
    if "softmax" not in call.name or _has_gradient(call):
        return 0
    x = call.reads[0]
    return x.size if _has_channels_first(x) and (x.shape or ())[1] < _FEW else 0


def _read_for_few_queries(call: Call) -> int:
    """The elements of the keys and the values, also where attention is written as products."""
    if call.name not in ("scaled_dot_product_attention", "matmul", "bmm") or _has_gradient(call):
        return 0
    queries, *others = call.reads[:3]
    is_batched = min(len(x.shape or ()) for x in (queries, *others)) > 2
    return sum(x.size for x in others) if is_batched and (queries.shape or ())[-2] < _FEW else 0


def _is_pointwise_convolution(call: Call) -> bool:
    """It is a matrix product, and gains as little."""
    return call.name.startswith("conv") and math.prod((call.reads[1].shape or ())[2:]) == 1


def _dense_products(call: Call) -> float:
    if call.name in _DENSE | _DENSE_WITH_SUM:
        left = call.reads[call.name in _DENSE_WITH_SUM]
        return call.outputs[0].size * (left.shape or (1,))[-1]
    if call.name in _LAYERS:
        rows = math.prod((call.reads[0].shape or ())[:-1])
        return rows * sum(x.size for x in call.reads if x.root.is_parameter)
    if call.name == "einsum":  # Exact for a product of two matrices.
        return float((call.outputs[0].size * call.reads[0].size * call.reads[-1].size) ** 0.5)
    return 0


def _spatial_products(call: Call) -> float:
    """Those of convolutions and attention."""
    if call.name.startswith("conv") and len(call.reads) > 1:
        x, weight = call.reads[:2]
        positions = x.size if "transpose" in call.name else call.outputs[0].size
        return positions * weight.size / max((weight.shape or (1,))[0], 1)
    if call.name == "scaled_dot_product_attention":
        return 2 * call.outputs[0].size * (call.reads[1].shape or (1, 1))[-2]
    return 0
