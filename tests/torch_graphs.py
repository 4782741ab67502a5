"""A TorchGraph written by hand, for the tests that have no PyTorch."""

import numpy as np
from support import normal, trainable

from lamella import nn

#: Value 0 is the input, 1 and 2 are weights, and 3 is a constant.
CALLS = (
    ("linear.default", ("%0", "%1", "%2"), ("%4",), "dense"),
    ("sym_size.int", ("%0", 0), ("%5",), ""),
    ("view.default", ("%4", ("%5", 2, -1)), ("%6",), ""),
    ("tanh.default", ("%6",), ("%7",), ""),
    ("mul.Tensor", ("%6", "%3"), ("%8",), ""),
)


def torch_graph():
    """From 6 features to two results of shape (2, 2)."""
    weights = {"weight": trainable(normal(4, 6)), "bias": trainable(normal(4))}
    return nn.TorchGraph(
        "Net",
        {"dense": nn.TorchModule("Linear", weights)},
        [("x", "float32", (6,), (6,))],
        [(2, 2), (2, 2)],
        ["dense.weight", "dense.bias"],
        [np.array([2, -1], np.float32)],
        [("both", ((">", ("size", 0, 0), 0),), CALLS, ("%7", "%8"))],
    )


def sum_of_results(x):
    results = torch_graph()(x)
    return nn.Add()(nn.TorchOutput(0)(results), nn.TorchOutput(1)(results))
