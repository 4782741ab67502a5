"""A model file means what its own library says, and one that is not read gets advice."""

import bz2
import gzip
import io
import pickle

import h5py
import numpy as np
import onnx
import pytest
from foreign_files import NNABLA, zipped
from onnx import helper
from onnx_support import assert_agree, made, node, runtime_answers, written
from support import TESTS, normal

import lamella as lm
from lamella import nn
from lamella.core.errors import FormatError

DATA = TESTS / "data"
AUTOENCODER = TESTS.parents[1] / "shared/faults/files/ae_nodeselect_gdc.prototext"


def mlp():
    return nn.Sequential(nn.Input(3), nn.Dense(4), nn.Tanh(), nn.Dense(2))


def reverse_nodes(graph):
    for item in graph.node:
        for attribute in item.attribute:
            if attribute.HasField("g"):
                reverse_nodes(attribute.g)
    nodes = [onnx.NodeProto.FromString(item.SerializeToString()) for item in graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes[::-1])


def test_nodes_out_of_order_in_a_graph_and_in_its_loops(tmp_path):
    proto = onnx.load(DATA / "keras" / "gru.onnx")
    reverse_nodes(proto.graph)
    with np.load(DATA / "keras" / "gru.npz") as case:
        (x,) = (case[key] for key in case if key != "answer")
        assert_agree(lm.load(written(proto, tmp_path)).predict(x), case["answer"])


def test_a_branch_out_of_order_that_reads_a_later_node(tmp_path):
    inner = [node("Neg", "a", "b"), node("Relu", "late", "a")]
    branch = helper.make_graph(inner, "branch", [], [helper.make_empty_tensor_value_info("b")])
    nodes = [node("If", "yes", then_branch=branch, else_branch=branch), node("Neg", "x", "late")]
    model = lm.load(written(made(nodes, ["batch", 2], yes=True), tmp_path))
    assert model.predict([[-3, 2]]).tolist() == [[-3, 0]]


def test_a_cycle_is_named(tmp_path):
    proto = made([node("Add", "x y", "a"), node("Relu", "a")], ["batch", 2])
    with pytest.raises(FormatError, match="cycle: 'a' -> 'y' -> 'a'"):
        lm.load(written(proto, tmp_path))


def test_a_file_of_another_domain_is_not_called_damaged(tmp_path):
    proto = made([node("Scaler", "x", domain="ai.onnx.ml")], ["batch", 2])
    proto.opset_import[0].domain = "ai.onnx.ml"
    with pytest.raises(FormatError, match="ai.onnx.ml.Scaler.: this type is not supported"):
        lm.load(written(proto, tmp_path))


def test_equal_ones_and_zeros_are_no_shared_weights(tmp_path):
    nodes = [
        node("BatchNormalization", "x one zero zero one", "a"),
        node("Gemm", "a w zero", "b"),
        node("BatchNormalization", "b one zero zero one", "c"),
        node("Gemm", "c w zero"),
    ]
    arrays = {"one": np.ones(2), "zero": np.zeros(2), "w": normal(2, 2)}
    calls = lm.load(written(made(nodes, ["batch", 2], **arrays), tmp_path)).graph.calls
    assert calls[0].layer is not calls[2].layer
    assert calls[1].layer is calls[3].layer


def test_one_matrix_with_two_gains(tmp_path):
    nodes = [node("Gemm", "x w b", "a", alpha=2.0), node("Gemm", "a w b")]
    path = written(made(nodes, ["batch", 2], w=normal(2, 2), b=normal(2)), tmp_path)
    assert_agree(lm.load(path).predict(x := normal(3, 2)), runtime_answers(path, x)[0])


def test_our_own_export_keeps_what_is_shared_and_what_is_not(tmp_path):
    x = y = nn.Input((2, 5))
    near, far = nn.Conv(2, 3, padding=1), nn.Conv(2, 3, padding=2, dilation=2)
    twice = [near, nn.BatchNorm(), nn.PReLU(), nn.LayerNorm(), nn.GroupNorm(1)]
    for layer in (*twice, *twice, far, nn.BatchNorm(), nn.PReLU(), nn.LayerNorm()):
        y = layer(y)
    far.weight = near.weight
    model = nn.Model(x, y)
    twice[-1].weight.assign([2, 3])
    lm.save(model, tmp_path / "net.onnx")
    again, data, target = lm.load(tmp_path / "net.onnx"), normal(4, 2, 5), normal(4, 2, 5, seed=1)
    assert len(again.trainable_parameters()) == len(model.trainable_parameters())
    for net in (model, again):
        lm.Trainer(net, "mse", lm.optim.SGD(0.01)).step(data, target)
    assert_agree(again.predict(data), model.predict(data))


@pytest.mark.parametrize("suffix", ["xml", "onnx", "prototext", "nnp"])
def test_gzipped_files(suffix, tmp_path):
    path = NNABLA / "mlp" / "model.nnp" if suffix == "nnp" else tmp_path / f"net.{suffix}"
    if suffix != "nnp":
        lm.save(mlp(), path)
    (packed := tmp_path / "net.gz").write_bytes(gzip.compress(path.read_bytes()))
    model = lm.load(path)
    x = normal(2, *model.input_shapes[0])
    assert np.array_equal(lm.load(packed).predict(x), model.predict(x))


def test_gzip_is_held_to_the_limits(tmp_path):
    content = gzip.compress(b"<" + b" " * 2**25)
    for given, message in ((content, "unpacks to more than"), (content[:99], "damaged gzip")):
        (tmp_path / "net.gz").write_bytes(given)
        with pytest.raises(FormatError, match=message):
            lm.load(tmp_path / "net.gz")


