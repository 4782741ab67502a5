"""Writes the Python function that calls the regions, and runs the rest in PyTorch.

A region gives only fresh tensors. Their views are taken here, and so are all writes to tensors from
outside a region, so whatever shares memory in eager PyTorch does so here too.
"""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_aggregate

from lamella.aten import Graph
from lamella.torch.branches import differentiated
from lamella.torch.functional import functional
from lamella.torch.partition import exposed_values
from lamella.torch.reference import Reference
from lamella.torch.region import Region
from lamella.torch.steps import Step, Trace, Value, values_in


@dataclass
class Part:
    """A region, and how it is joined to the rest."""

    steps: list[Step]
    graph: Graph
    inputs: list[Value]
    outputs: list[Value]

    @property
    def grad(self) -> bool:
        return any(call.grad for step in self.steps for call in step.calls if not call.is_view)

    def region(self) -> Region:
        strides = [value.strides for value in self.outputs]
        return Region(self.graph, strides, Reference(self.graph, strides))


def cut_out(trace: Trace, regions: dict[int, list[Step]]) -> tuple[dict[int, Part], set[Value]]:
    """The part for each region's stage, and all the values that must exist as tensors."""
    needed: set[Value] = set()
    roots: dict[int, list[Value]] = {stage: [] for stage in regions}

    def need(values: list[Value]) -> None:
        for value in values:
            for ancestor in value.lineage():
                if ancestor not in needed and not ancestor.view and (step := ancestor.step):
                    roots.get(step.stage, []).append(ancestor)
                needed.add(ancestor)

    need(values_in(trace.outputs))
    need([value for step in trace.steps if step.reason for value in step.reads])
    enters = _Entries(trace)
    parts = {}
    for stage in sorted(regions, reverse=True):
        outputs = sorted(roots[stage], key=lambda value: value.number)
        graph, inputs = functional(regions[stage], outputs, partial(enters, stage))
        need(inputs)
        if graph.nodes:
            parts[stage] = Part(regions[stage], graph, inputs, outputs)
    return parts, needed


class _Entries:
    """Says whether a value enters a region as it is, or is a view that the region takes itself."""

    def __init__(self, trace: Trace) -> None:
        self.exposed = exposed_values(trace)
        # PyTorch may have given a view of these a gradient, or a hook, that its parent lacks.
        self.meddled = {
            value.memory
            for step in trace.steps
            if step.reason
            for value in (step.reads if step.barrier else step.writes)
        }
        self.viewed: Counter[Value] = Counter()
        for step in trace.steps:
            for call in step.calls:
                if call.is_view:
                    self.viewed[call.reads[0]] += sum(value.size for value in call.outputs)

    def __call__(self, stage: int, value: Value) -> bool:
        origin = value.root.step
        if origin and origin.stage == stage:
            return False
        return (
            value.view is None
            or value in self.exposed
            or value.memory in self.meddled
            or 2 * self.viewed[value.parent] < value.parent.size  # As a few rows of a long table.
        )


def host_function(
    module: Any, trace: Trace, parts: dict[int, Part], regions: dict[int, Any], needed: set[Value]
) -> Callable[..., Any]:
    host = _Host(module, trace)
    written = Counter({value.memory: step.stage for step in trace.steps for value in step.writes})
    views = sorted((x for x in needed if x.view), key=lambda value: -value.number)
    order: list[tuple[int, int, Step | Part]] = [(stage, 0, part) for stage, part in parts.items()]
    order += [(step.stage, step.index, step) for step in trace.steps if step.reason]
    for stage, _, item in sorted(order, key=lambda entry: entry[:2]):
        if isinstance(item, Part):
            ends = (*item.inputs, *item.outputs)
            host.call_region(item, regions[stage], {x for x in ends if written[x.memory] > stage})
            continue
        # A barrier might change what a later view of the same tensor would be.
        while item.barrier and views and views[-1].step and views[-1].step.index < item.index:
            host.node_of(views.pop())
        host.call_pytorch(item)
    return host.finish()


