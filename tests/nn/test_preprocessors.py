"""Input types and preprocessors, against Deeplearning4j's element order in NumPy."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.compiler.explain import explain

B, T, C, D, H, W = 2, 7, 3, 2, 4, 5
F = C * H * W
EXPRESSIONS = [
    (nn.Preprocessor, (B, F), lambda x: x),
    (nn.CnnToFeedForward, (B, C, H, W), lambda x: x.reshape(B, -1)),
    (
        lambda: nn.CnnToFeedForward(channels_last=True),
        (B, C, H, W),
        lambda x: x.transpose(0, 2, 3, 1).reshape(B, -1),
    ),
    (lambda: nn.FeedForwardToCnn((C, H, W)), (B, F), lambda x: x.reshape(B, C, H, W)),
    (lambda: nn.FeedForwardToCnn((C, H, W)), (B, C, H, W), lambda x: x),
    (nn.Cnn3DToFeedForward, (B, C, D, H, W), lambda x: x.reshape(B, -1)),
    (lambda: nn.FeedForwardToCnn3D((C, D, H, W)), (B, D * F), lambda x: x.reshape(B, C, D, H, W)),
    (lambda: nn.FeedForwardToCnn3D((C, 1, H, W)), (B, C, H, W), lambda x: x[:, :, None]),
    (
        lambda: nn.FeedForwardToCnn3D((D, H, W, C), channels_last=True),
        (B, D * F),
        lambda x: np.moveaxis(x.reshape(B, D, H, W, C), -1, 1),
    ),
    (nn.RnnToFeedForward, (B, F, T), lambda x: x.transpose(2, 0, 1).reshape(T * B, F)),
    (nn.RnnToFeedForward, (B, F), lambda x: x),
    (nn.FeedForwardToRnn, (T * B, F), lambda x: x.reshape(T, B, F).transpose(1, 2, 0)),
    (
        lambda: nn.RnnToCnn((C, H, W)),
        (B, F, T),
        lambda x: x.transpose(2, 0, 1).reshape(T * B, C, H, W),
    ),
    (nn.CnnToRnn, (T * B, C, H, W), lambda x: x.reshape(T, B, F).transpose(1, 2, 0)),
    (nn.KerasFlattenRnn, (B, F, T), lambda x: x.reshape(B, -1)),
    (lambda: nn.Permute((2, 3, 1)), (B, C, H, W), lambda x: x.transpose(0, 2, 3, 1)),
    (lambda: nn.Reshape((H, -1)), (B, C, H, W), lambda x: x.reshape(B, H, -1)),
    (
        lambda: nn.Composable(nn.RnnToFeedForward(), nn.Reshape((H, -1))),
        (B, F, T),
        lambda x: x.transpose(2, 0, 1).reshape(T * B, H, -1),
    ),
]


@pytest.mark.parametrize(("make", "shape", "expression"), EXPRESSIONS)
def test_forward_and_backprop(make, shape, expression):
    x, preprocessor = normal(*shape), make()
    assert_equal(preprocessor(x, batch_size=B), expression(x))
    # Each only moves elements, so its gradient moves them back.
    assert_equal(preprocessor.backprop(expression(x), B), x)
    assert_equal(preprocessor.clone()(x, batch_size=B), expression(x))


@pytest.mark.parametrize("state", ["active", "passthrough"])
def test_masks_are_merged_time_first_and_keep_their_state(state):
    values = normal(B, T) > 0
    rows, mask = nn.RnnToCnn((C, H, W))(
        normal(B, F, T), mask=nn.Mask(values, state), return_mask=True
    )
    assert_equal(mask, values.T.reshape(-1))
    _, mask = nn.CnnToRnn()(rows, batch_size=B, mask=mask, return_mask=True)
    assert_equal(mask, values)
    assert mask.state == state


def test_input_types():
    types = [
        nn.Input(4),
        nn.Input((4, None), kind="sequence"),
        nn.Input((8, 8, 3), channels_last=True),
        nn.Input((1, 8, 8), flat=True),
        nn.Input.like(np.zeros((5, 1, 2, 3, 4))),
    ]
    names = ["feed-forward", "recurrent", "convolutional", "flat convolutional", "3-D"]
    assert [item.type.name for item in types] == names
    assert [types[slot].type.size for slot in (0, 2, 3, 4)] == [4, 192, 64, 24]
    merged = nn.RnnToCnn((1, 2, 2)).output_type(nn.Input((4, 9), kind="sequence"))
    assert merged == nn.InputType((1, 2, 2), merged=True, steps=9)
    assert nn.CnnToRnn().output_type(merged) == nn.InputType((4, 9), "sequence")


@pytest.mark.parametrize(
    ("source", "layers", "inserted"),
    [
        (
            nn.Input((1, 4, 4), flat=True),
            [nn.Dropout(), nn.Conv(2, 3), nn.Dense(2)],
            ["FeedForwardToCnn", "Flatten"],
        ),
        (nn.Input((1, 4, 4), flat=True), [nn.BatchNorm()], ["FeedForwardToCnn"]),
        (nn.Input((1, 4, 4), flat=True), [nn.Dense(2)], []),
        (nn.Input((1, 3, 4, 4), flat=True), [nn.MaxPool(2)], ["FeedForwardToCnn3D"]),
        (
            nn.Input((3, 5), kind="sequence"),
            [nn.Dense(2), nn.Conv(2, 3), nn.LSTM(2), nn.Dense(2)],
            [],
        ),
        (
            nn.Input((3, 5), kind="sequence"),
            [nn.RnnToFeedForward(), nn.Dense(2), nn.GRU(2)],
            ["FeedForwardToRnn"],
        ),
        (
            nn.Input((1, 5, 4, 4), kind="sequence"),
            [nn.Dense(2)],
            ["RnnToCnn", "Flatten", "FeedForwardToRnn"],
        ),
        (
            nn.Input((1, 5, 4, 4), kind="sequence"),
            [nn.Conv(2, 3), nn.GlobalAvgPool(), nn.GlobalMaxPool()],
            ["RnnToCnn", "FeedForwardToRnn"],
        ),
    ],
)
def test_insertion(source, layers, inserted):
    model = nn.Sequential(source, *layers)
    assert [type(layer).__name__ for layer in model.layers if layer not in layers] == inserted
    assert model.summary().count("(inserted)") == len(inserted)
    y = model.predict(normal(B, *source.data_shape))
    assert y.shape == (B, *model.graph.outputs[0].shape)


def test_flat_rows_with_their_channels_last():
    conv, x = nn.Conv(2, 3), normal(B, H, W, C)
    flat = nn.Sequential(nn.Input((H, W, C), flat=True, channels_last=True), conv)
    assert_close(flat.predict(x.reshape(B, -1)), conv(np.moveaxis(x, -1, 1)))


def test_an_empty_batch_of_image_sequences():
    model = nn.Sequential(nn.Input((1, 5, 4, 4), kind="sequence"), nn.Conv(2, 3), nn.LSTM(3))
    assert model.predict(np.zeros((0, 1, 5, 4, 4))).shape == (0, 3, 5)


def test_a_preprocessor_of_your_own():
    class Reverse(nn.Preprocessor):
        def forward(self, x):
            return x[:, ::-1]

    x, layer = normal(B, F), Reverse()
    assert nn.Sequential(nn.Input(F), layer).graph.outputs[0].shape == (F,)
    assert_equal(layer.backprop(x), x[:, ::-1])


def test_preprocessors_are_views_in_a_plan():
    model = nn.Sequential(
        nn.Input((H, W, C), channels_last=True),
        *(
            nn.Conv(4, 3),
            nn.Reshape((4, -1)),
            nn.Conv(4, 1),
            nn.Flatten(channels_last=True),
            nn.Dense(2),
        ),
    )
    model.predict(normal(B, H, W, C))
    (plan,) = model.predict_planner.plans.values()
    assert [[name for name, _ in step.parts] for step in explain(plan)] == [["Conv"]] * 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Sequential(nn.Input(16), nn.Conv(2, 3)), "'conv_1'.*ambiguous; put nn.Reshape"),
        (
            lambda: nn.Sequential(nn.Input((1, 4, 4)), nn.LSTM(2)),
            "'lstm_1'.*ambiguous; put nn.Reshape",
        ),
        (lambda: nn.Sequential(nn.Input(4), nn.GRU(2, name="g")), "'g'.*ambiguous"),
        (lambda: nn.Sequential(nn.Input((2, None)), nn.Dense(2)), "fix the length on nn.Input"),
        (lambda: nn.Sequential(nn.Input((2, None)), nn.Reshape((4, 2))), "'reshape_1'.*put -1"),
        (lambda: nn.Sequential(nn.Input(6), nn.Reshape((4, -1))), "'reshape_1'.*cannot arrange 6"),
        (lambda: nn.Sequential(nn.Input(6), nn.Reshape((5, 3))), "'reshape_1'.*cannot arrange 6"),
        (lambda: nn.Reshape((-1, -1)), "ambiguous: give every extent but one"),
        (lambda: nn.Sequential(nn.Input(6), nn.FeedForwardToCnn((1, 2, 2))), "takes 4 features"),
        (lambda: nn.Sequential(nn.Input((4, 3)), nn.RnnToCnn()), "give the .channels, height"),
        (lambda: nn.Permute((1, 1)), "each axis from 1 up once"),
        (lambda: nn.FeedForwardToRnn()(normal(6, 2)), "must be told batch_size="),
        (lambda: nn.FeedForwardToRnn()(normal(6, 2), batch_size=4), "not whole time steps"),
        (lambda: nn.Flatten().backprop(normal(2, 2)), "call it first"),
        (lambda: nn.Input((1, None), flat=True), "flat=True is for the fixed shape"),
    ],
)
def test_errors(build, message):
    with pytest.raises(lm.LamellaError, match=message):
        build()
