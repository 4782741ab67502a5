"""Estimates of time, in microseconds. Nothing is timed, so that every run chooses alike."""

from collections.abc import Iterable, Sequence

from lamella.torch.steps import Call, Step, Value

# What eager PyTorch spends on a call, on each element that it reads or writes, and on a product.
_CALL, _ELEMENT, _PRODUCT = 4.0, 2.5e-4, 2e-5
# How many times that a call costs with its gradient.
_WITH_GRADIENT = 3.0
# The part of each that Lamella saves.
_SAVED_CALL, _SAVED_ELEMENT, _SAVED_DENSE, _SAVED_SPATIAL = 0.8, 0.4, 0.1, 0.4
# What it costs to enter a region, and to pass it one more tensor.
_ENTRY, _TENSOR = 25.0, 1.0

_DENSE = {"linear", "matmul", "mm", "bmm", "mv"}
_DENSE_WITH_SUM = {"addmm", "baddbmm"}
_LOOKUPS = {"embedding", "index", "index_select", "gather"}


def eager_time(step: Step) -> float:
    return sum(_time(call, 1, 1, 1, 1) for call in step.calls) or _CALL


def saving(steps: Iterable[Step], crossing: Sequence[Value]) -> float:
    """What a region gains on eager PyTorch, if these tensors enter or leave it."""
    calls = [call for step in steps for call in step.calls]
    saved = sum(
        _time(call, _SAVED_CALL, _SAVED_ELEMENT, _SAVED_DENSE, _SAVED_SPATIAL) for call in calls
    )
    # A tensor may have to change its layout. Weights do so in PyTorch too.
    moved = sum(value.size for value in crossing if value.step or not value.requires_grad)
    cost = _ENTRY + _TENSOR * len(crossing) + _SAVED_ELEMENT * _ELEMENT * moved
    return saved - cost * (_WITH_GRADIENT if any(map(_has_gradient, calls)) else 1)


def _time(call: Call, overhead: float, memory: float, dense: float, spatial: float) -> float:
    time = overhead * _CALL
    if not call.is_view and call.outputs:
        written = sum(value.size for value in call.outputs)
        read = written if call.name in _LOOKUPS else sum(value.size for value in call.reads)
        time += memory * _ELEMENT * (read + written)
        time += _PRODUCT * (dense * _dense_products(call) + spatial * _spatial_products(call))
    return time * (_WITH_GRADIENT if _has_gradient(call) else 1)


def _has_gradient(call: Call) -> bool:
    return call.grad and any(value.requires_grad for value in call.outputs)


def _dense_products(call: Call) -> float:
    if call.name in _DENSE | _DENSE_WITH_SUM:
        left = call.reads[call.name in _DENSE_WITH_SUM]
        return call.outputs[0].size * (left.shape or (1,))[-1]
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
