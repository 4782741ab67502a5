"""Seeded random calls of the ops, described once and run against every oracle.

`make("conv", 7)` is always the same call. Values are exact in float32, so each oracle sees the same
numbers. They have a mean above zero, since the relative error of a sum that cancels means nothing.
"""

import math
import operator
import zlib
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from support import LAYOUTS, assert_all_close, laid_out

import lamella as lm
from lamella import ops

ALGORITHMS = ("auto", "direct", "im2col")
# On, just below and just above the multiples of every vector width.
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 130, 150)
# Of a convolution's multiplications; it keeps the float64 oracle quick.
_SMALL_WORK, _LARGE_WORK = 2e7, 3e8


@dataclass
class Case:
    """`ops.<op>(*inputs, **options)`. Each floating-point input gets a gradient."""

    op: str
    inputs: list
    options: dict = field(default_factory=dict)
    #: One for each input, and a last one for the incoming gradient.
    layouts: list = field(default_factory=list)

    def delta(self, shape):
        return _values(np.random.default_rng(shape), shape)

    def __str__(self):
        options = {name: getattr(value, "shape", value) for name, value in self.options.items()}
        return f"{self.op} of {[x.shape for x in self.inputs]}, {options}, {self.layouts}"


def make(family, seed):
    rng = np.random.default_rng([zlib.crc32(family.encode()), seed])
    case = FAMILIES[family][0](rng)
    likely = (*LAYOUTS, "plain", "channels_last", "channels_last")
    case.layouts = [_pick(rng, likely) for _ in range(len(case.inputs) + 1)]
    return case


def seeds(*, without=()):
    """(family, seed) of each case, but for the families with one of these words in their name."""
    return [
        (family, seed)
        for family, (_, count) in FAMILIES.items()
        if not any(word in family for word in without)
        for seed in range(count)
    ]


def run(case, dtype, **options):
    """Lamella's value and gradients, by name."""
    inputs = [
        lm.Variable(laid_out(values.astype(dtype), layout), requires_grad=True)
        if values.dtype.kind == "f"
        else laid_out(values, layout)
        for values, layout in zip(case.inputs, case.layouts, strict=False)
    ]
    lm.seed(1)
    arguments = [inputs] if case.op == "concat" else inputs
    function = operator.add if case.op == "add" else getattr(ops, case.op)
    result = function(*arguments, **case.options | options)
    assert result.dtype == dtype
    result.backward(laid_out(case.delta(result.shape).astype(dtype), case.layouts[-1]))
    return {"value": result.numpy()} | {
        f"gradient {slot}": np.asarray(leaf.grad)
        for slot, leaf in enumerate(inputs)
        if isinstance(leaf, lm.Variable)
    }


def check(case, expected):
    """Float32 agrees with an oracle's results, with each algorithm if the op has a choice."""
    # Beyond three spatial axes there is only the NumPy path.
    has_choice = "conv" in case.op and case.inputs[0].ndim <= 5
    choices = [{"algorithm": name} for name in ALGORITHMS] if has_choice else [{}]
    for choice in choices:
        assert_all_close(run(case, np.float32, **choice), expected, what=f"{case} {choice}")


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def _values(rng, shape):
    return rng.normal(0.3, 1, shape).astype(np.float32)


def _batch(rng):
    return 0 if rng.random() < 0.06 else _pick(rng, (1, 2, 3, 5))


