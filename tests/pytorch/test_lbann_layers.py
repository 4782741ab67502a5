"""LBANN's layers, in both dialects, against PyTorch."""

import pytest
import torch
from foreign_files import golden
from onnx_support import assert_agree
from support import normal
from torch.nn import functional

import lamella as lm


def tensor(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def operator(name, fields=""):
    url = f"type.googleapis.com/lbann_data.{name}Operator"
    return f"operator_layer {{ ops {{ parameters {{ [{url}] {{ {fields} }} }} }} }}"


X, B, K = tensor(2, 4, 7, 6), tensor(6), tensor(6, 2, 3, 2)
NORM = [tensor(4, seed=n).abs() for n in range(4)]
POOL = 'pooling { num_dims: 2 pool_dims_i: 3 pool_pads_i: 1 pool_strides_i: 2 pool_mode: "%s" }'
PACKED = r"""operator_layer { ops { parameters { type_url: "a/lbann_data.ScaleOperator"
    value: "\t\0\0\0\0\0\0\370?" } } }"""
CASES = [
    (
        """convolution { num_dims: 2 out_channels: 6 kernel_size: [3, 2] stride: 2
        padding: 1 padding: 0 dilation: [1, 2] groups { value: 2 } }""",
        [K, B],
        functional.conv2d(X, K, B, 2, (1, 0), (1, 2), 2),
    ),
    (
        """convolution { num_dims: 2 num_output_channels: 6 has_vectors: true conv_dims: "3 2"
        conv_strides: "2 1" conv_pads: "1 0" num_groups: 2 }""",
        [K],
        functional.conv2d(X, K, None, (2, 1), (1, 0), 1, 2),
    ),
    (
        """deconvolution { num_dims: 2 out_channels: 2 kernel_size: [3, 2] stride: 2 padding: 1
        output_padding: [1, 0] has_bias { value: false } }""",
        [K[:4]],
        functional.conv_transpose2d(X, K[:4], None, 2, 1, (1, 0)),
    ),
    (
        "batch_normalization { epsilon: 0.1 }",
        NORM,
        functional.batch_norm(X, *NORM[2:], *NORM[:2], eps=0.1),
    ),
    (POOL % "max", [], functional.max_pool2d(X, 3, 2, 1)),
    (POOL % "average", [], functional.avg_pool2d(X, 3, 2, 1)),
    (POOL % "average_no_pad", [], functional.avg_pool2d(X, 3, 2, 1, count_include_pad=False)),
    ("softmax {}", [], X.flatten(1).softmax(1)),
    ('softmax { softmax_mode: "channel" }', [], X.softmax(1)),
    ("log_softmax {}", [], X.flatten(1).log_softmax(1).reshape(X.shape)),
    ("leaky_relu {}", [], functional.leaky_relu(X)),
    ("elu { alpha: 2 }", [], functional.elu(X, 2)),
    ("dropout { keep_prob: 0.5 }", [], X),
    ("reshape { dims: [2, -1] }", [], X.reshape(2, 2, -1)),
    ("slice { axis: 2 slice_points: [1, 4] }", [], X[..., 1:4]),
    ("channelwise_mean {}", [], X.mean((2, 3))),
    ("tanh {}", [], X.tanh()),
    (operator("Softsign"), [], functional.softsign(X)),
    (operator("Clamp", "min: -0.5"), [], X.clip(-0.5, 0)),
    (PACKED, [], 1.5 * X),
    ('parents: "y" weighted_sum { scaling_factors: "2 -3" }', [], 2 * X - 3 * X.relu()),
    ('parents: "y" concatenation { axis: 1 }', [], torch.cat([X, X.relu()], 2)),
    ('parents: "y" hadamard {}', [], X * X.relu()),
    (f'parents: "y" {operator("Subtract")}', [], X - X.relu()),
    ('parents: "y" cross_grid_sum {}', [], X + X.relu()),
]


@pytest.mark.parametrize(("block", "weights", "expected"), CASES, ids=range(len(CASES)))
def test_layers_answer_before_and_after_being_written(block, weights, expected, tmp_path):
    names = [f"w{n}" for n in range(len(weights))]
    declared = [
        f'weights {{ name: "{name}" value_initializer {{ values: {item.ravel().tolist()} }} }}'
        for name, item in zip(names, weights, strict=True)
    ]
    second = 'layer { name: "y" parents: "x" relu {} }' if '"y"' in block else ""
    (tmp_path / "m.prototext").write_text(
        f"""model {{ layer {{ name: "x" input {{ data_field: "samples" }} }} {second}
        layer {{ name: "z" parents: "x" weights: {names} {block} }} {" ".join(declared)} }}"""
    )
    model = lm.load(tmp_path / "m.prototext", input_shape=X.shape[1:])
    assert_agree(model.predict(X.numpy()), expected.numpy())
    lm.save(model, tmp_path / "m.prototext")
    assert_agree(lm.load(tmp_path / "m.prototext").predict(X.numpy()), expected.numpy())


def test_each_child_of_a_sum_across_grids_gets_its_slice(tmp_path):
    (tmp_path / "m.prototext").write_text(
        """model { layer { name: "x" input {} } layer { name: "y" parents: "x" relu {} }
        layer { name: "s" parents: "x y" children: "b a" cross_grid_sum_slice {} }
        layer { name: "a" tanh {} } layer { name: "b" abs {} } }""".replace(
            "input {}", 'input { data_field: "samples" }'
        )
    )
    answers = lm.load(tmp_path / "m.prototext", input_shape=X.shape[1:]).predict(X.numpy())
    first, second = (X + X.relu()).chunk(2, -1)
    assert_agree(answers["b"], first.abs().numpy())
    assert_agree(answers["a"], second.tanh().numpy())


def test_the_golden_graph_with_three_branches():
    model = lm.load(golden("lbann", "model_mnist_conv_graph.prototext"), input_shape=(1, 28, 28))
    model.load_state(
        {
            key: abs(normal(*value.shape)) / 50 if value.ndim == 1 else value
            for key, value in model.state().items()
        }
    )
    state, x = (
        {key: torch.from_numpy(value) for key, value in model.state().items()},
        tensor(2, 1, 28, 28),
    )

    def conv(name, y, **options):
        return functional.conv2d(y, state[f"{name}.weight"], state.get(f"{name}.bias"), **options)

    trunk = functional.avg_pool2d(conv("conv1", x, stride=2), 3, 2, 1)
    norm = [
        state[f"branch2_bn1.{key}"]
        for key in ("running_mean", "running_variance", "weight", "bias")
    ]
    second = conv(
        "branch2_conv2", functional.batch_norm(conv("branch2_conv1", trunk), *norm), padding=1
    )
    third = torch.cat([conv("branch3_conv1", part, padding=1) for part in trunk.split(4, 2)], 2)
    expected = (conv("branch1_conv1", trunk) + second + third).mean((2, 3)).softmax(1)
    assert_agree(model.predict(x.numpy()), expected.numpy())
    assert model["branch3_conv1"].weight is model["branch3_conv2"].weight
