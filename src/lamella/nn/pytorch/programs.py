"""What a PyTorch module computes in one mode, and its form in a layer's settings and in files.

That form is nested tuples of numbers and text, in which "%3" is value 3:

    program   (mode, conditions, nodes, outputs)
    node      (op, arguments, results, the name of the module that made the call)
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamella import aten
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError
from lamella.nn.pytorch.conditions import Expression, check, holds
from lamella.nn.pytorch.own_gradients import GRADIENT_OF, WITH_GRADIENTS, folded

MODES = ("training", "inference", "both")
_REF = re.compile(r"%(\d{1,9})")
_LARGEST = 2**63
# These make probabilities of probabilities.
_PASSING = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "select"),
    *("slice", "contiguous", "clone", "detach", "to"),
}


@dataclass(frozen=True)
class Program:
    mode: str
    #: It is right for the inputs for which all of these hold.
    conditions: tuple[Expression, ...]
    #: Its inputs are the model's, then the weights, and then the constants.
    graph: aten.Graph
    #: The module that makes each value, such as "encoder.0", or "" for the outermost one.
    modules: Mapping[Any, str]

    def module_of(self, node: aten.Node, default: str = "") -> str:
        return next(
            (self.modules[ref] for ref in node.outputs if ref and ref in self.modules), default
        )

    def final_activation(self, output: int) -> str | None:
        """The softmax or the sigmoid that has made the values of this output."""
        wanted = self.graph.outputs[output]
        for node in reversed(self.graph.nodes):
            if wanted in node.outputs:
                name = node.op.partition(".")[0]
                if name not in _PASSING or not node.reads:
                    return name if name in ("softmax", "sigmoid") else None
                wanted = node.reads[0]
        return None

    def serves(self, training: bool) -> bool:
        return self.mode in ("both", "training" if training else "inference")

    def unmet(self, shapes: Sequence[Shape]) -> list[Expression]:
        return [item for item in self.conditions if not holds(item, shapes)]

    def as_setting(self) -> tuple[Any, ...]:
        nodes = [
            (node.op, *aten.substituted((node.args, node.outputs), repr), self.module_of(node))
            for node in self.graph.nodes
        ]
        return self.mode, self.conditions, tuple(nodes), tuple(map(repr, self.graph.outputs))

    def __deepcopy__(self, memo: object) -> "Program":
        return self


def parsed(setting: Any, ranks: Sequence[int], inputs: int, outputs: int) -> Program:
    """It may be damaged. `ranks` are of the model's inputs, and `inputs` counts all operands."""
    match setting:
        case (str(mode), tuple(assumed), tuple(listed), tuple(returned)) if mode in MODES:
            pass
        case _:
            raise ArgumentError(f"{setting!r:.80} is no program")
    for condition in assumed:
        check(condition, ranks)
    given = tuple(map(aten.Ref, range(inputs)))
    known, nodes = set(given), []
    for item in listed:
        nodes.append(_node(item, known))
    ops = {node.op for node in nodes} - {GRADIENT_OF, WITH_GRADIENTS}
    if unknown := sorted(op for op in ops if not aten.knows(op)):
        raise ArgumentError(f"it uses {', '.join(unknown):.200}, which needs a newer Lamella")
    results = _arguments(returned)
    if len(results) != outputs or not known.issuperset(results):
        raise ArgumentError(f"a program must give {outputs} of its values, got {returned!r:.80}")
    graph = aten.Graph(given, tuple(nodes), results)
    modules = {
        ref: item[3] for node, item in zip(nodes, listed, strict=True) for ref in node.outputs
    }
    return Program(mode, assumed, folded(graph), modules)


def _node(item: Any, known: set[aten.Ref]) -> aten.Node:
    """Adds its results to the values that are known."""
    match item:
        case (str(op), tuple(args), tuple(results), str()):
            node = aten.Node(op, _arguments(args), _arguments(results))
        case _:
            raise ArgumentError(f"{item!r:.80} is no call of an op")
    if missing := [ref for ref in node.reads if ref not in known]:
        raise ArgumentError(f"{op:.80} reads {missing[0]}, which no earlier call gives")
    for ref in node.outputs:
        if not isinstance(ref, aten.Ref | None) or ref in known:
            raise ArgumentError(f"{op:.80} gives {ref!r:.80}, which is no new value")
        if ref is not None:
            known.add(ref)
    return node


def _arguments(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([_argument(item) for item in items])


def _argument(item: Any) -> Any:
    if type(item) is tuple:
        return _arguments(item)
    if type(item) is str:
        return aten.Ref(int(found[1])) if (found := _REF.fullmatch(item)) else item
    if item is None or type(item) in (bool, float) or (type(item) is int and abs(item) <= _LARGEST):
        return item
    raise ArgumentError(f"an op takes no argument such as {item!r:.80}")
