"""The executable for one sample gives `predict`'s answers at lengths that its making never saw."""

import os

import numpy as np
import pytest
from formats.onnx.test_export_layers import NETS, batch_for
from formats.onnx.test_export_own_layers import OPS, Own, Remembering, model_of, only
from nn.test_every_layer import CASES, built, inputs_for
from support import normal

import lamella as lm
from lamella import models, nn, ops
from lamella.backends.cpu import machine
from lamella.backends.cpu.runtime import available_isas
from lamella.compiler.free_sizes.sizes import value_at
from lamella.compiler.standalone import assembling
from lamella.compiler.standalone.running import run
from lamella.core.errors import ShapeError
from lamella.data import Dataset
from lamella.formats.one_sample import OneSample
from lamella.nn.transforms.fitting import fit_transforms
from lamella.ops.convolution import products_in
from lamella.primitives.fused import Fused
from lamella.primitives.recurrent import Recurrence

EVERY = 1 if os.environ.get("LAMELLA_ALL_SAMPLES") else 6


def compiled(model, max_length=None):
    return OneSample(model, "C++", max_length, lambda op, *_: isinstance(op, Recurrence)).executable


def assert_close(found, wanted):
    wanted = list(wanted.values()) if isinstance(wanted, dict) else [wanted]
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape
        scale = np.max(abs(theirs), where=np.isfinite(theirs), initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * scale)


def assert_predicts(executable, model, *inputs):
    """Or else both refuse."""
    given = dict(zip(model.graph.input_names, inputs, strict=True))
    try:
        wanted = model.predict(given)
    except ShapeError:
        with pytest.raises(ShapeError):
            run(executable, inputs)
    else:
        assert_close(run(executable, inputs), wanted)


def kernels(executable):
    return [launch.kernel for launch in executable.launches if launch.kernel != "clear"]


def trained_a_little(model):
    data = Dataset(dict(zip(model.graph.input_names, batch_for(model, 9, 8), strict=True)))
    fit_transforms(model, lambda: data.batches(9))
    for seed, (name, variable) in enumerate(model.variables().items()):
        if variable.requires_grad or name.endswith(("mean", "variance")):
            variable.assign(variable.numpy() + 0.05 * abs(normal(*variable.shape, seed=seed)))
    return model


@pytest.mark.parametrize("case", [*CASES][::EVERY])
def test_every_layer(case):
    model, source = built(case, "float32")[0], CASES[case][0]
    executable = compiled(model, 100)
    for length in (19, 77, 4, 1, 0) if None in source.shape else (19,):
        x = inputs_for(source, max(length, 1))[:1].astype(np.float32)
        assert_predicts(executable, model, x if length else x[:, :, :0])


@pytest.mark.parametrize("name", NETS if EVERY == 1 else ["tcn"])
def test_every_net(name):
    model = trained_a_little(NETS[name]())
    executable = compiled(model, 60)
    for length in (44, 20, 7, 4, 3, 2, 1, 0) if executable.lengths else (0,):
        assert_predicts(executable, model, *batch_for(model, 1, length))


@pytest.mark.parametrize("name", [*OPS][1::EVERY] if EVERY > 1 else OPS)
def test_the_ops(name):
    model = model_of(OPS[name])
    executable = compiled(model, 200)
    for length in (1, 2, 8, 19, 58, 200):
        assert_predicts(executable, model, normal(1, 4, length))


RESIZINGS = {
    "nearest": lambda x: ops.upsample(x, 2),
    "nearest by a fraction": lambda x: ops.upsample(x, (1.5, 2.5)),
    "nearest to a size": lambda x: ops.upsample(x, size=(5, 3)),
    "linear": lambda x: ops.upsample(x, 2, "linear", align_corners=True),
    "zeros": lambda x: ops.pad(x, (1, (0, 2))),
    "filled": lambda x: ops.pad(x, 2, value=1.5),
    "circular": lambda x: ops.pad(x, 3, "circular") + ops.pad(x, 3, "replicate"),
}


