"""The .lamella file: what survives a round trip, and what is refused."""

import json
import os
import stat
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open
from support import TESTS

import lamella as lm
from lamella import nn, ops
from lamella.core import random
from lamella.core.errors import FileError, FormatError
from lamella.formats.native import container
from lamella.formats.native.describe import describe

VERSION_1 = TESTS / "data" / "version_1.lamella"


class Scale(nn.Layer):
    def __init__(self, start=1.0, *, note=None, name=None):
        super().__init__(name=name)
        self.start, self.note = start, note

    def build(self, shape):
        self.gain = lm.Variable(np.full(shape, self.start, "float32"), requires_grad=True)

    def forward(self, x):
        return x * self.gain


class Block(nn.Layer):
    """Makes its own sublayers, one of them with a setting that no file can hold."""

    def __init__(self, width):
        super().__init__()
        self.parts = (nn.Dense(width), Scale(note=object()))
        self.tail = nn.Sequential(nn.BatchNorm(), nn.Dense(width))
        first = self.parts[0]
        self.apply_first = lambda x: first(x)

    def build(self, shape):
        self.late = {"a.b": nn.Dense(shape[0])}

    def forward(self, x, training=False):
        return self.late["a.b"](self.tail(self.parts[1](self.apply_first(x)), training=training))


class Chain(nn.Layer):
    def __init__(self, activation, *layers, shift=None):
        super().__init__()
        self.activation, self.inner, self.shift = activation, list(layers), shift

    def forward(self, x):
        for layer in self.inner:
            x = self.activation(layer(x))
        return x if self.shift is None else x + self.shift


class Perceptron(nn.Sequential):
    def __init__(self, width):
        self.hidden = nn.Dense(width)
        super().__init__(nn.Input(4), self.hidden, nn.ReLU(), nn.Dense(2))


