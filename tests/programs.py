"""Seeded random programs of many ops, derivatives among them, described once for every oracle.

`make(7)` is always the same program. It is run in float64 while it is drawn, so that its values can
be kept near 1 and away from corners, where rounding would choose the branch.
"""

import math
import operator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from support import FLOAT64_TOLERANCE, LAYOUTS, laid_out

import lamella as lm
from lamella import ops

#: Of the largest element, or of 1. Float32 gets some thousand roundings: 20 steps, three orders.
TOLERANCES = {np.float64: FLOAT64_TOLERANCE, np.float32: 1e-4}
_EXTENTS = (1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70)
_LARGEST, _MARGIN = 6000, 1e-4

SMOOTH = ("tanh", "sigmoid", "sin", "cos", "erf", "gelu", "silu", "mish", "softplus")
BOUNDED = ("exp", "expm1", "sinh", "cosh")
POSITIVE = ("log", "log1p", "sqrt")
CORNERED = ("relu", "abs", "elu", "leaky_relu", "softsign")
#: What each kind of step does with its operands and then its settings, where both libraries agree.
COMMON = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "matmul", "pow")},
    "divide": lambda a, b: a / (b * b + 0.5),
    "positive": lambda x: x * x + 0.5,
    "from_number": lambda x, number: number - x,
    "gate": lambda a, b: a * (b > 0),
    "reshape": lambda x, shape: x.reshape(shape),
    "detach": lambda x: x.detach(),
}
LAMELLA = {
    **COMMON,
    **{
        name: getattr(ops, name)
        for name in (
            *(*SMOOTH, *BOUNDED, *POSITIVE, *CORNERED, "maximum", "minimum", "atan2", "softmax"),
            *("log_softmax", "cumsum", "roll", "broadcast_to", "take_along_axis", "dense"),
            *("segment_sum", "segment_mean", "segment_max"),
        )
    },
    **{name: getattr(lm.Variable, name) for name in ("sum", "mean", "max", "min", "transpose")},
    "index": operator.getitem,
    "where": lambda test, a, b: ops.where(test > 0, a, b),
    "concat": lambda a, b, axis: ops.concat([a, b], axis),
    "einsum": lambda a, b, formula: ops.einsum(formula, a, b),
    "top_k": lambda x, k, axis: ops.top_k(x, k, axis)[0],
    "layer_norm": lambda x, scale, shift: ops.layer_norm(x, scale, shift, axis=-1, eps=0.1),
    "group_norm": lambda x, scale, shift, groups: ops.group_norm(x, groups, scale, shift, eps=0.1),
    "batch_norm": lambda x, scale, shift: ops.batch_norm(x, scale, shift, eps=0.1),
    "conv": lambda x, w, b, stride: ops.conv(x, w, b, stride=stride, padding=1),
    "grad": lambda y, x, delta=None: lm.grad(y, x, delta, create_graph=True),
}


class Step(NamedTuple):
    """A new value, from earlier ones by their numbers. An `input` takes the next of the inputs."""

    kind: str
    operands: tuple = ()
    settings: tuple = ()


@dataclass
class Program:
    inputs: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    #: The values that it returns, and those that go into its loss.
    results: tuple = ()
    terms: tuple = ()

    def evaluate(self, library, inputs):
        """The results, and last the loss."""
        given, values = iter(inputs), []
        for kind, operands, settings in self.steps:
            arguments = [*(values[n] for n in operands), *settings]
            values.append(next(given) if kind == "input" else library[kind](*arguments))
        loss = sum(library["sin"](values[n]).sum() for n in self.terms)
        return [*(values[n] for n in self.results), loss]

    def leaves(self, dtype, scale=1):
        return [
            lm.Variable(laid_out((values * scale).astype(dtype), layout), requires_grad=True)
            for values, layout in self.inputs
        ]

    def step(self, leaves):
        results = self.evaluate(LAMELLA, leaves)
        results[-1].backward()
        return results

    def run(self, dtype):
        """The results, the loss and its gradients."""
        leaves = self.leaves(dtype)
        return self._read(dtype, self.step(leaves), leaves)

    def _read(self, dtype, results, leaves):
        assert all(result.dtype == dtype for result in results)
        return [result.numpy() for result in results] + [np.array(x.grad) for x in leaves]

    def run_compiled(self, dtype):
        """The same from a replay, with freed memory poisoned, of a plan made for other values."""
        step = lm.compile(self.step)
        step.planner.options = lm.PlanOptions(poison=True)
        leaves = self.leaves(dtype, scale=0.9)
        step(leaves)
        plans = list(step.planner.plans)
        for leaf, (values, _) in zip(leaves, self.inputs, strict=True):
            leaf.assign(values)
            leaf.grad.zero()
        results = self._read(dtype, step(leaves), leaves)
        assert plans
        assert list(step.planner.plans) == plans
        return results

    def check(self, actual, expected, dtype):
        for slot, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert found.shape == wanted.shape, f"result {slot} has the wrong shape in\n{self}"
            error = np.abs(found - wanted).max() / max(np.abs(wanted).max(), 1)
            assert error <= TOLERANCES[dtype], f"result {slot} is off by {error:.3g} in\n{self}"

    def __str__(self):
        given = (f"{values.shape} {layout}" for values, layout in self.inputs)
        lines = [
            f"{n} = {kind} {operands or ''} {next(given) if kind == 'input' else settings or ''}"
            for n, (kind, operands, settings) in enumerate(self.steps)
        ]
        return "\n".join([*lines, f"results {self.results}, loss of {self.terms}"])


