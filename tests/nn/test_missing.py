"""Impute: what it takes for missing, and what it makes of it."""

import numpy as np
import pytest
from support import assert_close, assert_equal

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, FormatError, StateError

RNG = np.random.default_rng(0)
N = 2000
NORMAL, CHARGE = RNG.normal(size=N), RNG.choice([-1.0, 1.0], N)
ENERGY = np.exp(RNG.normal(5, 1.5, N))


def holding(column, *markers, every=10):
    column = np.array(column, float)
    for start, marker in enumerate(markers):
        column[start::every] = marker
    return column


@pytest.mark.parametrize(
    ("column", "markers", "every"),
    [
        (NORMAL, [-999], 10),
        (NORMAL, [-9999, -99, 999], 10),
        (NORMAL, [1e20], N),
        (NORMAL, [9.96921e36], 3),
        (NORMAL, [-1000], 10),
        (NORMAL, [-999, -888], 10),
        (NORMAL, [-9], 10),
        (NORMAL, [-10], 10),
        (100 * NORMAL, [-1000], 10),
        (ENERGY, [-200], 10),
        (NORMAL, [-12345, 9998], 10),
        (1.7e18 + 1e15 * NORMAL, [-(2**63)], 10),
        (CHARGE, [-999], 2),
        (CHARGE, [-100], 2),
        (ENERGY, [-99], 10),
        (ENERGY, [-10], 10),
        (1000 * ENERGY, [-999], N),
        (5000 * NORMAL, [-999], 10),
        (RNG.integers(18, 90, N), [999], 50),
        (RNG.integers(0, 5, N), [-32768], 50),
        (1.7e9 + 60 * NORMAL, [-999], 10),
    ],
)
def test_markers_are_found(column, markers, every):
    found = nn.Impute().fit(holding(column, *markers, every=every)[:, None]).found()
    assert found == {0: markers}


@pytest.mark.parametrize(
    "column",
    [
        CHARGE,
        holding(abs(NORMAL), -1),
        holding(1000 + NORMAL, 0),
        ENERGY**4,
        1e33 * ENERGY,
        RNG.standard_cauchy(N),
        np.minimum(ENERGY, 999),
        np.arange(N) % 100,
        -(np.arange(N) % 100),
        RNG.choice([-211, -13, -11, 11, 13, 22, 130, 211, 2212], N),
        RNG.choice([-211, 0, 1, 2], N),
        RNG.choice([-2212, -11, 11, 13, 22], N),
        RNG.choice([11, 13, 22, 211, 1000020040], N),
        RNG.choice([*range(-16, 26), 211, 2212], N),
        RNG.choice([-11, *range(1, 26)], N),
        RNG.choice([0, -50], N),
        RNG.choice([0, 5e6], N),
        holding(200 + 20 * NORMAL, 4095),
        holding(abs(NORMAL), 91.19),
        np.clip(20_000 * NORMAL, -32768, 32767).round(),
        RNG.choice([0, 1, 10, 100, 1000], N),
        RNG.choice([9, 19, 49, 99], N),
        RNG.choice([0, 13000], N),
        np.full(N, -999),
    ],
)
def test_real_values_are_left_alone(column):
    assert nn.Impute().fit(column[:, None]).found() == {}


def test_a_single_marker_and_a_single_nan_are_found_in_more_than_is_sampled():
    x = RNG.normal(size=(200_000, 2))
    x[77_777] = -9999, np.nan
    found = nn.Impute().fit(x).found()
    assert found[0] == [-9999]
    assert np.isnan(found[1]).all()


def test_gaps_become_the_median_and_a_flag():
    x = np.array([[1, 5, 0], [2, np.nan, 0], [9, 7, 3], [-999, 8, 4]])
    new = [[-999, -999, np.nan], [np.nan, np.nan, 0]]
    assert nn.Impute().fit(x)(new).numpy().tolist() == [[2, -999, 0, 1, 0, 1], [2, 7, 0, 1, 1, 0]]
    given = nn.Impute([0, -999], flags=[-1]).fit(x)
    assert given(new).numpy().tolist() == [[2, 7, 3, 1], [2, 7, 3, 1]]
    assert_equal(nn.Impute([], columns=[0], flags=False).fit(x)(new), [new[0], [1, np.nan, 0]])


def test_a_marker_is_known_in_either_precision():
    x = holding(NORMAL, -99.9)[:, None]
    for fitted, given in (("float32", "float64"), ("float64", "float32")):
        layer = nn.Impute().fit(x.astype(fitted))
        assert layer(lm.Variable(x[:2].astype(given), dtype=given)).numpy()[:, 1].tolist() == [1, 0]


def test_padding_is_not_looked_at():
    x, mask = RNG.normal(size=(50, 1, 4)), np.arange(4) < np.full((50, 1), 3)
    x[:, :, 3], x[0, 0, 0] = -999, 1e20
    assert nn.Impute().fit(x, mask=mask).found() == {0: [1e20]}


def test_mistakes():
    with pytest.raises(StateError, match="not fitted"):
        nn.Impute()([[1.0]])
    with pytest.raises(ArgumentError, match="flags names column 1"):
        nn.Impute(columns=[0], flags=[1]).fit([[1.0, 2.0]])
    with pytest.raises(ArgumentError, match="holds inf"):
        nn.Impute().fit([[np.inf]])


def test_a_net_learns_from_time_stamps_with_gaps_and_reads_files_with_them(tmp_path):
    x = np.column_stack([holding(1.7e9 + 20 * NORMAL, np.nan), holding(CHARGE, 1e20, every=3)])
    y = np.nan_to_num(x[:, 0] - 1.7e9) / 20 + (x[:, 1] > 1)
    model = nn.Sequential(nn.Input(2), nn.Impute(), nn.Standardize(), nn.Dense(1))
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1))
    trainer.fit(x, y, epochs=2, batch_size=50)
    assert trainer.evaluate(x, y)["loss"] < 1e-3
    with pytest.raises(ArgumentError, match="inf in sample 1"):
        trainer.step([[np.nan, 1], [np.inf, 1]], [0.0, 0.0])
    with pytest.raises(ArgumentError, match=r"target.* nan"):
        trainer.step([[np.nan, 1]], [np.nan])

    path = tmp_path / "gaps.csv"
    path.write_text("a,b,y\n,1,0\n1700000000,NA,\n")
    data = lm.data.load(path, features=["a", "b"], label=False, model=model)
    assert_close(model.predict(data), model.predict([[np.nan, 1], [1.7e9, 1e20]]))
    with pytest.raises(FormatError, match="line 3, column 'y'"):
        lm.data.load(path, label="y", missing=True)