@pytest.mark.parametrize("name", RESIZINGS)
def test_resizing_along_free_axes(name):
    model = nn.Sequential(nn.Input((2, None, None)), Own(RESIZINGS[name]))
    executable = compiled(model, 30)
    assert "resample" not in kernels(executable)
    for size in ((1, 1), (13, 4), (30, 29)):
        assert_predicts(executable, model, normal(1, 2, *size))


def test_a_roll_by_a_whole_axis():
    """The reshape does nothing for a width of 1, so the shift is solved without that width."""
    layer = Own(lambda x: ops.roll(x, 1, 3).reshape(len(x), 2, -1, 1))
    executable = compiled(model := nn.Sequential(nn.Input((2, None, None)), layer), 9)
    for size in ((4, 1), (3, 5)):
        assert_predicts(executable, model, normal(1, 2, *size))


def test_no_work_is_left_for_masks_or_norms():
    edges = compiled(model := trained_a_little(models.particle_net(4, 2, widths=(4,), k=3)), 9)
    for length in (0, 1, 3, 9):
        assert_predicts(edges, model, *batch_for(model, 1, length))
    assert kernels(edges).count("normalize") == 1  # That of the input, which the search reads too.
    assert all(x.spec.dtype != bool for launch in edges.launches for x in launch.operands if x)


def test_layers_run_once_for_each_pair():
    pairs = compiled(model := trained_a_little(NETS["particle_transformer"]()), 9)
    for length in (0, 1, 9):
        assert_predicts(pairs, model, *batch_for(model, 1, length))
    rows = {
        value_at(launch.operands[0].spec.shape[0], pairs.at([9]))
        for launch in pairs.launches
        if launch.kernel == "conv" and launch.path[0] == "pairs"
    }
    assert rows == {45}
    assert "normalize" not in kernels(pairs)


@pytest.mark.parametrize(("mean", "norms"), [(3, 0), (3000, 1)])
def test_a_norm_goes_into_the_next_weights_unless_that_loses_digits(mean, norms):
    model = nn.Sequential(nn.Input(3), norm := nn.BatchNorm(), nn.Dense(2))
    norm.running_mean.assign(np.full(3, mean))
    executable = compiled(model)
    assert kernels(executable).count("normalize") == norms
    assert_predicts(executable, model, normal(1, 3) + mean)


def test_the_parts_of_a_join_are_made_in_place():
    def function(x):
        parts = [ops.exp(x), ops.sin(x)]
        whole = ops.concat([*parts, parts[0]], 1)
        return ops.concat([ops.tanh(whole) + 1, parts[1] * 2], 1)

    executable = compiled(model := model_of(function))
    assert kernels(executable).count("copy") == 1
    for length in (0, 1, 13):
        assert_predicts(executable, model, normal(1, 4, length))


def test_a_flatten_after_a_convolution_copies_nothing():
    layers = nn.Conv(3, 3), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2), nn.Flatten(), nn.Dense(2)
    model = trained_a_little(nn.Sequential(nn.Input((1, 8, 6)), *layers))
    executable = compiled(model)
    assert kernels(executable) == ["conv", "max_pool", "conv"]
    assert_predicts(executable, model, normal(1, 1, 8, 6))


def test_products_with_weights_become_dense_layers():
    weight, bias = normal(4, 4), normal(4)

    def function(x):
        rows = ops.exp(x.transpose(0, 2, 1))
        return ops.tanh(ops.relu(rows @ weight + bias) @ weight.T * 0.5 + rows)

    executable = compiled(model := model_of(function))
    assert [name for name in kernels(executable) if name != "copy"] == ["map", "conv", "conv"]
    for length in (0, 1, 13):
        assert_predicts(executable, model, normal(1, 4, length))


def test_a_product_of_no_terms_keeps_its_last_stage():
    executable = compiled(model := model_of(lambda x: ops.exp(x @ x.transpose(0, 2, 1) / 99)))
    assert kernels(executable).count("matmul") == 1
    for length in (0, 5):
        assert_predicts(executable, model, normal(1, 4, length))