@cache
def make(seed):
    draft = _Draft(np.random.default_rng(seed))
    draft.new(draft.shape())
    kinds, odds = zip(*_ODDS.items(), strict=True)
    for _ in range(draft.below(4, 14)):
        kinds[draft.rng.choice(len(kinds), p=np.divide(odds, sum(odds)))](draft, draft.recent())
    _derivative(draft, draft.recent())
    program, count = draft.program, len(draft.values)
    read = {n for step in program.steps for n in step.operands}
    program.terms = tuple(n for n in range(count) if n not in read)
    program.results = (count - 1, *(draft.below(count) for _ in range(draft.below(3))))
    return program


class _Draft:
    def __init__(self, rng):
        self.rng, self.program, self.values = rng, Program(), []

    def below(self, *bounds):
        return int(self.rng.integers(*bounds))

    def pick(self, options):
        return options[self.below(len(options))]

    def shape(self):
        shape = tuple(self.pick(_EXTENTS) for _ in range(self.below(1, 5)))
        return shape if math.prod(shape) <= _LARGEST // 3 else self.shape()

    def recent(self):
        """Mostly the latest value, so that chains form."""
        return max(len(self.values) - int(self.rng.geometric(0.6)), 0)

    def new(self, shape):
        values = self.rng.normal(0.2, 1, shape).astype(np.float32)
        self.program.inputs.append((values, self.pick((*LAYOUTS, *["plain"] * 8))))
        self.program.steps.append(Step("input"))
        self.values.append(lm.Variable(values.astype(np.float64), requires_grad=True))
        return len(self.values) - 1

    def like(self, shape, fits=None):
        """An earlier value of this shape, or of one that `fits`, or else a new input."""
        fits = fits or shape.__eq__
        known = [n for n, value in enumerate(self.values) if fits(value.shape)]
        return self.pick(known) if known and self.below(3) else self.new(shape)

    def partner(self, x):
        """A value that broadcasts with x."""
        shape = self.values[x].shape
        thinner = tuple(self.pick((1, n, n)) for n in shape)[self.below(len(shape) + 1) :]

        def fits(other):
            pairs = list(zip(shape[::-1], other[::-1], strict=False))
            fitting = all(1 in pair or pair[0] == pair[1] for pair in pairs)
            return fitting and math.prod(np.broadcast_shapes(shape, other)) <= _LARGEST

        return self.like(self.pick((shape, thinner)), fits)

    def numbers(self, x):
        return self.values[x].numpy()

    def add(self, kind, operands, *settings):
        """The number of the new value, or None if it is of no use."""
        value = LAMELLA[kind](*(self.values[n] for n in operands), *settings)
        largest = np.abs(value.numpy()).max(initial=0)
        if not (1e-2 < largest < 1e3 and value.size <= _LARGEST and value.ndim <= 5):
            return None
        self.program.steps.append(Step(kind, tuple(operands), settings))
        self.values.append(value)
        latest = len(self.values) - 1
        return self.add("mul", [latest], float(np.float32(2 / largest))) if largest > 5 else latest


def _clear(distances):
    return np.abs(distances).min(initial=1) > _MARGIN


