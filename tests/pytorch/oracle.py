"""Each op in PyTorch, with Lamella's names and options. Uneven padding is applied beforehand."""

import math
import operator

import numpy as np
import torch
from cases import dilated, explicit_cropping, explicit_padding
from torch.nn import functional

torch.set_num_threads(1)


def tensor(values, requires_grad=False):
    real = values.dtype.kind == "f"
    result = torch.from_numpy(np.array(values, np.float64 if real else None))
    return result.requires_grad_(requires_grad and real)


def run(case):
    """As `cases.run`, in float64."""
    inputs = [tensor(values, requires_grad=True) for values in case.inputs]
    options = {
        name: tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in case.options.items()
    }
    result = OPS[case.op](*inputs, **options)
    result.backward(tensor(case.delta(tuple(result.shape))))
    return {"value": result.detach().numpy()} | {
        f"gradient {slot}": (torch.zeros_like(leaf) if leaf.grad is None else leaf.grad).numpy()
        for slot, leaf in enumerate(inputs)
        if leaf.requires_grad
    }


def _each(value, x):
    return (value,) * (x.ndim - 2) if isinstance(value, int) else value


def _pad(x, pairs, value=0):
    return functional.pad(x, [side for pair in reversed(pairs) for side in pair], value=value)


def _per_channel(bias, x):
    return 0 if bias is None else bias.reshape(-1, *(1,) * (x.ndim - 2))


def conv(x, w, b=None, *, stride, padding, dilation, groups):
    stride, dilation = _each(stride, x), _each(dilation, x)
    x = _pad(x, explicit_padding(padding, x.shape[2:], dilated(w.shape[2:], dilation), stride))
    return getattr(functional, f"conv{x.ndim - 2}d")(x, w, b, stride, 0, dilation, groups)


def conv_transpose(x, w, b=None, *, stride, padding, dilation, groups, output_padding):
    stride, dilation, extra = _each(stride, x), _each(dilation, x), _each(output_padding, x)
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    whole = function(x, w, None, stride, 0, 0, groups, dilation)
    pairs = explicit_cropping(padding, dilated(w.shape[2:], dilation), stride)
    grown = _pad(
        whole, [(0, max(e - after, 0)) for (_, after), e in zip(pairs, extra, strict=True)]
    )
    crops = [(-before, min(e - after, 0)) for (before, after), e in zip(pairs, extra, strict=True)]
    return _pad(grown, crops) + _per_channel(b, x)


def dense(x, w, b=None):
    return functional.linear(x.movedim(1, -1), w, b).movedim(-1, 1)


def batch_norm(x, scale, shift, *, axis, eps, mean=None, variance=None, mask=None):
    """The kept axes become a table's columns. PyTorch has no masked form, so that is composed."""
    axes, last = [position % x.ndim for position in axis], list(range(-len(axis), 0))
    moved = x.movedim(axes, last)
    table, scale, shift = moved.reshape(-1, scale.numel()), scale.ravel(), shift.ravel()
    stored = (None, None) if mean is None else (mean.ravel(), variance.ravel())
    if mask is None:
        result = functional.batch_norm(table, *stored, scale, shift, mean is None, eps=eps)
    else:
        valid = mask.unsqueeze(1).expand(x.shape).movedim(axes, last).reshape(table.shape)
        count = valid.sum(0).clamp(min=1)
        centred = (table - (table * valid).sum(0) / count) * valid
        result = (centred * (centred.square().sum(0) / count + eps).rsqrt() * scale + shift) * valid
    return result.reshape(moved.shape).movedim(last, axes)


def _pool(kind, x, kernel, stride, padding, ceil_mode, outside):
    kernel, stride = _each(kernel, x), _each(stride, x)
    pairs = explicit_padding(padding, x.shape[2:], kernel, stride)
    function = getattr(functional, f"{kind}_pool{x.ndim - 2}d")
    result = function(_pad(x, pairs, outside), kernel, stride, ceil_mode=ceil_mode)
    # To PyTorch the padding is now input, so it lets a window start there.
    axes = zip(x.shape[2:], pairs, stride, strict=True)
    return result[(..., *(slice(-(-(n + before) // s)) for n, (before, _), s in axes))]


def max_pool(x, *, kernel, stride, padding, ceil_mode):
    return _pool("max", x, kernel, stride, padding, ceil_mode, -torch.inf)


def avg_pool(x, *, kernel, stride, padding, ceil_mode, count_padding):
    mean = _pool("avg", x, kernel, stride, padding, ceil_mode, 0)
    if count_padding:
        return mean
    return mean / _pool("avg", torch.ones_like(x), kernel, stride, padding, ceil_mode, 0)


def _loss(function, cap=math.inf):
    """The manual caps the cross-entropy of a sample whose weight is negative."""

    def mean(outputs, targets, weights=None):
        values = function(outputs, targets, reduction="none")
        if weights is not None:
            weights = weights.reshape(-1, *(1,) * (values.ndim - 1))
            values = torch.where(weights < 0, values.clamp(max=cap), values) * weights
        return values.sum() / max(values.numel(), 1)

    return mean


OPS = {
    **{op.__name__: op for op in (conv, conv_transpose, dense, batch_norm, max_pool, avg_pool)},
    "global_max_pool": lambda x: x.flatten(2).max(2).values,
    "global_avg_pool": lambda x: x.flatten(2).mean(2),
    "relu": torch.relu,
    "flatten": lambda x: x.flatten(1),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "add": operator.add,
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "cross_entropy": _loss(functional.cross_entropy, cap=7),
    "binary_cross_entropy": _loss(functional.binary_cross_entropy_with_logits, cap=7),
    "mse": _loss(functional.mse_loss),
}
