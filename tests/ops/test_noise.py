"""Random numbers: their distributions, and what they do and do not depend on."""

import math

import numpy as np
import pytest
from support import assert_equal

import lamella as lm
from lamella import ops

COUNT = 200_003
each_kind = pytest.mark.parametrize("draw", [ops.normal, ops.uniform])


def probabilities(draw, values):
    """Uniform, if the values have the distribution that they should."""
    if draw is ops.uniform:
        return values.astype("float64")
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in values.tolist()])


@each_kind
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_distribution(draw, dtype):
    values = draw(COUNT, dtype=dtype).numpy()
    assert values.dtype == dtype
    found = np.sort(probabilities(draw, values))
    assert 0 <= found[0] < 10 / COUNT
    assert 1 - 10 / COUNT < found[-1] < 1
    # Kolmogorov's test, at a level of 0.001.
    assert np.abs(found - (np.arange(COUNT) + 0.5) / COUNT).max() < 1.95 / math.sqrt(COUNT)


@each_kind
def test_neighbours_and_calls_are_independent(draw):
    first, second = (probabilities(draw, draw(COUNT).numpy()) for _ in range(2))
    for other in (second, np.roll(second, 1), *(np.roll(first, lag) for lag in (1, 2, 8, 16))):
        counts = np.histogram2d(first, other, 16, [(0, 1)] * 2)[0]
        chi_square = ((counts - counts.mean()) ** 2).sum() / counts.mean()
        assert abs(chi_square - 255) < 4 * math.sqrt(2 * 255)


@each_kind
def test_a_value_depends_only_on_the_seed_the_call_and_its_index(draw, isa, restored_threads):
    def drawn(shape, threads=1, seed=3, dtype="float32"):
        lm.set_threads(threads)
        lm.seed(seed)
        return draw(shape, dtype=dtype).numpy().ravel()

    values = drawn(COUNT)
    assert_equal(drawn(COUNT, threads=3), values)
    assert_equal(drawn((3, 5, 7)), values[:105])
    assert_equal(drawn(()), values[:1])
    assert np.abs(drawn(COUNT, dtype="float64") - values).max() < 3e-6
    assert (drawn(COUNT, seed=4) == values).mean() < 1e-4
    assert draw((2, 0)).shape == (2, 0)