def _unary(draft, x):
    kind = draft.pick((*SMOOTH, *BOUNDED, *POSITIVE, *CORNERED, "neg"))
    if kind in POSITIVE:
        x = draft.add("positive", [x])
    if x is not None and (kind not in CORNERED or _clear(draft.numbers(x))):
        draft.add(kind, [x])


def _with_number(draft, x):
    kind = draft.pick(("add", "mul", "from_number", "pow"))
    number = draft.pick((1, 2, 3) if kind == "pow" else (1, 2, -0.75, 0.5, 1.25))
    if kind == "pow" and draft.below(2):
        x, number = draft.add("positive", [x]), draft.pick((-1, -0.5, 0.5, 1.5))
    if x is not None:
        draft.add(kind, [x], number)


def _binary(draft, x):
    a, b = draft.rng.permutation([x, draft.partner(x)]).tolist()
    kind = draft.pick((*("add", "sub", "mul") * 3, "divide", "maximum", "minimum", "gate", "atan2"))
    if kind == "atan2":
        b = draft.add("positive", [b])
    if kind in ("maximum", "minimum") and not _clear(draft.numbers(a) - draft.numbers(b)):
        return
    if b is not None and (kind != "gate" or _clear(draft.numbers(b))):
        draft.add(kind, [a, b])


def _select(draft, x):
    test = draft.like(draft.values[x].shape)
    if _clear(draft.numbers(test)):
        draft.add("where", [test, x, draft.partner(x)])


def _reduce(draft, x):
    values = draft.numbers(x)
    axes = tuple(axis for axis in range(values.ndim) if draft.below(2))
    kind = draft.pick(("sum", "sum", "mean", "max", "min"))
    if kind in ("max", "min") and axes:
        extreme = getattr(values, kind)(axes, keepdims=True)
        if (np.abs(values - extreme) < _MARGIN).sum() > extreme.size:
            return
    if axes:
        draft.add(kind, [x], axes, bool(draft.below(2)))


def _along_an_axis(draft, x):
    shape = draft.values[x].shape
    if not shape:
        return
    axis = draft.below(-len(shape), len(shape))
    kind = draft.pick(
        ("softmax", "softmax", "log_softmax", "cumsum", "roll", "top_k", "concat", "layer_norm")
    )
    other = list(shape)
    other[axis] = draft.pick((shape[axis], 2))
    if kind == "roll":
        draft.add(kind, [x], draft.below(-9, 9), axis)
    elif kind == "concat":
        draft.add(kind, [x, draft.like(tuple(other))], axis)
    elif kind == "layer_norm":
        if len(shape) > 1:
            draft.add(kind, [x, draft.like(shape[-1:]), draft.like(shape[-1:])])
    elif kind != "top_k":
        draft.add(kind, [x], axis)
    elif _clear(np.diff(np.sort(draft.numbers(x), axis), axis=axis)):
        draft.add(kind, [x], draft.below(shape[axis]) + 1, axis)


def _product(draft, x):
    shape, width = draft.values[x].shape, draft.pick(_EXTENTS)
    if not shape:
        return
    batch = draft.pick(((), (), tuple(draft.pick((1, n)) for n in shape[:-2])))
    form = draft.below(5)
    if form == 0 and len(shape) == 2:
        draft.add("dense", [x, draft.like((width, shape[1])), draft.like((width,))])
    elif form == 1 and len(shape) > 1:
        draft.add("matmul", [draft.like((*batch, width, shape[-2])), x])
    elif form == 2:
        extents = dict(zip("abcde", shape, strict=False)) | {"z": width}
        first, letters = "abcde"[: len(shape)], draft.rng.permutation(list(extents))
        second = "".join(letter for letter in letters if draft.below(3))
        kept = "".join(letter for letter in sorted({*first, *second}) if draft.below(3))
        kept = "".join(draft.rng.permutation(list(kept)))
        other = draft.like(tuple(extents[letter] for letter in second))
        draft.add("einsum", [x, other], f"{first},{second}->{kept}")
    else:
        other = draft.pick(((*batch, shape[-1], width),) * 4 + (shape[-1:],))
        draft.add("matmul", [x, draft.like(other)])


