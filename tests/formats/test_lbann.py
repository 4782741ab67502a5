"""LBANN's prototext files and weight dumps. tests/pytorch/test_lbann_layers.py has the answers."""

import struct
import tracemalloc

import numpy as np
import pytest
from foreign_files import assert_trains_and_saves, golden, through_onnx
from onnx_support import assert_agree
from support import assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, FormatError
from lamella.formats import check_exportable, lbann

GOLDEN = {
    "lenet_mnist_ckpt": ((1, 28, 28), 431_080, "cross_entropy"),
    "mnist_conv_graph": ((1, 28, 28), 5953, "cross_entropy"),
    "mnist_ridge_regression": ((1, 28, 28), 7850, "mse"),
    "dnn_chem_ecfp": ((8,), 2_670_052, "cross_entropy"),
}
DATA = """layer { name: "x" input { data_field: "samples" } }
    layer { name: "t" input { data_field: "responses" } }"""
FC = 'layer { name: "fc" parents: "x" %s fully_connected { num_neurons: 2 has_bias: true } }'
MSE = """layer { name: "loss" parents: ["t", "fc"] mean_squared_error {} }
    objective_function { layer_term { layer: "loss" %s } %s }"""
W, B, X = normal(2, 3), normal(2), normal(4, 3)


@pytest.fixture
def load(tmp_path):
    def loaded(*parts, outside="", input_shape=(3,), **options):
        (tmp_path / "m.prototext").write_text(f"{outside} model {{ {DATA} {' '.join(parts)} }}")
        return lm.load(tmp_path / "m.prototext", input_shape=input_shape, **options)

    return loaded


def golden_model(name):
    shape = GOLDEN[name][0]
    return lm.load(golden("lbann", f"model_{name}.prototext"), input_shape=shape), normal(4, *shape)


def weights(name, initializer, more=""):
    return f'weights {{ name: "{name}" initializer {{ {initializer} }} {more} }}'


def values(array):
    return f"value_initializer {{ values: {array.ravel('F').tolist()} }}"


def again(model, folder, **options):
    lm.save(model, folder / "out.prototext", **options)
    dumped = options.get("weights") in ("text", "binary")
    return lm.load(folder / "out.prototext", **{"weights": folder} if dumped else {})


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_files_load_train_and_are_written_back(name, tmp_path):
    model, x = golden_model(name)
    assert (sum(item.size for item in model.parameters()), lbann.training(model)["loss"]) == GOLDEN[
        name
    ][1:]
    copy = again(model, tmp_path, weights="binary")
    assert_equal(copy.predict(x), model.predict(x))
    assert len(copy.parameters()) == len(model.parameters())
    assert copy.metadata["lbann"]["metrics"] == model.metadata["lbann"]["metrics"]
    assert_trains_and_saves(model, x / 100, tmp_path)


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_files_answer_as_onnx(name, tmp_path):
    model, x = golden_model(name)
    assert_agree(through_onnx(model, x, tmp_path), model.predict(x))


def test_dense_values_are_in_column_major_order_and_numpy_files_are_not(load, tmp_path):
    np.save(tmp_path / "w.npy", W)
    for initializer in (values(W), 'numpy_initializer { file: "w.npy" }'):
        model = load(FC % 'weights: "w b"', weights("w", initializer), weights("b", values(B)))
        assert_agree(model.predict(X), X @ W.T + B)


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (None, 0, (2 / 400) ** 0.5),
        ("", 0, 0),
        ("constant_initializer { value: 3 }", 3, 0),
        ("uniform_initializer { min: 1 max: 3 }", 2, 3**-0.5),
        ("normal_initializer { mean: 1 standard_deviation: 0.5 }", 1, 0.5),
        ("glorot_uniform_initializer {}", 0, (2 / 500) ** 0.5),
        ("lecun_normal_initializer {}", 0, (1 / 400) ** 0.5),
    ],
)
def test_initializers(initializer, mean, deviation, load):
    listing = [FC % ""] if initializer is None else [FC % 'weights: "w"', weights("w", initializer)]
    model = load(*(part.replace("neurons: 2", "neurons: 100") for part in listing), input_shape=400)
    drawn = model["fc"].weight.numpy()
    assert drawn.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert drawn.std() == pytest.approx(deviation, rel=0.02)


def test_a_tied_autoencoder_stays_tied_through_every_format(load, tmp_path):
    decoder = """layer { name: "back" parents: "fc" weights: "w" hint_layer: "x"
        fully_connected { transpose: true } }"""
    loss = MSE.replace('"t", "fc"', '"back", "x"') % ("", "")
    model = load(FC % 'weights: "w"', decoder, weights("w", values(W)), loss)
    assert_agree(model.predict(X), X @ W.T @ W)
    lm.save(model, tmp_path / "m.lamella")
    copy = again(lm.load(tmp_path / "m.lamella"), tmp_path)
    assert len(copy.parameters()) == 2
    lm.Trainer(copy, **lbann.training(copy)).step(X, X)
    w, b = copy["fc"].weight.numpy(), copy["fc"].bias.numpy()
    assert not np.allclose(w, W)
    assert_agree(copy.predict(X), (X @ w.T + b) @ w)


