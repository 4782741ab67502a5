"""From a weight file to a model that takes rows of variables."""

import math
import re
from collections import Counter
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.importing import Builder, Node, warn
from lamella.formats.tmva import document, reading_layers, reading_perceptrons, reading_transforms
from lamella.formats.tmva.document import integer, last, listed, text
from lamella.formats.tmva.vocabulary import INPUT, LINEAR_SCORE, PER, as_row

_METHODS = {"DL": reading_layers.dl, "DNN": reading_perceptrons.dnn, "MLP": reading_perceptrons.mlp}


def decode(content: bytes) -> nn.Model:
    """The model in the bytes of a weight file, or a FormatError."""
    setup = document.parse(content)
    method = setup.get("Method", "").partition("::")[0]
    if setup.tag != "MethodSetup":
        raise FormatError(f"it is XML of <{setup.tag[:80]}>, not TMVA's <MethodSetup>")
    if method not in _METHODS:
        raise FormatError(
            f"it holds TMVA's method {method[:80]!r}, and only {', '.join(_METHODS)} can be read"
        )
    notices: list[str] = []
    variables = listed(last(setup, "Variables"), "Variable", "NVar")
    transforms, net = _transformations(setup), _METHODS[method](setup, notices)
    if not net.layers:
        raise FormatError("its net has no layers")
    if math.prod(net.input_shape) != len(variables):
        raise FormatError(f"its net takes {net.input_shape}, but it has {len(variables)} variables")
    linear_score = net.function == "I" and document.task(setup) == "Classification"
    binary, regression = linear_score or net.function == "S", net.function == "I"
    targets = _optional(setup, "Targets", "Target", "NTrgt") if regression and not binary else []

    transform_reader = reading_transforms.TransformReader(variables, targets, notices)
    first = nn.Input(len(variables))
    builder = Builder({INPUT: first})
    nodes = _chained([*transforms, *net.layers])
    # Absurd tables overflow, and are then refused as not finite.
    with np.errstate(all="ignore"):
        builder.convert(nodes, net.converters | {"Transform": transform_reader.convert})
    x = as_row(builder.add, builder.values[nodes[-1].name])
    classes = _class_names(setup, "S" if binary else net.function, x.type.size)
    if binary and x.type.size > 1:
        x = builder.add(nn.Slice(1, 0, 1), x)  # The Reader looks at the first output alone.
    if targets and x.type.size != len(targets):
        raise FormatError(f"its net has {x.type.size} outputs for {len(targets)} targets")
    if transform_reader.target_step is not None:
        x = builder.add(nn.TargetScale(transform_reader.target_step), x)

    # Not through the builder: a sigmoid on TMVA's last layer is no output activation.
    first.name = INPUT
    model = nn.Model(first, x)
    model.output_activation = {"S": "sigmoid", "M": "softmax", "I": None}[net.function]
    if binary and method == "MLP" and setup.find("Classes/Class") is None:
        classes = ("Background", "Signal")  # Old files name none, and mean these.
    model.feature_names, model.class_names = {INPUT: _column_names(variables)}, classes
    if targets:
        model.metadata["target_names"] = _column_names(targets)
    if linear_score:
        model.metadata[LINEAR_SCORE] = True
    if per := document.info(setup, PER):
        model.metadata[PER] = limits.parse_json(f"its <Info> {PER!r}", per.encode())
    if model.carries_state():
        model.metadata["predict_batch_size"] = 1
    for notice in dict.fromkeys(notices):
        warn(notice)
    return model


def _optional(setup: Element, section: str, tag: str, counter: str) -> list[Element]:
    found = setup.find(section)
    # Some old files count their classes, but do not name them.
    unnamed = found is not None and tag == "Class" and not len(found)
    return [] if found is None or unnamed else listed(found, tag, counter)


def _transformations(setup: Element) -> list[Element]:
    section = setup.find("Transformations")
    if section is None:
        return []
    found, count = section.findall("Transform"), integer(section, "NTransformations", 0)
    # TMVA counts an identity, but does not write it.
    chain = document.option(setup, "VarTransform", "")
    identities = len(re.findall(r"(?:^|[,+])\s*I", chain))
    if not count - identities <= len(found) <= count:
        raise FormatError(f"<Transformations> has NTransformations={count}, but holds {len(found)}")
    return found


def _chained(elements: list[Element]) -> list[Node]:
    nodes: list[Node] = []
    seen: Counter[str] = Counter()
    for element in elements:
        stem = element.tag.removesuffix("Layer").lower() or "dense"
        seen[stem] += 1
        source = nodes[-1].name if nodes else INPUT
        nodes.append(Node(f"{stem}_{seen[stem]}", element.tag, [source], element))
    return nodes


def _column_names(variables: list[Element]) -> list[str]:
    """Their expressions. Those of an array's elements are all the same, and get their index."""
    expressions = [text(variable, "Expression") for variable in variables]
    counts, seen = Counter(expressions), Counter[str]()
    names = []
    for variable, expression in zip(variables, expressions, strict=True):
        in_array = counts[expression] > 1 or variable.get("Type", "").endswith("[]")
        names.append(f"{expression}[{seen[expression]}]" if in_array else expression)
        seen[expression] += 1
    return names


def _class_names(setup: Element, function: str, outputs: int) -> tuple[str, ...] | None:
    """In the order of labels: a binary net gives the probability of the second, its signal."""
    classes = _optional(setup, "Classes", "Class", "NClass")
    names = [text(item, "Name") for item in sorted(classes, key=lambda c: integer(c, "Index", 0))]
    if function == "M" and names and len(names) != outputs:
        raise FormatError(f"its net has {outputs} outputs for {len(names)} classes")
    if len(set(names)) != len(names):
        raise FormatError("two of its classes have the same name")
    if function == "S" and len(names) == 2:
        return tuple(names if names[1] == "Signal" else names[::-1])
    return tuple(names) if function == "M" and names else None
