"""Which layers are the network, and which only score it.

LBANN has one graph for data, labels, predictions, losses and metrics. A model here ends at the
predictions, and the rest becomes a description of how to train it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lamella.core.errors import FormatError
from lamella.formats.lbann.description import PASS_THROUGH, Layer
from lamella.formats.protobuf import Message

LOSSES = (
    "cross_entropy",
    "mean_squared_error",
    "mean_absolute_error",
    "binary_cross_entropy",
    "sigmoid_binary_cross_entropy",
)
SCORES = (*LOSSES, "categorical_accuracy", "top_k_categorical_accuracy")
# These give each child a value of its own.
_SLICING = ("slice", "cross_grid_sum_slice")


@dataclass
class Score:
    """A loss or an accuracy."""

    layer: Layer
    #: The value that it scores, and the data field that it compares it with.
    prediction: str
    target: str


@dataclass
class Roles:
    #: The data field of each value that comes from the data reader.
    fields: dict[str, str] = field(default_factory=dict)
    #: The layer that gives each value.
    producers: dict[str, Layer] = field(default_factory=dict)
    #: The value that stands for a layer as a hint.
    first_values: dict[str, str] = field(default_factory=dict)
    #: The values that each layer reads.
    sources: dict[str, list[str]] = field(default_factory=dict)
    #: The layers that the objective and the metrics name, where they are understood.
    scores: dict[str, Score] = field(default_factory=dict)
    predictions: list[str] = field(default_factory=list)
    #: The metrics that are not understood.
    left_out: list[str] = field(default_factory=list)
    #: The terms of the objective that are not, and why.
    refused: dict[str, str] = field(default_factory=dict)


def values_of(layer: Layer) -> list[str]:
    """The names of what a layer gives. Layer names hold no spaces, so these are free."""
    if len(layer.children) > 1 and (layer.kind in _SLICING or _is_older_input(layer)):
        return [f"{layer.name} {child}" for child in dict.fromkeys(layer.children)]
    return [layer.name]


def _is_older_input(layer: Layer) -> bool:
    return layer.kind == "input" and not layer.block.text("data_field")


def assign(layers: dict[str, Layer], model: Message) -> Roles:
    roles = Roles()
    for layer in layers.values():
        values = values_of(layer)
        roles.producers |= dict.fromkeys(values, layer)
        roles.first_values[layer.name] = values[0]
        if layer.kind == "input":
            roles.fields |= _fields(layer, values)
    for layer in layers.values():
        own = [f"{parent} {layer.name}" for parent in layer.parents]
        roles.sources[layer.name] = [
            value if value in roles.producers else parent
            for value, parent in zip(own, layer.parents, strict=True)
        ]
    terms = [
        item.text("layer") for item in model.message("objective_function").messages("layer_term")
    ]
    metrics = [item.message("layer_metric").text("layer") for item in model.messages("metric")]
    if missing := [name for name in (*terms, *metrics) if name not in layers]:
        raise FormatError(f"its objective or a metric names {missing[0]!r}, which is no layer")
    ends = [name for name, layer in layers.items() if not layer.children]
    for name in dict.fromkeys([*terms, *metrics, *ends]):
        _classify(roles, layers[name], name in terms, name in metrics)
    roles.predictions = list(dict.fromkeys(roles.predictions))
    return roles


def _fields(layer: Layer, values: list[str]) -> dict[str, str]:
    if not _is_older_input(layer):
        return {values[0]: layer.block.text("data_field")}
    if len(values) > 2:
        raise FormatError(f"the input {layer.name!r} has samples and labels, but more children")
    second = "responses" if layer.block.text("target_mode") == "regression" else "labels"
    second = "samples" if layer.block.text("target_mode") == "reconstruction" else second
    return dict(zip(values, ("samples", second), strict=False))


def _origin(roles: Roles, value: str, through: Iterable[str] = PASS_THROUGH) -> str:
    """The value that has only been handed on to become this one."""
    for _ in roles.producers:  # A bound, since cycles are reported later.
        producer = roles.producers[value]
        if producer.kind not in through or len(producer.parents) != 1:
            break
        value = roles.sources[producer.name][0]
    return value


def _classify(roles: Roles, named: Layer, is_term: bool, is_metric: bool) -> None:
    value = _origin(roles, values_of(named)[0])
    layer = roles.producers[value]
    if layer.kind in SCORES and len(layer.parents) == 2:
        sources = roles.sources[layer.name]
        data = [
            roles.fields.get(_origin(roles, item, (*PASS_THROUGH, "reshape"))) for item in sources
        ]
        # Squared and absolute errors are symmetric, and files give their parents in either order.
        position = int(data[0] is not None and data[1] is None and "error" in layer.kind)
        prediction, target = _origin(roles, sources[position]), data[1 - position]
        if target is not None and (layer.kind in LOSSES or not is_term):
            roles.scores[named.name] = Score(layer, prediction, target)
            roles.predictions.append(prediction)
            return
    if is_term:
        roles.refused[f"{layer.name} as a term"] = (
            f"{layer.kind} does not compare a layer with data by one of {', '.join(LOSSES)}"
        )
        roles.predictions += roles.sources[layer.name][:1] or [value]
    elif is_metric:
        roles.left_out.append(named.name)
    elif value not in roles.fields:
        roles.predictions.append(value)