def test_collections_that_may_be_empty_only_one_at_a_time():
    a, b = (nn.Input((4, None), name=name) for name in "ab")
    model = nn.Model([a, b], Own(lambda x: x.max(2))(nn.Concat(2)(a, b)))
    executable = compiled(model)
    for first, second in ((0, 2), (1, 0), (0, 0)):
        assert_predicts(executable, model, normal(1, 4, first), normal(1, 4, second))


def test_lengths_that_a_custom_layer_needs_together():
    a, b = (nn.Input((4, None), name=name) for name in "ab")
    model = nn.Model([a, b], Own(lambda x: x[..., 10:].max(2))(nn.Concat(2)(a, b)))
    executable = compiled(model, 99)
    for first, second in ((5, 5), (5, 6), (0, 11), (10, 0), (80, 2)):
        assert_predicts(executable, model, normal(1, 4, first), normal(1, 4, second))


def test_a_huge_maximum_is_not_run():
    model = models.unet((1, None, None, None), 2, width=2, depth=1)
    executable = compiled(model, 4096)
    assert executable.blocks[0].nbytes > 2**40
    assert_predicts(executable, model, normal(1, 1, 4, 2, 6))


def test_a_maximum_that_no_kernel_takes():
    with pytest.raises(lm.LamellaError, match="max_length is too large"):
        compiled(nn.Sequential(nn.Input((1, None, None)), nn.Conv(2, 3)), 2**30)


def test_a_model_that_magnifies_rounding_is_not_refused():
    layers = nn.BatchNorm(), nn.Dense(9), Own(lambda x: ops.sin(x * 3e4))
    assert compiled(trained_a_little(nn.Sequential(nn.Input(30), *layers))).launches


def test_a_volume_that_the_strides_do_not_divide_is_padded_as_by_predict():
    model = trained_a_little(models.unet((1, None, None, None), 2, width=2, depth=1))
    executable = compiled(model, {"image": (9, 20, 6)})
    assert [length.most for length in executable.lengths] == [9, 20, 6]
    for size in ((8, 20, 6), (9, 13, 5), (2, 3, 4), (1, 4, 4)):
        assert_predicts(executable, model, normal(1, 1, *size))


def test_a_layer_may_need_its_mask():
    class Counting(nn.Layer):
        def output_shape(self, shape):
            return shape[:1]

        def forward(self, x, mask=None):
            return mask.apply(x).sum(2) + 1 / (mask.lengths(x.dtype) + 1)

    model = nn.Sequential(nn.Input((2, None), kind="sequence", name="x"), Counting())
    model.masked_inputs = ("x",)
    executable, x = compiled(model), normal(1, 2, 5)
    for length in (0, 1, 5):
        mask = np.arange(5)[None] < length
        assert_close(run(executable, [x[..., :length]]), model.predict(x, mask=mask))


def test_what_has_no_kernel_is_not_fused():
    def function(x):
        y = ops.conv(x.astype("float64"), normal(2, 4, 3, dtype="float64"))
        return ops.max_pool(ops.relu(y), 2)

    executable = compiled(model := model_of(function))
    assert not any(isinstance(launch.settings, Fused) for launch in executable.launches)
    assert_predicts(executable, model, normal(1, 4, 9))


def test_the_lengths_that_the_model_refuses_are_bad():
    (length,) = compiled(model_of(only(lambda n: n % 6 == 0 and 0 < n <= 120)), 500).lengths
    assert [n for n in range(500) if length.takes(n)] == [*range(6, 121, 6)]


def test_lengths_that_are_too_short_only_together():
    a, b = (nn.Input((2, None), name=name) for name in "ab")
    model = nn.Model([a, b], nn.Conv(2, 5)(nn.Concat(2)(a, b)))
    executable = compiled(model)
    for first, second in ((2, 2), (2, 3), (0, 5), (0, 4), (0, 0)):
        assert_predicts(executable, model, normal(1, 2, first), normal(1, 2, second))


