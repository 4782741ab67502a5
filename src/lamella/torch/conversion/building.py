"""From a module and examples to a Model."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lamella import nn
from lamella.aten import Graph, Node, Ref, substituted
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.nn.interface import Program, holds, note_as_drawn
from lamella.torch.conversion.exporting import ExportError, Free, export, in_mode, quietly
from lamella.torch.conversion.initial import drawn_at_random
from lamella.torch.conversion.recording import (
    BATCH,
    OF_BATCH,
    Constants,
    Operand,
    Recording,
    fitted,
    recorded,
)
from lamella.torch.conversion.recurrent import MASKED, check_padding_is_idle
from lamella.torch.conversion.signature import Arguments, BatchAxis, unused
from lamella.torch.conversion.sizes import UnstatedError, free_shapes
from lamella.torch.conversion.weights import Weights, kind_of, unwrapped

# Two give the numbers that follow the batch size, and the third, far off, tests them.
_FITTED_BATCHES = (2, 3, 1031)
_ONE_SAMPLE = ("==", ("size", 0, 0), 1)
_WHOLE_BATCH = 2**31
_SHOWN = 3
_TIME_FIRST = "call from_torch with batch_axis=1, and give the model its data with the batch first"


def convert(
    given: Any, positional: Sequence[Any], named: Mapping[str, Any], batch_axis: BatchAxis
) -> nn.Model:
    module = unwrapped(given)
    _check_is_plain(module)
    weights = Weights(module)
    wide = any(getattr(x, "dtype", None) is torch.float64 for x in (*positional, *named.values()))
    dtype = weights.dtype or ("float64" if wide else "float32")
    arguments = Arguments(module, positional, named, dtype, batch_axis)
    conversion = _Conversion(module, weights, arguments)
    with quietly():
        recordings = {"inference": conversion.in_mode(training=False)}
        try:
            recordings["training"], reason = conversion.in_mode(training=True), None
            _check_same_outputs(recordings["training"][0], recordings["inference"][0])
        except ArgumentError as error:
            if module.training:
                raise type(error)(
                    f"in training mode: {error}. For a model that only predicts, call "
                    "module.eval() first"
                ) from error.__cause__
            recordings.pop("training", None)
            reason = f"it came from a module that converts for inference alone: {error}"
    _check_all_known(module, [item for items in recordings.values() for item in items])
    model = conversion.model(recordings, dtype)
    note_as_drawn(model, map(weights.variables.__getitem__, drawn_at_random(weights.tensors)))
    if first := recordings["inference"][0].time_first:
        model.metadata["predict_batch_size"] = _WHOLE_BATCH
        reason = (
            f"{first} takes axis 0 of the inputs for the steps of a sequence, which a Trainer "
            f"would shuffle and split; {_TIME_FIRST}"
        )
    if reason:
        model.metadata["cannot_train"] = reason
    return model


def _check_is_plain(module: Any) -> None:
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ArgumentTypeError("from_torch takes the module as it was before torch.jit made it")
    for name, part in (*module.named_modules(), *module.named_parameters()):
        if getattr(part, "_backward_hooks", None) or getattr(part, "_backward_pre_hooks", None):
            raise ArgumentError(
                f"{name or 'the module'} has a hook on its gradient, which a model would lose; "
                "remove it, or use a torch.autograd.Function"
            )


class _Conversion:
    def __init__(self, module: Any, weights: Weights, arguments: Arguments) -> None:
        self._module, self._weights, self._arguments = module, weights, arguments
        self._constants = Constants()
        # PyTorch takes any size of 1 for a fixed one.
        self._batch = max(arguments.examples[0].shape[0], 2)

    def in_mode(self, *, training: bool) -> list[Recording]:
        """For any batch, and after it one for a single sample if the module treats that apart."""
        with in_mode(self._module, self._weights, training):
            general = self._for_any_batch()
            if general.refusals:
                return [general]
            if not training and any(node.op.startswith(MASKED) for node in general.nodes):
                check_padding_is_idle(self._module, self._arguments)
            general = _batch_first(general)
            if general.asks_for_batch and not all(
                holds(item, self._shapes(1)) for item in general.conditions
            ):
                with suppress(ArgumentError):  # Then the module itself takes no single sample.
                    return [general, self._for_one_sample(general)]
            return [general]

    def _recorded(self, batch: int, free: Free) -> Recording:
        exported = export(self._module, self._arguments, batch, free)
        return recorded(exported, self._module, self._weights, self._constants)

    def _for_any_batch(self) -> Recording:
        choices: tuple[Free, ...] = ("all", "batch")
        for free in choices:
            # Much code takes no symbolic size, and the last resort gives the error that matters.
            with suppress(ExportError, UnstatedError):
                found = self._recorded(self._batch, free)
                tried = [self._shapes(batch) for batch in (2, 2 * self._batch)]
                allowed = all(holds(item, x) for item in found.conditions for x in tried)
                if found.refusals:
                    return found
                if not (found.has_free_batch and allowed):
                    break
                # With free lengths, PyTorch may not see that a size is the batch's.
                if free == "batch" or not any(OF_BATCH in shape for shape in found.shapes):
                    return found
        found = self._recorded(self._batch, "none")
        if found.refusals:
            return found
        try:
            fixed = [self._recorded(batch, "none") for batch in _FITTED_BATCHES]
        except ExportError as error:
            raise ShapeError(f"a model takes any batch size, but with another: {error}") from None
        if (general := fitted(fixed, _FITTED_BATCHES)) is None:
            raise ShapeError(
                f"cannot convert {kind_of(self._module)}: a model takes any batch size, but the "
                "module's calls depend on it, as in a loop over the samples; write that with ops "
                "on the whole batch"
            )
        return general

    def _for_one_sample(self, general: Recording) -> Recording:
        try:
            found = self._recorded(1, "all")
        except (ExportError, UnstatedError):
            found = self._recorded(1, "none")
        ranks = [[len(shape) for shape in item.shapes] for item in (found, general)]
        firsts = {shape[0] for shape in found.shapes if shape}
        if ranks[0] != ranks[1] or firsts != {1} or list(found.outputs) != list(general.outputs):
            raise ShapeError("a single sample gives other outputs")
        return replace(found, conditions=(_ONE_SAMPLE, *found.conditions))

    def _shapes(self, batch: int) -> list[tuple[int, ...]]:
        return [(batch, *item.shape[1:]) for item in self._arguments.examples]

    def model(self, recordings: Mapping[str, Sequence[Recording]], dtype: str) -> nn.Model:
        examples, general = self._arguments.examples, recordings["inference"][0]
        every = [item for items in recordings.values() for item in items]
        operands: dict[Operand, None] = dict.fromkeys(
            ("input", slot) for slot in range(len(examples))
        )
        read = dict.fromkeys(operand for item in every for operand in _operands_read(item))
        for kind in ("weight", "constant"):
            operands |= {operand: None for operand in read if operand[0] == kind}
        names = [name for kind, name in operands if kind == "weight"]
        constants = [self._constants.arrays[n] for kind, n in operands if kind == "constant"]
        programs = {
            mode: [_program(item, mode, list(operands)) for item in items]
            for mode, items in recordings.items()
        }
        shapes = free_shapes(general.conditions, self._shapes(self._batch))
        inputs = [
            nn.Input(
                shape,
                dtype=None if item.dtype.startswith("float") else item.dtype,
                example=item.shape[1:],
                name=item.name,
            )
            for item, shape in zip(examples, shapes, strict=True)
        ]
        taken = [item.name for item in examples]
        for name in general.outputs:
            taken.append(unused(name, taken))
        output_names = taken[len(examples) :]
        is_free = any(None in shape for shape in shapes)
        alone = len(output_names) == 1
        layer = nn.TorchGraph(
            kind_of(self._module),
            self._weights.members(names),
            [(x.name, x.dtype, s, x.shape[1:]) for x, s in zip(examples, shapes, strict=True)],
            [shape[1:] for shape in (general.shapes if is_free else general.examples)],
            names,
            constants,
            _settings(programs),
            dtype,
            name=output_names[0] if alone else unused("module", taken),
        )
        self._weights.stop_frozen_ones()
        for _, part in layer.walk():
            part.dtype = np.dtype(dtype)
            own = part.own_variables().values()
            # With buffers it is not frozen in Lamella's sense, as PyTorch goes on updating those.
            if not part.children() and 0 < len(part.own_parameters()) == len(own):
                part.frozen = not any(weight.requires_grad for weight in own)
        result = layer(*inputs)
        picked = [nn.TorchOutput(n, name=name) for n, name in enumerate(output_names)]
        return nn.Model(inputs, result if alone else [pick(result) for pick in picked])


def _batch_first(recording: Recording) -> Recording:
    """Outputs such as an LSTM's last state have the batch on another axis."""
    nodes, outputs, shapes = list(recording.nodes), dict(recording.outputs), []
    examples = []
    for name, shape, example in zip(outputs, recording.shapes, recording.examples, strict=True):
        if shape.count(BATCH) != 1 or OF_BATCH in shape:
            advice = "Return values for each sample, and leave the loss to the Trainer"
            if recording.time_first:
                advice = f"{recording.time_first} takes axis 0 for time; {_TIME_FIRST}"
            shown = ", ".join("?" if size in (None, OF_BATCH) else str(size) for size in shape)
            raise ShapeError(
                f"each output must have one axis for the batch, which is axis 0 of the examples, "
                f"but {name!r} has shape ({shown}). {advice}"
            )
        order = sorted(range(len(shape)), key=lambda axis: shape[axis] != BATCH)
        shapes.append(tuple(shape[axis] for axis in order))
        examples.append(tuple(example[axis] for axis in order))
        if order[0]:
            moved = Ref(-_WHOLE_BATCH - len(nodes))
            nodes.append(Node("permute.default", (outputs[name], tuple(order)), (moved,)))
            outputs[name] = moved
    modules = recording.modules + ("",) * (len(nodes) - len(recording.nodes))
    return replace(
        recording,
        nodes=tuple(nodes),
        modules=modules,
        outputs=outputs,
        shapes=tuple(shapes),
        examples=tuple(examples),
    )


