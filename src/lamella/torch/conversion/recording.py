"""One export of a module, as a graph of Lamella's with all that is known of its sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from lamella.aten import Node, Ref, refs_in
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.torch.conversion.exporting import Export
from lamella.torch.conversion.recurrent import RECURRENCE
from lamella.torch.conversion.sizes import Expression, Sizes
from lamella.torch.conversion.translation import Translator, Value, spec_of
from lamella.torch.conversion.weights import COUNTER, Weights, values_of

#: ("input", its position), ("weight", its name), or ("constant", its position).
Operand = tuple[str, Any]
#: In the shape of an output: the batch size, and any other size that depends on it.
BATCH, OF_BATCH = "batch", "of batch"
_FIRST = "module."


@dataclass(frozen=True)
class Recording:
    nodes: tuple[Node, ...]
    modules: tuple[str, ...]
    operands: dict[Ref, Operand]
    outputs: dict[str, Ref]
    #: Each extent is a number, None if it is free, `BATCH` or `OF_BATCH`.
    shapes: tuple[tuple[Any, ...], ...]
    #: The shape of each output at the example's sizes.
    examples: tuple[tuple[int, ...], ...]
    conditions: tuple[Expression, ...]
    has_free_batch: bool
    #: What the module's own code has asked of the batch size.
    asks_for_batch: bool
    #: For each recurrence and attention, its module, and its number of steps as an extent.
    sequences: tuple[tuple[str, Any], ...]
    #: Each op that Lamella lacks, the reason if there is more to say, and the place.
    refusals: tuple[tuple[str, str, str], ...]

    @property
    def time_first(self) -> str | None:
        """A module that takes what should be the batch for the steps of a sequence."""
        return next((name for name, steps in self.sequences if steps in (BATCH, OF_BATCH)), None)


class Constants:
    """The tensors that a module uses but does not save. Equal ones are kept once."""

    def __init__(self) -> None:
        self.arrays: list[Buffer] = []
        self._positions: dict[Any, int] = {}

    def position_of(self, values: Buffer) -> int:
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._positions:
            self._positions[key] = len(self.arrays)
            self.arrays.append(values)
        return self._positions[key]


def recorded(export: Export, module: Any, weights: Weights, constants: Constants) -> Recording:
    translator, graph = Translator(), export.program.graph_module
    writer, modules = translator.writer, dict(module.named_modules(remove_duplicate=False))
    placeholders = [call for call in graph.graph.nodes if call.op == "placeholder"]
    values: dict[Any, Value] = {}
    given, inputs, labels = [], list[Any](), {}
    for call, spec in zip(placeholders, export.program.graph_signature.input_specs, strict=True):
        fake, label = call.meta.get("val"), str(spec.target).removeprefix(_FIRST)
        if spec.kind.name == "USER_INPUT":
            operand: Operand = ("input", len(inputs))
            inputs.append(fake)
        elif not isinstance(tensor := export.tensors.get(spec.target), torch.Tensor):
            raise ArgumentError(f"{label} is no tensor, and so cannot be part of a model")
        elif name := weights.name_of(tensor):
            operand = ("weight", name)
        else:
            operand = ("constant", constants.position_of(values_of(label, tensor)))
        tracked = spec.kind.name in ("USER_INPUT", "PARAMETER") and fake.is_floating_point()
        # Equal constants are one array, but stay two tensors: one of them may be written to.
        key = (*operand, label) if operand[0] == "constant" else operand
        given.append(values.setdefault(key, Value.of(fake, writer.new_ref(), tracked)))
        labels[key] = label
    starts = {key: writer.read(value) for key, value in values.items()}
    operands = {ref: key[:2] for key, ref in starts.items()}

    def module_of(call: Any) -> tuple[str, str]:
        paths = [path for path, _ in call.meta.get("nn_module_stack", {}).values()]
        names = [path.removeprefix(_FIRST) for path in paths if path.startswith(_FIRST)]
        name = next((name for name in reversed(names) if name in modules), "")
        return name, f"{name} ({type(modules[name]).__name__})" if name else type(module).__name__

    results = translator.run(graph, given, module_of)
    writer.module = ""
    if len(results) != len(export.output_names):
        raise ArgumentError(
            "this version of PyTorch exports the module in a form that is not known"
        )
    outputs = writer.read(results)
    written = [key for key, value in values.items() if value.contents != starts[key]]
    for key in written:
        if key[0] == "weight" and key[1].rpartition(".")[2] != COUNTER:
            if weights.tensors[key[1]].requires_grad:
                _refuse_change(labels[key], "a parameter")
            writer.emit("copy_.default", starts[key], writer.read(values[key].detached()), False)
            writer.updating.add(writer.nodes[-1])
    needed = writer.needed_for(outputs)
    read = {ref for node in needed for ref in node.reads}
    statistics = {ref for node in writer.updating for ref in refs_in(node.args[3:5])}
    for key, start in starts.items():
        changed = key in written or labels[key] in export.assigned or start in statistics
        if key[0] == "constant" and changed and start in read:
            _refuse_change(labels[key], "not in its state_dict")
    sizes = Sizes(inputs)
    refusals = tuple(translator.refusals[n.op] for n in needed if n.op in translator.refusals)
    return Recording(
        tuple(_cumulative(node, operands, weights) for node in needed.values()),
        tuple(writer.modules[node] for node in needed),
        operands,
        dict(zip(export.output_names, outputs, strict=True)),
        tuple(tuple(_extent(size, sizes) for size in y.fake.shape) for y in results),
        tuple(spec_of(y.fake).shape for y in results) if not refusals else (),
        sizes.conditions(export.branches, translator.seen),
        sizes.has_free_batch,
        any(map(sizes.depends_on_batch, export.branches)),
        tuple(
            (module_of(call)[1], _extent(steps, sizes))
            for call in translator.seen
            if (steps := _steps_of(call)) is not None
        ),
        refusals,
    )


def _refuse_change(name: str, kind: str) -> NoReturn:
    raise ArgumentError(
        f"the module's forward changes {name}, which is {kind}; a model follows such changes only "
        "to a buffer that is saved"
    )


def _cumulative(node: Node, operands: dict[Ref, Operand], weights: Weights) -> Node:
    """For an average over all batches, Lamella's batch_norm takes their count as its momentum."""
    if node.op != "batch_norm.default" or node.args[3] not in operands:
        return node
    counter = ("weight", weights.counters.get(operands[node.args[3]][1]))
    refs = [ref for ref, operand in operands.items() if operand == counter]
    return Node(node.op, (*node.args[:6], *refs, *node.args[7:]), node.outputs) if refs else node


