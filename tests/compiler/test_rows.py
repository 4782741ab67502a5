"""Products move to where there are fewest rows, and still give what the plain function does."""

import numpy as np
import pytest
from compiled import agree, poisoned
from support import assert_close, normal

import lamella as lm
from lamella import ops
from lamella.compiler.explain import explain

BATCH, NODES, NEAR, WIDTH, OUT = 2, 24, 12, 48, 40
INDEX = np.random.default_rng(0).integers(NODES, size=(BATCH, NODES, NEAR))
SAMPLES = np.arange(BATCH)[:, None, None]


def last(edges, w, b):
    return edges @ w.T + b


def first(edges, w, b):
    return ops.conv(edges, w[..., None, None], b)


def indexed(x, w, b, index=INDEX):
    others = x[SAMPLES, index]
    own = np.broadcast_to(x[:, :, None], others.shape)
    return first(ops.concat([own, others - own], -1).transpose(0, 3, 1, 2), w, b)


def implicitly_broadcast(x, w, b):
    others, own = x[SAMPLES, INDEX], x[:, :, None]
    return last(ops.concat([own - others, np.broadcast_to(own, others.shape)], -1), w, b)


def flattened(x, w, b):
    others = x.reshape(-1, WIDTH)[(INDEX + NODES * SAMPLES).ravel()]
    others = others.reshape(*INDEX.shape, WIDTH).transpose(0, 3, 1, 2)
    own = x.transpose(0, 2, 1)[..., None]
    return first(ops.concat([others - own, np.broadcast_to(own, others.shape)], 1), w, b)


def by_expanded_index(x, w, b):
    index = lm.Variable(INDEX.reshape(BATCH, -1, 1), dtype=int)
    index = np.broadcast_to(index, (BATCH, NODES * NEAR, WIDTH))
    others = ops.take_along_axis(x, index, 1).reshape(*INDEX.shape, WIDTH)
    return last(ops.concat([np.broadcast_to(x[:, :, None], others.shape), others], -1), w, b)


def both_ends(x, w, b):
    nodes = x.reshape(-1, WIDTH)
    ends = [nodes[INDEX.ravel()], nodes[INDEX.ravel()[::-1] + NODES]]
    return ops.dense(ops.concat(ends, 1), w, b)


def summed_messages(x, w, b):
    messages = ops.tanh(ops.concat([x[SAMPLES, INDEX]] * 2, -1)).reshape(-1, 2 * WIDTH)
    return ops.segment_sum(messages @ w.T, INDEX.ravel(), NODES) + b


def differences_alone(x, w, b):
    return last(x[SAMPLES, INDEX] - x[:, :, None], w[:, :WIDTH], b)


def by_channel(x, w, b):
    index = (INDEX.reshape(BATCH, -1, 1) + np.arange(WIDTH)) % NODES
    return last(ops.take_along_axis(x, index, 1), w[:, :WIDTH], b)


def edges_needed_too(x, w, b):
    edges = ops.concat([x[SAMPLES, INDEX], x[SAMPLES, INDEX[..., ::-1]]], -1)
    return last(edges, w, b) * edges[..., :OUT]


MOVED = [indexed, implicitly_broadcast, flattened, by_expanded_index, both_ends, summed_messages]


def operands(dtype):
    shapes = (BATCH, NODES, WIDTH), (OUT, 2 * WIDTH), (OUT,)
    return [
        lm.Variable(normal(*shape, seed=seed).astype(dtype) / 4, requires_grad=True)
        for seed, shape in enumerate(shapes)
    ]


def with_gradients(layer):
    def step(*given):
        y = ops.tanh(layer(*given))
        return y, lm.grad((y * y).sum(), given)

    return step


def flops(function, *given):
    compiled, plans = poisoned(function), []
    compiled.planner.observer = lambda plan, _: plans.append(plan)
    compiled(*given)
    return sum(step.flops for plan in plans for step in explain(plan))


@pytest.mark.parametrize("layer", [*MOVED, differences_alone, by_channel, edges_needed_too])
def test_results_and_gradients_stay(layer):
    agree(lambda wrap: [wrap(with_gradients(layer))(*operands("float64"))])


@pytest.mark.parametrize("layer", MOVED)
def test_all_three_products_are_of_the_nodes(layer):
    on_edges = 3 * 2 * INDEX.size * 2 * WIDTH * OUT
    assert 0 < flops(with_gradients(layer), *operands("float32")) < on_edges / 4


def test_a_difference_of_near_rows_keeps_its_digits():
    x, w, b = operands("float32")
    far = lm.Variable(x.numpy() + 1e4)
    expected = differences_alone(far, w, b).numpy()
    np.testing.assert_allclose(poisoned(differences_alone)(far, w, b).numpy(), expected, atol=1e-5)


def beside_an_unused_row(x, w, b):
    index = np.maximum(INDEX, 1)
    return last(ops.concat([x[SAMPLES, index], x[SAMPLES, index[..., ::-1]]], -1), w, b)


def mean_of_an_empty_segment(x, w, b):
    segments = np.maximum(INDEX, 1).ravel()
    messages = ops.tanh(x[1, INDEX.ravel()])
    counts = np.bincount(segments)[:, None].astype(x.dtype)
    means = ops.segment_sum(messages @ w[:, :WIDTH].T, segments, NODES) / counts
    return ops.where(counts > 0, means, b)


@pytest.mark.parametrize("layer", [beside_an_unused_row, mean_of_an_empty_segment])
def test_nan_in_a_row_that_is_never_gathered_stays_there(layer):
    x, w, b = operands("float32")
    values = x.numpy().copy()
    values[0, 0] = np.nan
    given, step = (lm.Variable(values, requires_grad=True), w, b), with_gradients(layer)
    assert flops(step, *given) < 4 * INDEX.size * WIDTH * OUT
    for found, expected in zip(poisoned(step)(*given)[1], step(*given)[1], strict=True):
        assert_close(found, expected)


def test_a_bad_index_is_still_refused():
    with pytest.raises(lm.LamellaError, match=f"index {NODES} is out of range"):
        poisoned(indexed)(*operands("float32"), lm.Variable(INDEX + 1, dtype=int)).numpy()


def test_no_product_reads_a_table_after_it_has_been_overwritten():
    def program(wrap):
        x, w, b = operands("float64")

        @wrap
        def step():
            with lm.no_grad():
                rows = x[SAMPLES, INDEX]
                x.assign(2 * x)
                return last(rows, w[:, :WIDTH] + x[0, 0], b)

        yield from (step() for _ in range(3))

    agree(program)
