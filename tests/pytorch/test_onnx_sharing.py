"""An imported net shares the weights that PyTorch's did, and none that were merely equal."""

import copy
import warnings

import pytest
import torch
from pytorch.onnx_nets import Net
from support import assert_close, normal
from torch import nn

import lamella as lm


def twice_and_a_copy():
    def forward(net, x):
        x = net.copied(net.block(net.block(x)))
        x = net.conv_1(net.conv(net.conv(x).tanh()).tanh())
        x = ((x * net.gain).tanh() * net.equal).tanh() * net.gain
        return net.tied(net.dense(x.mean(1)).tanh())

    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.PReLU())
    conv = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Tanh(), nn.BatchNorm1d(4))
    dense, tied = nn.Linear(4, 4), nn.Linear(4, 4)
    tied.weight = dense.weight
    for layer in (block[0], conv[0], dense, tied):
        nn.init.uniform_(layer.bias, 0.1, 0.1)
    gains = {name: nn.Parameter(torch.full((4,), 2.0)) for name in ("gain", "equal")}
    copies = {"copied": copy.deepcopy(block), "conv_1": copy.deepcopy(conv)}
    return Net(forward, block=block, conv=conv, dense=dense, tied=tied, **gains, **copies)


def exported(net, x, folder, dynamo):
    with warnings.catch_warnings(action="ignore"):
        arguments = (torch.from_numpy(x),)
        torch.onnx.export(net.eval(), arguments, folder / "net.onnx", dynamo=dynamo, verbose=False)
    return lm.load(folder / "net.onnx")


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_step_of_training_is_pytorchs(dynamo, tmp_path):
    net, x, y = twice_and_a_copy(), normal(6, 4, 4), normal(6, 4, seed=1)
    models = [exported(net, x, tmp_path, dynamo)]
    for suffix in ("lamella", "onnx"):
        lm.save(models[0], tmp_path / f"again.{suffix}")
        models.append(lm.load(tmp_path / f"again.{suffix}"))
    for model in models:
        count = sum(weight.size for weight in model.trainable_parameters())
        assert count == sum(weight.numel() for weight in net.parameters())
    optimizer = torch.optim.SGD(net.parameters(), 0.05)
    ((net.train()(torch.from_numpy(x)) - torch.from_numpy(y)) ** 2).mean().backward()
    optimizer.step()
    for model in models:
        lm.Trainer(model, "mse", lm.optim.SGD(0.05)).step(x, y)
        assert_close(model(x, training=True).numpy(), net(torch.from_numpy(x)).detach().numpy())


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_recurrent_layer_that_is_called_twice_and_its_copy(dynamo, tmp_path):
    def forward(net, x):
        return net.copied(net.cell(net.cell(x)[0])[0])[0]

    cell = nn.GRU(3, 3, batch_first=True)
    net = Net(forward, cell=cell, copied=copy.deepcopy(cell))
    calls = exported(net, normal(2, 4, 3), tmp_path, dynamo).graph.calls
    first, second, third = (call.layer for call in calls if isinstance(call.layer, lm.nn.GRU))
    assert first is second is not third
