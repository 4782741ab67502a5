"""A model from `from_torch` is written as ONNX, and gives the module's answers at other sizes."""

import onnx
import pytest
import torch
from onnx_support import assert_agree, exported
from pytorch.converted import Of
from torch import nn, randn
from torch.nn import functional

import lamella as lm


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


def padded_set():
    def inputs(count, length):
        return randn(count, length, 8), torch.arange(length) > torch.randint(length, (count, 1))

    return Of(lambda m, x, padding: m.a(x, src_key_padding_mask=padding)[:, 0], a=encoder()), inputs


def causal_words():
    def forward(m, ids):
        length = ids.shape[1]
        future = torch.triu(torch.full((length, length), -torch.inf), 1)
        return m.a(m.words(ids) + m.places(torch.arange(length)), future)

    parts = {"a": encoder(), "words": nn.Embedding(9, 8), "places": nn.Embedding(50, 8)}
    return Of(forward, **parts), lambda count, length: [torch.randint(9, (count, length))]


def recurrent():
    net = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    return Of(lambda m, x: m.a(x)[0][:, -1], a=net), lambda count, length: [randn(count, length, 3)]


def images():
    def forward(m, x):
        small = m.a(x)
        resized = [functional.interpolate(small, x.shape[2:], mode=mode) for mode in MODES]
        return functional.adaptive_avg_pool2d(sum(resized) * x, 3)

    net = nn.Sequential(nn.Conv2d(2, 2, 3, 2), nn.BatchNorm2d(2), nn.InstanceNorm2d(2), nn.GELU())
    return Of(forward, a=net), lambda count, length: [randn(count, 2, length + 5, length + 8)]


MODES = ("nearest", "bilinear", "bicubic")


@pytest.mark.parametrize("make", [padded_set, causal_words, recurrent, images])
def test_a_module(make, tmp_path):
    torch.manual_seed(0)
    module, inputs = make()
    model = lm.from_torch(module.eval(), *inputs(2, 6))
    run = exported(model, tmp_path)
    for size in ((1, 1), (6, 19)):
        given = inputs(*size)
        assert_agree(run(*(x.numpy() for x in given))[0], module(*given).detach().numpy())
    stored = {item.name for item in onnx.load(tmp_path / "net.onnx").graph.initializer}
    assert stored >= dict(module.named_parameters()).keys()
    assert lm.load(tmp_path / "net.onnx").state().keys() == model.state().keys()


def test_the_file_refuses_the_sizes_of_a_branch_that_was_not_recorded(tmp_path):
    module = Of(lambda m, x: m.a(x) if x.shape[1] < 12 else -m.a(x), a=nn.Linear(3, 2))
    run = exported(lm.from_torch(module, randn(2, 7, 3)), tmp_path)
    assert_agree(run((x := randn(1, 11, 3)).numpy())[0], module(x).detach().numpy())
    with pytest.raises(Exception, match="length_1 must be at most 11"):
        run(randn(1, 12, 3).numpy())
