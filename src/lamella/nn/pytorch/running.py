"""Runs a program, with each call on behalf of the module that made it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from lamella import aten
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, LamellaError
from lamella.core.recording import Origin, current_origin, on_behalf_of
from lamella.nn.pytorch.module import TorchModule
from lamella.nn.pytorch.programs import Program

# Both take the running mean, and whether to use the batch's own, at these positions.
_NORMS, _MEAN, _MODE = ("batch_norm.default", "instance_norm.default"), 3, 5


def run(
    root: TorchModule, program: Program, operands: Sequence[Variable], recorded_in: str
) -> list[Variable]:
    layers = (layer for _, layer in root.walk() if layer.frozen)
    held = {id(variable) for layer in layers for _, variable in layer.own_leaves()}
    frozen = frozenset(aten.Ref(slot) for slot, x in enumerate(operands) if id(x) in held)
    graph = adapted(program.graph, frozen, recorded_in, root.dtype.name)
    graph = _specialised(graph, *(aten.Tensor(x.shape, x.dtype.name) for x in operands))
    outputs = aten.run(graph, operands, _Modules(root, program).within)
    if not all(isinstance(y, Variable) for y in outputs):
        raise ArgumentError("each output of its program must be a tensor")
    return outputs


@lru_cache(maxsize=64)
def adapted(graph: aten.Graph, frozen: frozenset[aten.Ref], old: str, new: str) -> aten.Graph:
    """The graph after `freeze`, which keeps buffers too, and after `astype` from old to new."""
    nodes = []
    for node in graph.nodes:
        op, args = node.op, tuple([new if arg == old else arg for arg in node.args])
        if op == "copy_.default" and frozen.intersection(args[:1]):
            op, args = "alias.default", args[:1]
        node = aten.Node(op, args, node.outputs)
        nodes.append(_at_rest(node) if _running_mean(node) in frozen else node)
    return aten.Graph(graph.inputs, tuple(nodes), graph.outputs)


@lru_cache(maxsize=64)
def _specialised(graph: aten.Graph, *operands: aten.Tensor) -> aten.Graph:
    """For these shapes, without the sizes and idle slices that hide patterns from the rewrites."""
    known: dict[Any, Any] = dict(zip(graph.inputs, operands, strict=True))
    replaced: dict[Any, Any] = {}
    nodes = []
    for given in graph.nodes:
        args = aten.substituted(given.args, lambda ref: replaced.get(ref, ref))
        node = aten.Node(given.op, args, given.outputs)
        # PyTorch refuses a norm with one value for each channel, but the last batch of an epoch may
        # be a single sample. It uses its statistics, as `nn.BatchNorm` does.
        shape = getattr(known.get(node.args[0]), "shape", ()) if _running_mean(node) else ()
        if shape and math.prod(shape[:1] + shape[2:]) == 1:
            node = _at_rest(node)
        try:
            results = aten.probe(node, known)
        except aten.Unsupported:  # Running it will say where.
            return graph
        known.update(zip(node.outputs, results, strict=True))
        y = node.outputs[0] if len(results) == 1 and node.outputs[0] not in graph.outputs else None
        # A slice of an input stays, since the input may be overwritten.
        may_go = node.op == "slice.Tensor" and args[0] not in graph.inputs
        if y and isinstance(known[y], int | float):
            replaced[y] = known[y]
        elif y and may_go and known[y] == known.get(args[0]):
            replaced[y] = args[0]
        else:
            nodes.append(node)
    return aten.Graph(graph.inputs, tuple(nodes), graph.outputs)


def _running_mean(node: aten.Node) -> Any:
    return node.args[_MEAN] if node.op in _NORMS and len(node.args) > _MODE else None


def _at_rest(norm: aten.Node) -> aten.Node:
    return aten.Node(norm.op, (*norm.args[:_MODE], False, *norm.args[_MODE + 1 :]), norm.outputs)


class _Modules:
    """Follows one run through the modules, whose names, devices and `recompute` its ops take."""

    def __init__(self, root: TorchModule, program: Program) -> None:
        self._program, self._latest = program, ""
        outer = current_origin.get()
        self._entered: list[tuple[str, TorchModule, Origin]] = [("", root, outer)]
        self._outermost = outer._replace(path=(*outer.path, root.name or root.kind))

    @contextmanager
    def within(self, node: aten.Node) -> Iterator[None]:
        # A node that a rewrite has added goes with the one before it.
        self._latest = self._program.module_of(node, self._latest)
        names, entered = self._latest.split(".") if self._latest else [], self._entered
        while [name for name, _, _ in entered[1:]] != names[: len(entered) - 1]:
            entered.pop()
        for name in names[len(entered) - 1 :]:
            _, outer, origin = entered[-1]
            with on_behalf_of(origin):
                entered.append((name, outer[name], outer[name].origin_as(name)))
        with on_behalf_of(entered[-1][2] if names else self._outermost), naming(node, self._latest):
            yield


@contextmanager
def naming(node: aten.Node, module: str) -> Iterator[None]:
    """Puts the call in front of the message of an error from within."""
    place = f"{node.op} in {module!r}" if module else node.op
    try:
        yield
    except ArgumentError as error:
        error.args = (f"{place}: {error}",)
        raise
    except aten.Unsupported as error:
        raise ArgumentError(f"{place}: {error}") from error
    except LamellaError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # They may come from a damaged file.
        raise ArgumentError(f"{place} cannot take its arguments: {error}") from error
