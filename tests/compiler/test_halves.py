"""The two halves against eager code in float64, with dead memory poisoned."""

from types import SimpleNamespace

import numpy as np
import programs
import pytest
from support import normal

import lamella as lm
from lamella import ops
from lamella.backends.cpu.runtime import heap_use
from lamella.compiler.halves import Ends, Halves, Strided
from lamella.compiler.passes import PlanOptions
from lamella.core.errors import RecordingError

EVERYTHING = Ends(range(99), range(99))


def address(array):
    return array.ctypes.data


def strides(array):
    return tuple(step // array.itemsize for step in array.strides)


def halves_of(function, arrays, watched=EVERYTHING, wanted=None, orders=None):
    variables = (lm.Variable(x.copy(), dtype=x.dtype) for x in arrays)
    return Halves(
        lambda inputs: function(*inputs),
        [Strided(x.shape, x.dtype, strides(x)) for x in arrays],
        wanted or [x.dtype.kind == "f" for x in arrays],
        orders or [None] * len(function(*variables)),
        watched,
        PlanOptions(poison=True),
    )


def array_of(capsule):
    """NumPy takes this form of capsule for read-only."""
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    writable = array.__array_interface__ | {"data": (address(array), False)}
    return np.asarray(SimpleNamespace(__array_interface__=writable, owner=array))


class Pass:
    def __init__(self, halves, arrays, seed=0):
        self.halves, self.arrays, self.keys = halves, arrays, halves.draw(seed)
        outputs, self.saved = halves.forward(list(map(address, arrays)), self.keys)
        self.outputs = list(map(array_of, outputs))

    def backward(self, *seeds, consume=True):
        half = self.halves.backward(tuple(x if x is None else strides(x) for x in seeds))
        read = [self.arrays[n] for n in self.halves.read.inputs]
        read += [self.outputs[n] for n in self.halves.read.outputs]
        given = [address(x) for x in seeds if x is not None]
        found = half.run([*map(address, read), *self.keys, *given, *self.saved], consume)
        return dict(zip(half.numbers, map(array_of, found), strict=True))


def eagerly(function, arrays, seeds):
    inputs = [lm.Variable(x.astype(float), requires_grad=True) for x in arrays]
    outputs = function(*inputs)
    total = sum((y * x).sum() for y, x in zip(outputs, seeds, strict=True) if x is not None)
    total = total + 0 * inputs[0].sum()  # In case no seed leads anywhere.
    return [np.asarray(y.data) for y in outputs], lm.grad(total, inputs)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max(initial=1))
    assert not np.isnan(ours).any()


def seeds_for(outputs):
    return [draw(100 + n, *y.shape) for n, y in enumerate(outputs)]


def draw(seed, *shape):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def arrays_of(shapes, seed=0):
    return [draw(seed + n, *shape) for n, shape in enumerate(shapes)]


def residual(x, w, scale, shift, v):
    inner = ops.relu(ops.batch_norm(ops.conv(x, w, padding=1), scale, shift))
    return [ops.max_pool(ops.relu(ops.conv(inner, v, padding=1) + x), 2)]


def block(x, w, b, scale):
    inner = ops.gelu(ops.layer_norm(x, scale, axis=-1) @ w + b)
    return [ops.softmax(inner[..., :8] @ inner[..., 8:].transpose(0, 2, 1), -1) @ x, inner]


def with_loss(x, w, target):
    y = x @ w
    return [ops.mse(y, target.detach()) + 0 * target.sum(), y]


def views(x, y):
    return [x.transpose(1, 0), x[1:, ::2], x + y, x + y, ops.tanh(y).reshape(-1)]


CASES = {
    residual: [(2, 8, 6, 6), (16, 8, 3, 3), (16,), (16,), (8, 16, 3, 3)],
    block: [(3, 5, 8), (8, 16), (16,), (8,)],
    with_loss: [(6, 4), (4, 3), (6, 3)],
    views: [(4, 6), (4, 6)],
}
LAYOUTS = {
    "dense": lambda x: x,
    "reversed axes": np.asfortranarray,
    "gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "repeats": lambda x: np.broadcast_to(x[..., :1], x.shape),
}


