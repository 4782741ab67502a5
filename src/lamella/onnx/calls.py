"""What an operator is given, and the table of the operators."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lamella.core.errors import FormatError
from lamella.onnx.graph import Node
from lamella.onnx.operation import Operation
from lamella.onnx.values import Builder, Value

#: `operator(call, *inputs)` gives a Value, or a list of them. An input that is left out is None.
Operator = Callable[..., Any]
_O = TypeVar("_O", bound=Operator)
OPERATORS: dict[str, Operator] = {}


def operator(*kinds: str) -> Callable[[_O], _O]:
    def enter(function: _O) -> _O:
        OPERATORS.update(dict.fromkeys(kinds, function))
        return function

    return enter


class Call(Operation):
    """An operation on Values."""

    def __init__(
        self,
        builder: Builder,
        node: Node,
        inputs: Sequence[Value | None],
        opset: int,
        training: bool,
        frozen: bool,
    ) -> None:
        super().__init__(node.kind, inputs, node.attributes, len(node.outputs), opset)
        self.builder, self.training, self.frozen = builder, training, frozen
        self._outputs = node.outputs

    def wants(self, output: int) -> bool:
        return any(self._outputs[output : output + 1])

    def integers(self, position: int, name: str, default: Any = None) -> Any:
        """A short list of them, such as a shape, or None."""
        given = self.constant(position, name, default)
        if given is not None and (given.size > 64 or (given.size and given.dtype.kind not in "iu")):
            raise FormatError(f"its {name} must be a few integers, got {given.dtype} {given.shape}")
        return None if given is None else given.reshape(-1).tolist()

    def number(self, position: int, name: str, default: Any = None) -> Any:
        given = self.constant(position, name, default)
        return None if given is None else given.item()

    def _as_constant(self, value: Value, name: str) -> Any:
        if value.varies:
            raise FormatError(f"its {name} must follow from shapes and constants, not from data")
        return self.builder.computed(value)