def test_frozen_layers_and_weights_without_an_optimizer(load, tmp_path):
    model = load(FC % "freeze: true")
    for item in (model, again(model, tmp_path)):
        assert item["fc"].frozen
        assert not item.trainable_parameters()
    model = load(FC % 'weights: "w"', weights("w", values(W), "optimizer { no_optimizer {} }"))
    for item in (model, again(model, tmp_path)):
        assert item.trainable_parameters() == [item["fc"].bias]


def test_the_parallel_strategy_is_kept_and_written_back(load, tmp_path):
    placed = """data_layout: "model_parallel" datatype: FP16
        parallel_strategy { depth_groups: 4 grid_tag { value: 2 } }"""
    model = load(FC % placed, "num_epochs: 7 mini_batch_size: 9 callback { print {} }")
    lm.save(model, tmp_path / "m.lamella")
    kept = again(lm.load(tmp_path / "m.lamella"), tmp_path).metadata["lbann"]
    assert kept["layers"]["fc"] == {
        "data_layout": "model_parallel",
        "datatype": {"enum": "FP16"},
        "parallel_strategy": {"depth_groups": 4, "grid_tag": {"value": 2}},
    }
    assert kept["model"] == {"num_epochs": 7, "callback": {"print": {}}}
    assert kept["file"] == {"trainer": {"mini_batch_size": 9}}
    assert "datatype: FP16\n" in (tmp_path / "out.prototext").read_text()


def test_the_parallel_strategy_becomes_a_layout(load):
    def conv(name, parent, strategy):
        return f"""layer {{ name: "{name}" parents: "{parent}" parallel_strategy {{ {strategy} }}
            convolution {{ num_dims: 2 out_channels: 4 kernel_size: 3 padding: 1 }} }}"""

    def image(*parts):
        return load(*parts, input_shape=(1, 8, 8))

    def norm(name, parent, size):
        return f"""layer {{ name: "{name}" parents: "{parent}"
            batch_normalization {{ statistics_group_size: {size} }} }}"""

    first = conv("a", "x", "sample_groups: 2 width_groups: 2 width_splits: 2")
    assert repr(lbann.parallel(image(first, norm("n", "a", -1)))) == "Parallel(spatial=(1, 2))"
    dense = (FC % 'data_layout: "model_parallel"').replace('"x"', '"n"')
    model = image(first, norm("n", "a", 4), dense)
    layout = lbann.parallel(model, ranks=4)
    assert (layout.spatial, layout.norm_group, layout.layers["fc"].filter) == ((1, 2), 2, 4)
    assert "fc" in model.summary(parallel=layout, ranks=4)

    tagged = [conv(name, "x", f"grid_tag {{ value: {n} }}") for n, name in enumerate("ab", 1)]
    model = image(*tagged, 'layer { name: "s" parents: ["a", "b"] sum {} }')
    assert lbann.parallel(model, ranks=2).branches == [["a"], ["b"]]
    for refused, message in (
        (model, "on 1 ranks, a grid_tag"),
        (image(conv("a", "x", "replications: 2")), "'a' has replications"),
        (image(first, norm("n", "a", -1), norm("m", "n", 1)), "differ in statistics_group_size"),
        (nn.Sequential(nn.Input(2), nn.ReLU()), "not read from an LBANN file"),
    ):
        with pytest.raises(ArgumentError, match=message):
            lbann.parallel(refused)


def test_a_step_follows_the_objective_and_the_optimizers(load):
    penalties = """l2_weight_regularization { scale_factor: 0.5 }
        l2_weight_regularization { scale_factor: 0.25 weights: "w" }"""
    faster = weights("b", values(B), "optimizer { sgd { learn_rate: 0.2 } }")
    parts = (
        FC % 'weights: "w b"',
        weights("w", values(W)),
        faster,
        MSE % ("scale_factor: 3", penalties),
    )
    model, targets = load(*parts, outside="optimizer { sgd { learn_rate: 0.1 } }"), normal(4, 2)
    lm.Trainer(model, **lbann.training(model)).step(X, targets)
    slope = 3 * 2 * (X @ W.T + B - targets) / targets.size
    assert_agree(model["fc"].weight.numpy(), W - 0.1 * (slope.T @ X + 0.75 * W))
    assert_agree(model["fc"].bias.numpy(), B - 0.2 * (slope.sum(0) + 0.5 * B))


