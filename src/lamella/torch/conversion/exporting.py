"""Runs torch.export on a module in one mode, and leaves the module as it was."""

import copy
import logging
import random
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from lamella.core.errors import ArgumentError, LamellaError
from lamella.torch.conversion.signature import Arguments, outputs_of
from lamella.torch.conversion.stand_ins import standing_in
from lamella.torch.conversion.weights import Weights, is_cumulative, values_of

Free = Literal["all", "batch", "none"]
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_ANY_MOMENTUM = 0.5
_CONTAINERS = (list, dict, OrderedDict)


class ExportError(ArgumentError):
    """PyTorch could not record the module."""


@dataclass
class Export:
    #: PyTorch's ExportedProgram, of a module that holds the user's as `module`.
    program: Any
    #: The parameters and buffers, by their names there.
    tensors: dict[str, Any]
    output_names: list[str]
    #: What the module's code has found true of the sizes.
    branches: list[Any]
    #: The tensors outside the state that `forward` has replaced.
    assigned: set[str]


class _Flat(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, forward: Any) -> None:
        super().__init__()
        self.module, self._forward = module, forward

    def forward(self, *inputs: Any) -> Any:
        return self._forward(self.module, inputs)


def export(module: Any, arguments: Arguments, batch: int, free: Free) -> Export:
    names: list[str] = []
    branches: list[Any] = []
    saved, assigned = set(module.state_dict()), set[str]()

    def forward(traced: Any, inputs: Any) -> Any:
        """`traced` may be the exporter's proxy for the module, by which it follows names."""
        args, kwargs = arguments.with_inputs(inputs)
        before = _attribute_tensors(module)
        with standing_in(module, branches), _no_other_randomness():
            outputs = outputs_of(traced(*args, **kwargs))
        # The exporter misses an assignment to a submodule's buffer.
        for name, new in _attribute_tensors(module).items():
            if name in saved and new is not before[name]:
                if new.shape != before[name].shape:
                    raise ArgumentError(f"its forward changes the shape of {name}")
                before[name].detach().copy_(new.detach())
            elif name in before and new is not before[name]:
                assigned.add(name)
        names[:] = outputs
        return tuple(outputs.values())

    device = next((x.device for x in (*module.parameters(), *module.buffers())), "cpu")
    inputs = tuple(
        torch.empty((batch, *item.shape[1:]), dtype=getattr(torch, item.dtype), device=device)
        for item in arguments.examples
    )
    axes = [
        [axis for axis, size in enumerate(x.shape) if size > 1 and (free == "all" or not axis)]
        for x in inputs
    ]
    shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes)
    flat = _Flat(module, forward)
    try:
        with _attributes_kept(module), torch.inference_mode(False), torch.enable_grad():
            program = torch.export.export(
                flat, inputs, dynamic_shapes=None if free == "none" else (shapes,), strict=False
            )
    except Exception as error:
        raise _explained(module, error) from error
    tensors = dict(flat.named_parameters(remove_duplicate=False))
    tensors |= dict(flat.named_buffers(remove_duplicate=False))
    return Export(program, {**program.constants, **tensors}, names, branches, assigned)


def _attribute_tensors(module: Any) -> dict[str, Any]:
    """The buffers, and the tensors that are plain attributes."""
    return {
        f"{path}.{name}".removeprefix("."): item
        for path, part in module.named_modules()
        for name, item in (*part.named_buffers("", False, False), *vars(part).items())
        if isinstance(item, torch.Tensor)
    }


def _explained(module: Any, error: Exception) -> ArgumentError:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    own = [frame for frame in own if not frame.filename.endswith("contextlib.py")]
    place = f" at {own[-1].filename}:{own[-1].lineno} (`{own[-1].line}`)" if own else ""
    start = f"cannot convert {type(module).__name__}"
    if isinstance(error, LamellaError):
        return ArgumentError(f"{start}{place}: {error}")
    kind, text = type(error).__name__, str(error).strip()
    if "DataDependent" in kind or "data-dependent" in text or ".numpy()" in text:
        return ExportError(
            f"{start}: what it does{place} depends on the values of a tensor, and a model is one "
            "fixed graph. Choose by torch.where, or keep the module in PyTorch with "
            'torch.compile(module, backend="lamella")'
        )
    return ExportError(f"{start}: it fails on the examples{place}, with {kind}: {text:.400}")


@contextmanager
def in_mode(module: Any, weights: Weights, training: bool) -> Iterator[None]:
    """For training, a module that is in that mode keeps the parts that it holds in evaluation."""
    with ExitStack() as stack:
        stack.enter_context(_attributes_kept(module))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)  # It is one op, which has no gradient.
        for parameter in module.parameters():
            stack.callback(setattr, parameter, "requires_grad", parameter.requires_grad)
        if not (training and module.training):
            module.train(training)
            if any(type(part).train is not torch.nn.Module.train for part in module.modules()):
                _check_unchanged(weights)
        for part in filter(is_cumulative, module.modules()):
            part.momentum = _ANY_MOMENTUM  # Else it reads its counter's value.
        yield


def _check_unchanged(weights: Weights) -> None:
    """Some adapters add themselves to a weight in `eval()`."""
    changed = [
        name
        for name, tensor in weights.tensors.items()
        if values_of(name, tensor).tobytes() != weights.variables[name].numpy().tobytes()
    ]
    for name in changed:
        weights.tensors[name].data.copy_(torch.from_numpy(weights.variables[name].numpy()))
    if changed:
        raise ArgumentError(f"train() or eval() changes {changed[0]}, which a model cannot follow")


@contextmanager
def _attributes_kept(module: Any) -> Iterator[None]:
    """Puts back what `train`, `forward` and hooks set, which may be fake tensors."""
    saved = [(vars(part), dict(vars(part))) for part in module.modules()]
    containers = [x for _, own in saved for x in own.values() if type(x) in _CONTAINERS]
    saved += [(item, copy.copy(item)) for item in containers]
    try:
        yield
    finally:
        for container, contents in saved:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)


@contextmanager
def _no_other_randomness() -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
        drawn = random.getstate() != of_python or str(np.random.get_state(False)) != str(of_numpy)
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
    if drawn:
        raise ArgumentError(
            "it draws from Python's or NumPy's random numbers, and a model would keep that one "
            "draw for ever; use torch.rand"
        )


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter reports on its own workings, and prints the graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