class _Host:
    def __init__(self, module: Any, trace: Trace) -> None:
        self.module, self.trace = module, trace
        self.graph = torch.fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.grad: bool | None = trace.grad_before
        inputs = [self.graph.placeholder(f"input_{i}") for i in range(len(trace.inputs))]
        self.nodes = {
            x: node for x, node in zip(trace.inputs, inputs, strict=True) if isinstance(x, Value)
        }

    def call_region(self, part: Part, region: Any, overwritten: set[Value]) -> None:
        """Tensors that are `overwritten` later are copied, as the backward pass may read what
        PyTorch's own would not have kept, or would never have come to."""
        if not any(value.requires_grad for value in part.outputs):
            overwritten = set()
        overwritten -= {x for step in part.steps for call in step.calls for x in call.updates}

        def guarded(value: Value, node: Any) -> Any:
            return self.graph.call_method("clone", (node,)) if value in overwritten else node

        args = [self.node_of(value) for value in part.inputs]
        # Or a backward pass through this region would go on into another branch, and free it.
        reached = differentiated(part.steps, part.outputs)
        for position, value in enumerate(part.inputs):
            if part.grad and value.requires_grad and value.memory not in reached:
                args[position] = self.graph.call_method("detach", (args[position],))
        self._set_grad(part.grad)
        results = self.graph.call_method(
            "__call__", (self._constant(region), *map(guarded, part.inputs, args))
        )
        for position, value in enumerate(part.outputs):
            self.nodes[value] = guarded(value, self._item(results, position))

    def call_pytorch(self, step: Step) -> None:
        def argument(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            if x in step.patterns:
                settings = {"dtype": x.dtype, "device": "cpu"}
                return self.graph.call_function(torch.empty_strided, (x.shape, x.strides), settings)
            return self.node_of(x)

        args, kwargs = map_aggregate((step.args, step.kwargs), argument)
        node = step.node
        if node.op in ("get_attr", "call_module"):
            self.attributes[node.target] = operator.attrgetter(node.target)(self.module)
        self._set_grad(step.grad)
        self._unpack(step, step.result, self.graph.create_node(node.op, node.target, args, kwargs))
        if step.barrier:
            self.grad = None  # Inference mode sets it too.

    def node_of(self, value: Value) -> Any:
        if value not in self.nodes:
            if (call := value.view) is None:
                assert value.constant is not None
                self.nodes[value] = self._constant(value.constant.clone())  # No inference tensor.
            else:
                args = (self.node_of(value.parent), *call.args[1:])
                self._set_grad(call.grad)
                result = self.graph.call_function(call.op, args, call.kwargs)
                several = "List" in str(call.op._schema.returns[0].type)
                for position, output in enumerate(call.outputs):
                    self.nodes[output] = self._item(result, position) if several else result
        return self.nodes[value]

    def finish(self) -> Callable[..., Any]:
        outputs = map_aggregate(
            self.trace.outputs, lambda x: self.node_of(x) if isinstance(x, Value) else x
        )
        self._set_grad(self.trace.grad_after)
        self.graph.output(outputs)
        function: Callable[..., Any] = torch.fx.GraphModule(self.attributes, self.graph).forward
        return function

    def _unpack(self, step: Step, result: Any, node: Any) -> None:
        if isinstance(result, Value) and result.step is step:
            self.nodes[result] = node
        elif isinstance(result, tuple | list):
            for position, item in enumerate(result):
                if values_in(item):
                    self._unpack(step, item, self._item(node, position))

    def _item(self, node: Any, position: int) -> Any:
        return self.graph.call_function(operator.getitem, (node, position))

    def _constant(self, thing: Any) -> Any:
        name = f"lamella_{len(self.attributes)}"
        self.attributes[name] = thing
        return self.graph.create_node("get_attr", name)

    def _set_grad(self, grad: bool) -> None:
        if grad != self.grad:
            self.graph.call_function(torch._C._set_grad_enabled, (grad,))
            self.grad = grad
