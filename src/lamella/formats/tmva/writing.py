"""From a model to a weight file."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import ArgumentError
from lamella.formats.exporting import FlatModel, entry_for, has_large_offset
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva.document import add
from lamella.formats.tmva.net import Net
from lamella.formats.tmva.vocabulary import ACTIVATIONS, LINEAR_SCORE, PER
from lamella.formats.tmva.writing_layers import NO_SECOND_BIAS, WRITERS, undo_steps
from lamella.formats.tmva.writing_transforms import add_transform, leading
from lamella.nn.interface import Ranking, Recurrent

# The analysis type and the loss that go with each output function.
_TASKS = {"S": ("Classification", "C"), "M": ("Multiclass", "S"), "I": ("Regression", "R")}
# The releases whose files these are. TMVA evaluates those of much older ones in another way.
_RELEASES = {"TMVA Release": "4.2.1 [262657]", "ROOT Release": "6.40/00 [403456]"}
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def encode(model: nn.Model) -> bytes:
    setup = _document(model, trained=True)
    ElementTree.indent(setup)
    return b'<?xml version="1.0"?>\n' + ElementTree.tostring(setup, "unicode").encode() + b"\n"


def check(model: nn.Model) -> None:
    """Raises what `encode` would, once the model is trained."""
    _document(model, trained=False)


def _document(model: nn.Model, trained: bool) -> Element:
    flat = FlatModel(model, "TMVA")
    _refuse_what_is_no_chain(flat)
    calls, activation = list(flat.calls), flat.activations[0]
    if activation is None and calls and _is_softmax(calls[-1]):
        calls, activation = calls[:-1], "softmax"
    for call in calls:
        _refuse_by_state(flat, call, trained)
    outputs = flat.outputs[0].type.size
    function = {"softmax": "M", "sigmoid": "S" if outputs == 1 else "I", None: "I"}[activation]
    # A classifier that TMVA has trained on squared errors has no sigmoid.
    kind = "S" if outputs == 1 and model.metadata.get(LINEAR_SCORE) else function
    classes = _class_names(model, kind, outputs)
    first = flat.inputs[0]
    net = Net(_variable_order(first, calls))
    names = _variable_names(model, flat.names[first], first, net.order)

    targets = _target_names(model, outputs) if kind == "I" else []
    setup = _header(kind, names, classes, targets, model.metadata.get(PER))

    section = add(setup, "Transformations")
    count = leading([call.layer for call in calls]) if len(first.shape) == 1 else 0
    for call in calls[:count]:
        with flat.writing(call):
            entry_for(call.layer, WRITERS)  # A subclass may have a forward of its own.
            add_transform(section, call.layer, "Variable", names, len(classes) + (len(classes) > 1))
    for call in calls[count:]:
        try:
            writer = entry_for(call.layer, WRITERS)
            if call is calls[-1] and activation is None and _ranks_targets(call.layer):
                undo_steps(net, call.layer.steps[1:])
                add_transform(section, call.layer.steps[0], "Target", targets, 1)
            else:
                writer(net, call.layer)
        except UnsupportedError as error:
            flat.refuse(call, str(error))
            net = Net(np.arange(call.type.size).reshape(_fixed(call)))
    section.set("NTransformations", str(len(section)))
    with flat.writing(flat.outputs[0]):
        _finish(net, activation == "sigmoid" and function == "I")
    flat.finish()
    add(setup, "MVAPdfs")
    _add_net(setup, net, function)
    return setup


def _refuse_what_is_no_chain(flat: FlatModel) -> None:
    """Such a graph cannot be followed, but the layers that TMVA lacks are named too."""
    faults: list[tuple[nn.Symbol, str]] = [(item, "TMVA has one input") for item in flat.inputs[1:]]
    faults += [(item, "TMVA needs fixed sizes") for item in flat.inputs if None in item.shape]
    faults += [(item, "TMVA has one output") for item in flat.outputs[1:]]
    faults += [(call, "TMVA has no branches") for call in flat.calls if len(call.parents) > 1]
    faults += [
        (call, "TMVA cannot merge time into the batch") for call in flat.calls if call.type.merged
    ]
    if not faults:
        return
    for symbol, reason in faults:
        flat.refuse(symbol, reason)
    for call in flat.calls:
        if len(call.parents) == 1 and not (call is flat.calls[-1] and _is_softmax(call)):
            with flat.writing(call):
                entry_for(call.layer, WRITERS)
    flat.finish()


def _refuse_by_state(flat: FlatModel, call: nn.Symbol, trained: bool) -> None:
    layer = call.layer
    if trained and not getattr(layer, "fitted", True):
        flat.refuse(call, "it is not fitted; train the model first")
    if has_large_offset(layer):
        flat.refuse(
            call,
            "its values have so large an offset that the Reader, which takes and gives float32, "
            "would lose their differences; subtract the offset from the data, or export to ONNX",
        )
    second_bias = layer.recurrent_bias if isinstance(layer, nn.GRU) else None
    if not trained and second_bias is not None and second_bias.requires_grad:
        flat.refuse(call, NO_SECOND_BIAS)


def _is_softmax(call: nn.Symbol) -> bool:
    return type(call.layer) is nn.Softmax and len(call.shape) == 1


def _ranks_targets(layer: nn.Layer) -> bool:
    return isinstance(layer, nn.TargetScale) and isinstance(layer.steps[0], Ranking)


def _fixed(symbol: nn.Symbol) -> tuple[int, ...]:
    return tuple(extent or 0 for extent in symbol.shape) or (1,)


def _finish(net: Net, sigmoid: bool) -> None:
    if net.order.ndim > 1:
        raise UnsupportedError("TMVA's output is a row; end the model with nn.Flatten")
    if sigmoid:
        net.activate(list(ACTIVATIONS).index("SIGMOID"))
    net.arrange(net.order)
    if not net.layers:
        net.affine(0, 1, 0)


def as_rows(model: nn.Model, x: Buffer) -> Buffer:
    """A batch of the model's input, as the rows of variables that its weight file takes."""
    flat = FlatModel(model, "TMVA")
    first = np.moveaxis(x, -1, 1) if flat.inputs[0].channels_last else x
    order = _variable_order(flat.inputs[0], flat.calls)
    return first.reshape(len(x), -1)[:, np.argsort(order, axis=None)]