def test_cross_entropy_is_summed_over_voxels(load):
    softmax = 'layer { name: "p" parents: "x" softmax { softmax_mode: "channel" } }'
    loss = MSE.replace('"t", "fc"', '"p", "t"').replace("mean_squared_error", "cross_entropy")
    model, x = load(softmax, loss % ("", ""), input_shape=(3, 5)), normal(2, 3, 5)
    labels = x.argmin(1)
    expected = -np.log(np.take_along_axis(model.predict(x), labels[:, None], 1)).sum() / 2
    scores = lm.Trainer(model, **lbann.training(model)).evaluate(x, labels)
    assert scores["loss"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        lm.optim.SGD(0.1, momentum=0.9, nesterov=True, l2=0.01),
        lm.optim.Adam(0.1, betas=(0.8, 0.9), eps=1e-3, eps_uncorrected=True),
        lm.optim.AdamW(0.1, weight_decay=0.2, eps_uncorrected=True),
        lm.optim.Adagrad(0.1, eps=1e-3),
        lm.optim.RMSprop(0.1, rho=0.8),
    ],
    ids=repr,
)
def test_optimizers_are_written_and_read(optimizer, tmp_path):
    model = again(nn.Sequential(nn.Input(3), nn.Dense(2)), tmp_path, optimizer=optimizer)
    for source in (None, tmp_path / "out.prototext"):
        assert repr(lbann.training(model, source)["optimizer"]) == repr(optimizer)


def test_dumps_are_read_in_each_form(load, tmp_path):
    def binary(header, kind):
        return lambda m: struct.pack(header, *m.shape) + m.astype(kind).tobytes("F")

    forms = [(".txt", lambda m: "\n".join(" ".join(map(str, row)) for row in m).encode())]
    forms += [
        (".bin", binary("<ii", "<f8")),
        (".bin", binary("<qq", "<f4")),
        ("_rank0.bin", binary("<ii", "<f4")),
    ]
    for position, (suffix, encode) in enumerate(forms):
        (folder := tmp_path / str(position)).mkdir()
        (folder / f"fc_linearity_weights{suffix}").write_bytes(encode(W))
        with pytest.raises(FormatError, match="needs the file 'fc_bias_weights.txt'"):
            load(FC % "", weights=folder)
        (folder / f"fc_bias_weights{suffix}").write_bytes(encode(B[:, None]))
        assert_agree(load(FC % "", weights=folder).predict(X), X @ W.T + B)
        for wrong in (encode(W.T), encode(W)[:-13], b""):
            (folder / f"fc_linearity_weights{suffix}").write_bytes(wrong)
            with pytest.raises(FormatError, match="whole matrix of shape"):
                load(FC % "", weights=folder)


@pytest.mark.parametrize("form", ["inline", "text", "binary"])
def test_a_model_of_ours_is_written_and_read_back(form, tmp_path):
    x, other = nn.Input((2, 6, 8), name="image"), nn.Input(3, name="extra values")
    shared = nn.Conv(4, 3, padding="same", groups=2)
    y = nn.ConvTranspose(4, 3, stride=2, padding=1, output_padding=1, bias=False)(nn.MaxPool(2)(x))
    y = nn.BatchNorm()(shared(nn.Tanh()(shared(y))))
    piece = nn.Slice(3, 1, -2)(nn.AvgPool(3, stride=1, padding=1)(y))
    y = nn.Concat(2)(nn.Add()(piece, piece), nn.Multiply()(nn.Clip(high=0.5)(piece), piece))
    head = nn.Sequential(
        nn.LeakyReLU(0.3), nn.Dropout(0.2), nn.Rescale(2, offset=1), nn.GlobalAvgPool()
    )
    classes = nn.Dense(3, name="classes")(nn.Concat()(head(y), nn.ELU(0.5)(other)))
    model = nn.Model(
        [x, other], [classes, nn.Conv(2, 1, name="voxels")(y), nn.Dense(1, name="flag")(y)]
    )
    model.output_activation = {"classes": "softmax", "voxels": "softmax", "flag": "sigmoid"}
    data = {"image": normal(4, 2, 6, 8), "extra values": X}
    model(data, training=True)
    copy = again(model, tmp_path, weights=form)
    answers, expected = (
        copy.predict({"image": data["image"], "extra_values": X}),
        model.predict(data),
    )
    for name in expected:
        assert_agree(answers[name], expected[name])
    assert copy.output_activation == model.output_activation
    assert len(copy.parameters()) == len(model.parameters())
    assert lbann.training(copy)["loss"].keys() == expected.keys()


def test_without_values_a_written_file_starts_from_lbanns_initializers(tmp_path):
    model = nn.Sequential(nn.Input(3), nn.Dense(4, init=7), nn.BatchNorm(name="norm"))
    copy = again(model, tmp_path, weights=None)
    assert 0 < abs(copy[0].weight.numpy()).max() < 7
    assert_equal(copy["norm"].weight, np.ones(4))
    assert_equal(copy["norm"].running_variance, np.ones(4))