def test_an_empty_input_may_need_launches_of_its_own():
    model = model_of(lambda x: x.sum(2) if x.shape[2] else x.sum(2) + 7)
    executable = compiled(model)
    for length in (0, 1, 9):
        assert_predicts(executable, model, normal(1, 4, length))


def test_collections_do_not_multiply_the_launches():
    def launches(count):
        inputs = [nn.Input((2, None), kind="sequence") for _ in range(count)]
        pooled = [nn.GlobalMaxPool()(nn.Dense(3)(x)) for x in inputs]
        model = nn.Model(inputs, nn.Dense(2)(nn.Concat()(pooled)))
        executable = compiled(model)
        assert_predicts(executable, model, *(normal(1, 2, n % 2 * 3) for n in range(count)))
        return len(executable.launches)

    assert launches(4) <= 2 * launches(2)


@pytest.mark.parametrize(
    ("last", "slots"), [(nn.LastStep, 6), (nn.LastStep, None), (nn.Flatten, 6)]
)
def test_a_model_that_was_trained_with_masks_takes_true_lengths(last, slots):
    model = nn.Sequential(nn.Input((2, slots), kind="sequence"), nn.GRU(3), last(), nn.Dense(2))
    x, steps = normal(1, 2, 6), np.arange(6)[None]
    lm.Trainer(model, "mse").step(x, normal(1, 2), mask=steps < 4)
    executable = compiled(model)
    assert executable.lengths[0].most == (slots or 4096)
    for length in (0, 1, 5, 6):
        assert_close(run(executable, [x[..., :length]]), model.predict(x, mask=steps < length))


def test_lengths_from_a_first_call_are_free_only_if_asked():
    model = nn.Sequential(nn.Conv(2, 3), nn.GlobalAvgPool())
    model.predict(normal(1, 3, 10))
    assert not compiled(model).lengths
    assert_predicts(compiled(model, 40), model, normal(1, 3, 33))


def test_it_does_not_depend_on_the_threads_or_the_precision():
    model, found = trained_a_little(NETS["unet"]()), set()
    for threads, precision in ((1, "float32"), (7, "tf32")):
        with machine.using_threads(threads), products_in(precision):
            found.add(repr(compiled(model, 32)))
    assert len(found) == 1


@pytest.mark.skipif(len(available_isas()) < 2, reason="only one instruction set is built")
def test_it_does_not_depend_on_the_instruction_set():
    model, found, usual = trained_a_little(NETS["unet"]()), set(), machine.current_isa()
    try:
        for isa in available_isas():
            machine.set_isa(isa)
            found.add(repr(compiled(model, 32)))
    finally:
        machine.set_isa(usual)
    assert len(found) == 1


def test_wrong_launches_are_noticed(monkeypatch):
    monkeypatch.setattr(assembling, "bounds", lambda extent, limits: (1, 64))
    with pytest.raises(lm.LamellaError, match="other results than the model"):
        compiled(models.deep_sets(3, 2, width=8), 50)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (Remembering(None), "state"),
        (Own(lambda x: x + np.random.default_rng().random()), "from call to call"),
        (Own(lambda x: x + ops.normal(x.shape)), "random numbers"),
    ],
)
def test_what_no_file_can_do_is_refused_at_a_fixed_size_too(layer, reason):
    with pytest.raises(lm.LamellaError, match=reason):
        compiled(nn.Sequential(nn.Input((4, 3)), layer))


@pytest.mark.parametrize(
    ("max_length", "reason"),
    [
        (0, "at least 1"),
        (2.5, "max_length"),
        ({"y": 3}, "max_length"),
        (2, "no less than 3"),
        ({"x": (3, 4)}, "has 1 free"),
    ],
)
def test_a_bad_max_length(max_length, reason):
    with pytest.raises(lm.LamellaError, match=reason):
        compiled(nn.Sequential(nn.Input((4, None), name="x"), nn.Conv(2, 3)), max_length)
