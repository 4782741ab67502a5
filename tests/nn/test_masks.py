"""Masks through whole models. Single layers are in test_every_layer.py."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops


def mask_of(lengths, time):
    return np.arange(time) < np.array(lengths)[:, None]


def assert_as_alone(model, x, lengths):
    mask = mask_of(lengths, x.shape[2])
    padded = x.copy()
    np.moveaxis(padded, 2, 1)[~mask] = np.nan
    y = model.predict(padded, mask=mask)
    for sample, length in enumerate(lengths):
        alone = model.predict(x[sample : sample + 1, :, :length])[0]
        result = y[sample]
        if alone.ndim > 1:
            assert not result[:, alone.shape[1] :].any()
            result = result[:, : alone.shape[1]]
        assert_close(result, alone, FLOAT64_TOLERANCE)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["conv", "reflect", "transpose", "max", "avg", "avg counted"]),
    kernel=st.integers(2, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from([0, 1, ((0, 1),), "same", "causal"]),
    ceil_mode=st.booleans(),
    space=st.sampled_from([(), (5,)]),
)
def test_any_window(kind, kernel, stride, padding, ceil_mode, space):
    options = {"stride": stride, "padding": padding}
    layer = {
        "conv": lambda: nn.Conv(3, kernel, **options),
        "reflect": lambda: nn.Conv(3, kernel, padding_mode="reflect", **options),
        "transpose": lambda: nn.ConvTranspose(3, kernel, **options),
        "max": lambda: nn.MaxPool(kernel, ceil_mode=ceil_mode, **options),
        "avg": lambda: nn.AvgPool(kernel, ceil_mode=ceil_mode, **options),
        "avg counted": lambda: nn.AvgPool(
            kernel, ceil_mode=ceil_mode, count_padding=True, **options
        ),
    }[kind]()
    # The offset leaves something other than zeros in the padding.
    model = nn.Sequential(nn.Input((2, None, *space)), nn.Rescale(1, offset=-3), layer)
    x = normal(4, 2, 11, *space, dtype=np.float64)
    assert_as_alone(model.astype("float64"), x, [11, 4, 5, 9])


def test_a_cnn_feeds_an_lstm_on_padded_images():
    model = nn.Sequential(
        nn.Input((1, None, 6, 6), kind="sequence"),
        *(nn.Conv(3, 3), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2)),
        *(nn.LSTM(4), nn.LastStep(), nn.Dense(2)),
    ).astype("float64")
    inserted = [type(layer) for layer in model.layers if getattr(layer, "inserted", False)]
    assert inserted == [nn.RnnToCnn, nn.CnnToRnn]
    assert_as_alone(model, normal(3, 1, 5, 6, 6, dtype=np.float64), [5, 1, 3])


def test_batch_statistics_leave_out_merged_rows_of_padding():
    x, mask = normal(2, 1, 3, 2, 2), mask_of([3, 1], 3)
    model = nn.Sequential(
        nn.Input((1, None, 2, 2), kind="sequence"),
        nn.RnnToCnn(),
        nn.Rescale(1, offset=5),
        nn.BatchNorm(),
    )
    model(x, mask=mask, training=True)
    assert_close(model["batch_norm_1"].batch_mean, [np.moveaxis(x, 2, 1)[mask].mean() + 5])


def test_a_u_net_puts_leading_padding_back_where_it_was():
    source = nn.Input((2, None))
    deep = nn.ConvTranspose(2, 2, stride=2)(nn.Conv(2, 3, padding=1)(nn.MaxPool(2)(source)))
    model = nn.Model(source, nn.Concat()(source, deep)).astype("float64")
    x, mask = normal(2, 2, 8, dtype=np.float64), mask_of([8, 4], 8)[:, ::-1]
    y = model.predict(x, mask=mask)
    assert_close(y[1, :, 4:], model.predict(x[1:, :, 4:])[0], FLOAT64_TOLERANCE)
    assert not y[1, :, :4].any()


def test_channels_last_in_and_out():
    model = nn.Sequential(
        nn.Input((None, 3), kind="sequence", channels_last=True), nn.GRU(2), nn.Permute((2, 1))
    )
    x = normal(2, 5, 3)
    y = model.predict(x, mask=mask_of([5, 2], 5))
    assert_close(y[1, :2], model.predict(x[1:, :2])[0])
    assert not y[1, 2:].any()


def test_each_input_has_a_mask_of_its_own():
    tracks, hits = nn.Input((2, None), name="tracks"), nn.Input((1, None), name="hits")
    extras = nn.Input(4, name="extras")
    pooled = [nn.GlobalAvgPool()(item) for item in (tracks, hits)]
    model = nn.Model([tracks, hits, extras], nn.Concat()(*pooled, extras))
    x = {"tracks": normal(2, 2, 4), "hits": normal(2, 1, 6), "extras": normal(2, 4)}
    y = model.predict(x, mask={"tracks": mask_of([4, 1], 4), "hits": mask_of([2, 6], 6)})
    assert_close(y[1, :2], x["tracks"][1, :, 0])
    assert_close(y[0, 2], x["hits"][0, 0, :2].mean())
    # One array goes to the inputs with so many steps, and never to flat features.
    assert_equal(model.predict(x, mask=mask_of([4, 1], 4))[:, 3:], x["extras"])


def test_a_sample_without_real_steps_gives_zeros():
    for pool in (nn.GlobalAvgPool(), nn.GlobalMaxPool()):
        model = nn.Sequential(nn.Input((2, None)), nn.Conv(2, 3), nn.MaxPool(2), pool)
        y = model(normal(2, 2, 6), mask=mask_of([6, 0], 6))
        y.sum().backward()
        assert not y.numpy()[1].any()
        assert all(np.isfinite(gradient).all() for gradient in model.gradients().values())


class Block(nn.Layer):
    """Never mentions the mask."""

    def build(self, shape):
        self.conv, self.pool = nn.Conv(shape[0], 3, padding=1), nn.MaxPool(2)
        self.lstm, self.last = nn.LSTM(2, reverse=True), nn.GlobalAvgPool()

    def forward(self, x):
        return self.last(self.lstm(self.pool(x + self.conv(x)) * 2))


def test_sublayers_inherit_the_mask():
    model = nn.Sequential(nn.Input((2, None)), Block()).astype("float64")
    assert_as_alone(model, normal(3, 2, 9, dtype=np.float64), [9, 4, 5])


def test_a_layer_that_asks_is_given_the_mask():
    class Total(nn.Layer):
        def forward(self, x, mask=None):
            return (x if mask is None else mask.apply(x)).sum(2)

    model = nn.Sequential(nn.Input((2, None)), nn.Rescale(1, offset=1), Total()).astype("float64")
    assert_as_alone(model, normal(2, 2, 4, dtype=np.float64), [4, 2])


def test_a_layer_that_would_average_the_padding_is_refused():
    class Mean(nn.Layer):
        def forward(self, x):
            return x.mean(2)

    model = nn.Sequential(nn.Input((2, None)), Mean())
    with pytest.raises(lm.LamellaError, match="'mean_1'.*give its forward a `mask` argument"):
        model.predict(normal(1, 2, 4), mask=mask_of([2], 4))


def test_watching_changes_no_result():
    model = nn.Sequential(nn.Input((2, None)), Block())
    x, mask = normal(2, 2, 8), mask_of([8, 3], 8)
    before = model(x, mask=mask).numpy()
    for _, layer in model.walk():
        layer.watch()
    assert_equal(model(x, mask=mask), before)


def test_training_does_not_depend_on_the_padding():
    start = nn.Sequential(
        nn.Input((2, None), kind="sequence"),
        nn.Conv(3, 3, padding=1),
        nn.BatchNorm(),
        nn.GRU(3),
        nn.Dense(3),
    )
    x, mask = normal(3, 2, 6), mask_of([6, 2, 4], 6)
    states = []
    for pad, label in ((0, 0), (np.nan, -1)):
        model = start.clone()
        trainer = lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.1))
        for _ in range(2):
            trainer.step(np.where(mask[:, None], x, pad), np.where(mask, 1, label), mask=mask)
        states.append(model.state())
    assert_all_close(*states, 0)


@pytest.mark.parametrize(
    ("layers", "mask", "message"),
    [
        ([nn.ReLU()], np.ones((2, 3)), r"mask of input 'input_1' must have shape .*\(2, 6\)"),
        ([nn.ReLU()], np.full((2, 6), 2), "from lengths"),
        ([nn.ReLU()], {"inptu": np.ones((2, 6))}, "each key of mask"),
        ([nn.Conv(1, 3)], mask_of([6, 2], 6), "'conv_1'.*a sample has 2 real step.*more padding"),
        ([nn.Reshape((4, 3))], np.ones((2, 6)), "mixes real steps and padding"),
        ([nn.Permute((2, 1)), nn.Conv(1, 1)], np.ones((2, 6)), "time is axis 1"),
    ],
)
def test_errors(layers, mask, message):
    with pytest.raises(lm.LamellaError, match=message):
        nn.Sequential(nn.Input((2, 6)), *layers).predict(normal(2, 2, 6), mask=mask)


@pytest.mark.parametrize(
    "op",
    [ops.last_step, ops.batch_norm, partial(ops.rnn, weight=[[1]], recurrent_weight=[[1]])],
)
def test_ops_refuse_a_mask_of_other_numbers_than_0_and_1(op):
    with pytest.raises(lm.LamellaError, match="a mask holds 1 or True"):
        op(normal(1, 1, 3), mask=[[1, 0.5, 0]])
