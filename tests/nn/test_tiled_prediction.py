"""`predict` in tiles and in blended windows, with padding, and from and to disk."""

import gc
import itertools
import weakref

import h5py
import numpy as np
import pytest
from local_nets import Function, around, case, chain, free, instance_norm, several, unet
from support import assert_close, assert_equal, normal, run_python

import lamella as lm
from lamella import nn, ops
from lamella.core import memory
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.prediction import targets
from lamella.primitives.resample import PADDING_MODES, Padded


class OnDisk:
    """It can only be sliced, and notes how much is."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.reads = values, values.shape, values.dtype, []

    def __getitem__(self, key):
        self.reads.append(self.values[key].size)
        return self.values[key]


@pytest.fixture
def little_memory(monkeypatch):
    """Lets a test say how much is free."""
    monkeypatch.setattr("lamella.nn.prediction.room._SURELY_FITS", 0)
    return lambda nbytes: monkeypatch.setattr(memory, "room", lambda _: nbytes)


def blended(model, x, window):
    """The plain way, with the whole result in memory."""
    starts = [
        [*range(0, n - w, int(0.75 * w)), n - w] for n, w in zip(x.shape[2:], window, strict=True)
    ]
    bells = [np.exp(-(((np.arange(w) - (w - 1) / 2) / (w / 8)) ** 2) / 2) for w in window]
    weights = np.maximum(np.prod(np.meshgrid(*bells, indexing="ij"), 0), 1e-3)
    total, divisor = np.zeros((len(x), 3, *x.shape[2:])), np.zeros(x.shape[2:])
    for corner in itertools.product(*starts):
        box = (..., *(slice(start, start + w) for start, w in zip(corner, window, strict=True)))
        total[box] += model.predict(x[box], raw=True) * weights
        divisor[box] += weights
    return total / divisor


@pytest.mark.parametrize("name", ["unet 1", "unet 3", "valid", "circular", "channels last"])
def test_tiles_of_a_local_net_give_the_whole_result(name):
    model, x = case(name)
    model.output_activation = "softmax"
    assert len(list(model.predict_blocks(x, tile=6))) >= 2 * len(x)
    assert_close(model.predict(x, tile=6), model.predict(x))


def test_in_float64_tiles_differ_only_by_its_rounding():
    model, x = case("linear")
    model.astype("float64")
    assert_close(model.predict(x, tile=(12, 16)), model.predict(x), 1e-13)


@pytest.mark.parametrize("size", [(24, 20), (23, 21)])
def test_several_inputs_and_outputs_at_their_own_resolutions(size):
    model, half = several(), [-(-n // 2) for n in size]
    x = {"fine": normal(2, 2, *size), "coarse": normal(2, 2, *half), "knobs": normal(2, 3)}
    found = model.predict(x, tile=12)
    for name, expected in model.predict(x).items():
        assert_close(found[name], expected)


def test_a_net_for_patches_takes_any_size_in_tiles():
    model, general, x = unet(2, shape=(2, 16, 16)), unet(2), normal(1, 2, 37, 12)
    general.load_state(model.state())
    assert_close(model.predict(x, tile=(16, 16)), general.predict(x))
    with pytest.raises(ShapeError, match=r"With tile=\(16, 16\), predict takes"):
        model.predict(x)


def test_a_net_that_resizes_to_its_own_size_is_run_only_at_that_size():
    model = nn.Sequential(nn.Input((2, 8, 8)), nn.Conv(3, 3), nn.Upsample(size=(8, 8)))
    x = normal(1, 2, 19, 13)
    assert_close(model.predict(x, tile=8), blended(model, x, (8, 8)))
    small = np.pad(x[..., :5], [(0, 0)] * 3 + [(0, 3)])
    assert_close(model.predict(x[..., :5], tile=8), blended(model, small, (8, 8))[..., :5])


def test_tiles_follow_new_weights():
    model, x = case("unet 1")
    before = model.predict(x, tile=64)
    model["head"].bias.assign(np.ones(3))
    assert_close(model.predict(x, tile=64), before + 1)


@pytest.mark.parametrize("size", [(21, 30), (1, 9)])
def test_sizes_that_the_strides_do_not_divide_are_padded_and_cropped(size, tmp_path):
    model, x = unet(2), normal(3, 2, *size)
    padded = np.pad(x, [(0, 0), (0, 0), *((0, -n % 4) for n in size)])
    expected = model.predict(padded)[..., : size[0], : size[1]]
    assert_close(model.predict(x), expected)
    assert_close(model.predict(x, tile=8), expected)
    model.predict(x, out=tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), expected)


def test_each_axis_is_padded_only_as_far_as_its_own_strides_need():
    model = around(lambda x: x + ops.upsample(ops.max_pool(x, (3, 8)), (3, 8)) - x.mean())
    x = normal(1, 2, 10, 11)
    expected = model.predict(np.pad(x, [(0, 0), (0, 0), (0, 2), (0, 5)]))[..., :10, :11]
    assert_close(model.predict(x), expected)


def test_padding_passes_over_sizes_at_which_the_output_is_rounded_up():
    def down_and_up(x):
        return ops.upsample(x[..., ::2], 2)

    # It takes 39, and gives 40.
    model = around(lambda x: ops.upsample((y := x[..., ::2]) + down_and_up(y), 2))
    x = normal(1, 2, 38)
    expected = model.predict(np.pad(x, [(0, 0), (0, 0), (0, 2)]))[..., :38]
    assert_close(model.predict(x), expected)


@pytest.mark.parametrize("norm", [nn.BatchNorm, instance_norm])
def test_an_axis_that_the_net_would_round_up_is_cropped_with_the_others(norm):
    def down_and_up(x):
        y = x[..., ::2, ::2]
        return ops.upsample(y + ops.upsample(y[..., ::2, ::2], 2), 2)

    model = chain(2, nn.Conv(4, 1), norm(), Function(down_and_up), nn.Conv(3, 1))
    x = normal(1, 2, 16, 19)
    assert model.predict(x).shape == (1, 3, 16, 20)
    assert model.predict(x[:, :, :14]).shape == (1, 3, 14, 19)
    assert model.predict(x[:, :, :14], tile=8).shape == (1, 3, 14, 19)
    if norm is instance_norm:
        assert_close(model.predict(x, tile=8), blended(model, x, (8, 8)))


def test_a_declared_length_stays_while_a_free_one_is_padded():
    x = nn.Input((2, 3, None))
    y = nn.Upsample((1, 2))(nn.MaxPool((1, 2))(x))
    model = nn.Model(x, nn.Conv(1, (3, 1))(nn.Add()(x, y)))
    values = normal(1, 2, 3, 7)
    expected = model.predict(np.pad(values, [(0, 0)] * 3 + [(0, 1)]))[..., :7]
    assert_close(model.predict(values), expected)


def test_padding_hides_no_other_mistake():
    with pytest.raises(ShapeError, match="larger than the input"):
        chain(1, nn.Conv(2, 7)).predict(normal(1, 2, 5))
    a, b = free(1, name="a"), free(1, name="b")
    with pytest.raises(ShapeError):
        nn.Model([a, b], nn.Add()(a, b)).predict({"a": normal(1, 2, 30), "b": normal(1, 2, 32)})


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("size", [1, 2, 5])
def test_padding_finds_each_cell_as_numpy_does(mode, size):
    expected = np.pad(np.arange(size) + 1, (12, 13), PADDING_MODES[mode]) - 1
    assert_equal(Padded(size, size + 25, 12, mode).sources(), expected)


@pytest.mark.parametrize(
    ("size", "window"), [((50,), (16,)), ((29, 41), (16, 12)), ((13, 9, 15), (8, 8, 8))]
)
def test_a_net_that_is_not_local_is_blended(size, window, caplog):
    model, x = unet(len(size), instance_norm, depth=1), normal(2, 2, *size)
    model.output_activation = "softmax"
    expected = blended(model, x, window)
    assert_close(model.predict(x, tile=window, raw=True), expected)
    assert_close(model.predict(x, tile=window), ops.softmax(expected).numpy())
    assert not caplog.text


def test_a_net_that_may_seem_local_says_that_it_is_blended(caplog):
    around(lambda x: x - x[..., :1]).predict(normal(1, 2, 50), tile=16)
    assert "'function_1' needs all of the sample at once, so windows of (16,)" in caplog.text


def test_blending_in_sections_gives_the_same_bits(little_memory):
    model, x = unet(3, instance_norm, depth=1), normal(1, 2, 21, 19, 20)
    expected = model.predict(x, tile=8, batch_size=1)
    little_memory(1)
    assert_equal(model.predict(x, tile=8, batch_size=1), expected)


@pytest.mark.parametrize("last", [nn.MaxPool(2), nn.Upsample(2), nn.Conv(2, 5)], ids=repr)
def test_windows_land_where_they_belong_at_any_resolution(last):
    # The mean makes it look global, but changes nothing.
    model, x = chain(2, Function(lambda x: x + 0 * x.mean()), last), normal(1, 2, 31, 26)
    assert_close(model.predict(x, tile=(10, 12)), model.predict(x))


def test_a_layer_that_reads_values_is_blended_and_says_so(caplog):
    model = chain(1, nn.Conv(3, 1), Function(lambda x: x / float(x.max().item() + 10)))
    x = normal(1, 2, 50)
    assert_close(model.predict(x, tile=16), blended(model, x, (16,)))
    assert "a layer reads values" in caplog.text


def test_a_layer_that_keeps_what_it_computes_is_left_with_real_values():
    class Ramp(nn.Layer):
        def __init__(self):
            super().__init__()
            self.made = {}

        def forward(self, x):
            if (length := x.shape[2]) not in self.made:
                self.made[length] = [
                    ops.exp(lm.Variable(np.linspace(0, 1, length, dtype="f4"))).data
                ]
            return x * lm.Variable(self.made[length][0])

    model, x = nn.Sequential(Ramp()), normal(1, 2, 2**15)
    model.predict(x[..., :5])
    expected = x * np.exp(np.linspace(0, 1, 2**15))
    assert_close(model.predict(x, tile=2**13), expected)
    assert_close(model.predict(x), expected)


def test_a_net_that_takes_only_short_samples_is_blended():
    table = normal(32)
    model = nn.Sequential(nn.Conv(3, 1), Function(lambda x: x * table[: x.shape[2]]))
    model.predict(normal(1, 2, 16))
    x = normal(1, 2, 100)
    assert_close(model.predict(x, tile=16), blended(model, x, (16,)))


def test_a_model_that_was_tiled_can_be_freed():
    model, x = case("unet 1")
    model.predict(x, tile=16)
    weights = weakref.ref(model["head"].weight.data.storage)
    del model
    gc.collect()
    assert weights() is None


def test_an_axis_that_the_net_sums_over_stays_whole():
    model, x = chain(3, nn.Conv(2, 3), Function(lambda x: x.max(2))), normal(1, 2, 9, 20, 18)
    assert_close(model.predict(x, tile=8), model.predict(x))


def test_an_output_with_no_space_cannot_be_tiled(little_memory):
    model = chain(2, nn.Conv(8, 3), nn.GlobalAvgPool(), nn.Dense(2, name="score"))
    with pytest.raises(ShapeError, match="cannot be tiled, since its output 'score' has no"):
        model.predict(normal(1, 2, 20, 20), tile=8)
    little_memory(2**20)
    with pytest.raises(MemoryError, match="for a step of the model, and the model cannot be tiled"):
        model.predict(normal(1, 2, 256, 256))


def test_what_does_not_fit_is_tiled_without_a_word(little_memory, caplog):
    model, x = unet(2), OnDisk(normal(1, 2, 256, 301))
    expected = model.clone().predict(x.values)
    little_memory(2**21)
    assert_close(model.predict(x), expected)
    assert max(x.reads) < x.values.size / 3
    assert not caplog.text


def test_what_does_not_fit_and_is_not_local_is_blended_with_a_warning(little_memory, caplog):
    model, x = unet(2, instance_norm), normal(1, 2, 256, 256)
    little_memory(2**22)
    found = model.predict(x)
    assert "'group_norm_1' needs all of the sample at once, so windows of (128, 128)" in caplog.text
    assert_close(found, blended(model, x, (128, 128)))


def test_from_disk_to_disk(tmp_path, monkeypatch):
    model, x = unet(2, shape=(1, None, None), classes=1), (normal(30, 27) * 9).astype(">i2")
    expected = model.predict(x[None, None])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        out = file.create_dataset("y", x.shape, "f4")
        assert model.predict(file.create_dataset("x", data=x), tile=16, out=out) is None
        assert_close(out[:], expected[0, 0])
    np.save(tmp_path / "x.npy", x[None])
    monkeypatch.setattr(targets, "_MAPPED_BYTES", 300)
    model.predict(np.load(tmp_path / "x.npy", "r"), tile=16, out=tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), expected)
    with pytest.raises(ArgumentError, match="destroy the input"):
        model.predict(np.load(tmp_path / "y.npy", "r"), tile=16, out=tmp_path / "y.npy")


def test_from_zarr_to_zarr_but_not_onto_itself(tmp_path):
    zarr, x = pytest.importorskip("zarr"), normal(1, 2, 20, 30)
    model = chain(2, nn.Conv(2, 3, padding=1))
    source, target = (zarr.create_array(tmp_path / name, data=x) for name in "ab")
    model.predict(source, tile=8, out=target)
    assert_close(target[:], model.predict(x))
    with pytest.raises(ArgumentError, match="destroy the input"):
        model.predict(source, tile=8, out=zarr.open(tmp_path / "a"))


def test_a_net_that_does_nothing_can_be_tiled():
    x = normal(1, 2, 70)
    assert_equal(chain(1, nn.Dropout(0.5)).predict(x, tile=8), x)


@pytest.mark.parametrize("norm", [nn.BatchNorm, instance_norm])
def test_blocks_with_margins_hold_every_pair_of_neighbours(norm):
    model, x = unet(2, norm), normal(1, 2, 30, 35)
    expected, squares = model.predict(x, tile=12), np.zeros((29, 34), int)
    blocks = list(model.predict_blocks(x[0], tile=12, margin=1))
    for block in blocks:
        assert_close(block.values, expected[block.key])
        squares[*(slice(part.start, part.stop - 1) for part in block.key[2:])] += 1
    assert (squares == 1).all()
    done = [block.done for block in blocks]
    assert done == sorted(done)
    assert 0 < done[0] < done[-1] == 1


def test_mistakes_are_named():
    model, x = case("unet 2")
    for options, words in [
        ({"tile": (2, 8, 8)}, "a length for each of the 2 spatial axes"),
        ({"tile": 0}, "tile must be"),
        ({"tile": 8, "batch_size": 0}, "batch_size must be"),
        ({"tile": 8.5}, "tile must be"),
        ({"tile": 8, "mask": np.ones((2, 44), bool)}, "cannot be combined"),
        ({"tile": 8, "out": np.empty((2, 3, 44, 35))}, "arrays of the shapes"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            model.predict(x, **options)
    with pytest.raises(ShapeError, match="no such axes"):
        nn.Sequential(nn.Input(3), nn.Dense(2)).predict(normal(4, 3), tile=2)
    assert model.predict(x[:0], tile=8).shape == (0, 3, 44, 36)


CAPPED = """
import re, resource
import numpy as np
import lamella as lm

model = lm.models.unet((1, None, None), 2, width=16, depth=2)
x = np.random.default_rng(0).random((1, 1, 1022, 700), "f4")
expected = model.predict(x[..., :128, :128])[..., :96, :96]
used = int(re.search(r"{counter}:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.{kind}, (used + 80_000_000,) * 2)  # The whole would take 190 MB.
np.testing.assert_allclose(model.predict(x)[..., :96, :96], expected, atol=1e-4)
"""


@pytest.mark.parametrize(("kind", "counter"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_a_sample_is_predicted_under_a_cap_that_it_would_pass(kind, counter):
    done = run_python(CAPPED.format(kind=kind, counter=counter))
    assert (done.returncode, done.stderr) == (0, "")


def test_the_room_is_what_the_tightest_limit_leaves(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/job").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job\n")
    (tmp_path / "proc/self/status").write_text("RssAnon:\t 100 kB\n")
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text(f"{2**20}\n")
    assert memory.room(1024, tmp_path) == (1024 - 101) * 1024
    (tmp_path / "proc/meminfo").write_text("MemAvailable:   50 kB\n")
    assert memory.room(0, tmp_path) == 50 * 1024