def _check_same_outputs(training: Recording, inference: Recording) -> None:
    if training.refusals or inference.refusals:
        return
    each = [
        {name: shape[1:] for name, shape in zip(item.outputs, item.examples, strict=True)}
        for item in (training, inference)
    ]
    # One mode may have had to fix a size that the other leaves free.
    if list(each[0]) != list(each[1]) or each[0] != each[1]:
        raise ShapeError(
            f"a model has the same outputs in both modes, but its samples are {each[0]} in "
            f"training and {each[1]} in evaluation"
        )


def _check_all_known(module: Any, recordings: Sequence[Recording]) -> None:
    places: dict[str, dict[str, None]] = {}
    for name, reason, place in (item for recording in recordings for item in recording.refusals):
        if name:
            places.setdefault(f"{name} ({reason})" if reason else name, {})[place] = None
    if places:
        lines = [
            f"  {op}, in {', '.join(list(own)[:_SHOWN])}"
            + (f" and {len(own) - _SHOWN} more" if len(own) > _SHOWN else "")
            for op, own in places.items()
        ]
        raise ArgumentError(
            "\n".join(
                [
                    f"cannot convert {kind_of(module)}, as Lamella lacks these ops:",
                    *lines,
                    'torch.compile(module, backend="lamella") leaves such ops to PyTorch',
                ]
            )
        )