def in_layout(name, x):
    return LAYOUTS[name](x) if x.ndim else x


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", CASES)
def test_the_halves_agree_with_eager_code_for_any_strides(function, layout):
    arrays = arrays_of(CASES[function])
    # A norm of equal numbers has no meaning, so there the data stays as it is.
    arrays[layout == "repeats" :] = [in_layout(layout, x) for x in arrays[layout == "repeats" :]]
    run = Pass(halves_of(function, arrays), arrays)
    seeds = [in_layout(layout, x) for x in seeds_for(run.outputs)]
    outputs, gradients = eagerly(function, arrays, seeds)
    found = run.backward(*seeds)
    for ours, theirs in zip([*run.outputs, *found.values()], outputs + gradients, strict=True):
        assert_close(ours, theirs)
    for n, gradient in found.items():
        assert gradient.flags["F" if layout == "reversed axes" else "C"]
        others = [*arrays, *seeds, *run.outputs, *(found[k] for k in range(n))]
        assert not any(np.shares_memory(gradient, other) for other in others)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_with_random_strides_seeds_and_overwrites(seed):
    program, rng = programs.make(seed), np.random.default_rng(seed)

    def function(*inputs):
        return program.evaluate(programs.LAMELLA, inputs)

    def scattered(x):
        order = rng.permutation(x.ndim)
        x = x.transpose(order).copy().transpose(np.argsort(order))
        return in_layout(rng.choice(["dense", "dense", "gaps"]), x)

    def some(count):
        return [n for n in range(count) if rng.integers(2)]

    arrays, count = [scattered(x) for x, _ in program.inputs], len(program.results) + 1
    examples = function(*program.leaves(np.float32))
    orders = [tuple((1 + rng.permutation(y.ndim)).tolist()) for y in examples]
    watched = Ends(some(len(arrays)), some(count))
    halves = halves_of(function, arrays, watched, orders=orders)
    run, present = Pass(halves, arrays), {*some(count), count - 1} - {*some(count)[:1]} or {0}
    seeds = [scattered(x) if n in present else None for n, x in enumerate(seeds_for(run.outputs))]
    seeds = [x if x is None or rng.integers(4) else in_layout("repeats", x) for x in seeds]
    outputs, gradients = eagerly(function, arrays, seeds)
    program.check(run.outputs, outputs, np.float32)
    for own, safe in zip((arrays, run.outputs), watched, strict=True):
        for n in set(range(len(own))).difference(safe):
            own[n][...] = np.nan
    for consume in (False, True):
        found = run.backward(*(seeds[n] for n in halves.differentiable), consume=consume)
        program.check([found.get(n, 0 * x) for n, x in enumerate(gradients)], gradients, np.float32)


def test_fusions_reach_across_the_cut():
    arrays = arrays_of(CASES[residual])
    run = Pass(halves := halves_of(residual, arrays), arrays)
    run.backward(*seeds_for(run.outputs))
    forward, backward = halves.explain().split("backward:")
    assert "Normalize" not in forward and "Gradient" not in forward
    assert "FusedWeightGradient" in backward and "GatedConv" in backward


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@pytest.mark.parametrize(
    ("op", "x", "w", "options"),
    [
        (ops.conv, (2, 3, 9, 9), (5, 3, 3, 3), {"stride": 2}),
        (ops.conv, (1, 300, 3, 3), (70, 300, 3, 3), {"padding": 1, "algorithm": "direct"}),
        (ops.conv, (8, 19, 24, 24), (21, 19, 3, 3), {"padding": 1, "algorithm": "winograd"}),
        (ops.conv, (2, 17, 1, 12), (18, 17, 3, 3), {"padding": 1, "algorithm": "winograd"}),
        (ops.conv, (2, 9, 4, 5, 6), (10, 9, 2, 3, 1), {}),
        (ops.conv, (2, 8, 20), (12, 4, 5), {"groups": 2}),
        (ops.conv_transpose, (2, 11, 4, 4), (11, 35, 2, 3), {"stride": 2}),
    ],
)
def test_weights_with_their_channels_last_are_not_copied(op, x, w, options, isa):
    arrays = list(map(channels_last, arrays_of([x, w])))
    exact = {name: value for name, value in options.items() if name != "algorithm"}
    run = Pass(halves := halves_of(lambda x, w: [op(x, w, **options)], arrays), arrays)
    seeds = seeds_for(run.outputs)
    outputs, gradients = eagerly(lambda x, w: [op(x, w, **exact)], arrays, seeds)
    found = run.backward(*seeds)
    for ours, theirs in zip([*run.outputs, *found.values()], outputs + gradients, strict=True):
        assert_close(ours, theirs)
    assert ((found[1] == 0) >= (gradients[1] == 0)).all()
    assert (f"Copy {list(w)}" in halves.explain()) == ("groups" in options)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last, np.asfortranarray])
