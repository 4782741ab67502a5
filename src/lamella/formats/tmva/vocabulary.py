"""What TMVA's words stand for, and its order of elements, for files and options alike."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

from lamella import nn
from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError
from lamella.formats.importing import Converter
from lamella.formats.tmva.document import integer

#: The name of a model's input.
INPUT = "variables"
#: In a model's metadata: its output has no sigmoid, but is a classifier's score and no target.
LINEAR_SCORE = "linear_score"
#: In a model's metadata, and as JSON in an <Info> that TMVA skips: the objects that it scores.
PER = "per"
#: In the order of their numbers in a file.
ACTIVATIONS: dict[str, type[nn.Layer]] = {
    "LINEAR": nn.Identity,
    "RELU": nn.ReLU,
    "SIGMOID": nn.Sigmoid,
    "TANH": nn.Tanh,
    "SYMMRELU": nn.Abs,
    "SOFTSIGN": nn.SoftSign,
    "GAUSS": nn.Gauss,
    "FTANH": nn.Tanh,
}


class StoredNet(NamedTuple):
    """What each of TMVA's methods keeps under <Weights>."""

    input_shape: Shape
    layers: list[Element]
    #: By the layers' tags.
    converters: dict[str, Converter]
    #: What follows the last layer: S for a sigmoid, M for a softmax, or I for nothing.
    function: str


class Cell(NamedTuple):
    """A file holds each gate's input weights, then each one's state weights, under `weights` in
    turn, whatever those names say.
    """

    layer: type[nn.RNN | nn.LSTM | nn.GRU]
    weights: tuple[str, ...]
    biases: tuple[str, ...]


def _gated(layer: type[nn.LSTM | nn.GRU], *gates: str) -> Cell:
    weights = [f"{gate}{part}Weights" for gate in gates for part in ("", "State")]
    misspelt = tuple("OuputWeights" if name == "OutputWeights" else name for name in weights)
    return Cell(layer, misspelt, tuple(f"{gate}Biases" for gate in gates))


CELLS = {
    "RNN": Cell(nn.RNN, ("InputWeights", "StateWeights"), ("Biases",)),
    "LSTM": _gated(nn.LSTM, "Input", "Forget", "Candidate", "Output"),
    "GRU": _gated(nn.GRU, "Reset", "Update", "Candidate"),
}
BATCH_NORM_MATRICES = {
    "Training-mu": "running_mean",
    "Training-variance": "running_variance",
    "Gamma": "weight",
    "Beta": "bias",
}
#: How many evenly spaced samples of a cumulative distribution the Reader keeps.
CURVE_SAMPLES = 10_000

#: `add(layer, x)` calls a layer in a graph.
Add = Callable[[nn.Layer, nn.Symbol], nn.Symbol]

batch_norm = partial(
    nn.BatchNorm, overwrite_first=True, restart_on_inference=True, eps_in_count=True
)


def activation_of(layer: Element) -> str:
    return list(ACTIVATIONS)[integer(layer, "ActivationFunction", 0, len(ACTIVATIONS) - 1)]


def activated(add: Add, x: nn.Symbol, word: str) -> nn.Symbol:
    return x if word == "LINEAR" else add(ACTIVATIONS[word](), x)


def as_row(add: Add, x: nn.Symbol) -> nn.Symbol:
    """Flat, as TMVA has it: an image channel by channel, but a sequence step by step."""
    if len(x.shape) == 2:
        x = add(nn.Permute((2, 1)), x)
    return x if len(x.shape) == 1 else add(nn.Flatten(), x)


def as_image(add: Add, x: nn.Symbol, shape: tuple[int, ...]) -> nn.Symbol:
    return x if x.shape == shape else _unflattened(add, x, shape)


def as_sequence(add: Add, x: nn.Symbol, steps: int, features: int) -> nn.Symbol:
    if x.shape == (features, steps):
        return x
    return add(nn.Permute((2, 1)), _unflattened(add, x, (steps, features)))


def _unflattened(add: Add, x: nn.Symbol, shape: tuple[int, ...]) -> nn.Symbol:
    if math.prod(shape) != x.type.size:
        raise ShapeError(f"it takes {' x '.join(map(str, shape))} values, but gets {x.type.size}")
    return add(nn.Reshape(shape), as_row(add, x))


def keep_gru_writable(layer: nn.Layer) -> None:
    """TMVA's GRU has no second bias, so ours stays at zero."""
    if isinstance(layer, nn.GRU) and layer.recurrent_bias is not None:
        layer.recurrent_bias.requires_grad = False
