"""The nets of the methods MLP and DNN, which have dense layers alone."""

import math
import re
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.importing import Builder, Node
from lamella.formats.tmva import document, vocabulary
from lamella.formats.tmva.document import integer, last, listed, matrix, numbers, option, text
from lamella.formats.tmva.vocabulary import StoredNet

Layers = Callable[[], list[nn.Layer]]

_ROOT_6_20 = 0x06_14_00
_UNLIKE_THE_READER = (
    "this model gives the scores of the net that TMVA trained, and they differ from TMVA's own. "
    "Since ROOT 6.20 the Reader and the test tree leave out the activations of a DNN, so choose "
    "your cuts again. Save the model as .xml to get a file that the Reader runs correctly"
)
_NEURON_TYPES: dict[str, Layers] = {
    "linear": list,
    "sigmoid": lambda: [nn.Sigmoid()],
    "tanh": lambda: [nn.Tanh()],  # Some releases took an approximation, within 1e-4 of it.
    "radial": lambda: [nn.Rescale(math.sqrt(0.5)), nn.Gauss()],
    "ReLU": lambda: [nn.ReLU()],
}
#: A neuron sums f(weight * value), which is f(weight) * f(value): f on arrays, and as layers.
_INPUT_TYPES: dict[str, tuple[Callable[[Buffer], Buffer], Layers]] = {
    "sum": (np.asarray, list),
    "sqsum": (np.square, lambda: [nn.Power(2)]),
    "abssum": (np.abs, lambda: [nn.Abs()]),
}


def dnn(setup: Element, notices: list[str]) -> StoredNet:
    net = last(setup, "Weights")
    if net.find("Synapses") is not None:
        raise FormatError("it is from a preview of DNN before ROOT 6.08, which is not read")
    function = text(net, "OutputFunction", ("S", "M", "I"))
    layers = listed(net, "Layer", "Depth")
    linear = all(vocabulary.activation_of(layer) == "LINEAR" for layer in layers)
    if _root_release(setup) >= _ROOT_6_20 and not linear:
        notices.append(_UNLIKE_THE_READER)
    return StoredNet((integer(net, "InputWidth"),), layers, {"Layer": _dnn_layer}, function)


def _dnn_layer(builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
    width = integer(last(node.spec, "Weights"), "rows")
    weight = matrix(last(node.spec, "Weights"), (width, x.type.size), ("rows", "cols"))
    bias = matrix(last(node.spec, "Biases"), (width, 1), ("rows", "cols"))[:, 0]
    y = builder.add(nn.Dense(width), x, weight=weight, bias=bias)
    return vocabulary.activated(builder.add, y, vocabulary.activation_of(node.spec))


def mlp(setup: Element, notices: list[str]) -> StoredNet:
    """The inverse Hessian of a Bayesian net is passed over, as it gives only the errors."""
    net = last(setup, "Weights")
    layers = listed((net.findall("Layout") or [net])[0], "Layer", "NLayers")
    limits.check_count("layers", len(layers), limits.MAX_LAYERS)
    if len(layers) < 2:
        raise FormatError("its net has no layers")
    if [integer(layer, "Index", 0) for layer in layers] != list(range(len(layers))):
        raise FormatError("its layers are not in the order of their Index")
    # Each layer but the last ends in a neuron that is always 1, whose weights are the biases.
    widths = [integer(layer, "NNeurons", 2) - 1 for layer in layers[:-1]]
    widths.append(len(listed(layers[-1], "Neuron", "NNeurons")))
    task = document.task(setup) or _guessed_task(setup, widths[-1])
    # Whatever was booked, the file says which estimator TMVA has used.
    sigmoid = option(setup, "EstimatorType", "MSE", ("MSE", "CE")) == "CE"
    function = "M" if task == "Multiclass" else "S" if sigmoid and task != "Regression" else "I"
    end = _NEURON_TYPES["sigmoid" if sigmoid and function != "S" else "linear"]
    reader = _NeuronReader(setup, dict(zip(layers, widths[1:], strict=False)), layers[-2], end)
    return StoredNet((widths[0],), layers[:-1], {"Layer": reader.convert}, function)


def _guessed_task(setup: Element, outputs: int) -> str:
    if setup.find("Targets/Target") is not None:
        return "Regression"
    return "Multiclass" if outputs > 1 else "Classification"


class _NeuronReader:
    """A layer's neurons hold the weights that lead from them to the next layer."""

    def __init__(
        self, setup: Element, next_widths: dict[Element, int], last_layer: Element, end: Layers
    ) -> None:
        self._next_widths, self._last, self._end = next_widths, last_layer, end
        self._hidden = _NEURON_TYPES[option(setup, "NeuronType", "sigmoid", _NEURON_TYPES)]
        summed = option(setup, "NeuronInputType", "sum", _INPUT_TYPES)
        self._of_weights, self._of_values = _INPUT_TYPES[summed]

    def convert(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        width, neurons = self._next_widths[node.spec], listed(node.spec, "Neuron", "NNeurons")
        if any(integer(neuron, "NSynapses") != width for neuron in neurons):
            raise FormatError(f"each <Neuron> must have {width} synapses, to fit the next layer")
        weights = self._of_weights(np.array([numbers(neuron, width) for neuron in neurons]))
        if not np.isfinite(weights.astype(np.float32)).all():
            raise FormatError("the squares of its weights are not finite")
        x = _through(builder, self._of_values(), x)
        x = builder.add(nn.Dense(width), x, weight=weights[:-1].T, bias=weights[-1])
        return _through(builder, self._end() if node.spec is self._last else self._hidden(), x)


def _through(builder: Builder, layers: Sequence[nn.Layer], x: nn.Symbol) -> nn.Symbol:
    for layer in layers:
        x = builder.add(layer, x)
    return x


def _root_release(setup: Element) -> int:
    """The code in "6.20/00 [398336]", or 0."""
    found = re.search(r"\[([0-9]{1,9})\]", document.info(setup, "ROOT Release"))
    return int(found[1]) if found else 0
