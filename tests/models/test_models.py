"""The ready-made networks, and weights from safetensors files."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import models, nn


@pytest.mark.parametrize(
    ("depth", "classes", "count"),
    # torchvision's figures, and the paper's ResNet-20 with projections in its two shortcuts.
    [(18, 1000, 11_689_512), (34, 1000, 21_797_672), (50, 1000, 25_557_032), (20, 10, 272_474)],
)
def test_resnets_have_the_known_sizes(depth, classes, count):
    assert sum(weight.size for weight in models.resnet(depth, classes).parameters()) == count


@pytest.mark.parametrize(
    ("make", "sample", "result"),
    [
        (lambda: models.resnet(20, 3), (3, 8, 12), (3,)),
        (lambda: models.resnet(20, 3, (2, 4, 4, 4)), (2, 4, 4, 4), (3,)),
        (lambda: models.unet((2, None, None), 3, width=4), (2, 8, 16), (3, 8, 16)),
        (lambda: models.unet((1, 4, 8, 4), 2, width=4, depth=2), (1, 4, 8, 4), (2, 4, 8, 4)),
        (lambda: models.cosmoflow((2, 8, 4, 4), batch_norm=True), (2, 8, 4, 4), (4,)),
        (lambda: models.tcn(3, 2, width=8, levels=3, dropout=0.1), (3, 20), (2,)),
    ],
)
def test_each_learns_and_is_saved(make, sample, result, tmp_path):
    model, x, y = make(), normal(4, *sample), np.tanh(normal(4, *result))
    trainer = lm.Trainer(model, "mse", lm.optim.Adam(3e-3))
    losses = [trainer.step(x, y) for _ in range(25)]
    assert min(losses[-5:]) < 0.7 * losses[0]
    lm.save(model, tmp_path / "net.lamella")
    assert_equal(lm.load(tmp_path / "net.lamella").predict(x), model.predict(x))


def test_cosmoflow_ends_at_four_cells():
    weights = [weight.shape for weight in models.cosmoflow((4, 16, 16, 16)).parameters()[::2]]
    assert [shape[:2] for shape in weights] == [
        *((16, 4), (32, 16)),
        *((2048, 32 * 4**3), (256, 2048), (4, 256)),
    ]


def test_a_step_of_the_tcn_sees_only_its_stated_past():
    x = lm.Variable(normal(1, 2, 40, dtype=float), requires_grad=True)
    models.tcn(2, 1, levels=3, per_step=True).astype(float)(x)[0, 0, 35].backward()
    assert_equal(np.flatnonzero(np.asarray(x.grad)[0, 0]), np.arange(35 - 28, 36))


def test_the_tcn_takes_padded_sequences():
    model, x = models.tcn(2, 3, width=8, levels=2), normal(1, 2, 12)
    assert_close(model.predict(x, mask=[np.arange(12) < 7]), model.predict(x[..., :7]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: models.resnet(19), r"one of \[18, 20, 34, 50\]"),
        (lambda: models.unet((1, 20, 16), 2), "sizes that 8 divides"),
        (lambda: models.cosmoflow((1, None, 8)), "fixed sizes"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(lm.LamellaError, match=message):
        mistake()


TENSORS = {"w": normal(2, 3).astype(np.float16), "fc.bias": normal(2, dtype=float)}
NAMES = {"fc.weight": "w"}


def dense():
    return nn.Sequential(nn.Input(3), nn.Dense(2, name="fc"))


@pytest.fixture
def path(tmp_path):
    safetensors.numpy.save_file(TENSORS, tmp_path / "weights")
    return tmp_path / "weights"


@pytest.mark.parametrize("names", [NAMES, lambda name: NAMES.get(name, name)])
def test_weights_are_renamed_and_converted(path, names):
    model = dense()
    models.load_weights(model, path, names)
    assert_all_close(model.state(), {"fc.weight": TENSORS["w"], "fc.bias": TENSORS["fc.bias"]})


def test_what_is_left_out_is_named(path):
    model = dense()
    before = model.state()["fc.weight"]
    models.load_weights(model, path, keep="*.weight", unused=["w"])
    assert_all_close(model.state(), {"fc.weight": before, "fc.bias": TENSORS["fc.bias"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"lacks fc.weight \(for fc.weight\).*`keep`; nothing takes its w.*`unused`"),
        ({"keep": "fc.weight"}, "nothing takes its w"),
        (
            {"names": NAMES | {"fc.bias": "w"}, "unused": "*"},
            r"w is \(2, 3\) but fc.bias is \(2,\)",
        ),
        ({"names": {"w": "fc.weight"}}, r"names in model.state\(\), which has no w"),
        ({"names": NAMES, "keep": "head.*"}, "matches none of fc.weight, fc.bias"),
        ({"names": 3}, "a dict or a function"),
    ],
)
def test_a_misfit_changes_nothing(path, options, message):
    model = dense()
    before = model.state()
    with pytest.raises(lm.LamellaError, match=message):
        models.load_weights(model, path, **options)
    assert_all_close(model.state(), before, 0)


def test_unreadable_files(path):
    with pytest.raises(lm.LamellaError, match="cannot read"):
        models.load_weights(dense(), path.parent / "absent")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(lm.LamellaError, match="damaged"):
        models.load_weights(dense(), path, NAMES)
    header = json.dumps({"fc.bias": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"ab")
    with pytest.raises(lm.LamellaError, match="fc.bias has type F8_E4M3"):
        models.load_weights(dense(), path, keep="fc.weight")
