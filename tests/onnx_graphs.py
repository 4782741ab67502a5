"""An OnnxGraph written by hand, for the tests that do not need a file."""

import numpy as np
from support import normal, trainable

from lamella import nn

NODES = (
    ("Gemm", ("x", "dense.weight", "dense.bias"), ("z",), {"transB": 1}, "dense"),
    ("Sin", ("z",), ("wave",), {}, "sin"),
    ("TopK", ("wave", "two"), ("top", "places"), {}, "top"),
    ("GatherElements", ("z", "places"), ("picked",), {"axis": 1}, "pick"),
)


def onnx_graph(batch=None, **changes):
    """From 6 features to two results of 2."""
    settings = {
        "graph": (("x",), NODES, ("top", "picked")),
        "opset": 19,
        "inputs": [("x", "float32", (6,), (6,))],
        "outputs": [(2,), (2,)],
        "weights": {"dense.weight": trainable(normal(4, 6)), "dense.bias": trainable(normal(4))},
        "constants": {"two": np.array([2])},
        "batching": (batch, 0, (0, 0)),
    }
    return nn.OnnxGraph(**settings | changes)


def product_of_results(x, batch=None):
    results = onnx_graph(batch)(x)
    return nn.Multiply()(nn.OnnxOutput(0)(results), nn.OnnxOutput(1)(results))
