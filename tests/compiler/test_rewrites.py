"""Calls that a plan replaces by cheaper ones with the same result."""

import numpy as np
import pytest
from compiled import agree, checked_against_float64, names_in, poisoned
from support import normal

import lamella as lm
from lamella import ops


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((2, 16, 3, 4, 5), (16, 2, 3, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((3, 20, 7, 9), (20, 3, 4, 4), {"stride": 2, "padding": 1}),
        ((2, 9, 6, 5), (9, 4, 2, 3), {"stride": (3, 1), "dilation": (1, 2), "padding": (0, 3)}),
        ((5, 8, 3000), (8, 1, 17), {"stride": 4, "padding": [(5, 2)]}),
        ((1, 8, 1, 1), (8, 1, 2, 2), {"stride": 2}),
        ((3, 10, 9, 1), (10, 1, 5, 37), {}),
        ((2, 8, 1, 20), (8, 3, 22, 2), {}),
        ((2, 16, 7, 9), (16, 1, 3, 3), {"padding": 1}),
    ],
    ids=str,
)
def test_a_transposed_convolution_to_few_channels_multiplies_all_taps_at_once(
    x, weight, options, isa
):
    def step(x, weight, bias):
        return [ops.conv_transpose(1.5 * x, weight, given, **options) for given in (bias, None)]

    assert {"Fold"} in names_in(checked_against_float64(step, [x, weight, weight[1:2]]))


@pytest.mark.parametrize("seed", range(12))
def test_the_weight_gradient_for_few_outputs_exchanges_its_factors(seed, isa):
    rng = np.random.default_rng(seed)
    rank, inputs, outputs = 1 + seed % 3, int(rng.integers(8, 40)), int(rng.integers(1, 5))
    kernel, dilation = rng.integers((2, 1, 1)[:rank], 5), rng.integers(1, 3, rank)
    reach = dilation * (kernel - 1) + 1
    before = rng.integers(reach)
    after = np.clip(reach - 1 - before + rng.integers(-1, 2, rank), 0, reach - 1)
    options = {"dilation": dilation.tolist(), "padding": np.stack([before, after], 1).tolist()}

    def step(x, weight):
        weight = 1.5 * weight
        return lm.grad(ops.tanh(0.1 * ops.conv(x, weight, **options)).sum(), [weight])

    shapes = [(2, inputs, *rng.integers(9, 14, rank).tolist()), (outputs, inputs, *kernel.tolist())]
    assert {"Slice"} in names_in(checked_against_float64(step, shapes))


@pytest.mark.parametrize("batch", [0, 2])
def test_the_rewrites_hold_in_float64_and_for_an_empty_batch(batch):
    def step(x, weight, bias):
        y = ops.conv_transpose(1.5 * x, weight, bias, stride=2, padding=1)
        y = y + ops.prelu(ops.group_norm(y, 2), bias[:, None, None]) ** 2
        picks = ops.take_along_axis(y, np.ones((batch, 2, 7, 1), int), 3)
        return y, lm.grad(ops.sin(picks).sum(), (x, weight, bias))

    shapes = (batch, 8, 4, 5), (8, 2, 3, 3), (2,)
    given = [lm.Variable(normal(*shape).astype(float), requires_grad=True) for shape in shapes]
    agree(lambda wrap: [wrap(step)(*given)])


def test_infinity_reaches_only_the_cells_under_its_taps():
    x, weight = normal(1, 8, 5, 5), normal(8, 2, 3, 3)
    x[0, 3, 2, 2] = np.inf
    y = poisoned(lambda x: ops.conv_transpose(x, weight, stride=2))(x).numpy()
    assert np.isinf(y[..., 4:7, 4:7]).all()
    assert np.isfinite(y).sum() == y.size - 18


@pytest.mark.parametrize("growing", [True, False], ids=["one by one", "all anew"])
def test_each_part_of_a_dense_block_is_measured_once(growing):
    def step(x, *weights):
        parts = [1.5 * x]
        for weight in weights:
            joined = ops.concat(parts, 1) if len(parts) > 1 else parts[0]
            new = ops.conv(ops.tanh(ops.batch_norm(joined)), weight, padding=1)
            parts = [joined, new] if growing else [*parts, new]
        y = ops.batch_norm(ops.concat(parts, 1))
        return y, *lm.grad(ops.sin(y).sum(), (x, *weights))

    shapes = [(3, 5, 6, 7), *((4, 5 + 4 * n, 3, 3) for n in range(4))]
    assert names_in(checked_against_float64(step, shapes)).count({"Moments"}) == 1


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_gradient_of_one_pick_from_each_line_needs_no_scatter(axis):
    shape = (5, 12, 19)
    size = [1 if n == axis else extent for n, extent in enumerate(shape)]
    index = np.random.default_rng(0).integers(-shape[axis], shape[axis], size)

    def step(x):
        return [lm.grad(ops.sin(ops.take_along_axis(1.5 * x, index, axis)).sum(), x)]

    assert {"ScatterAdd"} not in names_in(checked_against_float64(step, [shape]))


def test_a_broadcast_is_written_as_its_reader_wants_it():
    def step(x, weight):
        y = ops.conv(np.broadcast_to(1.5 * x, (3, 6, 7, 9)), weight)
        return [y, ops.conv(np.broadcast_to(2.5 * x, (3, 6, 7, 9)).reshape(3, 6, 9, 7), weight)]

    plan = checked_against_float64(step, [(3, 6, 1, 1), (4, 6, 3, 3)])
    assert names_in(plan).count({"Relayout"}) == 1


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("groups", [1, 4, 8])
def test_a_window_as_long_as_its_axis_has_the_right_gradients(groups, padding, isa):
    def step(x, weight):
        y = ops.conv(1.5 * x, weight, stride=(3, 1), padding=(padding, 1), groups=groups)
        return y, *lm.grad(ops.sin(y).sum(), (x, weight))

    checked_against_float64(step, [(3, 8, 12 - 2 * padding, 21), (8, 8 // groups, 11, 3)])