def _extent(size: Any, sizes: Sizes) -> Any:
    if sizes.depends_on_batch(size):
        return BATCH if sizes.is_batch(size) else OF_BATCH
    return sizes.fixed(size)


def _steps_of(call: Any) -> Any:
    """The length of the sequence, if the call is a recurrence or an attention."""
    name = str(call.target)
    if call.target is RECURRENCE:
        return call.args[2].meta["val"].shape[int(call.args[-1])]
    if name.startswith("aten.scaled_dot_product_attention"):
        return call.args[1].meta["val"].shape[-2]
    # Written out, as MultiheadAttention does by default, it is a softmax of each head's scores.
    if name.startswith("aten.softmax") and (scores := call.meta["val"]).ndim > 2:
        return scores.shape[-1] if call.args[1] in (-1, scores.ndim - 1) else None
    return None


def fitted(recordings: Sequence[Recording], batches: Sequence[int]) -> Recording | None:
    """One for any batch size, if these differ only in numbers that are linear in theirs.

    Code such as `int(x.shape[0])` fixes the batch size of an export, though not of the module.
    """
    first = recordings[0]
    alike = [
        (r.modules, r.operands, r.outputs, [(n.op, n.outputs) for n in r.nodes]) for r in recordings
    ]
    if any(other != alike[0] for other in alike):
        return None
    x = next(ref for ref, operand in first.operands.items() if operand == ("input", 0))
    sizes = [Node("sym_size.int", (x, 0), (Ref(-1),))]

    def emit(op: str, *args: Any) -> Any:
        sizes.append(Node(op, args, (Ref(-1 - len(sizes)),)))
        return sizes[-1].outputs[0]

    def merged(*items: Any) -> Any:
        if len(set(map(repr, items))) == 1:
            return items[0]
        if all(type(item) is tuple and len(item) == len(items[0]) for item in items):
            return tuple(map(merged, *items))
        if not all(type(item) in (int, float) for item in items):
            raise ArithmeticError
        slope = type(items[0])((items[1] - items[0]) // (batches[1] - batches[0]))
        offset = items[0] - slope * batches[0]
        if [slope * batch + offset for batch in batches] != list(items):
            raise ArithmeticError
        return emit("python.add", emit("python.mul", Ref(-1), slope), offset)

    try:
        nodes = [
            Node(same[0].op, merged(*(node.args for node in same)), same[0].outputs)
            for same in zip(*(recording.nodes for recording in recordings), strict=True)
        ]
    except ArithmeticError:
        return None

    def extent(*each: int) -> Any:
        return BATCH if each == tuple(batches) else OF_BATCH if len(set(each)) > 1 else each[0]

    shapes = tuple(
        tuple(map(extent, *same))
        for same in zip(*(recording.shapes for recording in recordings), strict=True)
    )
    sequences = tuple(
        (same[0][0], extent(*(steps for _, steps in same)))
        for same in zip(*(recording.sequences for recording in recordings), strict=True)
    )
    modules = ("",) * len(sizes) + first.modules
    return replace(
        first,
        nodes=(*sizes, *nodes),
        modules=modules,
        shapes=shapes,
        sequences=sequences,
        has_free_batch=True,
    )