def _variable_order(first: nn.Input, calls: Sequence[nn.Symbol]) -> Buffer:
    """The variable of each element: channel by channel, but step by step for a recurrent layer."""
    shape, positions = _fixed(first), np.arange(first.type.size)
    readers = (call for call in calls if call.shape != shape or isinstance(call.layer, Recurrent))
    if len(shape) == 2 and isinstance(next(readers, first).layer, Recurrent):
        return positions.reshape(shape[::-1]).T
    return positions.reshape(shape)


def _variable_names(model: nn.Model, name: str, first: nn.Input, order: Buffer) -> list[str]:
    """Each has a name of its own, since the Reader confuses the elements of an array."""
    if first.channels_last:
        order = np.moveaxis(order, 0, -1)
    given = (model.feature_names or {}).get(name) or []
    channel = -1 if first.channels_last else 0
    names = [""] * order.size
    for position, index in enumerate(np.ndindex(order.shape)):
        rest = list(index)
        if len(given) == order.size:
            stem, rest = given[position], []
        elif len(given) == order.shape[channel]:
            stem = given[rest.pop(channel)]
        else:
            stem = given[0] if len(given) == 1 else "x"
        names[order[index]] = stem + "".join(f"[{item}]" for item in rest)
    return _expressions(names)


def _target_names(model: nn.Model, outputs: int) -> list[str]:
    fitted = (model.target_names or {}).get(model.graph.output_names[0])
    names = fitted or model.metadata.get("target_names")
    if not isinstance(names, list) or len(names) != outputs:
        names = [f"target{index}" for index in range(outputs)]
    return _expressions(names)


def _expressions(names: Sequence[Any]) -> list[str]:
    """The Reader takes the spaces out of an expression before it compares it with the file's."""
    expressions = [str(name).replace(" ", "") for name in names]
    _check_names(expressions)
    return expressions


def _check_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if not name or name in seen or _NOT_IN_XML.search(name):
            raise ArgumentError(f"TMVA needs names that are distinct and printable, got {name!r}")
        seen.add(name)


def _class_names(model: nn.Model, function: str, outputs: int) -> list[str]:
    if function == "I":
        return ["Regression"]
    usual = ["Background", "Signal"] if function == "S" else [f"class{n}" for n in range(outputs)]
    names = [str(name) for name in model.class_names or usual]
    if len(names) != len(usual):
        raise ArgumentError(f"the model tells {len(usual)} classes apart, but names {names}")
    _check_names(names)
    if function == "S" and names[0] == "Signal":
        raise ArgumentError(
            f"this model gives the probability of {names[1]!r}, but TMVA takes an output for that "
            "of 'Signal'; train with the signal as class 1, or give model.class_names other names"
        )
    return names[::-1] if function == "S" else names


def _header(
    function: str, names: Sequence[str], classes: Sequence[str], targets: Sequence[str], per: Any
) -> Element:
    setup = Element("MethodSetup", Method="DL::Lamella")
    general = add(setup, "GeneralInfo")
    facts = _RELEASES | {"Creator": "Lamella", "AnalysisType": _TASKS[function][0]}
    facts |= {PER: json.dumps(per)} if per else {}
    for name, value in facts.items():
        add(general, "Info", name=name, value=value)
    _add_columns(setup, "Variables", "NVar", "Variable", "VarIndex", names)
    add(setup, "Spectators", NSpec=0)
    section = add(setup, "Classes", NClass=len(classes))
    for index, name in enumerate(classes):
        add(section, "Class", Name=name, Index=index)
    if targets:
        _add_columns(setup, "Targets", "NTrgt", "Target", "TargetIndex", targets)
    return setup


def _add_columns(
    setup: Element, title: str, counter: str, tag: str, index_name: str, names: Sequence[str]
) -> None:
    section = add(setup, title, **{counter: len(names)})
    for index, name in enumerate(names):
        labels = dict.fromkeys(("Expression", "Label", "Title", "Internal"), name)
        add(section, tag, **{index_name: index}, **labels, Unit="", Type="F", Min=0, Max=0)


def _add_net(setup: Element, net: Net, function: str) -> None:
    depth, height, width = net.input_shape
    section = add(
        setup,
        "Weights",
        NetDepth=len(net.layers),
        InputDepth=depth,
        InputHeight=height,
        InputWidth=width,
        BatchSize=1,
        # The Reader takes a batch depth of 1 to mean rows, even where the first layer wants images.
        BatchDepth=2 if net.takes_images else 1,
        BatchHeight=depth,
        BatchWidth=height * width,
        LossFunction=_TASKS[function][1],
        Initialization="X",
        Regularization=0,
        OutputFunction=function,
        WeightDecay=0,
    )
    for layer in net.layers:
        element = add(section, layer.tag, **layer.attributes)
        for tag, values in layer.matrices.items():
            add(element, tag, values.astype(FLOAT32), Rows=len(values), Columns=values.shape[1])
