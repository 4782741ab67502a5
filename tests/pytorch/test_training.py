"""Whole networks, trained for several steps in float64 beside their twins in PyTorch."""

import nets
import numpy as np
import pytest
import torch
from pytorch import oracle
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close
from torch.nn import functional

import lamella as lm
from lamella import nn

WINDOW = ("kernel", "stride", "padding", "ceil_mode")
CONVOLUTION = ("stride", "padding", "dilation", "groups")
#: The op of each layer, and the attributes that are its options.
LAYERS = {
    nn.Conv: ("conv", CONVOLUTION),
    nn.ConvTranspose: ("conv_transpose", (*CONVOLUTION, "output_padding")),
    nn.Dense: ("dense", ()),
    nn.MaxPool: ("max_pool", WINDOW),
    nn.AvgPool: ("avg_pool", (*WINDOW, "count_padding")),
    nn.GlobalAvgPool: ("global_avg_pool", ()),
    nn.ReLU: ("relu", ()),
    nn.Flatten: ("flatten", ()),
    nn.Add: ("add", ()),
    nn.Concat: ("concat", ("axis",)),
}


class Twin:
    """A model's graph, run by PyTorch on a copy of the state."""

    def __init__(self, model):
        self.graph = model.graph
        self.state = {
            name: oracle.tensor(variable.numpy(), variable.requires_grad)
            for name, variable in model.variables().items()
        }

    def __call__(self, x, training):
        values = {self.graph.inputs[0]: oracle.tensor(x)}
        for symbol in self.graph.calls:
            layer, inputs = symbol.layer, [values[parent] for parent in symbol.parents]
            own = [self.state[f"{self.graph.name_of(symbol)}.{key}"] for key in layer.variables()]
            if isinstance(layer, nn.BatchNorm):
                values[symbol] = self._batch_norm(layer, training, *inputs, *own)
            else:
                op, names = LAYERS[type(layer)]
                options = {name: getattr(layer, name) for name in names}
                values[symbol] = oracle.OPS[op](*inputs, *own, **options)
        return values[self.graph.outputs[0]]

    @staticmethod
    def _batch_norm(layer, training, x, weight, bias, mean, variance, batches):
        batches += training
        share = 1 / int(batches) if layer.momentum is None else 1 - layer.momentum
        return functional.batch_norm(x, mean, variance, weight, bias, training, share, layer.eps)


@pytest.mark.parametrize("plan", [True, False], ids=["planned", "eager"])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "tuned_adam"])
@pytest.mark.parametrize("name", nets.NETS)
def test_training(name, optimizer, plan):
    model, loss = nets.build(name, np.float64)
    twin = Twin(model)
    trainer = lm.Trainer(model, loss, nets.optimizer(optimizer), plan=plan)
    parameters = [values for values in twin.state.values() if values.requires_grad]
    theirs = nets.optimizer(optimizer, torch.optim, parameters)
    for x, y, weights in nets.batches(model, loss):
        expected = oracle.OPS[loss](twin(x, True), oracle.tensor(y), oracle.tensor(weights))
        theirs.zero_grad()
        expected.backward()
        theirs.step()
        assert_close(trainer.step(x, y, weights=weights), expected.item(), FLOAT64_TOLERANCE)
    state = {key: values.detach().numpy() for key, values in twin.state.items()}
    assert_all_close(model.state(), state, FLOAT64_TOLERANCE)
    assert_close(model.predict(x, raw=True), twin(x, False).detach().numpy(), FLOAT64_TOLERANCE)
