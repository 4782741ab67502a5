"""The kernel for pointwise expressions and their reductions, against NumPy."""

import contextlib

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from random_expressions import DTYPES, broadcastable, random_expression, random_shape, random_values
from scipy import special
from support import assert_equal

import lamella as lm
from lamella.backends.cpu import machine, runtime
from lamella.backends.cpu.idioms import whole_loop, with_idioms
from lamella.core.array import Spec
from lamella.core.backend import Request, run_all, select_kernel
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8
from lamella.core.layout import allocate, allocate_bytes, layout_of, row_major, span
from lamella.core.op import Copy
from lamella.primitives import expression as ex
from lamella.primitives.activation import GELU
from lamella.primitives.map import Map, Reduction
from lamella.primitives.reduce import Extremum, Sum

pytestmark = pytest.mark.usefixtures("restored_threads")


def kernel_for(op, inputs):
    specs = tuple(Spec(x.shape, x.dtype) for x in inputs)
    layouts = tuple(layout_of(x) or row_major(x.ndim) for x in inputs)
    strides = tuple(
        None if layout_of(x) is not None else tuple(step // x.itemsize for step in x.strides)
        for x in inputs
    )
    kernel = select_kernel(Request(op, specs, layouts, tuple(op.infer(*specs)), strides=strides))
    assert kernel.name == "native"
    return kernel, op.infer(*specs)


def native(op, *inputs, in_place=False):
    """Into memory that is full of NaN or, for as many outputs as can be, into the inputs."""
    kernel, specs = kernel_for(op, inputs)
    outputs = [allocate(*spec, own) for spec, own in zip(specs, kernel.layouts, strict=True)]
    scratch = allocate_bytes(kernel.scratch_bytes)
    scratch[...] = 255
    free = list(inputs) if in_place else []
    for number, y in enumerate(outputs):
        y[...] = np.frombuffer(b"\xff" * y.itemsize, y.dtype)[0]
        for slot, x in enumerate(free):
            if (x.shape, x.strides, x.dtype) == (y.shape, y.strides, y.dtype):
                outputs[number] = free.pop(slot)
                break
    # A view with gaps comes as all the memory from its first element to its last.
    given = [
        x if form is not None else as_strided(x, [size], [x.itemsize])
        for x, form in zip(inputs, kernel.forms, strict=True)
        for size in [span(x.shape, [step // x.itemsize for step in x.strides])]
    ]
    run_all(kernel.bind(given, outputs, scratch))
    return outputs


def meaning(op, *inputs):
    outputs = [allocate(*spec) for spec in op.infer(*(Spec(x.shape, x.dtype) for x in inputs))]
    with np.errstate(all="ignore"):
        op.compute(outputs, *inputs)
    return outputs


def random_call(rng, reduces):
    shape, count = random_shape(rng), int(rng.integers(1, 4))
    dtypes = [DTYPES[n] for n in rng.integers(len(DTYPES), size=rng.integers(1, 5))]
    inputs = []
    for dtype in dtypes:
        own = broadcastable(rng, shape)
        if own and rng.random() < 0.25:  # A part of a wider array.
            axis, step = int(rng.integers(len(own))), int(rng.integers(1, 3))
            wide = random_values(rng, (*own[:axis], own[axis] * step + 3, *own[axis + 1 :]), dtype)
            inputs.append(wide[(*[slice(None)] * axis, slice(1, 1 + own[axis] * step, step))])
        else:
            inputs.append(random_values(rng, own, dtype))
    expression = random_expression(rng, dtypes, rng.integers(12), count)
    closings = []
    for dtype in expression.dtypes if reduces else ():
        if not closings or rng.random() < 0.2:
            axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
        kinds = ("max", "min", *["sum"] * 2 * (dtype in (FLOAT32, INT64)))
        closings.append(Reduction(str(rng.choice(kinds)), axes) if rng.random() < 0.7 else None)
    return Map(expression, tuple(closings), shape), inputs


@pytest.mark.parametrize("in_place", [False, True])
def test_random_expressions_give_numpys_bits(isa, in_place):
    for seed in range(150):
        op, inputs = random_call(np.random.default_rng(seed), reduces=False)
        expected = meaning(op, *inputs)
        for actual, wanted in zip(native(op, *inputs, in_place=in_place), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"seed {seed}", strict=True)


def test_random_reductions_agree_with_numpy_and_on_any_number_of_threads(isa):
    for seed in range(200):
        op, inputs = random_call(np.random.default_rng(seed), reduces=True)
        lm.set_threads(1)
        results = native(op, *inputs)
        wholes = meaning(Map(op.expression, shape=op.shape), *inputs)
        for actual, wanted, whole, closing in zip(
            results, meaning(op, *inputs), wholes, op.closings, strict=True
        ):
            if closing and closing.kind == "sum" and actual.dtype == FLOAT32:
                sizes = np.abs(whole).sum(closing.axes, FLOAT64, keepdims=True)
                assert (np.abs(actual - wanted) <= 1e-6 * sizes).all(), seed
            else:
                np.testing.assert_array_equal(actual, wanted, f"seed {seed}", strict=True)
        lm.set_threads(3)
        for actual, wanted in zip(native(op, *inputs), results, strict=True):
            assert_equal(actual, wanted)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2**22 + 5,), (0,)), ((2**19, 3), (0,)), ((700, 2500), (0,)), ((3, 2**19 + 1), (1,))],
)
def test_a_long_sum_does_not_drift_and_is_the_same_on_any_threads(shape, axes):
    x = np.full(shape, 0.1, FLOAT32)
    exact = x.sum(axes, FLOAT64, keepdims=True)
    np.testing.assert_allclose(native(Sum(axes), x)[0], exact, rtol=4e-7)
    x = np.random.default_rng(0).standard_normal(shape, FLOAT32)
    sums = []
    for threads in (1, 2, 5):
        lm.set_threads(threads)
        sums.append(native(Sum(axes), x)[0].tobytes())
    assert len(set(sums)) == 1


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("largest", [False, True])
def test_an_extremum_keeps_nan_and_infinities(isa, axes, largest):
    x = np.random.default_rng(0).standard_normal((2100, 37), FLOAT32)
    x[0, 0], x[2099, 36], x[1000, 20], x[:, 5], x[7] = np.nan, np.nan, np.nan, -np.inf, np.inf
    op = Extremum(axes, largest)
    assert_equal(native(op, x)[0], meaning(op, x)[0])


