"""Kernels on arrays of more than 2**31 elements: `make test-huge`, which needs 12 GB of memory.

Inputs are zero, which takes no memory, except for a few rows at each place where a 32-bit offset
would wrap. The same op on just those rows, in float64 and so in NumPy, says what must come out.
"""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

from lamella.core.array import Array
from lamella.core.execute import call, call_all, copy_into
from lamella.primitives import conv, loss, norm, pool
from lamella.primitives.activation import ReLU
from lamella.primitives.dropout import Dropout
from lamella.primitives.elementwise import Multiply
from lamella.primitives.window import sliding_window

CHANNELS = 8
LENGTH = 2**22 + 64  # A row has 512 elements.
STARTS = (0, 2**20 - 8, 2**21 - 8, 2**22 - 8, LENGTH - 16)
ROWS = np.concatenate([np.arange(start, start + 16) for start in STARTS])


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """In place of the suite's own, which would double the time."""


class Arrays:
    """The long axis is the batch (0), or the height of one image (2)."""

    def __init__(self, axis, whole):
        self.axis, self.dtype = axis, np.float32 if whole else np.float64
        self.rows = ROWS if whole else np.arange(len(ROWS))
        length = LENGTH if whole else len(ROWS)
        self.shape = (1, CHANNELS, length, 64) if axis else (length, CHANNELS, 4, 16)
        self.key = (slice(None),) * axis + (self.rows,)
        self.window = sliding_window(self.shape[2:], (3, 1), padding=(1, 0))

    def image(self, seed):
        values = np.zeros(np.take(self.shape, (0, 2, 3, 1)), self.dtype).transpose(0, 3, 1, 2)
        # Rows at the edge of each group stay zero, so no window sees what is between groups.
        inner = np.isin(np.arange(len(ROWS)) % 16, range(2, 14))
        shape = values[self.key].shape
        values[self.key] = normal(*shape, seed=seed) * inner.reshape(-1, *[1] * (3 - self.axis))
        return Array.owning(values)

    def small(self, *shape):
        return Array.owning(normal(*shape).astype(self.dtype))

    def geometry(self, algorithm, groups=1):
        algorithm = algorithm if self.dtype == np.float32 else "im2col"
        return conv.ConvGeometry(self.window, CHANNELS, CHANNELS, groups, algorithm)

    def convolved(self, op, *options):
        geometry = self.geometry(*options)
        return call(op(geometry), self.image(1), self.small(*geometry.weight_shape), None)

    def statistics(self):
        variance = Array.owning(np.full(CHANNELS, 2, self.dtype))
        return call(norm.StoredStatistics(1e-5), self.small(CHANNELS), variance)

    def picked(self, result):
        values = result.storage.home()
        return values[self.key] if values.shape == self.shape else values


def max_pool_gradient(a):
    winners = np.zeros(np.take(a.shape, (0, 2, 3, 1)), np.uint8).transpose(0, 3, 1, 2)
    winners[a.key] = np.abs(normal(*winners[a.key].shape)) > 0.5
    return call(pool.MaxPoolGradient(a.window), a.image(1), Array.owning(winners))


def sums_of_moments(a):
    count, mean, squares = call(norm.Moments((1,)), a.image(1), None).read()[0]
    return Array.owning(np.stack([count * mean, squares + count * mean**2]))


def cross_entropy_gradient(a):
    labels = np.zeros(np.delete(a.shape, 1), np.int64)
    key = a.key[1:] if a.axis else a.key
    labels[key] = np.random.default_rng(0).integers(CHANNELS, size=labels[key].shape)
    op = loss.LossGradient(loss.Formula("cross_entropy"))
    return call(op, a.image(1), Array.owning(labels), None, a.small())


ALONG_BOTH = {
    "direct": lambda a: a.convolved(conv.Conv, "direct"),
    "weight gradient": lambda a: call(
        conv.ConvWeightGradient(a.geometry("direct")), a.image(1), a.image(2)
    ),
    "max pool": lambda a: call(pool.MaxPool(a.window), a.image(1)),
}
OPS = ALONG_BOTH | {
    "relu": lambda a: call(ReLU(), a.image(1)),
    "multiply": lambda a: call(Multiply(), a.image(1), a.image(2)),
    "winograd": lambda a: a.convolved(conv.Conv, "winograd"),
    "depthwise": lambda a: a.convolved(conv.Conv, "native", CHANNELS),
    "input gradient": lambda a: a.convolved(conv.ConvTranspose, "native"),
    "winograd weight gradient": lambda a: call(
        conv.ConvWeightGradient(a.geometry("winograd")), a.image(1), a.image(2)
    ),
    "max pool gradient": max_pool_gradient,
    "average pool": lambda a: call(pool.AvgPool(a.window, False), a.image(1)),
    "moments": sums_of_moments,
    "normalize": lambda a: call(
        norm.Normalize((1,), False), a.image(1), a.statistics(), *[a.small(CHANNELS)] * 2, None
    ),
    "normalize sums": lambda a: call_all(
        norm.NormalizeSums((1,)), a.image(1), a.image(2), a.statistics(), None
    )[0],
    "mse": lambda a: call(loss.LossSum(loss.Formula("mse")), a.image(1), a.image(2), None),
    "cross-entropy gradient": cross_entropy_gradient,
}


@pytest.mark.parametrize(("name", "axis"), [(n, 2) for n in OPS] + [(n, 0) for n in ALONG_BOTH])
def test_an_op(name, axis):
    huge, small = Arrays(axis, whole=True), Arrays(axis, whole=False)
    assert np.prod(huge.shape) > 2**31
    actual = huge.picked(OPS[name](huge))
    assert_close(actual, small.picked(OPS[name](small)))


def test_a_copy_to_another_layout():
    arrays = Arrays(2, whole=True)
    source, target = arrays.image(1).storage.home(), np.empty(arrays.shape, np.float32)
    copy_into(target, source)
    actual = target[arrays.key]
    del target
    assert_equal(actual, source[arrays.key])


def test_dropout():
    huge, small = Arrays(2, whole=True), Arrays(2, whole=False)
    draw = Array.owning(np.array([0.5, 7, 11]))
    actual = huge.picked(call(Dropout(), huge.image(1), draw))
    part = Dropout(huge.shape, (range(1), range(CHANNELS), tuple(ROWS.tolist()), range(64)))
    assert_equal(actual, small.picked(call(part, small.image(1), draw)))
