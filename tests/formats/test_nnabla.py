"""nnabla's files: the answers that nnabla gave, and files that must be refused."""

import io

import h5py
import numpy as np
import pytest
from foreign_files import (
    NNABLA,
    assert_trains_and_saves,
    through_onnx,
    unzipped,
    zipped,
)
from onnx_support import assert_agree
from support import normal

import lamella as lm
from lamella.core.errors import FormatError

CASES = "conv1d_conv3d deconv grouped_depthwise lenet_bn mlp pooling residual_concat".split()  # noqa: SIM905


def case(name):
    with np.load(NNABLA / name / "cases.npz") as arrays:
        return dict(arrays)


def load(folder, entries, **options):
    (folder / "model.nnp").write_bytes(zipped(entries))
    return lm.load(folder / "model.nnp", **options)


def edited(name, *replacements):
    entries = unzipped(NNABLA / name / "model.nnp")
    for old, new in replacements:
        assert old.encode() in entries["network.nntxt"]
        entries["network.nntxt"] = entries["network.nntxt"].replace(old.encode(), new.encode())
    return entries


def one_function(kind, arguments, shape, weight=None):
    """A network in text, with its parameter inline."""

    def dims(extents):
        return f"shape {{ dim: {list(extents)} }}"

    declared = stored = operand = ""
    if weight is not None:
        declared = f'variable {{ name: "w" type: "Parameter" {dims(weight.shape)} }}'
        numbers = weight.ravel().tolist()
        stored = f'parameter {{ variable_name: "w" {dims(weight.shape)} data: {numbers} }}'
        operand = 'input: "w"'
    text = f"""network {{ variable {{ name: "x" {dims((-1, *shape))} }} {declared}
        function {{ name: "f" type: "{kind}" input: "x" {operand} output: "y"
        f_param {{ {arguments} }} }}
    }} {stored}"""
    return {"net.nntxt": text}