@pytest.mark.parametrize(
    ("op", "w"), [(ops.conv, (6, 2, 3, 3)), (ops.conv_transpose, (4, 3, 2, 2))]
)
def test_a_norm_with_given_statistics_is_folded_into_the_weights_of_each_run(op, w, layout):
    def function(x, w, bias, scale, shift, mean, variance):
        y = op(x, w, bias, groups=2)
        return [ops.relu(ops.batch_norm(y, scale, shift, mean=mean, variance=variance))]

    halves = None
    for seed in (0, 10):
        arrays = arrays_of([(2, 4, 12, 12), w, *[(6,)] * 5], seed)
        arrays[1], arrays[6] = layout(arrays[1]), np.abs(arrays[6])
        halves = halves or halves_of(function, arrays, wanted=[False] * 7)
        (expected,) = function(*(lm.Variable(x.astype(float)) for x in arrays))
        assert_close(Pass(halves, arrays).outputs[0], np.asarray(expected.data))
    assert "FoldNorm" in halves.explain() and "numpy" not in halves.explain()


def test_outputs_lie_in_the_order_that_is_asked_for():
    x = normal(2, 3, 4)
    halves = halves_of(lambda x: [x * 2, x * 2], [x], orders=[(12, 1, 3), None])
    assert [strides(y) for y in Pass(halves, [x]).outputs] == [(12, 1, 3), (12, 4, 1)]


@pytest.mark.parametrize("function", CASES)
def test_passes_wait_side_by_side_and_can_be_gone_through_again(function):
    batches = [arrays_of(CASES[function], seed) for seed in (0, 10, 20)]
    halves = halves_of(function, batches[0])
    for run in [Pass(halves, arrays) for arrays in batches]:
        seeds = seeds_for(run.outputs)
        expected = eagerly(function, run.arrays, seeds)[1]
        for consume in (False, False, True):
            for n, gradient in run.backward(*seeds, consume=consume).items():
                assert_close(gradient, expected[n])


def test_memory_that_was_consumed_is_refused():
    arrays = arrays_of(CASES[block])
    run = Pass(halves_of(block, arrays), arrays)
    run.backward(*seeds_for(run.outputs))
    with pytest.raises(ValueError, match="spent"):
        run.backward(*seeds_for(run.outputs))


@pytest.mark.parametrize("function", CASES)
def test_what_is_not_watched_may_be_overwritten_between_the_halves(function):
    arrays = arrays_of(CASES[function])
    run = Pass(halves_of(function, arrays, Ends()), arrays)
    seeds = seeds_for(run.outputs)
    expected = eagerly(function, arrays, seeds)[1]
    for array in (*arrays, *run.outputs):
        array[...] = np.nan
    for n, gradient in run.backward(*seeds).items():
        assert_close(gradient, expected[n])


def test_only_what_the_gradient_rules_read_is_read_in_place():
    arrays = arrays_of(CASES[residual])
    assert halves_of(residual, arrays).read.inputs == [0, 1, 2, 4]  # Not the norm's shift.


def test_an_output_without_a_seed_adds_nothing_even_where_its_slope_is_infinite():
    def heads(x, w, v):
        inner = ops.relu(x @ w)
        return [inner * 3, ops.sqrt(inner * v * v)]

    arrays = arrays_of([(5, 4), (4, 3), (3,)])
    run, seed = Pass(halves_of(heads, arrays), arrays), normal(5, 3)
    found = run.backward(seed, None)
    assert list(found) == [0, 1] and "Sqrt" not in run.halves.explain().split("backward")[1]
    assert_close(found[1], arrays[0].T @ (3 * seed * (run.outputs[0] > 0)))


