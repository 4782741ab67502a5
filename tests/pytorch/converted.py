"""Holds a model from `from_torch` against the module that it came from."""

import copy

import numpy as np
import torch
from support import FLOAT64_TOLERANCE

import lamella as lm


def agree(actual, expected, what, tolerance=FLOAT64_TOLERANCE):
    """A bias in front of a norm stays at rounding errors, and has no norm to be measured by."""
    expected = expected.detach().numpy() if torch.is_tensor(expected) else np.asarray(expected)
    assert np.shape(actual) == expected.shape, what
    error = np.linalg.norm(np.asarray(actual, float) - expected)
    assert error <= tolerance * max(np.linalg.norm(expected), 1), f"{what} is off by {error:.3g}"


def listed(result):
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, list | tuple) else [result]


def data(inputs):
    arrays = [x.numpy() for x in inputs]
    return arrays if len(arrays) > 1 else arrays[0]


def saved(module):
    state = module.state_dict()
    return {name: x for name, x in state.items() if not name.endswith("num_batches_tracked")}


def check_predictions(model, module, inputs):
    with torch.no_grad():
        expected = listed(copy.deepcopy(module).eval()(*(x.clone() for x in inputs)))
    for mine, theirs in zip(listed(model.predict(data(inputs))), expected, strict=True):
        agree(mine, theirs, "a prediction")


def check_training(model, module, inputs, steps=3):
    """Trains both, and compares each loss and then the state."""
    outputs = listed(model.predict(data(inputs)))
    targets = [torch.randn(y.shape, dtype=torch.float64) for y in outputs]
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.02, momentum=0.5))
    optimizer = torch.optim.SGD(module.parameters(), 0.02, 0.5)
    for step in range(steps):
        results = listed(module(*(x.clone() for x in inputs)))
        loss = sum(map(torch.nn.functional.mse_loss, results, targets))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        agree(trainer.step(data(inputs), data(targets)), loss, f"loss {step}")
    state = model.state()
    assert [name for name in state if "num_batches" not in name] == list(saved(module))
    for name, expected in saved(module).items():
        agree(state[name], expected, name)


def check(module, *inputs):
    """In float64, from an example of one sample. Gives the model."""
    module = module.double()
    inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    model = lm.from_torch(module, *(x[:1] for x in inputs))
    check_training(model, module, inputs)
    for count in (1, len(inputs[0])):
        check_predictions(model, module, [x[:count] for x in inputs])
    return model


class Of(torch.nn.Module):
    """A module whose `forward` is a function of it and its inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)