def _operands_read(recording: Recording) -> list[Operand]:
    refs = [*(ref for node in recording.nodes for ref in node.reads), *recording.outputs.values()]
    return [recording.operands[ref] for ref in refs if ref in recording.operands]


def _program(recording: Recording, mode: str, operands: Sequence[Operand]) -> Program:
    """Its values are numbered in order, from the operands on."""
    positions = {operand: Ref(number) for number, operand in enumerate(operands)}
    refs = {ref: positions[key] for ref, key in recording.operands.items() if key in positions}
    numbers, nodes = itertools.count(len(operands)), []
    for node in recording.nodes:
        refs |= {ref: Ref(next(numbers)) for ref in node.outputs if ref}
        nodes.append(Node(node.op, *substituted((node.args, node.outputs), refs.__getitem__)))
    outputs = tuple(refs[ref] for ref in recording.outputs.values())
    graph = Graph(tuple(positions.values()), tuple(nodes), outputs)
    pairs = zip(nodes, recording.modules, strict=True)
    modules = {ref: module for node, module in pairs for ref in node.outputs if ref}
    return Program(mode, recording.conditions, graph, modules)


def _settings(programs: Mapping[str, Sequence[Program]]) -> list[Any]:
    """Many modules do the same in both modes, and then one copy is enough."""
    both = [[replace(item, mode="both") for item in items] for items in programs.values()]
    kept = both[:1] if len(both) == 2 and both[0] == both[1] else programs.values()
    return [item.as_setting() for items in kept for item in items]