SPECIAL = [0, 1, 2, 3, 0.5, 1e-45, 1e-39, 1e-20, 88.7, 89, 104, 2**23 + 1, 1e30, 3.4e38, np.inf]
SPECIAL = np.array([*SPECIAL, *np.negative(SPECIAL), np.nan], FLOAT32)


def spread(rng, count=40_000):
    """Floats of every size, ordinary ones, and some near multiples of pi / 2."""
    anything = np.frombuffer(rng.bytes(4 * count), FLOAT32)
    near = rng.integers(-70_000, 70_000, count) * (np.pi / 2)
    ordinary = [rng.normal(centre, scale, count) for centre, scale in ((0, 1), (1, 0.1), (0, 40))]
    with np.errstate(invalid="ignore"):
        return rng.permutation(np.concatenate([anything, near, *ordinary]).astype(FLOAT32))


def assert_within(ulps, code, *inputs):
    dtypes = [FLOAT32] * len(inputs)
    op = Map(ex.Expression.of([ex.applied(code, *ex.operands(dtypes))], dtypes))
    with np.errstate(all="ignore"):
        exact = ex.MEANINGS[code](*(x.astype(FLOAT64) for x in inputs))
        actual, rounded = native(op, *inputs)[0], exact.astype(FLOAT32)
        finite = np.isfinite(rounded)
        assert_equal(actual[~finite], rounded[~finite])
        # The logistic function gives up on results that have no normal float.
        unit = np.maximum(np.spacing(abs(rounded)), 2e-39 if code == "logistic" else 0)
        assert (abs(actual - exact) / unit)[finite].max() <= ulps


@pytest.mark.parametrize(
    "code", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "logistic", "sqrt", "floor"]
)
def test_functions_are_accurate_over_the_whole_range(isa, code):
    assert_within(4, code, np.concatenate([SPECIAL, spread(np.random.default_rng(0))]))


@pytest.mark.parametrize("code", ["power", "arctan2", "minimum", "maximum", "copysign"])
def test_functions_of_two_numbers_are_accurate(isa, code):
    rng = np.random.default_rng(0)
    first, second = spread(rng), spread(rng)
    assert_within(4, code, SPECIAL[:, None], SPECIAL[: -1 if code == "copysign" else None])
    assert_within(4, code, first, np.nan_to_num(second))
    assert_within(4, code, first, rng.integers(-9, 9, first.size).astype(FLOAT32))


