"""From the messages of a file to a model: which network, its two ends, and its functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError
from lamella.core.notices import abridged
from lamella.core.spelling import suggest
from lamella.formats import limits, protobuf
from lamella.formats.composing import Parameter
from lamella.formats.importing import Builder, Node
from lamella.formats.nnabla import container, schema
from lamella.formats.nnabla.container import Content
from lamella.formats.nnabla.functions import FUNCTIONS
from lamella.formats.protobuf import Message
from lamella.formats.refusals import UnsupportedError
from lamella.nn.interface import ordered


def read(
    path: Path,
    *,
    executor: str | None = None,
    network: str | None = None,
    running_statistics: bool = False,
) -> nn.Model:
    """The network of the first executor, or of the `executor` or `network` of that name.

    With `running_statistics`, a network for training is read too, and predicts with those.
    """
    checks.flag("running_statistics", running_statistics)
    with path.open("rb") as stream:
        content = container.unpack(stream)
    graph, runner = _chosen(content, executor, network)
    variables = {item.text("name"): item for item in graph.messages("variable")}
    shapes = {
        name: tuple(item.message("shape").integers("dim")) for name, item in variables.items()
    }
    functions = graph.messages("function")
    limits.check_count("functions", len(functions), limits.MAX_LAYERS)
    outputs = _names(runner, "output_variable") or _unused_results(functions)
    given = _names(runner, "data_variable")
    nodes = _nodes_for(outputs, functions, given)

    made = {name for node in nodes for name in node.outputs}
    needed = [name for node in nodes for name in node.inputs if name not in made]
    generators = {
        item.text("variable_name"): item for item in runner.messages("generator_variable")
    }
    inputs, constants = {}, {}
    for name in dict.fromkeys([*(name for name in given if name in needed), *needed]):
        if name not in variables:
            raise FormatError(f"it uses the variable {name!r}, which it does not declare")
        if variables[name].text("type") == "Parameter":
            constants[name] = _parameter(content, name, shapes[name])
        elif name in generators:
            constants[name] = _generated(name, generators[name], shapes[name])
        else:
            inputs[name] = _input(name, shapes[name])
    if missing := [name for name in outputs if name not in made]:
        raise FormatError(f"no function gives its output {missing[0]!r}")

    builder = Builder({**inputs, **constants})
    builder.convert(nodes, dict.fromkeys(FUNCTIONS, lambda *given: _convert(shapes, *given)))
    if not running_statistics:
        _refuse_batch_statistics(nodes)
    return builder.model(inputs, {name: builder.values[name] for name in outputs})


def _chosen(content: Content, executor: str | None, network: str | None) -> tuple[Message, Message]:
    networks = {item.text("name"): item for item in content.networks}
    executors = {item.text("name"): item for item in content.executors}
    if not networks:
        raise FormatError("it holds no network, only parameters")
    if executor is not None and executor not in executors:
        hint = suggest(str(executor), executors) if executors else "it has none"
        raise FormatError(f"it has no executor {executor!r}; {hint}")
    fitting = [
        item
        for name, item in executors.items()
        if executor in (None, name) and network in (None, item.text("network_name"))
    ]
    if fitting:
        network = fitting[0].text("network_name")
        if fitting[0].flag("need_back_propagation"):
            raise FormatError("its executor gives gradients, not predictions; choose another")
    elif executor is not None:
        raise FormatError(f"the executor {executor!r} does not run the network {network!r}")
    elif network is None and len(networks) > 1:
        raise FormatError(f"it has no executor; pass network= with one of {list(networks)}")
    name = next(iter(networks)) if network is None else network
    if name not in networks:
        raise FormatError(f"it has no network {name!r}; {suggest(str(name), networks)}")
    return networks[name], fitting[0] if fitting else Message("executor")


def _names(executor: Message, role: str) -> list[str]:
    return [item.text("variable_name") for item in executor.messages(role)]


def _unused_results(functions: Sequence[Message]) -> list[str]:
    used = {name for function in functions for name in function.texts("input")}
    return [name for function in functions for name in function.texts("output") if name not in used]


def _nodes_for(outputs: list[str], functions: Sequence[Message], given: list[str]) -> list[Node]:
    """The functions that the outputs depend on, in running order."""
    producers: dict[str, Node] = {}
    for function in functions:
        results = function.texts("output")
        name, kind = function.text("name"), function.text("type")
        for result in results:
            if result in producers:
                raise FormatError(f"two functions give {result!r}")
            if result not in given:
                producers[result] = Node(name, kind, function.texts("input"), function, results)
    parents: dict[str, list[str]] = {}
    waiting = [name for name in outputs if name in producers]
    while waiting:
        if (name := waiting.pop()) not in parents:
            parents[name] = [item for item in producers[name].inputs if item in producers]
            waiting += parents[name]
    order = ordered({name: parents[name] for name in producers if name in parents}, [])
    return list({id(producers[name].spec): producers[name] for name in order}.values())


def _input(name: str, shape: Shape) -> nn.Input:
    if len(shape) < 2:
        raise FormatError(f"its input {name!r} has shape {shape}, with no axis beside the batch")
    limits.check_shape(f"input {name!r}", shape[1:])
    return nn.Input(shape[1:])


def _parameter(content: Content, name: str, shape: Shape) -> Parameter:
    if name not in content.parameters:
        raise FormatError(f"it has no values for the parameter {name!r}")
    if (stored := content.parameters[name].values.shape) != shape:
        raise FormatError(f"parameter {name!r} is declared as {shape}, but stored as {stored}")
    return content.parameters[name]


def _generated(name: str, generator: Message, shape: Shape) -> Parameter:
    if (kind := generator.text("type")) != "Constant":
        raise FormatError(f"its input {name!r} is {kind} noise; only Constant is supported")
    limits.check_shape(f"input {name!r}", shape[1:])
    return Parameter(name, False, np.full([1] * len(shape), generator.number("multiplier")))


def _arguments(node: Node) -> Message:
    """The function's one block of arguments, whatever its name or number."""
    function: Message = node.spec
    if function.texts("repeat_id"):
        raise UnsupportedError("it is part of a repeat loop, which is not supported")
    blocks = [name for name in function.fields if name.endswith("_param") or name.isdecimal()]
    if len(blocks) > 1:
        raise UnsupportedError(f"it has several blocks of arguments: {', '.join(blocks)}")
    if blocks and blocks[0].isdecimal():
        content = b"".join(function.values(blocks[0], bytes, "a block"))
        return protobuf.from_binary(node.kind, content, schema.ARGUMENTS.get(node.kind, {}))
    return function.message(blocks[0]) if blocks else Message(node.kind)


