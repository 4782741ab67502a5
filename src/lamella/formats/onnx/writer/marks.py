"""Notes on the last node of each fitted transform which layer its nodes stand for."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from lamella import nn
from lamella.compiler.program import Call
from lamella.formats.catalog import is_built_in
from lamella.formats.onnx.conventions import TRANSFORM_MARK, checksum_of
from lamella.formats.onnx.writer.graph import Graph
from lamella.nn.interface import Transform
from lamella.primitives.movement import Reshape


def mark_transforms(graph: Graph) -> None:
    makers = {name: proto for proto in graph.protos for name in proto.output}
    for layer, source, result in _transforms(graph):
        names, waiting = {source}, [result]
        while waiting:
            names.add(name := waiting.pop())
            waiting += {*makers[name].input} - names if name in makers else ()
        checksums = {x: checksum_of(graph.arrays[x]) for x in sorted(names) if x in graph.arrays}
        target = isinstance(layer, nn.TargetScale)
        steps = [
            {"type": type(step).__name__, "settings": step.config(), "state": step.state()}
            for step in (layer.steps if target else [layer])
        ]
        record = {"input": source, "target": target, "steps": steps, "checksums": checksums}
        text = json.dumps(record, default=lambda item: np.asarray(item).tolist())
        makers[result].doc_string = TRANSFORM_MARK + text


def _transforms(graph: Graph) -> Iterator[tuple[Any, str, str]]:
    """Each call of one that has no mask, with the tensors that it reads and gives."""
    program = graph.source.free.program
    calls = [call for call in program.calls if not graph.is_fixed(call.outputs[0])]
    last_read = {value: at for at, call in enumerate(calls) for value in call.reads}
    last_read |= dict.fromkeys(program.results, len(calls))
    end = 0
    # Each call of a layer has an origin of its own.
    for _, group in itertools.groupby(calls, lambda call: id(call.origin)):
        own = list(group)
        end += len(own)
        if (layer := _transform_of(graph, own[0])) is None:
            continue
        # A reshape goes by the name of its first reader.
        own = list(itertools.dropwhile(lambda call: isinstance(call.op, Reshape), own))
        made = {value for call in own for value in call.outputs}
        read = {x for call in own for x in call.reads if x not in made and not graph.is_fixed(x)}
        given = [value for value in made if last_read.get(value, 0) >= end]
        if len(read) == len(given) == 1:
            source, result = graph.of(*read), graph.of(*given)
            if source is not result:
                yield layer, source.name, result.name


def _transform_of(graph: Graph, call: Call) -> Any:
    """The built-in transform that made this call, or None."""
    layer = graph.source.layer_at(call.origin.path)[1]
    if isinstance(layer, Transform | nn.TargetScale) and call.origin.path[-1:] == (layer.name,):
        return layer if all(is_built_in(type(part)) for _, part in layer.walk()) else None
    return None