def samples(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("float32")


def small_model():
    return nn.Sequential(nn.Input(3), nn.Dense(2), nn.BatchNorm())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.lamella"


@pytest.fixture
def round_trip(path):
    """Saves and loads a model with arbitrary weights, and checks all that any model must keep."""

    def check(model, x, layers=()):
        generator = np.random.default_rng(2)
        for variable in model.variables().values():
            variable.assign(generator.uniform(1, 9, variable.shape) / (5 if variable.ndim else 1))
        lm.save(model, path)
        content = path.read_bytes()
        loaded = lm.load(path, layers=layers)
        assert type(loaded) is type(model)
        assert loaded.summary() == model.summary()
        assert list(loaded.state()) == list(model.state())
        np.testing.assert_equal(loaded.state(), model.state())
        flags = [[(p.requires_grad, p.dtype) for p in m.parameters()] for m in (loaded, model)]
        assert flags[0] == flags[1]
        lm.save(loaded, path)
        assert path.read_bytes() == content
        np.testing.assert_equal(loaded.predict(x), model.predict(x))
        return loaded

    return check


def rewrite(path, change):
    """Changes the graph and gives the file a valid checksum again."""
    with path.open("rb") as stream:
        graph, tensors = container.unpack(stream)
    change(graph)
    path.write_bytes(container.pack(graph, tensors))


def every_layer():
    image = nn.Input((2, 8, 8))
    x = nn.Rescale(0.5, offset=-1)(image)
    x = nn.Conv(4, (3, 2), padding=((1, 1), (0, 1)), groups=2, padding_mode="reflect")(x)
    x = nn.ReLU()(nn.BatchNorm(axis=(1, 2), momentum=None, eps=1e-3)(x))
    up = nn.ConvTranspose(4, 3, stride=2, padding=1, output_padding=1, bias=False)
    x = nn.Add()(x, up(nn.MaxPool([2, 2])(x)))
    x = nn.AvgPool(3, stride=2, padding=1, ceil_mode=True, count_padding=True)(x)
    head = nn.Sequential(nn.Dropout(0.25), nn.Flatten(), nn.Dense(3))
    inner = nn.Input(4)
    tail = nn.Model(inner, nn.Dense(2)(inner))
    model = nn.Model(
        image, nn.Concat()(tail(nn.GlobalAvgPool()(x)), nn.GlobalMaxPool()(x), head(x))
    )
    model.output_activation = "softmax"
    return model


def test_a_graph_with_many_settings(round_trip):
    loaded = round_trip(every_layer(), samples(3, 2, 8, 8))
    assert loaded["conv_1"].padding == ((1, 1), (0, 1))
    assert loaded["max_pool_1"].kernel == [2, 2]


def test_a_file_of_version_1_still_opens():
    """Never write this file again: it stands for those that users hold."""
    expected = np.load(VERSION_1.with_suffix(".npz"))
    np.testing.assert_allclose(lm.load(VERSION_1).predict(expected["x"]), expected["y"], rtol=1e-4)


def test_several_inputs_and_outputs_through_one_shared_layer(round_trip):
    left, right = nn.Input(3, name="left"), nn.Input(3, name="right")
    tower = nn.Dense(2, name="tower")
    model = nn.Model([left, right], [tower(left), tower(right), left])
    model.output_activation = {"tower": "softmax", "tower:2": "sigmoid", "left": None}
    loaded = round_trip(model, {"left": samples(2, 3), "right": -samples(2, 3)})
    assert len(loaded.parameters()) == 2


def test_a_layer_shared_across_nested_models(round_trip):
    shared = nn.Dense(3)
    first = nn.Sequential(nn.Input(3), shared, nn.ReLU())
    second = nn.Sequential(nn.Dense(3, name="dense_1"), shared)
    loaded = round_trip(nn.Sequential(nn.Input(3), first, second, first, shared), samples(2, 3))
    assert loaded[0][0] is loaded[1][1] is loaded[2]


@pytest.mark.parametrize("tie", [lambda weight: weight, lambda weight: weight.view()])
def test_tied_weights_stay_tied(round_trip, tie):
    model = nn.Sequential(nn.Input(3), nn.Dense(3), nn.Dense(3))
    model[1].weight = tie(model[0].weight)
    loaded = round_trip(model, samples(2, 3))
    loaded[0].weight.assign(7)
    assert (loaded[1].weight.numpy() == 7).all()


def test_sequences_channels_last_and_free_lengths(round_trip):
    first = nn.Input((None, 3), kind="sequence", channels_last=True)
    model = nn.Sequential(first, nn.Conv(4, 2, padding="causal"), nn.Sequential(nn.Dense(2)))
    loaded = round_trip(model, samples(2, 5, 3))
    assert loaded.predict(samples(1, 9, 3)).shape == (1, 2, 9)


def test_flags_dtype_and_changed_settings(round_trip):
    model = nn.Sequential(nn.Input(3), nn.Dense(3), nn.BatchNorm(), nn.Dense(2), nn.Dropout())
    model.astype("float64")
    model[1].freeze().eps = 0.25
    model[2].bias.requires_grad = False
    model[0].recompute, model[3].p = True, 0.125
    loaded = round_trip(model, samples(2, 3))
    assert [layer.frozen for layer in loaded.layers] == [False, True, False, False]
    assert (loaded.dtype, loaded[0].recompute, loaded[3].p) == ("float64", True, 0.125)
    assert all(parameter.requires_grad for parameter in loaded.unfreeze().parameters())


def test_training_goes_on_as_if_never_saved(path):
    model, x, y = small_model(), samples(8, 3), np.arange(8) % 2
    lm.Trainer(model, "cross_entropy").step(x, y)
    lm.save(model, path)
    loaded = lm.load(path)
    for each in (model, loaded):
        lm.Trainer(each, "cross_entropy").step(x, y)
    np.testing.assert_equal(loaded.state(), model.state())
    assert loaded[1].trained_batches == 2


def test_initialisers_do_not_stop_a_save(round_trip):
    inits = (np.eye(3), lambda shape: np.ones(shape), 0.5, "he_normal")
    model = nn.Sequential(nn.Input(3), *(nn.Dense(3, init=init) for init in inits))
    loaded = round_trip(model, samples(2, 3))
    loaded.reinitialize()
    assert (loaded[2].weight.numpy() == 0.5).all()
    assert loaded[3].weight.numpy().std() > 0


def test_a_strided_weight_is_stored_in_the_public_layout(path):
    model = nn.Sequential(nn.Input(3), nn.Dense(2))
    model[0].weight = lm.Variable(samples(3, 2).T, requires_grad=True)
    lm.save(model, path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), model.state())
    with safe_open(path, "numpy") as opened:
        assert json.loads(opened.metadata()["lamella"])["format_version"] == 1


def test_custom_layers_keep_the_sublayers_that_they_make(round_trip):
    model = nn.Sequential(nn.Input(3), Block(4), Block(2))
    model[0].tail[0].freeze()
    round_trip(model, samples(2, 3), layers=[Block])


def test_a_sublayer_that_the_graph_uses_too(round_trip):
    chain = Chain(ops.tanh, nn.Dense(3))
    model = nn.Sequential(nn.Input(3), chain.inner[0], chain)
    loaded = round_trip(model, samples(2, 3), layers=[Chain])
    assert loaded[0] is loaded[1].inner[0]


def test_a_sublayer_made_by_the_first_call(round_trip):
    class Lazy(nn.Layer):
        def forward(self, x):
            if not hasattr(self, "inner"):
                self.inner = nn.Dense(2)
            return self.inner(x)

    round_trip(nn.Sequential(nn.Input(3), Lazy()), samples(2, 3), layers=[Lazy])