def _layer(draft, x):
    """Half of them have a pointwise op behind them, to be fused with."""
    shape = draft.values[x].shape
    if not 2 <= len(shape) <= 4:
        return
    kind, channels = draft.pick(("conv", "conv", "batch_norm", "group_norm")), shape[1]
    if kind == "conv" and len(shape) > 2:
        width, kernel = draft.pick(_EXTENTS[:-2]), (draft.pick((1, 3)),) * (len(shape) - 2)
        weights = [draft.like((width, channels, *kernel)), draft.like((width,))]
        y = draft.add(kind, [x, *weights], draft.pick((1, 1, 2)))
    else:
        operands = [x, draft.like((channels,)), draft.like((channels,))]
        groups = draft.pick([n for n in (1, 2, 3, channels) if not channels % n])
        by_batch = kind == "batch_norm" and shape[0] > 1
        y = draft.add(kind, operands) if by_batch else draft.add("group_norm", operands, groups)
    if y is not None and draft.below(2):
        draft.pick((_unary, _binary))(draft, y)


def _rearrange(draft, x):
    shape = draft.values[x].shape
    order = tuple(draft.rng.permutation(len(shape)).tolist())
    form, cut = draft.below(6), draft.below(len(shape) + 1)
    if form < 3:
        draft.add("transpose", [x], order)
    elif form == 3:
        draft.add("reshape", [x], (math.prod(shape[:cut]), -1))
    elif form == 4:
        draft.add("reshape", [x], tuple(shape[axis] for axis in order))
    else:
        wider = tuple(3 if extent == 1 else extent for extent in shape)
        draft.add("broadcast_to", [x], (2,) * draft.below(2) + wider)


def _slice(draft, x):
    key = []
    for extent in draft.values[x].shape:
        start, step = draft.below(extent), draft.pick((1, 1, 2, 3, -1, -2))
        stop = draft.below(start, extent) + 1 if step > 0 else None
        key += draft.pick(([slice(None)], [slice(start, stop, step)]) * 2 + ([start],))
        key += [None] * (not draft.below(8))
    draft.add("index", [x], tuple(key))


def _gather(draft, x):
    shape = draft.values[x].shape
    if not shape:
        return
    axis, form, count = draft.below(len(shape)), draft.below(4), draft.pick(_EXTENTS)
    picks = [draft.rng.integers(-extent, extent, count) for extent in shape]
    if form == 0:
        result = (*shape[:axis], count, *shape[axis + 1 :])
        draft.add("take_along_axis", [x], draft.rng.integers(shape[axis], size=result), axis)
    elif form == 1:
        draft.add("index", [x], tuple(draft.pick((part, slice(None))) for part in picks))
    else:
        mask = draft.rng.random(shape[axis]) < 0.6
        part = draft.pick((picks[axis], picks[axis], picks[axis][:, None], mask))
        draft.add("index", [x], (*[slice(None)] * axis, part))


def _segments(draft, x):
    values, count = draft.numbers(x), draft.below(1, 7)
    kind = draft.pick(("segment_sum", "segment_mean", "segment_max"))
    if values.ndim and (kind != "segment_max" or _clear(np.diff(np.sort(values, 0), axis=0))):
        draft.add(kind, [x], draft.rng.integers(count, size=len(values)), count)


def _detach(draft, x):
    draft.add("detach", [x])


def _derivative(draft, y):
    """Of a value for one that it comes from, which may be a derivative too."""
    steps, sources = draft.program.steps, set(draft.program.steps[y].operands)
    for n in range(y, -1, -1):
        sources |= set(steps[n].operands) if n in sources else set()
    # How a derivative depends on the values on its way is up to what each rule saves.
    latest = max((n for n in (*sources, y) if steps[n].kind == "grad"), default=0)
    sources = [n for n in sorted(sources) if n >= latest or steps[n].kind == "input"]
    sources = [n for n in sources if draft.values[n].requires_grad]
    if sources and draft.values[y].requires_grad and sum(s.kind == "grad" for s in steps) < 3:
        x = draft.pick([*sources, *(n for n in sources if steps[n].kind == "input")])
        draft.add("grad", [y, x, draft.like(draft.values[y].shape)] if draft.below(2) else [y, x])


_ODDS = {
    _unary: 8,
    _with_number: 4,
    _binary: 10,
    _select: 1,
    _reduce: 4,
    _along_an_axis: 4,
    _product: 5,
    _layer: 3,
    _rearrange: 4,
    _slice: 4,
    _gather: 2,
    _segments: 1,
    _derivative: 4,
    _detach: 0.3,
}
