"""Which inputs of a file get masks, and how a model remembers that it was trained with them."""

import numpy as np
import onnx
import pytest
from commands import run
from onnx_support import assert_agree, assert_predicts, exported, scattered_mask
from support import normal

import lamella as lm
from lamella import nn

X = {"jets": normal(6, 2, 5), "event": normal(6, 3), "hits": normal(6, 1, 4)}
Y, MASKS = normal(6, 1), {"jets": scattered_mask(6, 5)}


def net():
    inputs = [
        nn.Input((2, None), name="jets"),
        nn.Input(3, name="event"),
        nn.Input((1, None), name="hits"),
    ]
    parts = [x if len(x.shape) == 1 else nn.GlobalMaxPool()(x) for x in inputs]
    return nn.Model(inputs, nn.Dense(1, name="score")(nn.Concat()(*parts)))


def masks_of(path):
    return [item.name for item in onnx.load(path).graph.input[3:]]


@pytest.mark.parametrize(
    ("mask", "wanted"),
    [(None, []), (False, []), (True, ["jets_mask", "hits_mask"]), (["hits"], ["hits_mask"])],
)
def test_the_masks_come_after_the_other_inputs(mask, wanted, tmp_path):
    exported(net(), tmp_path, mask=mask)
    assert masks_of(tmp_path / "net.onnx") == wanted
    for item in onnx.load(tmp_path / "net.onnx").graph.input[3:]:
        described = item.type.tensor_type
        assert described.elem_type == onnx.TensorProto.BOOL
        assert [x.dim_param for x in described.shape.dim] == ["batch", f"{item.name[:4]}_length_2"]


@pytest.mark.parametrize("mask", [["event"], ["muons"], MASKS["jets"]])
def test_what_can_have_no_mask_is_refused(mask, tmp_path):
    with pytest.raises(lm.LamellaError, match="mask"):
        lm.save(net(), tmp_path / "net.onnx", mask=mask)


@pytest.mark.parametrize(
    "train",
    [
        lambda model: lm.Trainer(model, "mse").fit(X, Y, mask=MASKS),
        lambda model: lm.Trainer(model, "mse").step(X, Y, mask=MASKS),
        lambda model: model(X, mask=MASKS, training=True),
    ],
)
def test_training_is_remembered_and_prediction_is_not(train):
    model = net()
    model.predict(X, mask=MASKS)
    assert model.masked_inputs == ()
    train(model)
    assert model.masked_inputs == ("jets",)
    assert model.insert(nn.Tanh(), after="score").masked_inputs == ("jets",)
    others = [
        nn.Input(item.shape, name=name)
        for item, name in zip(model.graph.inputs, "abc", strict=True)
    ]
    assert nn.Model(others, model(nn.Tanh()(others[0]), *others[1:])).masked_inputs == ("a",)


def test_from_a_run_to_the_file_and_back(tmp_path):
    for _ in range(2):  # The second finds the run at its end, and makes no step.
        lm.Trainer(model := net(), "mse").fit(X, Y, mask=MASKS, out=tmp_path / "run")
    assert_predicts(exported(model, tmp_path), model, X.values(), MASKS)
    again = lm.load(tmp_path / "net.onnx")
    assert again.masked_inputs == ("jets",)
    assert_agree(again.predict(X, mask=MASKS), model.predict(X, mask=MASKS))
    for flags, wanted in (([], ["jets_mask"]), (["--no-mask"], [])):
        shown = run("convert", tmp_path / "run", path := tmp_path / "converted.onnx", *flags)
        assert masks_of(path) == wanted
        assert float(shown.split("difference: ")[1].split()[0]) < 1e-5


@pytest.mark.parametrize(
    ("source", "layers"),
    [
        ({"shape": (None,)}, lambda: [nn.Embedding(4, 2), nn.GRU(2), nn.LastStep()]),
        ({"shape": (None, 2), "channels_last": True}, lambda: [nn.Conv(2, 2, padding="same")]),
    ],
)
def test_steps_on_axis_1(source, layers, tmp_path):
    model = nn.Sequential(nn.Input(**source), *layers())
    run = exported(model, tmp_path, mask=True)
    for size in ((4, 7), (1, 1)):
        x, mask = abs(normal(*size, *source["shape"][1:])) // 1 % 4, scattered_mask(*size)
        assert_agree(run(x, mask)[0], model.predict(x, mask=mask))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Upsample(1.5),
        lambda: nn.Upsample(size=4, mode="linear", align_corners=True),
        lambda: nn.Slice(2, None, None, -2),
        lambda: nn.Pad(3, "replicate"),
        lambda: nn.AvgPool(2, stride=3, padding="same"),
    ],
)
@pytest.mark.parametrize("length", [None, 11])
def test_each_sample_is_resized_by_its_own_length(layer, length, tmp_path):
    model = nn.Sequential(nn.Input((2, length), name="x"), layer())
    run = exported(model, tmp_path, mask=True)
    assert_predicts(run, model, [normal(7, 2, 11)], {"x": scattered_mask(7, 11)})
    assert_predicts(run, model, [normal(1, 2, 11)], {"x": np.arange(11)[None] == 4})


def test_a_recurrent_net_takes_a_batch_of_no_objects(tmp_path):
    steps = nn.Input((3, None), kind="sequence", name="x")
    model = nn.Sequential(steps, nn.LSTM(2), nn.GRU(2), nn.LastStep())
    run = exported(model, tmp_path, mask=True)
    assert run(normal(0, 3, 4), np.ones((0, 4), bool))[0].shape == (0, 2)


class Leading(nn.Layer):
    """Its answer for no steps is not that for padding alone."""

    def output_shape(self, shape):
        return shape[:1]

    def forward(self, x, mask=None):
        return mask.apply(x, -9).max(2) if mask and x.shape[2] else x.sum(2)


def test_a_length_of_0_is_refused_if_padding_would_give_another_answer(tmp_path):
    model = nn.Sequential(nn.Input((3, None), name="x"), Leading())
    run = exported(model, tmp_path, mask=True)
    assert_predicts(run, model, [normal(3, 3, 1)], {"x": scattered_mask(3, 1)})
    with pytest.raises(Exception, match="must be at least 1"):
        run(normal(2, 3, 0), np.ones((2, 0), bool))