def _convert(shapes: Mapping[str, Shape], builder: Builder, node: Node, *inputs: Any) -> nn.Symbol:
    arguments = _arguments(node)
    if len(node.outputs) != 1:
        raise UnsupportedError(f"only one output is supported, and it has {len(node.outputs)}")
    result: nn.Symbol = FUNCTIONS[node.kind](builder, arguments, *inputs)
    arguments.skip("inplace")
    if unknown := arguments.unread():
        builder.refuse(f"its arguments {', '.join(unknown)} are not supported")
    declared = shapes.get(node.outputs[0])
    batches = {
        shapes[name][0]
        for name, x in zip(node.inputs, inputs, strict=True)
        if isinstance(x, nn.Symbol) and shapes.get(name)
    }
    if declared and declared[1:] != result.shape:
        raise FormatError(f"it gives samples of shape {result.shape}, but declares {declared}")
    if declared and batches and declared[0] not in (*batches, -1) and -1 not in batches:
        raise UnsupportedError("it changes the size of the batch")
    return result


def _refuse_batch_statistics(nodes: Sequence[Node]) -> None:
    norms = [node for node in nodes if node.kind == "BatchNormalization"]
    if names := [node.name for node in norms if _arguments(node).flag("batch_stat")]:
        raise FormatError(
            f"it is a network for training: nnabla normalises {abridged(names, 5)} by each batch's "
            "statistics even to predict, and Lamella only in training; choose another executor= "
            "or network=, or pass running_statistics=True to predict with the running ones"
        )
