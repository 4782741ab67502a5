"""RobustScale and NumberEmbedding."""

import numpy as np

import lamella as lm
from lamella import nn


def test_robust_scaling_is_scikit_learns_within_its_limit_and_can_be_undone():
    from sklearn.preprocessing import RobustScaler

    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_cauchy(2000), rng.lognormal(5, 1, 2000), np.full(2000, 7)])
    layer, theirs = nn.RobustScale().fit(x), RobustScaler(unit_variance=True).fit_transform(x)
    ours = layer(lm.Variable(x, dtype="float64"))
    inner = abs(theirs) < 3
    np.testing.assert_allclose(ours.numpy()[inner], theirs[inner], atol=0.02)
    assert abs(ours.numpy()).max() < 30 < abs(theirs).max()
    np.testing.assert_allclose(layer.inverse(ours).numpy(), x)


def test_an_embedding_is_a_line_through_its_rises_and_passes_nan_on():
    model = nn.Sequential(nn.Input(1), layer := nn.NumberEmbedding(1, bins=4))
    layer.binning.fit([[0.0], [1.0], [1.0], [5.0]])
    layer.slope.assign(0.5)
    layer.rises.assign(np.reshape([2, -3, 7, 7], (4, 1, 1)))
    x = np.array([-2, 0, 0.5, 1, 2, 5, 9, np.nan])
    y = model.predict(x[:, None])[:, 0]
    np.testing.assert_allclose(y - y[1], np.interp(x, [0, 1, 5], [0, 2, -1]) + x / 2, atol=1e-6)
    assert model.predict(np.zeros((0, 1))).shape == (0, 1)
