"""Formulas against NumPy and SciPy, their derivatives, and integer arithmetic."""

import itertools

import numpy as np
import pytest
from functions import FUNCTIONS, inside, ours
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.autograd.variable import apply_all
from lamella.compiler.tracing import record
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, FLOAT64
from lamella.primitives import activation
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map, Reduction, expression_of

SIZES = np.concatenate([[0, 1e-30], np.geomspace(1e-8, 800, 600), [89.3, 710.3, 1e30, np.inf]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_keep_their_digits_at_every_size(name, dtype, isa):
    x = np.concatenate([-SIZES, SIZES, [np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = FUNCTIONS[name](x.astype(float))
        # Where the reference meets inf * 0, ours has the limit.
        known = ~(np.isinf(x) & np.isnan(wanted))
        rounded = wanted.astype(dtype)
    found = ours(name)(lm.Variable(x)).numpy()
    # exp(-x * x) magnifies the rounding of the square.
    growth = 1 + np.clip(np.nan_to_num(x), -40, 40) ** 2 * (name in ("gauss", "gelu"))
    bound = 6 * np.finfo(dtype).eps * growth
    close = np.isclose(found, rounded, bound, np.finfo(dtype).tiny * 1e4, equal_nan=True)
    assert found.dtype == dtype
    assert close[known].all(), x[known & ~close]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_up_to_the_third(name):
    function = ours(name)
    # A formula that branches at 0 must be smooth there all the same.
    kinked = name in ("ceil", "floor", "sign", "softsign")
    assert lm.gradcheck(function, np.array([-0.9, -0.3, 0.1 * kinked, 0.6, 1.2]), order=3)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_ufunc_of_the_same_meaning_applies_it(name):
    if isinstance(FUNCTIONS[name], np.ufunc):
        x = trainable([-0.4, 0.7])
        assert_equal(lm.grad(FUNCTIONS[name](x), x), lm.grad(ours(name)(x), x))
    assert inside(name)(lm.Variable(np.empty((0, 3)))).shape == (0, 3)


@pytest.mark.parametrize(
    "function",
    [
        ops.atan2,
        lambda a, b: (a * a + 1) ** b / b,
        lambda a, b: ops.maximum(a, b) * ops.minimum(a * a, b) % 0.7 + a % b + a // b,
        lambda a, b: ops.where(a > b, ops.log(a * a), ops.sqrt(b * b)) * abs(a),
        lambda a, b: a**3 * b**-1 + a**-2 * b**2 + (a * a) ** 0.5 * b**4,
        lambda a, b: ops.elu(a * b) * ops.leaky_relu(a, -2) * ops.gelu(b, True) * ops.relu(a),
    ],
)
def test_derivatives_of_two_arguments(function):
    assert lm.gradcheck(function, normal(2, 3), normal(3) + 0.2, order=3)


def test_the_approximate_gelu_is_smooth_at_zero():
    assert lm.gradcheck(lambda x: ops.gelu(x, True), np.array([-0.5, 0, 0.5]), order=3)


def test_atan2_in_every_quadrant_and_at_the_origin(isa):
    values = np.float32([-np.inf, -1e30, -1, -0.0, 0, 1e-30, 2, np.inf, np.nan])
    found = ops.atan2(values[:, None], values).numpy()
    np.testing.assert_allclose(found, np.arctan2(values[:, None], values), 5e-7, 1e-37)
    y, x = trainable([0, 3e30]), trainable([0, 4e30])
    np.testing.assert_allclose(
        lm.grad(ops.atan2(y, x), [y, x]), [[0, 1.6e-31], [0, -1.2e-31]], rtol=1e-6
    )


def calls_of(function):
    def step(arrays):
        x = lm.Variable(arrays[0], requires_grad=True)
        function(x).backward()
        return [x.grad]

    return [call.op.name for call in record(step, [Spec((3,), FLOAT32)]).calls]


def test_a_gradient_is_one_call_that_reads_the_output_where_it_can():
    assert calls_of(ops.mish).count("MishGradient") == 1
    assert not {"Power", "PowerGradient"} & {*calls_of(lambda x: x**2 + x**-1 + x**0.5 + x**3.0)}
    for op in (activation.Tanh(), activation.ReLU(), activation.ELU(1), activation.LeakyReLU(0.1)):
        assert (op.needs_inputs, op.needs_outputs) == ({0: ()}, (0,))
    assert (activation.GELU().needs_inputs, activation.GELU().needs_outputs) == ({0: (0,)}, ())


def test_expressions_share_equal_terms_and_compare_by_value():
    def made(zero):
        a, b = ex.operands([FLOAT32] * 2)
        return Expression.of(
            [ex.exp(a) * ex.exp(a) + zero, ex.where(b > 0, a, np.nan)], [FLOAT32] * 2
        )

    assert [step.code for step in made(0.0).instructions].count("exp") == 1
    assert len({made(0.0), made(0.0), made(-0.0)}) == 2


@pytest.mark.parametrize("kind", ["sum", "max", "min"])
def test_a_map_composes_broadcasts_reduces_and_has_gradients(kind):
    a, b = ex.operands([FLOAT64] * 2)
    (y,) = expression_of(activation.Tanh(), (FLOAT64,)).on(a * b)
    op = Map(Expression.of([y, b + 1], [FLOAT64] * 2), (Reduction(kind, (2,)), None), (2, 1, 1))
    x, w = normal(3, 4, dtype=float), normal(4, dtype=float)
    first, second = apply_all(op, lm.Variable(x), lm.Variable(w))
    wanted = getattr(np.broadcast_to(np.tanh(x * w), (2, 3, 4)), kind)(2, keepdims=True)
    assert_close(first, wanted, FLOAT64_TOLERANCE)
    assert_equal(second, np.broadcast_to(w + 1, (2, 3, 4)))
    assert lm.gradcheck(lambda *x: np.multiply(*apply_all(op, *x)), x, w, order=2)


INTEGER_EXPRESSIONS = """
    i + j; i - j; i * j; i // j; i % j; -i; abs(i); i * 2 + 1; 7 - i; i // 3; 100 % j; i ** 3
    np.minimum(i, j); np.maximum(i, 3); np.square(i); np.floor(i); np.sign(i); np.ceil(i)
    i + np.arange(6); np.int16(2) * i; i - [1, 2, 3, 4, 5, 6]; (i > 2) * 2 + 1; (i > j).sum(0)
    (i * j).sum(1); i < j; np.arange(6) >= i; i == 300; i > -1
"""


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8, np.int16, np.uint32])
def test_integers_stay_integers_and_narrow_ones_never_wrap_round(dtype, isa):
    i, j = np.array([-128, -7, 0, 5, 90, 127]).astype(dtype), np.array([[-3], [-1], [0], [4]])
    variables = {"i": lm.Variable(i, dtype=dtype), "j": lm.Variable(j.astype(dtype), dtype=dtype)}
    wide = np.int32 if dtype is np.int32 else np.int64
    arrays = {name: x.numpy().astype(wide) for name, x in variables.items()}
    for text in INTEGER_EXPRESSIONS.strip().replace("\n", ";").split(";"):
        with np.errstate(all="ignore"):
            wanted = eval(text.strip(), {"np": np, **arrays})
        found = eval(text.strip(), {"np": np, **variables})
        assert found.dtype in (wanted.dtype, dtype if dtype is not wide else wanted.dtype), text
        assert found.numpy().tolist() == wanted.tolist(), text


def test_masks_combine_with_arrays_on_either_side_within_one_plan():
    causal, real = np.tri(3, dtype=bool), np.array([True, True, False])

    def combine(m):
        return causal & m, causal | m, causal ^ m, m ^ causal, True & m, False | m

    compiled, mask = lm.compile(combine), lm.Variable(real, dtype=bool)
    for results in (combine(mask), compiled(mask)):
        assert [x.tolist() for x in results] == [x.tolist() for x in combine(real)]
        assert all(isinstance(x, lm.Variable) and x.dtype == bool for x in results)
    assert compiled.explain(mask).endswith("in 1 plan")


def test_integers_combine_bit_by_bit():
    def combine(flags):
        return flags & 4, 1 | flags, flags ^ flags[::-1], np.array([2, 2, 2]) & flags

    flags = np.array([1, 6, -3])
    for function in (combine, lm.compile(combine)):
        found = function(lm.Variable(flags, dtype=int))
        assert [x.tolist() for x in found] == [x.tolist() for x in combine(flags)]


def test_an_integer_scalar_stands_for_an_int():
    x = lm.Variable([1.0, 2.0, 9.0, 3.0])
    assert "abcd"[x.argmax()] == "c"
    assert_equal(lm.compile(lambda x: x[: x.argmax()])(x), [1, 2])
    for other in (x.max(), x.argmax(keepdims=True), x.max() > 0):
        with pytest.raises(TypeError, match="only an integer scalar"):
            range(other)


def test_a_computed_index():
    x, i = trainable(np.arange(10) * 10), lm.Variable([0, 4, 2], dtype=int)
    assert_equal(x[i * 2 + 1], [10, 90, 50])
    assert_equal(x[ops.where(i > 1, i, 9) - ops.clip(i, 1, 3)], [80, 10, 0])
    assert_equal(x[:3][ops.where(i > 3, False, i > 1)], [20])
    assert_equal(lm.grad(x[i // 4], x)[:3], [2, 1, 0])


def test_integers_become_floats_where_they_must_and_a_number_is_never_cut():
    i = lm.Variable([1, 250], dtype=np.uint8)
    for found, wanted in [
        *((i / 2, [0.5, 125]), (i * 0.5, [0.5, 125]), (i**2.0, [1, 62500]), (i**-1, [1, 0.004])),
        *((i.mean(), 125.5), (i + np.float32([0.5]), [1.5, 250.5]), ((i > 1) + (i > 0), [1, 2])),
    ]:
        assert found.dtype == np.float32
        assert_close(found, wanted)
    assert_equal(i * -300, [-300, -75000])
    assert int(lm.Variable([2**60, 1], dtype=int).sum() + 2**60) == 2**61 + 1


def test_a_loss_function_can_compute_with_narrow_labels():
    model = nn.Sequential(nn.Input(1), nn.Dense(1, init=0))
    trainer = lm.Trainer(model, lambda outputs, labels: (outputs - (2 * labels - 1)) ** 2)
    assert trainer.step(normal(2, 1), np.uint8([[0], [1]])) == 1


def test_floor_division_of_floats(isa):
    values = np.float32([-np.inf, -7.5, -1, 0, 0.1, 1, 3, 1e30, np.nan])
    for a, b in itertools.product(values, [values]):
        with np.errstate(all="ignore"):
            assert_equal(a // lm.Variable(b), a // b)
            assert_equal(a % lm.Variable(b), a % b)
