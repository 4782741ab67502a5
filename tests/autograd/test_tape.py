"""The backward walk, the lifetime of handles and graphs, and constants."""

import gc
import threading
import tracemalloc
import weakref
from collections import namedtuple

import numpy as np
import pytest
from support import assert_equal, trainable

import lamella as lm
from lamella import ops


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


def never():
    pytest.fail("this function must not be called")


def test_delta_is_an_array_a_number_or_a_function():
    w = trainable([1, 2])
    for delta, expected in (([1, 10], [3, 30]), (2, [6, 6]), (lambda: np.array([0, 1]), [0, 3])):
        w.grad.zero()
        (w * 3).backward(delta)
        assert_equal(w.grad, expected)
    with pytest.raises(ValueError, match=r"delta has shape \(3,\)"):
        (w * 3).backward([1, 2, 3])


def test_the_function_is_not_called_when_nothing_upstream_is_trainable():
    w, other = trainable([1]), trainable([1])
    (lm.Variable([1.0]) * 2).backward(never)
    (w.detach() * 2).backward(never)
    (w * 2).backward(never, wrt=[other])
    assert_equal([w.grad, other.grad], [[0], [0]])


def test_delta_may_be_a_gradient_that_the_walk_changes():
    a, b = trainable([1]), trainable([1])
    a.grad.assign(1)
    b.grad.assign(1)
    (a + b).backward(a.grad)
    assert_equal([a.grad, b.grad], [[2], [2]])


def test_a_result_used_twice_is_computed_once_and_sends_one_sum():
    calls = []

    def forward(x):
        calls.append("forward")
        return 2 * x

    def backward(delta, y, x):
        calls.append(float(delta))
        return 2 * delta

    w = trainable(1)
    shared = lm.custom_op(forward, backward)(w)
    (shared * 3 + shared * 4).backward()
    assert calls == ["forward", 7]
    assert_equal(w.grad, 14)


def test_leaves_add_up_and_wrt_limits_them():
    a, b = trainable(2), trainable(3)
    product = a * b
    product.backward()
    product.backward(wrt=[a])
    assert_equal([float(a.grad), float(b.grad)], [6, 2])


def test_only_a_persistent_intermediate_keeps_its_gradient():
    w = trainable([1, 2])
    kept = w * 2
    kept.persistent = True
    other = kept * 3
    for _ in range(2):
        other.sum().backward()
    assert_equal([kept.grad, other.grad, w.grad], [[3, 3], [0, 0], [12, 12]])


def test_a_gradient_stops_at_detach_and_where_requires_grad_is_cleared():
    w = trainable(3)
    stopped = w * 5
    stopped.requires_grad = False
    (w * w.detach() + stopped).backward()
    assert_equal(w.grad, 3)


