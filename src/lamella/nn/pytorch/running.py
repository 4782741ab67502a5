"""Runs a program, with each call on behalf of the module that made it."""

import itertools
from collections.abc import Callable, Container, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from lamella import aten
from lamella.aten.interpreter import converted
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, LamellaError
from lamella.nn.pytorch.module import TorchModule
from lamella.nn.pytorch.programs import Program

#: The ops that update running statistics, with where they take the mean and their mode.
_NORMS = {"batch_norm.default": (3, 5), "instance_norm.default": (3, 5)}


def run(
    root: Any,
    program: Program,
    operands: Sequence[Variable],
    before: Callable[[str, tuple[Any, ...]], None] | None = None,
) -> list[Variable]:
    """`root` is the TorchGraph. `before` is shown the op and the arguments of each call."""
    graph = program.graph
    values: dict[aten.Ref, Any] = dict(zip(graph.inputs, operands, strict=True))
    frozen = {
        id(variable)
        for _, layer in root.walk()
        if layer.frozen
        for _, variable in layer.own_leaves()
    }
    with closing(_within_modules(root, program.modules)) as positions:
        for position in positions:
            node = graph.nodes[position]
            if before:
                before(node.op, aten.substituted(node.args, values.__getitem__))
            adapted = _adapted(node, root, lambda ref: id(values[ref]) in frozen)
            values.update(_results(adapted, program.modules[position], values, graph.last_reads))
            for ref in node.reads:
                if graph.last_reads[ref] == position:
                    values.pop(ref, None)
    outputs = [values[ref] for ref in graph.outputs]
    if not all(isinstance(y, Variable) for y in outputs):
        raise ArgumentError("each output of its program must be a tensor")
    return outputs


def _results(
    node: aten.Node, module: str, values: Mapping[aten.Ref, Any], wanted: Container[Any]
) -> dict[Any, Any]:
    place = f"{node.op} in {module!r}" if module else node.op
    try:
        results = converted(node, values.__getitem__, [ref in wanted for ref in node.outputs])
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
    return {ref: x for ref, x in zip(node.outputs, results, strict=True) if ref in wanted}


def _adapted(node: aten.Node, root: Any, is_frozen: Callable[[aten.Ref], bool]) -> aten.Node:
    """The call as `freeze` and `astype` have changed it."""
    op, args = node.op, list(node.args)
    mean, mode = _NORMS.get(op, (0, 0))
    if len(args) > mode > 0 and isinstance(args[mean], aten.Ref) and is_frozen(args[mean]):
        args[mode] = False
    if op == "copy_.default" and args and isinstance(args[0], aten.Ref) and is_frozen(args[0]):
        op, args = "alias.default", args[:1]
    own = [root.in_own_type(arg) if isinstance(arg, str) else arg for arg in args]
    return aten.Node(op, tuple(own), node.outputs)


def _within_modules(root: TorchModule, modules: Sequence[str]) -> Generator[int, None, None]:
    """Each node's position, while its module and those around it are running."""
    entered: list[tuple[str, TorchModule, ExitStack]] = []
    try:
        for module, positions in itertools.groupby(range(len(modules)), modules.__getitem__):
            names = module.split(".") if module else []
            while [name for name, _, _ in entered] != names[: len(entered)]:
                entered.pop()[2].close()
            for name in names[len(entered) :]:
                layer, scope = (entered[-1][1] if entered else root)[name], ExitStack()
                if not isinstance(layer, TorchModule):
                    raise ArgumentError(f"{module!r:.80} is no module")
                scope.enter_context(layer.running(name))
                entered.append((name, layer, scope))
            yield from positions
    finally:
        while entered:
            entered.pop()[2].close()
