"""The converters against PyTorch, where its own samples do not go."""

import contextlib
import itertools
import math

import pytest
import torch
from pytorch.aten_calls import Call, calls_in, check, run_planned
from pytorch.aten_cases import CASES, normal, whole

import lamella as lm
from lamella import aten
from lamella.torch.releases import RELEASE

ops = torch.ops.aten
KINKS = (0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 6, 1.5, 2.5, -2.5, 1e-4, 20, 21, -30, 1e10)
ENDLESS = (math.inf, -math.inf, math.nan, 0, 1, -2)
# At -inf these give their limit, 0, and PyTorch gives NaN.
GATED = ("gelu", "silu", "mish", "hardswish")


def pointwise_ops(*required):
    """Those in the table whose arguments without a default are of these types."""
    for name in aten.CONVERTERS:
        packet, overload = name.split(".")
        op = getattr(getattr(ops, packet, None), overload, None)
        if op is not None and torch.Tag.pointwise in op.tags:
            own = [str(x.type) for x in op._schema.arguments if not x.has_default_value()]
            if tuple(own) == required:
                yield op


def check_if_valid(op, *args):
    """Gives whether PyTorch and Lamella both took it."""
    try:
        op(*args)
    except RuntimeError:
        return False
    with contextlib.suppress(aten.Unsupported):
        check(Call(op, args, {}))
        return True
    return False


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_calls_that_the_samples_lack(case, planned):
    torch.manual_seed(0)
    calls = calls_in(case, inner=False)
    assert calls
    for call in calls[:: 3 if planned else 1]:
        check(call, planned=planned)


@pytest.mark.parametrize("values", [KINKS, ENDLESS])
def test_pointwise_ops_at_kinks_ties_and_infinities(values):
    x = torch.tensor(values)
    pair = [part.contiguous() for part in torch.meshgrid(x, x, indexing="ij")]
    calls = [
        (op, x[x != -math.inf] if op.__name__.startswith(GATED) else x)
        for op in pointwise_ops("Tensor")
    ]
    calls += [(op, *pair) for op in pointwise_ops("Tensor", "Tensor")]
    if RELEASE < (2, 13):  # Its gradient at the origin was NaN.
        calls = [call for call in calls if "tan2" not in call[0].__name__]
    calls += itertools.product(
        pointwise_ops("Tensor", "number"), [x], (0, 1, 2, -1, 0.5, -0.5, 1.7)
    )
    calls += [(ops.clamp.default, x, -1, 1), (ops.clamp.Tensor, *pair, pair[1] + 1)]
    assert sum(check_if_valid(*call) for call in calls) > 180


@pytest.mark.parametrize("values", [KINKS[:-1], ENDLESS])
def test_reductions_at_ties_and_infinities(values):
    x = torch.stack(torch.meshgrid(*[torch.tensor(values)] * 2, indexing="ij"))

    def reductions():
        for p in (0, 1, 2, 3, 0.5, math.inf, -math.inf):
            torch.linalg.vector_norm(x, p, 0)
        for name in ("amax", "max", "min", "argmin", "logsumexp", "softmax", "log_softmax"):
            getattr(torch, name)(x, 0)
        x.std(0), x.prod(0), x.cumsum(0), x.sort(dim=0, stable=True), ops._safe_softmax(x, 0)

    for call in calls_in(reductions, inner=False):
        check(call)


def test_types_are_promoted_as_in_pytorch():
    dtypes = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32)
    vectors = [torch.tensor([1, 100, -3]).to(dtype) for dtype in (*dtypes, torch.float64)]
    operands = [*vectors, *(x[1] for x in vectors[::2]), True, 3, 2.5]
    chosen = (ops.add, ops.mul, ops.div, ops.remainder)
    calls = itertools.product([op.Tensor for op in chosen], [*vectors, vectors[3][0]], operands)
    assert sum(check_if_valid(*call) for call in calls) > 400
    # PyTorch's slope of the hard sigmoid is a float32, even in float64.
    unary = [op for op in pointwise_ops("Tensor") if op is not ops.hardsigmoid.default]
    calls = itertools.product(unary, vectors[::2])
    assert sum(check_if_valid(*call) for call in calls) > 150


def test_a_clamp_stops_the_infinite_slope_of_a_root():
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    torch.compile(lambda x: x.clamp(min=0).sqrt().sum(), backend="lamella")(x).backward()
    assert x.grad.tolist() == [0, 0.25]


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        (ops.gather.default, (normal(3), 0, torch.tensor([-1])), "index -1 is out of range"),
        (ops.index_add.default, (normal(3), 0, torch.tensor([3]), normal(1)), "index 3 is out"),
        (ops.scatter.value, (normal(1, 3), 1, torch.tensor([[3]]), 1), "from 0 to 2; got 3"),
        (ops.one_hot.default, (torch.tensor([4]), 4), "from 0 to 3; got 4"),
        (ops.cross_entropy_loss.default, (normal(1, 3), torch.tensor([-1])), "index -1 is out"),
        (ops.embedding.default, (normal(3, 2), torch.tensor([3])), "embedding of 3 rows"),
        (ops.remainder.Tensor, (whole(5, 2), torch.tensor([1, 0])), "divided by zero"),
        (ops.binary_cross_entropy.default, (torch.tensor([2.0]), torch.ones(1)), "from 0 to 1"),
    ],
)
def test_data_that_pytorch_refuses_is_refused_in_a_plan(op, args, message):
    with pytest.raises((RuntimeError, IndexError)):
        op(*args)
    with pytest.raises(lm.LamellaError, match=message):
        run_planned(Call(op, args, {}))


@pytest.mark.parametrize(
    ("op", "args", "reason"),
    [
        (ops.mm.default, (whole(5, 2, 2), whole(5, 2, 2)), "floats of one type"),
        (ops.index.Tensor, (normal(2), [torch.tensor([True, False])]), "depends on the values"),
        (ops.relu.default, (normal(2).bfloat16(),), "no bfloat16 tensors"),
        (ops.bitwise_and.Tensor, (whole(5, 2), whole(5, 2)), "only for booleans"),
    ],
)
def test_what_would_differ_is_declined(op, args, reason):
    with pytest.raises(aten.Unsupported, match=reason):
        check(Call(op, args, {}))
