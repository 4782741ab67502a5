"""A Variable's shape, views and regions, and the memory that it shares with others."""

import copy
import pickle

import numpy as np
import pytest
from support import LAYOUTS, assert_close, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import ops

SINGLE, DOUBLE, WHOLE = (lm.Context("cpu", name) for name in ("float32", "float64", "int32"))


@pytest.mark.parametrize(
    ("shape", "strides", "size"),
    [((2, 3, 4), (12, 4, 1), 24), ((2, 0, 3), (0, 3, 1), 0), ((), (), 1)],
)
def test_shape_strides_and_size(shape, strides, size):
    v = lm.Variable(shape=shape)
    assert (v.shape, v.strides, v.ndim, v.size) == (shape, strides, len(shape), size)


def test_size_from_an_axis_on():
    v = lm.Variable(shape=(2, 3, 4))
    assert [v.size_from(axis) for axis in (0, 1, 2, 3, -1)] == [24, 12, 4, 1, 4]
    with pytest.raises(lm.LamellaError, match="axis 4"):
        v.size_from(4)


def test_each_region_is_allocated_on_first_use():
    v = lm.Variable(shape=(2, 3))
    assert not v.data.allocated
    assert_equal(v, np.zeros((2, 3)))
    assert (v.data.allocated, v.grad.allocated) == (True, False)
    assert_equal(v.grad, np.zeros((2, 3)))
    assert v.grad.allocated


def test_zero_and_fill_are_lazy():
    v = lm.Variable(shape=(2**30, 2**30))
    v.data.fill(2.5)
    assert not v.data.allocated
    with pytest.raises(MemoryError) as raised:
        v.data.read()
    assert isinstance(raised.value, lm.LamellaError)

    v = lm.Variable(shape=2)
    v.data.fill(2.5)
    assert_equal(v, [2.5, 2.5])
    v.data.zero()
    assert not v.data.allocated
    assert_equal(v, [0, 0])


@pytest.mark.parametrize("shape", [None, (3, 2), (-1,)])
def test_a_view_shares_both_regions(shape):
    v = lm.Variable(shape=(2, 3))
    view = v.view(shape)
    view.data.write().flat[4] = 5
    v.grad.write()[0, 1] = 7
    assert_equal(v, [[0, 0, 0], [0, 5, 0]])
    assert np.asarray(view.grad).flat[1] == 7
    assert view.grad.shape == view.shape


def test_a_view_keeps_the_count():
    with pytest.raises(ValueError, match=r"6 elements.*4 elements"):
        lm.Variable(shape=(2, 3)).view((2, 2))


def test_gradients_through_a_view_and_its_base_add_up():
    w = trainable([[1, 2], [3, 4]])
    ((w.view(4) * 2).sum() + w.sum()).backward()
    assert_equal(w.grad, np.full((2, 2), 3))


def test_resize_keeps_values_unless_forced_to_another_count():
    v = trainable(np.arange(6))
    v.grad.fill(1)
    earlier = v.view()
    v.resize((2, 3))
    assert_equal(v, [[0, 1, 2], [3, 4, 5]])
    assert_equal(v.grad, np.ones((2, 3)))
    with pytest.raises(ValueError, match="force=True"):
        v.resize(4)
    v.resize(4, force=True)
    assert_equal([v.data, v.grad], np.zeros((2, 4)))
    assert v.requires_grad
    assert_equal(earlier, np.arange(6))


def test_a_read_is_converted_once_and_loses_nothing():
    v = lm.Variable(shape=2)
    v.assign([1.75, -2])
    first = v.data.read(WHOLE)
    assert (first.dtype, first.tolist()) == (np.int32, [1, -2])
    assert np.shares_memory(first, v.data.read(WHOLE))
    assert_equal(v.data.read(SINGLE), [1.75, -2])
    assert not first.flags.writeable


@pytest.mark.parametrize("written", [SINGLE, DOUBLE, WHOLE], ids=str)
def test_a_write_makes_the_other_copies_invalid(written):
    v = lm.Variable(shape=2)
    v.assign([1, 2])
    for context in (SINGLE, DOUBLE, WHOLE):
        v.data.read(context)
    version = v.data.version
    v.data.write(written)[0] = 9
    assert v.data.version > version
    for context in (SINGLE, DOUBLE, WHOLE):
        assert_equal(v.data.read(context), [9, 2])
    assert_equal(v + 1, [10, 3])


