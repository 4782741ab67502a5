"""Writes the steps of a region as a graph without mutation."""

from collections.abc import Callable, Sequence

from lamella.aten import Graph, Node, Ref, substituted
from lamella.aten.mutation import REVERSIBLE, Mutable, Writer
from lamella.torch.steps import Call, Step, Value


def can_write_through(value: Value, grad: bool) -> bool:
    # Such a write changes the values, while their gradient passes as if it had not.
    if not grad and value.root.requires_grad:
        return False
    views = [ancestor.view for ancestor in value.lineage() if ancestor.view]
    return all(view.name in REVERSIBLE and view.grad == grad for view in views)


def functional(
    steps: Sequence[Step], outputs: Sequence[Value], is_input: Callable[[Value], bool]
) -> tuple[Graph, list[Value]]:
    """The graph, and the values that are its inputs."""
    calls = [call for step in steps for call in step.calls if not call.is_view]
    writer = _RegionWriter(is_input, any(call.grad for call in calls))
    for call in calls:
        writer.compute(call)
    results = writer.read(list(map(writer.tensor_of, outputs)))
    nodes = tuple(writer.needed_for(results).values())
    read = {*results, *(ref for node in nodes for ref in node.reads)}
    inputs = {value: ref for value, ref in writer.inputs.items() if ref in read}
    return Graph(tuple(inputs.values()), nodes, results), list(inputs)


class _RegionWriter(Writer):
    def __init__(self, is_input: Callable[[Value], bool], grad: bool) -> None:
        super().__init__()
        self.inputs: dict[Value, Ref] = {}
        self._is_input, self._grad = is_input, grad
        self._tensors: dict[Value, Mutable] = {}

    def compute(self, call: Call) -> None:
        assert call.node is not None
        refs = {value.number: self.read(self._operand(call, value)) for value in call.reads}
        args = substituted(call.node.args, lambda ref: refs[ref.number])
        results = tuple([self.new_ref() for _ in call.outputs])
        self.add(node := Node(call.node.op, args, results))
        if call.updates:
            self.updating.add(node)
        for value, ref in zip(call.outputs, results, strict=True):
            result = Mutable(shape=value.shape or (), contents=ref)
            if call.writes:
                self.write(self.tensor_of(value), result)
            else:
                self._tensors[value] = result

    def tensor_of(self, value: Value) -> Mutable:
        """What the region has not computed is an input, or else a view."""
        if value not in self._tensors:
            tensor = self._tensors[value] = Mutable(shape=value.shape or ())
            if self._is_input(value):
                tensor.contents = self.inputs[value] = self.new_ref()
            else:
                call = value.view
                assert call is not None
                tensor.parent = self._operand(call, value.parent)
                tensor.view, tensor.slot = call.node, call.outputs.index(value)
        return self._tensors[value]

    def _operand(self, call: Call, value: Value) -> Mutable:
        tensor = self.tensor_of(value)
        return tensor.detached() if self._grad and not call.grad and value.requires_grad else tensor
