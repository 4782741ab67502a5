"""The way into and out of a graph: the types, the free sizes and their checks, and empty inputs."""

from collections.abc import Iterator
from typing import Any

from onnx import helper

from lamella.compiler.free_sizes.domains import Domain
from lamella.compiler.free_sizes.sizes import AXIS, Size, axes_in
from lamella.formats.inference import BATCH, Inference, Port
from lamella.formats.onnx.writer.graph import Graph
from lamella.formats.onnx.writer.nodes import END, Tensor
from lamella.primitives.recurrent import Recurrence


class Ports:
    """Runtimes fail on empty arrays in many ways, so a masked length of 0 is padded to 1."""

    def __init__(self, graph: Graph, source: Inference) -> None:
        self._graph, self._source = graph, source
        #: The free sizes as the caller gave them.
        self._given: dict[str, Tensor] = {}
        tensors = [Tensor(graph, port.name, port.dtype) for port in source.inputs]
        inputs = [*zip(source.inputs, source.shapes, tensors, strict=True)]
        for port, shape, x in inputs:
            graph.scope = port.name
            for axis, name in enumerate(shape):
                if isinstance(name, str) and name not in self._given:
                    self._given[name] = x.op("Shape", start=axis, end=axis + 1)
        conditions = source.free.conditions
        tied = [item.axes for item in conditions if source.masked_axes.intersection(item.axes)]
        self._padded = source.masked_axes.union(*tied)
        if self._padded and any(isinstance(x.op, Recurrence) for x in source.free.program.calls):
            self._padded.add(BATCH)  # An empty one would end onnxruntime's process.
        graph.axes = {k: x.op("Max", 1) if k in self._padded else x for k, x in self._given.items()}
        zeros = [self._asserted(*fault) for domain in conditions for fault in self._faults(domain)]
        for port, shape, x in inputs:
            graph.scope = port.name
            for axis, name in enumerate(shape):
                if isinstance(name, str) and name in self._padded:
                    x = x.padded(len(shape), axis, 0, graph.axes[name] - self._given[name])
            if zeros:  # It takes all samples, and so no optimizer can drop the checks.
                x = x.op("Slice", sum(zeros[1:], zeros[0]), [END], [0])
            graph.tensors[port.value] = x.astype(port.value.spec.dtype)
        for mask, name in source.own_masks.items():
            real = graph.range(mask.spec.shape[1]) < self._given[name]
            graph.tensors[mask] = real.op("Expand", [*mask.spec.shape])

    def results(self) -> dict[str, Tensor]:
        found, graph = {}, self._graph
        for port in self._source.outputs:
            graph.scope, y = port.name, graph.of(port.value).astype(port.dtype)
            for axis, extent in enumerate(port.value.spec.shape):
                if not self._padded.isdisjoint(axes_in(extent)):
                    y = y.op("Slice", [0], graph.size(extent, self._given).op("Max", 0), [axis])
            found[port.name] = y
        return found

    def _asserted(self, rule: str, fault: Tensor) -> Tensor:
        """0, or an error with the rule as its node's name. ONNX has no assertion."""
        self._graph.scope = rule
        return self._graph.op("Gather", [0], fault)

    def _faults(self, domain: Domain) -> Iterator[tuple[str, Tensor]]:
        """Its rules, each with a number that is positive for a size that breaks it, or else 0."""
        (name, *others), axes = domain.axes, self._graph.axes
        if domain.least:
            yield (
                f"{name} must be at least {domain.least}",
                (domain.least - self._given[name]).op("Max", 0),
            )
        if domain.step > 1:
            rest = domain.least % domain.step
            yield f"{name} % {domain.step} must be {rest}", (axes[name] - rest) % domain.step
        if domain.most:
            yield f"{name} must be at most {domain.most}", (axes[name] - domain.most).op("Max", 0)
        for other in others:
            yield f"{other} must equal {name}", (axes[other] - axes[name]).op("Abs")


def declaration(port: Port) -> Any:
    extents = [
        extent
        if not isinstance(extent, Size)
        else extent.operands[0]
        if extent.function == AXIS
        else f"{port.name}_length_{axis}"
        for axis, extent in enumerate(port.value.spec.shape)
    ]
    code = helper.np_dtype_to_tensor_dtype(port.dtype)
    return helper.make_tensor_value_info(port.name, code, extents)