@pytest.mark.parametrize(
    ("encoding", "declared"),
    [("utf-8-sig", "UTF-8"), ("utf-16", "UTF-16"), ("utf-16-be", "UTF-16"), ("cp1252", "cp1252")],
)
def test_xml_in_any_encoding_with_windows_line_ends(encoding, declared, tmp_path):
    model, path, x = mlp(), tmp_path / "net.xml", normal(2, 3)
    model.feature_names = {model.graph.input_names[0]: ["µ", "é", "è"]}
    lm.save(model, path)
    text = path.read_text("utf-8").replace("?>", f' encoding="{declared}"?>', 1)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    again = lm.load(path)
    assert again.feature_names == {"variables": ["µ", "é", "è"]}
    assert_agree(again.predict(x), model.predict(x))


def test_a_prototext_may_have_any_bytes_in_its_comments(tmp_path):
    lm.save(model := mlp(), path := tmp_path / "net.prototext")
    path.write_bytes("# Müller\r\n".encode("cp1252") + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_agree(lm.load(path).predict(x := normal(2, 3)), model.predict(x))


def hdf5(**attributes):
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs.update(attributes)
    return content.getvalue()


_GRAPH_DEF = b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder"
UNREAD = {
    "a Keras file.*model.export": hdf5(keras_version="2.2.4"),
    "an HDF5 file": hdf5(),
    "Keras.*ONNX": zipped({"config.json": "", "model.weights.h5": ""}),
    "a PyTorch file.*torch.onnx.export": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "a pickle": pickle.dumps({"weights": [1.0]}),
    "--tflite": b"\x1c\0\0\0TFL3\0\0",
    "--saved-model": b"\x08\x01\x12\x09\x0a\x07\x22\x05serve",
    "--graphdef": _GRAPH_DEF,
    "arrays and no network": zipped({"weight.npy": ""}),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "unpack it first": bz2.compress(b"<"),
}


@pytest.mark.parametrize("advice", UNREAD)
def test_other_files_are_named_with_the_way_to_one_that_is_read(advice, tmp_path):
    (tmp_path / "net").write_bytes(UNREAD[advice])
    with pytest.raises(FormatError, match=advice):
        lm.load(tmp_path / "net")


def test_a_saved_model_folder_gets_advice(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(FormatError, match="--saved-model"):
        lm.load(tmp_path)


@pytest.mark.skipif(not AUTOENCODER.exists(), reason="LBANN's own file is not ours to copy")
def test_a_tied_decoder_takes_its_size_from_the_shared_matrix():
    with pytest.warns(UserWarning, match="pearson_r"):
        model = lm.load(AUTOENCODER, input_shape=(7,))
    x, matrix = normal(3, 7), model["encode1"].weight
    matrix.assign(weight := normal(1000, 7) / 9)
    code = 1 / (1 + np.exp(-x @ weight.T))
    assert_agree(model.predict(x), 1 / (1 + np.exp(-code @ weight)))


def test_a_tmva_net_that_remembers_takes_event_after_event(tmp_path):
    cell, x = nn.RNN(2, stateful=True), normal(3, 1, 2)
    model = nn.Sequential(nn.Input((1, 2), kind="sequence"), cell, nn.LastStep())
    lm.save(model, tmp_path / "net.xml")
    with pytest.warns(UserWarning, match="RememberState"):
        again = lm.load(tmp_path / "net.xml")
    steps = [model(event[None]) for event in x]
    expected = np.concatenate([y.numpy() for y in steps])
    assert lm.Trainer(again, "mse").evaluate(x[:, 0], expected)["loss"] < 1e-10
    assert_agree(again.predict(x[:, 0]), expected)


def fitted(center, *layers, target=0.0):
    x = center + 20 * normal(64, 2).astype(np.float64)
    model = nn.Sequential(nn.Input(2), *layers, nn.Dense(1), nn.TargetScale())
    lm.Trainer(model, "mse").fit(x, target + (x[:, :1] - center), epochs=1)
    return model, x


@pytest.mark.parametrize("kind", [nn.Standardize, nn.MinMax, nn.PCA, nn.Gaussianize])
def test_a_large_offset_goes_through_onnx_as_doubles(kind, tmp_path):
    model, x = fitted(1.7e9, nn.Slice(1, 0, 2), nn.Abs(), kind(), target=1.7e9)
    lm.save(model, path := tmp_path / "net.onnx")
    onnx.checker.check_model(path, full_check=True)
    for found in (runtime_answers(path, x)[0], lm.load(path).predict(x)):
        np.testing.assert_allclose(found, model.predict(x), rtol=0, atol=1e-3)


def test_a_modest_offset_keeps_float32(tmp_path):
    model, x = fitted(1e5, nn.Standardize())
    lm.save(model, path := tmp_path / "net.onnx")
    x = x.astype(np.float32)
    assert_agree(runtime_answers(path, x)[0], model.predict(x))


@pytest.mark.parametrize(
    ("suffix", "center", "target", "first"),
    [
        ("xml", 1.7e9, 0, [nn.Identity()]),
        ("xml", 0, 1.7e9, [nn.Identity()]),
        ("onnx", 1.7e9, 0, [nn.Reshape((1, -1)), nn.AvgPool(2, padding=1), nn.Flatten()]),
    ],
)
def test_an_export_that_would_round_an_offset_is_refused(suffix, center, target, first, tmp_path):
    model, _ = fitted(center, *first, nn.Standardize(), target=target)
    with pytest.raises(lm.LamellaError, match="large.* offset"):
        lm.save(model, tmp_path / f"net.{suffix}")
