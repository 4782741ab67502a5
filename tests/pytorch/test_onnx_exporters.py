"""What PyTorch's two ONNX exporters write loads, and gives PyTorch's answers."""

import warnings

import numpy as np
import pytest
import torch
from onnx_support import assert_agree, layer_types
from pytorch import onnx_nets as nets
from support import assert_close, normal
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import lamella as lm

#: The exporter's options, and whether the batch and the lengths are free.
TORCHSCRIPT = {
    "free": ({}, True),
    "opset 11": ({"opset_version": 11}, True),
    "batch 1": ({}, False),
}
#: Dynamo is slow, so it gets a few.
DYNAMO = [(nets.unet, True), (nets.frames, True), (nets.attention, False), (nets.temporal, False)]


def sample(make, shape, count, length):
    x = normal(count, *(extent or length for extent in shape))
    return abs(x) * 3 // 1 % 9 if make is nets.words else x


def exported(make, path, free, **options):
    torch.manual_seed(0)
    net, shape = make()
    for values in net.state_dict().values():
        if values.is_floating_point():
            values += 0.4 * torch.rand_like(values) - 0.2
    axes = [0, *(axis for axis, extent in enumerate(shape, 1) if extent is None)]
    if free and options["dynamo"]:
        options["dynamic_shapes"] = (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)
    elif free:
        options["dynamic_axes"] = {"x": {axis: f"axis_{axis}" for axis in axes}}
    example = torch.from_numpy(sample(make, shape, 2 if free else 1, 7))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net.eval(), (example,), path, input_names=["x"], verbose=False, **options)
    return net, sample(make, shape, 3, 10 if free else 7)


def check(make, folder, free, **options):
    net, x = exported(make, folder / "net.onnx", free, **options)
    model, expected = lm.load(folder / "net.onnx"), net(torch.from_numpy(x)).detach().numpy()
    x = x[:, None] if make is nets.words and free else x
    lm.save(model, folder / "net.lamella")  # First, as a run would build what loading has not.
    assert_agree(model.predict(x), expected)
    assert_agree(lm.load(folder / "net.lamella").predict(x), expected)


@pytest.mark.parametrize("how", TORCHSCRIPT)
@pytest.mark.parametrize("make", nets.NETS)
def test_torchscript(make, how, tmp_path):
    options, free = TORCHSCRIPT[how]
    check(make, tmp_path, free, dynamo=False, **options)


@pytest.mark.parametrize(("make", "free"), DYNAMO)
def test_dynamo(make, free, tmp_path):
    check(make, tmp_path, free, dynamo=True)
    assert (tmp_path / "net.onnx.data").exists()


def test_the_cell_counts_of_an_adaptive_pool_are_not_trained(tmp_path):
    check(nets.adaptive, tmp_path, True, dynamo=True)
    assert len(lm.load(tmp_path / "net.onnx").trainable_parameters()) == 2


def test_norms_and_activations_that_were_taken_apart_are_whole_again(tmp_path):
    exported(nets.convnext, path := tmp_path / "net.onnx", True, dynamo=False, opset_version=11)
    assert "Conv LayerNorm Conv GELU Conv Affine Add" in " ".join(layer_types(lm.load(path)))


@pytest.mark.parametrize("make", [nets.lenet, nets.convnext])
def test_training_goes_on_as_in_pytorch(make, tmp_path):
    net, x = exported(make, tmp_path / "net.onnx", True, dynamo=False)
    model, given = lm.load(tmp_path / "net.onnx"), torch.from_numpy(x)
    y, optimizer = normal(*net(given).shape), torch.optim.SGD(net.parameters(), 0.05)
    ((net(given) - torch.from_numpy(y)) ** 2).mean().backward()
    optimizer.step()
    lm.Trainer(model, "mse", lm.optim.SGD(0.05)).step(x, y)
    assert_close(model.predict(x), net(given).detach().numpy())


def test_packed_sequences_take_a_mask(tmp_path):
    class Packed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = torch.nn.GRU(3, 4, batch_first=True)

        def forward(self, x, lengths):
            y, _ = self.rnn(pack_padded_sequence(x, lengths, batch_first=True))
            return pad_packed_sequence(y, batch_first=True)[0]

    net, x, lengths = Packed(), normal(3, 5, 3), np.array([5, 3, 2])
    arguments = torch.from_numpy(x), torch.from_numpy(lengths)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, arguments, tmp_path / "net.onnx", dynamo=False)
    with pytest.warns(UserWarning, match="mask="):
        model = lm.load(tmp_path / "net.onnx")
    found = model.predict(x, mask=np.arange(5) < lengths[:, None])
    assert_agree(found, net(*arguments).detach().numpy())
