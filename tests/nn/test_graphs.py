"""Sequential and graph models: inferred sizes, build errors, names and predictions."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops


def test_a_sequential_model_learns_and_predicts_probabilities():
    model = nn.Sequential(
        nn.Input((1, 28, 28)),
        nn.Conv(32, 3, padding="same", bias=False),
        nn.BatchNorm(),
        nn.ReLU(),
        nn.MaxPool(2),
        nn.Dense(10),
    )
    trainer = lm.Trainer(model, loss="cross_entropy", optimizer=lm.optim.Adam(1e-3))
    x, y = normal(8, 1, 28, 28), np.arange(8)
    losses = [trainer.step(x, y) for _ in range(8)]
    assert type(losses[0]) is float
    assert losses[-1] < losses[0] / 10
    assert_close(model.predict(x), ops.softmax(model(x)))
    assert_close(model.predict(x, raw=True, batch_size=3), model(x))
    for shown in ("Flatten", "(6272,)", "63,082 parameters"):
        assert shown in model.summary()


def test_a_graph_model_trains_in_a_loop_of_ones_own():
    image = nn.Input((16, 32, 32))
    block = nn.Model(image, nn.Add()(image, nn.Conv(16, 3, padding=1)(image)))
    optimizer, x, losses = lm.optim.SGD(0.1), normal(2, 16, 32, 32), []
    for _ in range(3):
        with (block(x, training=True) ** 2).mean() as loss:
            loss.backward()
            losses.append(float(loss))
        optimizer.step(block.parameters())
        optimizer.zero_grad(block.parameters())
    assert losses[0] > losses[1] > losses[2]


@pytest.mark.parametrize("space", [(9,), (9, 8), (9, 8, 7)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv(6, 3, stride=2, dilation=2, padding="same", groups=2),
        lambda: nn.ConvTranspose(3, 3, stride=2, padding=1, output_padding=1),
        lambda: nn.MaxPool(3, stride=2, ceil_mode=True),
        lambda: nn.AvgPool(2, padding=1),
        lambda: nn.Dense(5),
        *(nn.BatchNorm, nn.ReLU, nn.Dropout, nn.Flatten, nn.GlobalAvgPool, nn.GlobalMaxPool),
    ],
)
def test_inferred_shapes_are_the_real_ones(make, space):
    model = nn.Sequential(nn.Input((4, *space)), make())
    assert model(normal(2, 4, *space), training=True).shape == (2, *model.graph.outputs[0].shape)


@pytest.mark.parametrize(
    ("shape", "make", "message"),
    [
        ((6,), lambda: nn.Conv(2, 3), r"'conv_1'.*\(channels, \*space\), got \(6,\)"),
        ((3, 8), lambda: nn.Conv(4, 3, groups=2), "'conv_1'.*groups=2.*3 input channels"),
        ((3, 8), lambda: nn.Conv(4, (3, 3)), r"'conv_1'.*\(3, 3\).*1 spatial"),
        ((3, 2), lambda: nn.MaxPool(3, name="pool"), r"'pool'.*kernel \(3,\).*input \(2,\)"),
        ((3, 2), lambda: nn.ConvTranspose(1, 1, padding=1), "'conv_transpose_1'.*no output"),
        ((3, None), lambda: nn.Dense(2), r"'dense_1'.*fixed sizes, got \(3, None\)"),
        ((3, None), lambda: nn.BatchNorm(axis=2), r"'batch_norm_1'.*must be fixed.*\(3, None\)"),
        ((3, 2, None), lambda: nn.Conv(1, 3), r"'conv_1'.*input \(2, None\)"),
        ((3,), lambda: nn.Dense(2, init=np.ones((3, 2))), r"'dense_1'.*\(2, 3\), got \(3, 2\)"),
        ((3, 2), lambda: nn.Sequential(nn.MaxPool(3), name="inner"), "'inner'.*'max_pool_1'"),
    ],
)
def test_a_build_error_names_the_layer_what_it_wanted_and_what_it_got(shape, make, message):
    with pytest.raises(lm.LamellaError, match=message):
        nn.Sequential(nn.Input(shape), make())


@pytest.mark.parametrize("kind", [nn.Add, nn.Concat])
def test_branches_that_do_not_fit(kind):
    with pytest.raises(ValueError, match=r"'join'.*\(2, 4\) and \(2, 1\)"):
        kind(name="join")(nn.Input((2, 4)), nn.Input((2, 1)))


@pytest.mark.parametrize("make", [lambda: nn.Conv(2, 1), lambda: nn.Dense(2), nn.BatchNorm])
def test_a_shared_layer_refuses_another_size(make):
    layer = make()
    layer(nn.Input((3, 4)))
    with pytest.raises(ValueError, match="was built for"):
        layer(nn.Input((5, 4)))


def test_data_of_the_wrong_shape():
    model = nn.Sequential(nn.Input((1, 4, 4), name="image"), nn.ReLU())
    for run in (model, model.predict):
        with pytest.raises(
            ValueError, match=r"'image'.*\(1, 4, 4\), got samples of shape \(4, 4\)"
        ):
            run(normal(2, 4, 4))


def test_free_lengths():
    model = nn.Sequential(nn.Input((2, None)), nn.Conv(3, 4, stride=2), nn.Conv(2, 1))
    trainer = lm.Trainer(model, "cross_entropy")
    assert model.graph.outputs[0].shape == (2, None)
    for length, steps in ((4, 1), (11, 4)):
        assert trainer.step(normal(3, 2, length), np.zeros((3, steps))) > 0
        assert model.predict(normal(3, 2, length)).shape == (3, 2, steps)
    with pytest.raises(ValueError, match=r"'conv_1'.*input \(3,\)"):
        model.predict(normal(3, 2, 3))


def test_without_an_input_a_model_is_built_by_its_first_call_and_takes_other_lengths():
    model = nn.Sequential(nn.Conv(3, 3), nn.ReLU())
    assert not model.built
    assert model(normal(1, 2, 8)).shape == (1, 3, 6)
    assert model.predict(normal(1, 2, 12)).shape == (1, 3, 10)
    with pytest.raises(ValueError, match=r"\(2, None\), got samples of shape \(4, 8\)"):
        model(normal(1, 4, 8))


def test_dense_acts_on_each_step_of_a_sequence():
    model = nn.Sequential(nn.Input((3, None), kind="sequence"), nn.ReLU(), nn.Dense(2))
    x = np.abs(normal(4, 3, 5))
    assert_close(model.predict(x), np.einsum("oi,nit->not", model[1].weight.numpy(), x))


def test_flatten_goes_channel_by_channel_whatever_the_data_is(isa):
    rows = np.float32([[[1, 2], [3, 4], [5, 6]]])
    source = nn.Input((3, 2), channels_last=True)
    assert_equal(nn.Sequential(source, nn.Flatten()).predict(rows), [[1, 3, 5, 2, 4, 6]])
    # Weights that were trained on position-major features are put in this order once.
    weights = np.arange(1, 7).reshape(3, 2).T.reshape(1, 6)
    model = nn.Sequential(
        source, nn.Conv(2, 1, init=np.eye(2)[..., None]), nn.Dense(1, init=weights)
    )
    assert_equal([model.predict(rows), model(rows)], [[[91]], [[91]]])


def test_several_inputs_and_outputs_go_by_name():
    image, table = nn.Input((1, 4), name="image"), nn.Input(3, name="table")
    joined = nn.Concat()([nn.Flatten()(image), table])
    heads = [nn.Dense(3, name="kind")(joined), nn.Dense(1, name="energy")(joined)]
    model = nn.Model([image, table], heads)
    x = {"table": normal(5, 3), "image": normal(5, 1, 4)}
    y = {"energy": normal(5), "kind": [0, 1, 2, 0, 1]}
    outputs = model(x["image"], x["table"])
    expected = ops.mse(outputs["energy"], y["energy"]) + ops.cross_entropy(
        outputs["kind"], y["kind"]
    )
    trainer = lm.Trainer(model, {"energy": "mse", "kind": "cross_entropy"})
    assert_close(trainer.step(x, y), expected)
    predicted = model.predict(x, batch_size=2)
    assert_close(predicted["kind"].sum(1), np.ones(5))
    assert_close(predicted["energy"], model(x)["energy"])
    with pytest.raises(ValueError, match=r"keys \['image', 'table'\]"):
        model.predict({"image": x["image"]})
    with pytest.raises(ValueError, match="same number of samples"):
        model.predict(x | {"table": normal(4, 3)})


def test_a_model_is_a_layer_and_shares_its_weights():
    tower = nn.Sequential(nn.Input((2, None)), nn.Conv(3, 2), nn.GlobalAvgPool(), name="tower")
    left, right = nn.Input((2, 5), name="left"), nn.Input((2, 9), name="right")
    model = nn.Model([left, right], nn.Add()(tower(left), tower(right)))
    a, b = normal(2, 2, 5), normal(2, 2, 9)
    assert list(model.state()) == ["tower.conv_1.weight", "tower.conv_1.bias"]
    assert_close(model.predict({"left": a, "right": b}), tower(a) + tower(b))


def test_a_model_of_float64_layers_does_not_round_its_input():
    model = nn.Sequential(nn.Input(1), nn.Dense(1, init=1).astype("float64"))
    assert_equal(model.predict([[0.1]]), [[0.1]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.Model(x, nn.Add()(x, nn.Input(3))), "not among the inputs"),
        (lambda x: nn.Model([x, x], x), "listed twice"),
        (lambda x: nn.Model(x, nn.ReLU()), "calling layers"),
        (lambda x: nn.Sequential(x, nn.ReLU), "item 1"),
        (lambda x: nn.Sequential(x, nn.ReLU(name="a"), nn.ReLU(name="a")), "two layers.*'a'"),
        (lambda x: nn.Sequential(x, nn.ReLU())["relu"], "the layers are .*relu_1"),
        (lambda x: nn.Add()(x, normal(1, 3)), "come from an nn.Input"),
        (lambda x: nn.ReLU()(x, x), "takes 1 input, got 2"),
        (lambda x: nn.Dropout()(x, training=True), "takes only inputs, got training="),
        (lambda x: nn.BatchNorm()(x, mask=x), "takes only inputs, got mask="),
        (lambda x: x + x, r"nn\.Add"),
        (ops.relu, "call layers on it"),
        (lambda x: nn.Sequential(nn.ReLU()).summary(), "not built"),
    ],
)
def test_mistakes_in_describing_a_graph(mistake, message):
    with pytest.raises(lm.LamellaError, match=message):
        mistake(nn.Input(3))


def test_a_flat_input_takes_its_images_also_when_the_result_goes_to_out():
    model = nn.Sequential(nn.Input((1, 3, 3), flat=True), nn.Conv(2, 2), nn.Dense(2))
    images, out = normal(5, 1, 3, 3), np.empty((5, 2), np.float32)
    model.predict(images, out=out)
    assert_close(out, model.predict(images.reshape(5, 9)))


@pytest.mark.parametrize("out", [np.zeros((5, 2), int), np.broadcast_to(0.0, (5, 2))])
def test_an_out_that_cannot_hold_the_result_is_refused(out):
    with pytest.raises(lm.LamellaError, match="writable and of a float type"):
        nn.Sequential(nn.Input(3), nn.Dense(2)).predict(normal(5, 3), out=out)


def test_a_model_knows_the_shape_of_its_result_before_it_is_called():
    assert nn.Sequential(nn.Input((2, None)), nn.Conv(4, 3)).result_shape == (4, None)


@pytest.mark.parametrize("name", ["y.npy", "y.h5"])
def test_predictions_go_to_a_file_and_leave_no_other(name, tmp_path):
    model, x = nn.Sequential(nn.Input(3), nn.Dense(2, name="y")), normal(5, 3)
    model.predict(x, out=tmp_path / name, batch_size=2)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    if name == "y.npy":
        written = np.load(tmp_path / name)
    else:
        with pytest.importorskip("h5py").File(tmp_path / name) as file:
            written = file["y"][:]
    assert_close(written, model.predict(x))
    with pytest.raises(lm.LamellaError, match="cannot write"):
        model.predict(x, out=tmp_path / "missing" / name)
