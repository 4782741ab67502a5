"""Runs a program, with each call on behalf of the module that made it."""

import itertools
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from lamella import aten
from lamella.aten.interpreter import converted
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, LamellaError
from lamella.nn.pytorch.module import TorchModule
from lamella.nn.pytorch.own_gradients import Waiting
from lamella.nn.pytorch.programs import Program

#: The ops that update running statistics, and where they take the mean and their mode.
_NORMS, _MEAN, _MODE = ("batch_norm.default", "instance_norm.default"), 3, 5


def run(
    root: Any,
    program: Program,
    operands: Sequence[Variable],
    before: Callable[[str, tuple[Any, ...]], None] | None = None,
) -> list[Variable]:
    """`root` is the TorchGraph. `before` is shown the op and the arguments of each call."""
    graph, last = program.graph, program.graph.last_reads
    values: dict[aten.Ref, Any] = dict(zip(graph.inputs, operands, strict=True))
    frozen = {
        id(variable)
        for _, layer in root.walk()
        if layer.frozen
        for _, variable in layer.own_leaves()
    }
    waiting = Waiting()
    with closing(_within_modules(root, program.modules)) as positions:
        for position in positions:
            node = graph.nodes[position]
            if before:
                before(node.op, aten.substituted(node.args, values.__getitem__))
            adapted = _adapted(node, root, values, frozen)
            with _naming(node, program.modules[position]):
                results = (
                    waiting.results(adapted, values)
                    if waiting.takes(node)
                    else converted(adapted, values.__getitem__, [r in last for r in node.outputs])
                )
                values |= {r: x for r, x in zip(node.outputs, results, strict=True) if r in last}
            for ref in node.reads:
                if last[ref] == position:
                    values.pop(ref, None)
    outputs = [values[ref] for ref in graph.outputs]
    if not all(isinstance(y, Variable) for y in outputs):
        raise ArgumentError("each output of its program must be a tensor")
    return outputs


@contextmanager
def _naming(node: aten.Node, module: str) -> Iterator[None]:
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


def _adapted(
    node: aten.Node, root: Any, values: Mapping[aten.Ref, Any], frozen: Container[int]
) -> aten.Node:
    """The call as `freeze` and `astype` have changed it, by the rules of Lamella's own layers."""
    op, args = node.op, list(node.args)
    given = [values[arg] if isinstance(arg, aten.Ref) else None for arg in args]
    if op in _NORMS and len(args) > _MODE and isinstance(mean := given[_MEAN], Variable):
        # PyTorch refuses a single value for each channel, which an epoch's last batch may have.
        if id(mean) in frozen or getattr(given[0], "size", None) == mean.size:
            args[_MODE] = False
    elif op == "copy_.default" and args and id(given[0]) in frozen:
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
