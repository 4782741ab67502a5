"""From an ONNX graph, for inputs of given shapes, to calls of ATen's ops.

The shapes are known, so arithmetic on them is done at once, and only the work on data is left.
"""

import itertools
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

from lamella.core.dtypes import BOOL, INT64
from lamella.core.errors import FormatError, LamellaError, ShapeError
from lamella.onnx import operators as _operators  # noqa: F401  It fills the table.
from lamella.onnx.calls import OPERATORS, Call
from lamella.onnx.folding import FOLDS, fold_constants
from lamella.onnx.graph import Graph, Node
from lamella.onnx.operation import MOST_AXES, check_axes
from lamella.onnx.values import Builder, Value, concat

Scope = MutableMapping[str, Any]
_CONTROL = ("If", "Loop", "Scan")
#: Their results grow with the sizes. Those stay calls, so that an export can follow them.
_GROWING = ("ConstantOfShape", "Expand", "Range", "Tile")
# A damaged file can give an operator anything.
_FROM_BAD_ARGUMENTS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def knows(kind: str) -> bool:
    return kind in OPERATORS or kind in _CONTROL


def known_kinds() -> set[str]:
    return {*OPERATORS, *_CONTROL}


class Translator:
    def __init__(self, builder: Builder, opset: int, training: bool, frozen: bool) -> None:
        self._builder, self._settings = builder, (opset, training, frozen)

    def run(self, graph: Graph, inputs: Sequence[Value], outer: Scope) -> list[Value]:
        scope: Scope = ChainMap({"": None, **dict(zip(graph.inputs, inputs, strict=True))}, outer)
        for node in graph.nodes:
            try:
                self._builder.count_steps(1)
                results = self._results(node, [scope[name] for name in node.inputs], scope)
            except (LamellaError, *_FROM_BAD_ARGUMENTS) as error:
                reason = (
                    error
                    if isinstance(error, LamellaError)
                    else f"it cannot take its inputs ({error})"
                )
                # Other sizes may mend anything but what is not supported.
                kind = FormatError if isinstance(error, FormatError) else ShapeError
                raise kind(f"{node.name!r:.120} ({node.kind}): {reason}") from error
            scope.update(item for item in zip(node.outputs, results, strict=False) if item[0])
        return [scope[name] for name in graph.outputs]

    def _results(self, node: Node, inputs: list[Any], scope: Scope) -> list[Value]:
        call = Call(self._builder, node, inputs, *self._settings)
        if node.kind in FOLDS and node.kind not in _GROWING and all(map(_is_small, inputs)):
            arrays = [None if x is None else x.array for x in inputs]
            folded = fold_constants(call.with_inputs(arrays), self._builder.budget)
            return [*map(self._builder.constant, folded)]
        if node.kind in _CONTROL:
            given = {"If": self._if, "Loop": self._loop, "Scan": self._scan}[node.kind](call, scope)
        else:
            given = OPERATORS[node.kind](call, *inputs)
        call.check_all_read()
        results = given if isinstance(given, list) else [given]
        if any(node.outputs[len(results) :]):
            raise FormatError(f"only {len(results)} of its outputs can be read")
        check_axes(max((y.ndim for y in results if isinstance(y, Value)), default=0))
        return results

    def _if(self, call: Call, scope: Scope) -> list[Value]:
        branches = call.get("else_branch"), call.get("then_branch")
        if not (condition := call.input(0)).varies:
            return self.run(branches[bool(call.number(0, "condition"))], [], scope)
        pairs = list(zip(*(self.run(branch, [], scope) for branch in branches), strict=True))
        if any(no.shape != yes.shape for no, yes in pairs):
            raise FormatError("the data chooses between results of different shapes")
        return [condition.reshape().where(yes, no) for no, yes in pairs]

    def _turn(self, body: Graph, inputs: Sequence[Value], scope: Scope) -> list[Value]:
        self._builder.unrolls(len(body.nodes) + len(inputs))
        return self.run(body, inputs, scope)

    def _loop(self, call: Call, scope: Scope) -> list[Value]:
        """It is unrolled."""
        body, most, states = call.get("body"), call.number(0, "trip count"), call.inputs[2:]
        going, steps = call.input(1) or self._builder.constant(True, BOOL), []
        for step in itertools.count() if most is None else range(most):
            if call.input(1) and not call.with_inputs([going]).number(0, "condition"):
                break
            given = [self._builder.constant(step, INT64), going, *states]
            going, *results = self._turn(body, given, scope)
            states = results[: len(states)]
            steps.append(results[len(states) :])
        return [*states, *_joined(steps, len(body.outputs) - 1 - len(states), [], [])]

    def _scan(self, call: Call, scope: Scope) -> list[Value]:
        body, count = call.get("body"), call.get("num_scan_inputs")
        if call.opset < 9:
            raise FormatError("it is read from operator set 9 on")
        states, lines, steps = call.inputs[:-count], call.inputs[-count:], []
        axes = call.get("scan_input_axes", [0] * count)
        turned = call.get("scan_input_directions", [0] * count)
        (length,) = {x.shape[axis] for x, axis in zip(lines, axes, strict=True)}
        for step in range(length):
            each = zip(lines, axes, turned, strict=True)
            given = [x.at(axis, ~step if backward else step) for x, axis, backward in each]
            results = self._turn(body, states + given, scope)
            states = results[: len(states)]
            steps.append(results[len(states) :])
        settings = call.get("scan_output_axes", []), call.get("scan_output_directions", [])
        return [*states, *_joined(steps, len(body.outputs) - len(states), *settings)]


def _is_small(x: Any) -> bool:
    """Whether it is known, and no larger than the paddings of a shape."""
    return x is None or (isinstance(x, Value) and x.array is not None and x.size <= 2 * MOST_AXES)


def _joined(
    steps: list[list[Value]], count: int, axes: list[int], turned: list[int]
) -> list[Value]:
    """What the steps of a loop have given, each along a new axis."""
    if count and not steps:
        raise FormatError("it runs no step, so the shapes of its results are not known")
    each = zip(zip(*steps, strict=True), axes or [0] * count, turned or [0] * count, strict=True)
    return [
        concat([y.unsqueeze(axis) for y in results[:: -1 if backward else 1]], axis)
        for results, axis, backward in each
    ]