def test_write_only_converts_nothing():
    v = lm.Variable(shape=1)
    v.data.fill(1)
    v.data.read(DOUBLE)
    v.assign(2)
    conversions = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "copyto", lambda *args, **kwargs: conversions.append(args))
        target = v.data.write(DOUBLE, write_only=True)
    assert not conversions
    target[0] = 0.1
    assert v.data.read(DOUBLE)[0] == 0.1
    assert v.data.read(SINGLE)[0] == np.float32(0.1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numpy_arrays_are_wrapped_without_a_copy(dtype, layout):
    array = laid_out(normal(2, 3, 4, dtype=dtype), layout)
    v = lm.Variable(array)
    assert np.shares_memory(np.asarray(v), array)
    v.data.read(DOUBLE), v.data.read(SINGLE), np.asarray(v.view(24))
    array[1, 2, 3] = 5
    assert v.data.read(DOUBLE)[1, 2, 3] == v.data.read(SINGLE)[1, 2, 3] == 5
    assert np.asarray(v.view(24))[23] == 5
    v.view(24).assign(np.arange(24))
    assert_equal(array, np.arange(24).reshape(2, 3, 4))
    v.data.zero()
    assert not array.any()


def test_a_read_only_array_is_never_written():
    array = np.broadcast_to(np.float32(1), (2, 2))
    v = lm.Variable(array)
    v.data.write()[0, 0] = 3
    assert_equal(v, [[3, 1], [1, 1]])
    assert_equal(array, np.ones((2, 2)))


def test_dlpack_shares_memory_both_ways():
    v = lm.Variable(laid_out(normal(2, 3, 4), "channels_last")) * 1
    borrowed = np.from_dlpack(v)
    assert_equal(borrowed, normal(2, 3, 4))
    borrowed[...] = 2
    assert float(v.sum()) == 48

    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = borrowed.__dlpack__, borrowed.__dlpack_device__

    assert np.shares_memory(np.asarray(lm.Variable(OnlyDLPack())), borrowed)


@pytest.mark.parametrize("lend", [np.from_dlpack, lambda w: w.data.write()])
def test_weights_changed_by_a_borrower_are_seen(lend, isa):
    x, w = normal(2, 16, 8, 8), lm.Variable(normal(16, 16, 3, 3)) * 1
    before = ops.conv(x, w).numpy()
    borrowed = lend(w)
    ops.conv(x, w)
    borrowed *= 2
    assert_close(ops.conv(x, w), 2 * before)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([1, 255], np.uint8), np.float32),
        (np.array([True, False]), np.float32),
        (np.array([0.5], np.float16), np.float32),
        (np.array([0.5], ">f4"), np.float32),
        (np.array([0.1], ">f8"), np.float64),
        (np.array([7]), np.float32),
        (np.array([2**24 + 1]), np.float64),
    ],
)
def test_other_dtypes_are_converted_without_loss(values, dtype):
    v = lm.Variable(values)
    assert v.dtype == dtype
    assert_equal(v, values)


@pytest.mark.parametrize("wanted", ["float32", "float64", "int64"])
@pytest.mark.parametrize("given", ["float32", "float64"])
def test_a_dtype_that_is_asked_for_is_given(given, wanted):
    v = lm.Variable(np.ones(2, given))
    assert lm.Variable(v, dtype=wanted).dtype == v.astype(wanted).dtype == wanted


def test_integers_carry_no_gradient():
    with pytest.raises(lm.LamellaError, match="carry no gradient"):
        lm.Variable([1], requires_grad=True, dtype=int)
    w = trainable([1, 2])
    assert not any(v.requires_grad for v in (w > 1, w.argmax(), w.astype(int)))


def test_an_operator_cannot_update_a_trainable_leaf():
    w = trainable([1, 2])
    with pytest.raises(lm.LamellaError, match="assign"):
        w -= 1
    w.assign(w - 1)
    assert_equal(w, [0, 1])


def test_a_region_takes_part_in_arithmetic_but_cannot_be_replaced():
    w = trainable([1, 2])
    (w * w).backward()
    w.assign(w - 0.25 * w.grad)
    assert_equal([w, w.grad**2 / w.data], [[0.5, 1], [8, 16]])
    with pytest.raises(lm.LamellaError, match="assign"):
        w.data -= w.grad
    with pytest.raises(lm.LamellaError, match=r"grad\.zero"):
        w.grad = None


@pytest.mark.parametrize("size", [2, 700])
def test_overlapping_updates_behave_as_in_numpy(size, isa):
    values = normal(size, size)
    x = original = lm.Variable(values.copy())
    x += x.T
    assert_equal(x, values + values.T)
    assert_equal(original, values)
    original.assign(np.asarray(original).T)
    assert_equal(original, values.T)


def test_items_are_set_through_the_region():
    x = lm.Variable(np.array([1.0, 4, 9, 16]))
    with pytest.raises(lm.LamellaError, match=r"data\.write"):
        x[1:] -= x[:-1]
    cells = x.data.write()
    cells[1:] -= cells[:-1]
    assert_equal(x, [1, 3, 5, 7])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_are_independent_and_keep_their_views(clone):
    w = trainable([1, 2])
    w.grad.assign([3, 4])
    twin, view = clone([w, w.view((2, 1))])
    assert twin.requires_grad
    assert_equal(view.grad, [[3], [4]])
    view.assign(0)
    assert_equal([w, twin], [[1, 2], [0, 0]])