@pytest.mark.parametrize("name", CASES)
def test_golden_models_answer_train_and_save(name, tmp_path):
    model, arrays = lm.load(NNABLA / name / "model.nnp"), case(name)
    assert_agree(model.predict(arrays["x"]), arrays["y"])
    assert_trains_and_saves(model, arrays["x"], tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_golden_models_answer_as_onnx(name, tmp_path):
    model, arrays = lm.load(NNABLA / name / "model.nnp"), case(name)
    assert_agree(through_onnx(model, arrays["x"], tmp_path), arrays["y"])


@pytest.mark.parametrize("file", ["model.nnp", "binary.nnp"])
def test_each_function_answers_as_nnabla_did(file, tmp_path):
    expected = case("branches")
    x = expected.pop("x")
    lm.save(lm.load(NNABLA / "branches" / file), tmp_path / "copy.lamella")
    answers = lm.load(tmp_path / "copy.lamella").predict(x)
    assert answers.keys() == expected.keys()
    for name, values in expected.items():
        assert_agree(answers[name], values)


def test_shared_and_fixed_parameters_stay_so():
    model = lm.load(NNABLA / "branches" / "model.nnp")
    twice = [
        item
        for item in model.layers
        if getattr(item, "kernel", None) == (2, 2) and item.parameters()
    ]
    assert len(twice) == 2
    assert twice[0].weight is twice[1].weight
    assert not any(weight.requires_grad for weight in model["fixed"].parameters())
    assert not model["norm_no_scale"].weight.requires_grad
    assert model["norm_no_scale"].bias.requires_grad


def test_a_final_softmax_becomes_the_output_activation():
    model = lm.load(NNABLA / "mlp" / "model.nnp")
    assert model.output_activation == "softmax"
    assert not any(isinstance(item, lm.nn.Softmax) for item in model.layers)


def test_channels_last_convolution(tmp_path):
    weight, x = normal(3, 2, 4), normal(2, 5, 4)
    entries = one_function(
        "Convolution", "base_axis: 1 group: 1 channel_last: true", (5, 4), weight
    )
    windows = np.stack([x[:, :-1], x[:, 1:]], 2)
    assert_agree(load(tmp_path, entries).predict(x), np.einsum("btkc,okc->bto", windows, weight))


def test_channels_last_deconvolution_and_pooling(tmp_path):
    weight, x = normal(4, 2, 3), normal(2, 6, 4)
    arguments = "base_axis: 1 group: 1 stride { dim: 2 } channel_last: true"
    model = load(tmp_path, one_function("Deconvolution", arguments, (6, 4), weight))
    assert_agree(model.predict(x), np.einsum("btc,cko->btko", x, weight).reshape(2, 12, 3))
    arguments = "kernel { dim: [3, 2] } ignore_border: true channel_last: true"
    model, x = load(tmp_path, one_function("MaxPooling", arguments, (6, 4, 5))), normal(2, 6, 4, 5)
    assert_agree(model.predict(x), x.reshape(2, 2, 3, 2, 2, 5).max((2, 4)))


def test_a_constant_generator_is_no_input(tmp_path):
    text = """network { variable { name: "x" shape { dim: [-1, 3] } }
        variable { name: "c" shape { dim: [-1, 3] } }
        function { type: "Mul2" input: ["c", "x"] output: "y" } }
        executor { generator_variable { variable_name: "c" type: "Constant" multiplier: 2.5 } }"""
    x = normal(2, 3)
    assert_agree(load(tmp_path, {"net.nntxt": text}).predict(x), 2.5 * x)
    with pytest.raises(FormatError, match="Normal noise"):
        load(tmp_path, {"net.nntxt": text.replace("Constant", "Normal")})


def test_the_executor_or_the_user_picks_the_network(tmp_path):
    x = normal(2, 3)
    entries = {
        f"{kind}.nntxt": one_function(kind, "", (3,))["net.nntxt"].replace(
            "{", f'{{ name: "{kind}"', 1
        )
        for kind in ("Tanh", "Abs")
    }
    with pytest.raises(FormatError, match=r"pass network= with one of \['Tanh', 'Abs'\]"):
        load(tmp_path, entries)
    assert_agree(load(tmp_path, entries, network="Tanh").predict(x), np.tanh(x))
    entries["run.nntxt"] = 'executor { name: "runtime" network_name: "Abs" }'
    assert_agree(load(tmp_path, entries).predict(x), abs(x))
    with pytest.raises(FormatError, match="did you mean 'runtime'"):
        load(tmp_path, entries, executor="runtim")


def test_a_network_for_training_is_read_only_when_asked(tmp_path):
    entries = edited("lenet_bn", ("axes: 1", "axes: 1 batch_stat: true"))
    with pytest.raises(FormatError, match="BatchNormalization_1 by each batch's statistics"):
        load(tmp_path, entries)
    model = load(tmp_path, entries, running_statistics=True)
    x = np.random.default_rng(0).normal(size=(2, *model.input_shapes[0]))
    assert np.array_equal(model.predict(x), load(tmp_path, edited("lenet_bn")).predict(x))


def test_one_error_names_all_that_is_unknown(tmp_path):
    changes = (
        ('type: "ReLU"', 'type: "CReLU"'),
        ("ignore_border: true", "ignore_border: true odd: 1"),
    )
    with pytest.raises(FormatError) as caught:
        load(tmp_path, edited("lenet_bn", *changes))
    for part in ("'@net/ReLU', '@net/ReLU_1', '@net/ReLU_2' (CReLU)", "arguments odd"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('input: "x"', 'input: "y"', "depends on itself"),
        ('input: "x"', 'input: "z"', "does not declare"),
        ('variable_name: "y"', 'variable_name: "z"', "no function gives"),
        ("dim: 16", "dim: 1000000", "the limit is"),
        ("dim: 12", "dim: 13", "but declares"),
        ("base_axis: 1", "base_axis: 0", "along the batch axis"),
        ("group: 1", 'group: "one"', "must be an integer"),
        ('"fc1/affine/b"', '"other"', "no values for the parameter 'other'"),
        ("executor {", "executor {" + "a {" * 100, "64 levels"),
        ("executor {", "executor { open {", "truncated"),
    ],
)
def test_inconsistent_networks_are_refused(old, new, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        load(tmp_path, edited("lenet_bn", (old, new)))


def test_too_few_numbers_are_refused(tmp_path):
    text = one_function("Affine", "base_axis: 1", (2,), np.ones((2, 2)))["net.nntxt"]
    with pytest.raises(FormatError, match="but 3 numbers"):
        load(tmp_path, {"net.nntxt": text.replace("1.0, ", "", 1)})
    for name, entry in (("mlp", "parameter.protobuf"), ("lenet_bn", "parameter.h5")):
        entries = edited(name)
        with pytest.raises(FormatError, match="truncated or damaged"):
            load(tmp_path, entries | {entry: entries[entry][:-101]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (4,), "external": [("beside.bin", 0, 16)]}, "not stored as plain numbers"),
        ({"shape": (2**28,), "compression": "gzip"}, "not stored as plain numbers"),
        ({"shape": (2**28,)}, "too few numbers"),
        ({"shape": (2**20, 2**20)}, "the limit is"),
    ],
)
def test_hdf5_parameters_must_lie_whole_in_the_file(options, message, tmp_path):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_dataset("w", dtype="f4", **options)
    with pytest.raises(FormatError, match=message):
        load(tmp_path, edited("lenet_bn") | {"parameter.h5": stream.getvalue()})
