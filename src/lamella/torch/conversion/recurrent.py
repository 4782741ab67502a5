"""Stand-ins for the recurrent layers during an export.

To find their shapes PyTorch would run through every step, and so fix the number of steps. And the
size of a packed sequence depends on the data, so here one stays padded, with a mask.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partialmethod
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn.utils import rnn

from lamella.core.errors import ArgumentError
from lamella.core.scoped import Scope
from lamella.torch.conversion.signature import Arguments, namespaces_of, outputs_of

_library = torch.library.Library("lamella_conversion", "FRAGMENT")
_library.define(
    "recurrence(str kind, Tensor? mask, Tensor x, Tensor[] states, Tensor[] weights, bool biased, "
    "int layers, float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]"
)
RECURRENCE = torch.ops.lamella_conversion.recurrence.default
#: The functions that it stands for, with their `kind`.
KINDS = {getattr(torch, kind): kind for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
#: In front of a `kind`, it names Lamella's op for a packed sequence.
MASKED = "lamella.masked_"
_mask: ContextVar[Any] = ContextVar("lamella_packed_mask", default=None)


def _shapes(kind: str, mask: Any, x: Any, states: Any, *settings: Any) -> list[Any]:
    features = states[0].shape[2] * (2 if settings[5] else 1)
    return [x.new_empty((*x.shape[:2], features)), *(s.new_empty(s.shape) for s in states)]


_library.impl("recurrence", _shapes, "Meta")


def recurrence(kind: str, x: Any, state: Any, *others: Any) -> tuple[Any, ...]:
    states = list(state) if isinstance(state, list | tuple) else [state]
    return tuple(RECURRENCE(kind, _mask.get(), x, states, *others))


class _Padded(NamedTuple):
    """In the place of a PackedSequence."""

    #: With the batch first.
    steps: Any
    lengths: Any

    @property
    def mask(self) -> Any:
        positions = torch.arange(self.steps.shape[1], device=self.steps.device)
        return positions < self.lengths[:, None]

    def __getattr__(self, name: str) -> Any:
        if name in rnn.PackedSequence._fields:
            raise ArgumentError(f"the {name} of a packed sequence has a size that the data decides")
        raise AttributeError(name)


def _pack(input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> Any:
    if not isinstance(lengths, torch.Tensor):
        raise ArgumentError("give pack_padded_sequence its lengths as a tensor, without tolist()")
    steps = input if batch_first else input.transpose(0, 1)
    return _Padded(steps, lengths.to(steps.device, torch.int64))


def _unpack(
    sequence: _Padded, batch_first: bool = False, padding_value: float = 0, total_length: Any = None
) -> Any:
    real = sequence.mask[(..., *[None] * (sequence.steps.ndim - 2))]
    steps = torch.where(real, sequence.steps, padding_value)
    if total_length is not None:
        extra = total_length - steps.shape[1]
        steps = torch.nn.functional.pad(
            steps, (*(0, 0) * (steps.ndim - 2), 0, extra), value=padding_value
        )
    return steps if batch_first else steps.transpose(0, 1), sequence.lengths


def _forward(layer: Any, usual: Any, input: Any, hx: Any = None) -> Any:
    if not isinstance(input, _Padded):
        return usual(layer, input, hx)
    order = (0, 1, 2) if layer.batch_first else (1, 0, 2)
    with Scope(_mask, input.mask):
        y, last = usual(layer, input.steps.permute(order), hx)
    return input._replace(steps=y.permute(order)), last


@contextmanager
def packed_sequences_padded(module: Any) -> Iterator[None]:
    if not any(isinstance(part, torch.nn.RNNBase) for part in module.modules()):
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(_packing_by(module, _pack, _unpack))
        for kind in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
            stack.enter_context(
                mock.patch.object(kind, "forward", partialmethod(_forward, kind.forward))
            )
        yield


@contextmanager
def _packing_by(module: Any, pack: Any, unpack: Any) -> Iterator[None]:
    """PyTorch's two functions are replaced under whatever names they have been imported."""
    spaces = [vars(item) for item in list(sys.modules.values()) if type(item) is ModuleType]
    spaces += namespaces_of(module)
    stand_ins = {id(rnn.pack_padded_sequence): pack, id(rnn.pad_packed_sequence): unpack}
    with ExitStack() as stack:
        for space in {id(space): space for space in spaces}.values():
            for name, old in [item for item in space.items() if id(item[1]) in stand_ins]:
                stack.callback(space.__setitem__, name, old)
                space[name] = stand_ins[id(old)]
        yield


def check_padding_is_idle(module: Any, arguments: Arguments) -> None:
    """Refuses a module whose results change if `pad_packed_sequence` gives more steps of padding.

    PyTorch cuts the steps to the batch's longest sample, and a model cannot. That is harmless under
    a sum, a mask or an index, but not under a mean, a maximum or `[:, -1]`.
    """
    try:
        cut, padded = (_outputs_with_padding(module, arguments, extra) for extra in (0, 1))
    except (RuntimeError, IndexError):  # Then its code ties the steps to another size: a mask's.
        return
    for name, y in cut.items():
        common = padded[name][tuple(map(slice, y.shape))]
        if not torch.allclose(y.double(), common.double(), 1e-4, 1e-5, equal_nan=True):
            raise ArgumentError(
                f"cannot convert {type(module).__name__}: {name!r} depends on how many steps of "
                "padding pad_packed_sequence gives, and so on the longest sample of each batch; "
                "give it total_length, such as the number of steps of the input"
            )


def _outputs_with_padding(module: Any, arguments: Arguments, extra: int) -> dict[str, Any]:
    """In PyTorch itself, with `extra` steps after the longest sample. Nothing is changed."""
    usual_pack, usual_unpack = rnn.pack_padded_sequence, rnn.pad_packed_sequence

    def pack(input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: Any = 0) -> Any:
        # An example need not have values that make sense.
        lengths = torch.as_tensor(lengths).clamp(1, input.shape[int(batch_first)])
        return usual_pack(input, lengths.cpu(), batch_first, enforce_sorted=False)

    def unpack(
        sequence: Any, batch_first: bool = False, padding_value: float = 0, total_length: Any = None
    ) -> Any:
        steps = total_length or len(sequence.batch_sizes) + extra
        return usual_unpack(sequence, batch_first, padding_value, steps)

    device = next(module.parameters()).device
    buffers = {name: x.clone() for name, x in module.named_buffers()}
    with _packing_by(module, pack, unpack), torch.no_grad(), torch.random.fork_rng(devices=[]):
        return outputs_of(
            torch.func.functional_call(module, buffers, *arguments.as_tensors(device))
        )