def test_one_error_names_all_that_cannot_be_written():
    layers = nn.Conv(2, 2, padding="same"), nn.MaxPool(2, ceil_mode=True), nn.GELU(), nn.LSTM(2)
    with pytest.raises(ArgumentError) as caught:
        check_exportable(nn.Sequential(nn.Input((2, 7)), *layers), "lbann")
    for name in ("Conv", "MaxPool", "GELU", "LSTM"):
        assert f"({name})" in str(caught.value)


def test_a_free_length_is_refused_as_such():
    model = nn.Sequential(nn.Input((1, None)), nn.Conv(2, 5), nn.MaxPool(2), nn.GELU())
    with pytest.raises(ArgumentError, match=r"(?s)must have fixed sizes.*GELU"):
        check_exportable(model, "lbann")


def test_one_error_names_all_that_is_unknown(load):
    with pytest.raises(FormatError) as caught:
        load(
            'layer { name: "a" parents: "x" argmax {} }',
            'layer { name: "b" parents: "a" relu { odd: 1 } }',
            'layer { name: "c" parents: "b" l1_norm {} }',
            'objective_function { layer_term { layer: "c" } }',
        )
    for part in ("'a' (argmax)", "'b' (relu): the options odd", "l1_norm does not compare"):
        assert part in str(caught.value)


def test_a_metric_that_is_not_understood_is_announced(load):
    metric = (
        'layer { name: "r" parents: "fc t" covariance {} } metric { layer_metric { layer: "r" } }'
    )
    with pytest.warns(UserWarning, match="the metrics r are left out"):
        assert load(FC % "", MSE % ("", ""), metric).graph.output_names == ["fc"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([FC % 'weights: "w"'], "which the model does not have"),
        ([FC % 'weights: "w"', weights("w", values(B))], "but has 2 numbers"),
        (
            [FC % 'weights: "w"', weights("w", 'numpy_initializer { file: "../w.npy" }')],
            "leaves its folder",
        ),
        (
            [FC % 'weights: "w"', weights("w", 'numpy_initializer { file: "m.prototext" }')],
            "not a whole .npy",
        ),
        ([FC % 'parents: "nowhere"'], "which is no layer"),
        ([FC % "", FC % ""], "two layers are named"),
        ([FC % 'children: "x"'], "depends on itself"),
        ([FC % "relu {}"], "one type block"),
        ([FC.replace("2", str(2**40)) % ""], "the limit is"),
        ([FC.replace("2", str(2**27)) % ""], "weights without values"),
        ([FC.replace("2", "2.5") % ""], "must be an integer"),
        (['layer { name: "s" parents: "x" slice { slice_points: [0, 4] } }'], "do not cut 3 cells"),
        (["a {" * 10_000], "64 levels"),
        ([" " * 10_000], "10,000 blanks"),
        (['name: "' + "\\n" * 100_001], "100,001 backslashes"),
        (['name: "' + "\\" * 100 + '"'], "100 backslashes"),
        (["layer {} " * 500_000], "blocks, and the limit"),
        (["layer {"], "not closed"),
    ],
)
def test_inconsistent_files_are_refused(parts, message, load):
    with pytest.raises(FormatError, match=message):
        load(*parts)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("fully_connected { num_neurons: 4096 }", "weights without values"),
        ("odd {}", "not supported"),
    ],
)
def test_a_refusal_comes_before_any_weights_are_made(last, message, load):
    load(FC % "")  # Its imports take memory too.
    wide = 'layer { name: "l%d" parents: "%s" fully_connected { num_neurons: 4096 } }'
    layers = [wide % (n, f"l{n - 1}" if n else "x") for n in range(16)]
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            load(*layers, f'layer {{ name: "end" parents: "l15" {last} }}')
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_the_input_shape_is_asked_for(load):
    with pytest.raises(FormatError, match=r"one sample of x, as in input_shape=\(1, 28, 28\)"):
        load(FC % "", input_shape=None)
    assert load(FC % "", input_shape={"samples": 5, "responses": 2}).input_shapes == ((5,),)


def test_an_operator_may_hold_its_settings_in_binary(load):
    packed = "".join(f"\\{byte:03o}" for byte in struct.pack("<BdBd", 9, -0.5, 17, 0.25))
    settings = f'type_url: "type.googleapis.com/lbann_data.ClampOperator" value: "{packed}"'
    block = f"operator_layer {{ ops {{ parameters {{ {settings} }} }} }}"
    assert_equal(load(f'layer {{ parents: "x" {block} }}').predict(X), X.clip(-0.5, 0.25))