def test_a_polynomial_follows_horners_rule(isa):
    x, coefficients = np.linspace(0, 2, 77, dtype=FLOAT32), (0.5, 3.0, 0.25, 1.0)
    inner = ex.polynomial(ex.operand(0, FLOAT32) + 1, coefficients)
    op = Map(ex.Expression.of([inner, inner * 2], [FLOAT32]))
    np.testing.assert_allclose(native(op, x)[1], 2 * np.polyval(coefficients, x + 1), rtol=1e-6)


@pytest.mark.parametrize("dtype", [INT32, INT64, FLOAT32])
@pytest.mark.parametrize("code", ["floor_divide", "remainder", "multiply", "subtract", "less"])
def test_arithmetic_at_the_ends_of_a_type_is_numpys(isa, dtype, code):
    x = SPECIAL
    if dtype != FLOAT32:
        x = np.array([0, 1, -1, 7, -7, 3, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    op = Map(ex.Expression.of([ex.applied(code, *ex.operands([dtype] * 2))], [dtype] * 2))
    assert_equal(native(op, x[:, None], x)[0], meaning(op, x[:, None], x)[0])


def test_every_cast_is_numpys(isa):
    types = (BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64)
    for source in types:
        x = np.tile([0, 0.5, 1, 2.75, 200], 31).astype(source)
        for target in set(types) - {source}:
            assert_equal(native(Copy(target), x)[0], x.astype(target))


def test_no_settings_or_contents_crash_the_kernel(isa):
    """Settings that no op would give are refused, or run to the end on random bytes."""
    rng, ran = np.random.default_rng(0), 0
    for _ in range(40):
        (first, *_) = kernel_for(*random_call(rng, reduces=True))[0].routines
        for _ in range(25):
            settings = {name: list(values) for name, values in first.settings}
            for name in rng.choice([name for name in settings if settings[name]], 2):
                wild = (*range(8), int(rng.integers(40)), -1, 2**31, 2**45)
                settings[name][rng.integers(len(settings[name]))] = wild[rng.integers(len(wild))]
            with contextlib.suppress(ValueError, MemoryError):
                kernel = runtime.make_kernel(machine.current_isa(), 2, "map", settings)
                sizes = kernel.operands
                work = np.prod(settings["shape"], dtype=float)
                if max(work, kernel.scratch_bytes, *(count for count, _ in sizes)) < 2**19:
                    junk = [np.frombuffer(bytearray(rng.bytes(n * b)), f"u{b}") for n, b in sizes]
                    kernel.bind(junk, allocate_bytes(kernel.scratch_bytes))()
                    ran += 1
    assert ran > 50


def test_gelu_and_its_slope_take_four_instructions(isa):
    x = ex.operand(0, FLOAT32)
    y = GELU()(x)
    both = ex.Expression.of([y, GELU().derivative(x, y)], [FLOAT32])
    codes = [step.code for step in with_idioms(both).instructions]
    assert codes == ["operand", "bell", "normal", "gated", "gelu_slope"]
    x = np.linspace(-13, 13, 20001, dtype=FLOAT32).astype(FLOAT64)
    gate, density = special.ndtr(x), np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
    value, slope = native(Map(both), x.astype(FLOAT32))
    # The rounding of x * x grows with it in the tail.
    allowed = 2.0**-23 * (4 + x * x * (x < 0) / 2)
    assert (abs(value - x * gate) <= allowed * abs(x * gate)).all()
    assert (abs(slope - gate - x * density) <= allowed * (gate + abs(x) * density)).all()


@pytest.mark.parametrize("name", ["value", "both", "slope first", "gradient"])
@pytest.mark.parametrize("shapes", [[(7, 333)] * 2, [(), (700,)], [(9, 70), (9, 1)]], ids=str)
def test_a_whole_loop_has_the_bits_of_the_steps(isa, name, shapes):
    grad, x = ex.operands([FLOAT32] * 2)
    y = GELU()(x)
    slope = GELU().derivative(x, y)
    outputs = {"value": [y], "both": [y, slope], "slope first": [slope, y]}.get(
        name, [grad * slope]
    )
    alone, with_more = (ex.Expression.of(own, [FLOAT32] * 2) for own in (outputs, [*outputs, -x]))
    assert whole_loop(alone) and not whole_loop(with_more)
    rng = np.random.default_rng(0)
    values = np.concatenate([SPECIAL, rng.normal(0, 3, 99).astype(FLOAT32)])
    inputs = [np.asarray(rng.choice(values, shape)) for shape in shapes]
    for ours, theirs in zip(
        *(native(Map(own), *inputs) for own in (alone, with_more)), strict=False
    ):
        assert_equal(ours, theirs)