def test_an_argument_that_acts_on_each_step(round_trip):
    chain = Chain(ops.tanh, nn.Sequential(nn.Input((3, 4), kind="sequence"), nn.Dense(2))[0])
    round_trip(nn.Sequential(nn.Input((3, 4)), chain), samples(2, 3, 4), layers=[Chain])


def test_an_exchanged_sublayer(round_trip):
    block = Block(3)
    block.tail = nn.Rescale(2)
    round_trip(nn.Sequential(nn.Input(3), block), samples(2, 3), layers=[Block])


def test_layers_variables_and_arrays_as_arguments(round_trip):
    shift = lm.Variable(np.ones(3, "float32"), requires_grad=True)
    inner = Chain(ops.relu, nn.Dense(3), Scale(np.arange(3.0)), shift=shift)
    model = nn.Sequential(nn.Input(3), Chain(ops.tanh, inner, nn.Dense(3), shift=shift))
    loaded = round_trip(model, samples(2, 3), layers=[Chain, Scale])
    assert loaded[0].shift is loaded[0].inner[0].shift


def test_settings_keep_their_types(round_trip):
    note = {"a": (1, [2.0, None]), 3: float("inf"), "é": (True, np.dtype("float64"))}
    model = nn.Sequential(nn.Input(3), Scale(np.float32(2), note=note))
    assert repr(round_trip(model, samples(2, 3), layers=[Scale])[0].note) == repr(note)


def test_a_subclass_of_a_model(round_trip):
    loaded = round_trip(Perceptron(5), samples(2, 4), layers=[Perceptron])
    assert loaded.hidden is loaded[0]


def test_a_model_that_keeps_weights_and_layers_beside_its_graph(round_trip):
    class Wrapped(Perceptron):
        def __init__(self, width):
            super().__init__(width)
            self.gain, self.head = lm.Variable(np.ones(2, "f"), requires_grad=True), nn.Dense(2)

        def forward(self, x):
            return self.head(super().forward(x) * self.gain)

    model = Wrapped(3)
    model(samples(2, 4))
    assert "head.weight" in round_trip(model, samples(2, 4), layers=[Wrapped]).state()


def test_what_was_attached_to_a_model_afterwards(round_trip):
    model = small_model()
    model.first, model.spare = model[0], [lm.Variable(np.ones(2))]
    loaded = round_trip(model, samples(2, 3))
    assert loaded.first is loaded[0]


def test_a_model_built_by_a_call_still_takes_other_lengths(round_trip):
    model = nn.Sequential(nn.Conv(2, 3))
    model(samples(1, 1, 5))
    round_trip(model, samples(1, 1, 9))


def test_a_bare_layer(path):
    layer, x = Block(2), samples(2, 3)
    expected = layer(x).numpy()
    lm.save(layer, path)
    np.testing.assert_equal(lm.load(path, layers=[Block])(x).numpy(), expected)


def test_loading_takes_no_random_keys(path):
    lm.save(nn.Sequential(nn.Input(3), nn.Dense(3), Block(2)), path)
    lm.seed(5)
    expected = random.next_key()
    lm.seed(5)
    lm.load(path, layers=[Block])
    assert random.next_key() == expected


def test_a_missing_class_is_named(path):
    lm.save(nn.Sequential(nn.Input(3), Scale()), path)
    with pytest.raises(FormatError, match=r"layers=\[Scale\]"):
        lm.load(path)


def test_a_custom_class_is_not_mistaken_for_the_built_in_of_its_name(path):
    impostor = type("ReLU", (nn.Layer,), {"forward": lambda self, x: -x})
    lm.save(nn.Sequential(nn.Input(1), nn.ReLU(), impostor()), path)
    assert lm.load(path, layers=[impostor]).predict([[2.0], [-2.0]]).tolist() == [[-2], [0]]