@pytest.mark.parametrize("absent", [0, 1])
@pytest.mark.parametrize("function", [block, with_loss])
def test_any_seed_may_be_absent(function, absent):
    arrays = arrays_of(CASES[function])
    run = Pass(halves_of(function, arrays), arrays)
    seeds = seeds_for(run.outputs)
    seeds[absent] = None
    found = run.backward(*seeds)
    for n, expected in enumerate(eagerly(function, arrays, seeds)[1]):
        assert_close(found.get(n, 0), expected)


def accumulate(x, total):
    y = x * (total + 0)
    total.assign(total + x.detach())
    return [y]


def test_an_input_is_written_once_and_backward_sees_its_old_value():
    x, total = np.array([[1, 2], [10, 20]], np.float32)
    run = Pass(halves_of(accumulate, [x, total], wanted=[True, False]), [x, total])
    for consume in (False, True):
        assert run.backward(np.ones(2, np.float32), consume=consume)[0].tolist() == [10, 20]
    assert total.tolist() == [11, 22]
    assert run.halves.written == run.halves.replaced == [1]


def test_an_input_that_is_written_may_neither_overlap_another_nor_have_gaps():
    memory = np.ones(4, np.float32)
    halves = halves_of(accumulate, [memory[:2], memory[2:]], wanted=[True, False])
    for arrays in ([memory[:2], memory[1:3]], [memory[1:3], memory[:2]]):
        with pytest.raises(ValueError, match="shares memory"):
            Pass(halves, arrays)
    assert memory.tolist() == [1] * 4
    with pytest.raises(RecordingError, match="gaps"):
        halves_of(accumulate, [memory[:2], memory[::2]], wanted=[True, False])


def test_memory_that_is_missing_or_not_aligned_is_refused():
    x = normal(8)
    halves = halves_of(lambda x: [x * x], [x])
    for place in (0, address(x) + 1):
        with pytest.raises(ValueError, match="no memory, or is not aligned"):
            halves.forward([place], [])


def test_both_halves_draw_the_noise_of_their_seed():
    x = np.ones(200, np.float32)
    halves = halves_of(lambda x: [ops.dropout(x, 0.5)], [x])
    first, same, other = (Pass(halves, [x], seed) for seed in (1, 1, 2))
    assert (first.outputs[0] == same.outputs[0]).all()
    assert (first.outputs[0] != other.outputs[0]).any()
    assert (first.backward(x)[0] == first.outputs[0]).all()


@pytest.mark.parametrize("rows", [0, 3])
def test_steps_in_numpy_run_between_the_kernels(rows):
    def function(x, w):
        return [ops.tanh(ops.exp(x[:, ::2]) @ w)]

    arrays = [x.astype(float) for x in arrays_of([(rows, 4), (2, 5)])]
    run = Pass(halves_of(function, arrays), arrays)
    seeds = [x.astype(float) for x in seeds_for(run.outputs)]
    for n, gradient in run.backward(*seeds).items():
        assert_close(gradient, eagerly(function, arrays, seeds)[1][n])
    assert "numpy" in run.halves.explain()


def test_a_bad_index_ends_the_run_and_leaks_nothing():
    table, rows = normal(4, 3), np.array([1, 2])
    halves = halves_of(lambda table, rows: [(table * 2)[rows]], [table, rows])
    before = heap_use()[0]
    with pytest.raises(IndexError):
        Pass(halves, [table, rows * 9])
    assert heap_use()[0] == before


def deep(x, *weights):
    for w in weights:
        x = ops.tanh(x @ w)
    return [x]


def test_gradients_take_the_memory_of_the_activations_and_all_of_it_goes_back():
    arrays = [x / 16 for x in arrays_of([(256, 256)] * 13)]
    halves, seed, each = halves_of(deep, arrays), normal(256, 256), arrays[0].nbytes
    Pass(halves, arrays).backward(seed)
    heap_use()
    before, _, extent = heap_use()
    for _ in range(3):
        Pass(halves, arrays)
        Pass(halves, arrays).backward(seed)
    after, peak, grown = heap_use()
    assert after == before and grown == extent
    assert 13 * each < peak - before < 20 * each  # Both at once would be 25.