def _space(rng, rank, large):
    low, high = ((6000, 12000), (70, 130), (16, 26))[rank - 1] if large else (1, 40 // (rank or 1))
    return _ints(rng, low, high, rank)


def _grouping(rng, limit):
    """(input channels, output channels, groups)."""
    counts = [count for count in CHANNELS if count <= limit]
    style = _pick(rng, ("plain",) * 4 + ("grouped", "grouped", "depthwise", "multiplier"))
    if style == "plain":
        return _pick(rng, counts), _pick(rng, counts), 1
    if style == "grouped":
        groups = _pick(rng, (2, 3, 4))
        counts = [count for count in counts if count * groups <= limit]
        return groups * _pick(rng, counts), groups * _pick(rng, counts), groups
    channels = _pick(rng, counts)
    return channels, channels * (1 if style == "depthwise" else _pick(rng, (2, 3))), channels


def _padding(rng, most):
    """In each of its forms, and up to `most` cells on a side of each axis."""
    pairs = tuple(_ints(rng, 0, limit, 2) for limit in most)
    each = tuple(pair[0] for pair in pairs)
    return _pick(rng, (0, min(each), each, pairs, pairs, "same", "same", "valid", "causal"))


def explicit_padding(padding, size, reach, stride):
    """(before, after) on each axis, worked out apart from the library."""
    if padding == "same":
        spare = [max(r - (n % s or s), 0) for n, r, s in zip(size, reach, stride, strict=True)]
        return [(cells // 2, (cells + 1) // 2) for cells in spare]
    if padding == "causal":
        return [(r - 1, 0) for r in reach]
    if padding == "valid" or isinstance(padding, int):
        return [(0, 0) if padding == "valid" else (padding, padding)] * len(size)
    return [item if isinstance(item, tuple) else (item, item) for item in padding]


def explicit_cropping(padding, reach, stride):
    """The same for a transposed convolution. A negative number adds cells."""
    if padding not in ("same", "causal"):
        return explicit_padding(padding, reach, reach, stride)
    spare = [r - s for r, s in zip(reach, stride, strict=True)]
    before = [max(cells // 2, 0) if padding == "same" else 0 for cells in spare]
    return [(start, cells - start) for start, cells in zip(before, spare, strict=True)]


def dilated(kernel, dilation):
    return [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]


def _convolution(rng, op, rank, large=False):
    inputs, outputs, groups = _grouping(rng, 33 if large else 150)
    batch = _pick(rng, (2, 3, 4)) if large else _batch(rng)
    while True:
        # The plainest geometries have kernels of their own, so they come up more than by chance.
        kernel = _pick(rng, ((1,) * rank, (3,) * rank, *[_ints(rng, 1, 7, rank)] * 3))
        stride = _pick(rng, ((1,) * rank, (1,) * rank, (2,) * rank, _ints(rng, 1, 4, rank)))
        dilation = _pick(rng, ((1,) * rank, (1,) * rank, _ints(rng, 1, 3, rank)))
        size, reach = _space(rng, rank, large), dilated(kernel, dilation)
        padding = _padding(rng, [k + 2 for k in kernel])
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        if op == "conv":
            pairs = explicit_padding(padding, size, reach, stride)
            axes = zip(size, pairs, reach, stride, strict=True)
            result = cells = [(n + sum(pair) - r) // s + 1 for n, pair, r, s in axes]
            weights = (outputs, inputs // groups, *kernel)
        else:
            extra = options["output_padding"] = tuple(int(rng.integers(s)) for s in stride)
            pairs = explicit_cropping(padding, reach, stride)
            axes = zip(size, pairs, reach, stride, extra, strict=True)
            result, cells = [(n - 1) * s + r - sum(pair) + e for n, pair, r, s, e in axes], size
            weights = (inputs, outputs // groups, *kernel)
        # Unfolding a value costs the oracle as much as several multiplications.
        per_cell = math.prod(weights) + 8 * max(inputs, outputs) * math.prod(kernel)
        work = max(batch, 1) * (math.prod(cells) * per_cell + 30 * outputs * math.prod(result))
        if min(result) > 0 and work < (_LARGE_WORK if large else _SMALL_WORK):
            break
    shapes = [(batch, inputs, *size), weights, (outputs,)][: _pick(rng, (2, 3))]
    return Case(op, [_values(rng, shape) for shape in shapes], options)


def _dense(rng):
    inputs, outputs = _pick(rng, (*CHANNELS, 784, 3000)), _pick(rng, (*CHANNELS, 10, 300))
    steps = _ints(rng, 1, 9, _pick(rng, (0, 0, 0, 1)))
    batch = _batch(rng) * _pick(rng, (1, 1, 7) if steps else (1, 7, 64))
    shapes = [(batch, inputs, *steps), (outputs, inputs), (outputs,)][: _pick(rng, (2, 3))]
    return Case("dense", [_values(rng, shape) for shape in shapes])


def _shape(rng, ranks=(0, 1, 2, 3)):
    """Of a batch: mostly a small one, and now and then one that is cut into many tasks."""
    rank = _pick(rng, ranks)
    if rng.random() > 0.15:
        return (_batch(rng), _pick(rng, CHANNELS), *_space(rng, rank, False))
    batch = _pick(rng, (2, 3)) if rank else 20011
    return (batch, _pick(rng, CHANNELS[:16]), *_space(rng, rank, rank > 0))


def _batch_norm(rng, stored=False, masked=False):
    while True:
        shape = _shape(rng)
        axes = tuple(axis for axis in range(1, len(shape)) if rng.random() < 0.5) or (1,)
        axes = _pick(rng, ((1,), axes))
        units = tuple(shape[axis] for axis in axes)
        # With a handful of values the input gradient is the rounding error of a difference.
        if shape[0] and math.prod(shape) < 12 * math.prod(units):
            shape = (12, *shape[1:])
        if math.prod(shape) < 1e6:
            break
    named = tuple(axis - _pick(rng, (0, len(shape))) for axis in axes)
    options = {"axis": named, "eps": _pick(rng, (1e-5, 1e-3))}
    if stored:
        options["mean"] = _values(rng, units)
        options["variance"] = rng.uniform(0.2, 3, units).astype(np.float32)
    if masked:
        options["mask"] = rng.random(shape[:1] + shape[2:]) < 0.8
    x = _values(rng, shape) * np.float32(rng.uniform(0.5, 4)) + np.float32(rng.uniform(-3, 3))
    return Case("batch_norm", [x, _values(rng, units), _values(rng, units)], options)


def _pool(rng, op, wide=False):
    while True:
        shape = _shape(rng, (1, 2, 3))
        rank = len(shape) - 2
        kernel = _pick(rng, ((2,) * rank, (3,) * rank, *[_ints(rng, 1, 5, rank)] * 2))
        if wide:  # More taps than a byte can number.
            kernel = _ints(rng, *((257, 400), (17, 21), (7, 8))[rank - 1], rank)
            shape = (2, shape[1], *(k + int(rng.integers(2 * k)) for k in kernel))
        stride = tuple(int(rng.integers(max(k // 3, 1), k + 2)) for k in kernel)
        stride = _pick(rng, (kernel, stride, stride))
        padding = _padding(rng, [k - 1 for k in kernel])
        pairs = explicit_padding(padding, shape[2:], kernel, stride)
        if all(n + sum(pair) >= k for n, pair, k in zip(shape[2:], pairs, kernel, strict=True)):
            break
    options = {"kernel": kernel, "stride": stride, "padding": padding}
    for name in ("ceil_mode", "count_padding")[: 1 + (op == "avg_pool")]:
        options[name] = _pick(rng, (False, True))
    x = _values(rng, shape)
    # Whole numbers tie in most windows, and negative ones would lose to zero padding.
    return Case(op, [_pick(rng, (x, np.round(x), x - 4))], options)


def _unary(rng, op, ranks=(0, 1, 2, 3)):
    return Case(op, [_values(rng, _shape(rng, ranks))])


def _along(rng, op):
    shape = _shape(rng)
    return Case(op, [_values(rng, shape)], {"axis": int(rng.integers(len(shape)))})


def _relu(rng):
    x = _values(rng, _shape(rng))
    return Case("relu", [np.where(rng.random(x.shape) < 0.2, 0, x)])


def _dropout(rng):
    return Case("dropout", [_values(rng, _shape(rng))], {"p": _pick(rng, (0, 0.1, 0.5, 0.9, 1))})


def _add(rng):
    shape = _shape(rng)
    other = _pick(rng, (shape, shape, tuple(_pick(rng, (1, extent)) for extent in shape[1:])))
    return Case("add", [_values(rng, shape), _values(rng, other)])


def _concat(rng):
    shape = _shape(rng)
    axis = _pick(rng, (1, int(rng.integers(len(shape)))))
    extents = [shape[axis], *_ints(rng, 0, min(2 * shape[axis], 40), int(rng.integers(4)))]
    parts = [_values(rng, (*shape[:axis], extent, *shape[axis + 1 :])) for extent in extents]
    return Case("concat", parts, {"axis": axis - _pick(rng, (0, len(shape)))})


def _loss(rng, op):
    batch, channels, *space = _shape(rng, (0, 0, 1, 2, 3))
    if op == "cross_entropy":
        channels, batch = max(channels, 2), batch if space else batch * 7
        targets = rng.integers(channels, size=(batch, *space))
    else:
        targets = rng.random((batch, channels, *space), np.float32)
    outputs = _values(rng, (batch, channels, *space)) * np.float32(_pick(rng, (1, 3, 40)))
    weights = rng.uniform(1, 2, batch).astype(np.float32)
    weights[1::3] *= -0.25
    return Case(op, [outputs, targets], _pick(rng, ({}, {"weights": weights})))


#: For each family, what makes a case from a generator and how many cases there are.
FAMILIES = {
    **{
        f"{op}_{rank}d{size}": (partial(_convolution, op=op, rank=rank, large=bool(size)), count)
        for op, counts in (("conv", (30, 50, 24, 3)), ("conv_transpose", (16, 24, 12, 2)))
        for rank in (1, 2, 3)
        for size, count in (("", counts[rank - 1]), ("_large", counts[3]))
    },
    "conv_4d": (partial(_convolution, op="conv", rank=4), 3),
    "conv_transpose_4d": (partial(_convolution, op="conv_transpose", rank=4), 6),
    "dense": (_dense, 24),
    "batch_norm": (_batch_norm, 30),
    "batch_norm_stored": (partial(_batch_norm, stored=True), 14),
    "batch_norm_masked": (partial(_batch_norm, masked=True), 12),
    "max_pool": (partial(_pool, op="max_pool"), 36),
    "max_pool_wide": (partial(_pool, op="max_pool", wide=True), 6),
    "avg_pool": (partial(_pool, op="avg_pool"), 36),
    "avg_pool_wide": (partial(_pool, op="avg_pool", wide=True), 4),
    "global_max_pool": (partial(_unary, op="global_max_pool", ranks=(1, 2, 3)), 10),
    "global_avg_pool": (partial(_unary, op="global_avg_pool", ranks=(1, 2, 3)), 10),
    "relu": (_relu, 14),
    "flatten": (partial(_unary, op="flatten"), 14),
    "softmax": (partial(_unary, op="softmax"), 8),
    "log_softmax": (partial(_along, op="log_softmax"), 8),
    "cumsum": (partial(_along, op="cumsum"), 8),
    "dropout": (_dropout, 20),
    "add": (_add, 16),
    "concat": (_concat, 24),
    "cross_entropy": (partial(_loss, op="cross_entropy"), 20),
    "binary_cross_entropy": (partial(_loss, op="binary_cross_entropy"), 14),
    "mse": (partial(_loss, op="mse"), 14),
}