def test_a_class_that_has_gained_or_lost_a_weight_is_refused(path):
    def build(self, shape):
        Scale.build(self, shape)
        self.extra = lm.Variable(1.0, requires_grad=True)

    grown = type("Scale", (Scale,), {"build": build})
    lm.save(nn.Sequential(nn.Input(3), Scale()), path)
    with pytest.raises(FormatError, match="extra"):
        lm.load(path, layers=[grown])
    lm.save(nn.Sequential(nn.Input(3), grown()), path)
    with pytest.raises(FormatError, match="extra"):
        lm.load(path, layers=[Scale])


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (lambda: nn.Sequential(nn.Input(3), Scale(note=print)), "a.lamella", "'scale_1'.*'note'"),
        (lambda: nn.Sequential(nn.Dense(2)), "a.lamella", "not built"),
        (small_model, "a.pt", "must end in .lamella"),
        (small_model, "missing/a.lamella", "cannot write"),
    ],
)
def test_a_refused_save_writes_nothing(tmp_path, make, name, message):
    with pytest.raises(lm.LamellaError, match=message):
        lm.save(make(), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    lm.save(nn.Sequential(nn.Input(1), nn.ReLU()), path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(FileError, match="No space left"):
        lm.save(small_model(), path)
    assert [item.read_bytes() for item in path.parent.iterdir()] == [old]


def test_permissions_are_those_of_any_file_and_links_are_kept(path, tmp_path):
    (tmp_path / "plain").touch()
    lm.save(small_model(), path)
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    link = tmp_path / "link.lamella"
    link.symlink_to(path)
    lm.save(small_model(), link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_the_format_is_told_by_content(path):
    lm.save(small_model(), path)
    assert len(lm.load(path.rename(path.with_suffix(".bin"))).layers) == 2


def test_any_truncation_and_any_flipped_bit_is_noticed(path):
    lm.save(nn.Sequential(nn.Input(2), nn.Dense(1)), path)
    content = path.read_bytes()
    for position, byte in enumerate(content):
        flipped = content[:position] + bytes([byte ^ 1 << position % 8]) + content[position + 1 :]
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            with pytest.raises(FormatError, match="net.lamella"):
                lm.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"PK\3\4" + bytes(64), "not a Lamella model"),
        (b"\xff" * 4 + bytes(4) + b"{}", "header does not fit"),
        ((10**5).to_bytes(8, "little") + b'{"a":' + b"[" * 10**5, "not a JSON object"),
        (safetensors.numpy.save({"w": np.ones(2)}), "holds no Lamella model"),
        (safetensors.numpy.save({}, {"lamella": '{"format_version":2}'}), "version 2.*newer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FormatError, match=message):
        lm.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph.layers[1].settings.update(features=10**8), "weights .* file lacks"),
        (lambda graph: graph.layers[1].settings.update(features=10**30), "cannot allocate"),
        (lambda graph: graph.layers[1].settings.update(features={"op": "__class__"}), "newer"),
        (lambda graph: graph.layers[1].settings.update(rank=None), "setting 'rank'.*newer"),
        (lambda graph: graph.layers[0].settings.update(rank=2), "setting 'rank'.*newer"),
        (lambda graph: graph.layers[1].variables.update(forward="dense_1.bias"), "'forward'"),
        (lambda graph: graph.layers[1].variables.pop("bias"), "bias"),
        (lambda graph: setattr(graph.layers[1], "type", "os.system"), "'os.system'"),
        (lambda graph: graph.layers[0].graph.layers.update(dense_1=0), "before it is built"),
        (lambda graph: graph.layers[0].graph.outputs.append(99), "the value 99, which it lacks"),
        (lambda graph: graph.layers[0].graph.calls[0].inputs.append(1), "the earlier value 1"),
        (lambda graph: graph.layers[0].graph.layers.pop("dense_1"), "the layer 'dense_1'"),
        (lambda graph: graph.layers[0].row.append(99), "the layer 99"),
        (lambda graph: graph.variables.pop("dense_1.bias"), "the variable 'dense_1.bias'"),
        (lambda graph: graph.variables.update(w=graph.variables["dense_1.bias"]), "the tensor 'w'"),
        (lambda graph: graph.layers[1].settings.update(init={"array": "w"}), "the array 'w'"),
        (lambda graph: graph.layers[1].settings.update(init={"layer": []}), r"the layer \[\]"),
        (lambda graph: graph.layers[0].graph.outputs.append(-1), "graph is invalid"),
    ],
)
def test_absurd_graphs_with_a_valid_checksum(path, change, message):
    lm.save(small_model(), path)
    rewrite(path, change)
    with pytest.raises(FormatError, match=message):
        lm.load(path)


def test_a_graph_of_exponentially_many_calls_is_refused(path):
    model = nn.Sequential(nn.Input(1), nn.ReLU())
    for _ in range(25):
        model = nn.Sequential(nn.Input(1), model, model)
    with pytest.raises(lm.LamellaError, match=r"would not open.*1,000,000 calls"):
        lm.save(model, path)
    path.write_bytes(container.pack(*describe(model)))
    with pytest.raises(FormatError, match="1,000,000 calls"):
        lm.load(path)


def test_missing_files_and_folders(tmp_path):
    for source in (tmp_path / "absent.lamella", tmp_path):
        with pytest.raises(FileError, match="cannot read"):
            lm.load(source)


def test_importing_lamella_leaves_out_the_heavy_packages():
    heavy = {"typer", "rich", "safetensors", "msgspec", "lamella.train", "lamella.models"}
    code = f"import sys, lamella; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