def test_no_grad_holds_for_one_block_in_one_thread():
    w, seen = trainable(1), []
    with lm.no_grad():
        assert not (w * 2).requires_grad
        thread = threading.Thread(target=lambda: seen.append((w * 2).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True]
    assert not lm.no_grad()(lambda: w * 2)().requires_grad
    assert (w * 2).requires_grad


def test_python_control_flow():
    w = trainable(3)
    y = w
    while y < 50:
        y = y * w if y > 5 else y + w
    assert (float(y), lm.grad(y, w)) == (54, 54)  # 2 * w**3


def test_gradients_through_tuples_lists_and_dicts():
    pair = namedtuple("pair", "left right")
    a, b, unused = trainable(2), trainable(3), trainable([1, 1])
    outputs = {"first": (a * b, [a * 10]), "second": b * 100}
    found = lm.grad(outputs, {"both": pair(a, b), "unused": [unused]})
    assert (found["both"].left, found["both"].right) == (13, 102)
    assert_equal(found["unused"], [[0, 0]])
    assert_equal(a.grad, 0)
    lm.backward(outputs, {"first": (2, [None])})
    assert_equal([a.grad, b.grad], [6, 4])


def test_a_constant_carries_no_gradient():
    assert not (lm.constant(trainable(2)) * 2).requires_grad


def test_a_lazy_constant_is_computed_once_and_only_when_read():
    calls = []
    value = lm.lazy(lambda: calls.append(1) or [1.0, 2.0])
    other = value.retain()
    assert not calls
    assert_equal(value + other, [2, 4])
    assert calls == [1]


def test_a_lazy_constant_raises_only_in_a_branch_that_is_taken():
    forbidden = lm.constant(lambda: 1 / 0)
    forbidden.retain().close()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            forbidden * 2


def _chain(w):
    """A result, and weak references to the memory that only its graph holds."""
    hidden = ops.exp(ops.tanh(w))
    storage = hidden.data.storage
    return (hidden * hidden).sum(), [weakref.ref(storage), weakref.ref(storage.home())]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("how", ["close", "with", "del"])
def test_a_graph_is_freed_at_a_known_moment(how, backward, no_cycle_collector):
    loss, memory = _chain(trainable(np.ones(1000)))
    if backward:
        loss.backward()
    assert all(reference() is not None for reference in memory)
    if how == "close":
        loss.close()
    elif how == "with":
        with loss:
            pass
    else:
        del loss
    assert all(reference() is None for reference in memory)


def test_handles_are_counted(no_cycle_collector):
    w = trainable([0.0])
    loss, (storage, _) = _chain(w)
    other = loss.retain()
    loss.close()
    other.backward()
    assert_equal(w.grad, [2])
    assert storage() is not None
    other.close()
    assert storage() is None


def test_a_value_that_no_gradient_reads_is_not_kept(no_cycle_collector):
    hidden = trainable([1, -1]) + 1
    storage = weakref.ref(hidden.data.storage)
    result = ops.relu(hidden)
    del hidden
    assert storage() is None
    assert result.requires_grad


def test_a_training_loop_holds_no_more_memory_as_it_goes(no_cycle_collector):
    model = lm.nn.Sequential(lm.nn.Input((4, 32, 32)), lm.nn.Conv(8, 3), lm.nn.BatchNorm())
    x, optimizer, held = np.ones((8, 4, 32, 32), np.float32), lm.optim.Adam(), []
    tracemalloc.start()
    try:
        for _ in range(6):
            with (model(x, training=True) ** 2).mean() as loss:
                loss.backward()
            optimizer.step(model.parameters())
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[-1] - held[1] < x.nbytes


def test_neither_a_forgotten_nor_a_closed_handle_blocks_a_gradient():
    w = trainable(2)
    hidden = w * w
    forgotten = hidden.retain()
    loss = hidden * hidden
    hidden.close()
    loss.backward()
    assert (float(forgotten), np.asarray(w.grad)) == (4, 32)


@pytest.mark.parametrize(
    "use",
    [
        *(float, np.asarray, ops.relu, lambda v: v + 1, lambda v: v.grad, lambda v: v.shape),
        *(lm.Variable.backward, lm.Variable.retain, lm.Variable.__enter__, lm.Variable.close),
    ],
)
def test_use_after_close_is_an_error(use):
    with trainable(1) * 2 as v:
        pass
    with pytest.raises(lm.LamellaError, match="closed"):
        use(v)


def test_closing_a_result_never_closes_its_input():
    x = trainable([[1, 2]])
    for function in (lambda x: x.astype("float32"), lm.nn.Dropout(), lm.nn.Add(), ops.flatten):
        with function(x) as y:
            y.backward()
    assert_equal(x.grad, [[4, 4]])


@pytest.mark.parametrize(
    "overwrite",
    [lambda x: x.assign(0), lambda x: x.data.zero(), lambda x: x.view(-1).data.write()],
)
def test_a_saved_value_that_was_overwritten_is_an_error(overwrite):
    x, w, other = lm.Variable(np.ones((2, 2))), trainable(2), trainable(1)
    loss = (x * w).sum() + other
    overwrite(x)
    with pytest.raises(lm.LamellaError, match=r"overwritten.*Multiply"):
        loss.backward()
    assert_equal([w.grad, other.grad], [0, 0])


def test_a_change_after_a_transpose_does_not_reach_the_gradient():
    x, w = lm.Variable(np.array([[1.0, 2], [3, 4]])), trainable(np.ones((2, 2)))
    product = x.T * w
    x.assign(x + 1)
    product.backward()
    assert_equal(w.grad, [[1, 3], [2, 4]])


def test_a_change_through_numpy_does_not_reach_the_gradient():
    values, w = np.array([[1.0, 2], [3, 4]]), trainable(np.ones((2, 2)))
    product = lm.Variable(values.T) * w
    values += 1
    assert_equal(lm.grad(product, w), [[1, 3], [2, 4]])


def test_a_change_through_a_later_export_does_not_reach_the_gradient():
    x, w = lm.Variable([1.0, 2.0]) * 1, trainable([1, 1])
    product = x * w
    np.from_dlpack(x)[...] = 0
    assert_equal(lm.grad(product, w), [1, 2])


@pytest.mark.parametrize("backward", [False, True])
def test_a_very_deep_graph(backward, no_cycle_collector, monkeypatch):
    monkeypatch.undo()  # Poisoning would only slow this down.
    w, one = trainable(0), lm.constant(1)
    total = ops.exp(w)
    first = weakref.ref(total.data.storage)
    for _ in range(200_000):
        total = total + one
    if backward:
        assert lm.grad(total, w) == 1
    assert first() is not None
    del total
    assert first() is None
