"""Adapters for the recurrent ops."""

from collections.abc import Sequence
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu import machine
from lamella.backends.cpu.binding import adapts, native, require_float32, routine, slots_by_name
from lamella.backends.cpu.conv import PackWeights
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last, row_major
from lamella.primitives import recurrent
from lamella.primitives.recurrent import EXTRA, RECURRENT, WEIGHT, X
from lamella.primitives.recurrent_activations import Activation
from lamella.primitives.recurrent_cells import GRUCell, LSTMCell, PlainCell

# In the order of the kernels' `Cell`.
_CELLS = (
    PlainCell(),
    PlainCell(Activation("relu")),
    LSTMCell(),
    GRUCell(reset_after=True),
    GRUCell(reset_after=False),
)
_INPUTS = ("x", "weight", "recurrent", "bias", "recurrent_bias", "mask")
# The gradient of each input of a Recurrence.
_GRADIENTS = ("dx", "dweight", "drecurrent", "dbias", "drecurrent_bias", "", "first_dh", "first_dc")


@adapts(recurrent.Recurrence)
def _recurrence(request: Request, op: recurrent.Recurrence) -> Kernel:
    inputs = (*_INPUTS, "h", "c")
    given = {
        "sequence": op.sequence,
        "last_h": True,
        "last_c": op.cell.state_count == 2,
        "traced": op.traced,
    }
    roles = [*inputs, *filter(given.get, given)]
    return _over_time(request, op, "recurrence", roles, (*inputs, *given))


@adapts(recurrent.RecurrenceGradient)
def _recurrence_gradient(request: Request, op: recurrent.RecurrenceGradient) -> Kernel:
    later = ("last_dh", "last_dc", "dy", "trace")
    roles = [*_INPUTS, *later, *(_GRADIENTS[slot] for slot in op.wanted)]
    weight = "weight" if X in op.wanted else ""
    operands = ("x", weight, "recurrent", "mask", *later, *filter(None, _GRADIENTS))
    return _over_time(request, op, "recurrence_gradient", roles, operands)


def _over_time(
    request: Request, op: Any, name: str, roles: Sequence[str], operands: Sequence[str]
) -> Kernel:
    """`roles` names the op's inputs and outputs, and `operands` those that the kernel takes."""
    peepholes = isinstance(op.cell, LSTMCell) and request.inputs[EXTRA] is not None
    require(op.cell in _CELLS and not peepholes)
    require_float32(request.inputs[X])
    slots = slots_by_name(request, *roles)
    batch, features, time = request.inputs[X].shape
    hidden = request.inputs[RECURRENT].shape[1]
    settings = {"cell": _CELLS.index(op.cell), "reverse": op.reverse, "hidden": hidden}
    settings |= {"batch": batch, "features": features, "time": time}
    settings |= dict.fromkeys(slots, True)
    forward = isinstance(op, recurrent.Recurrence)
    forms = {
        slot: _packed(op.cell.gate_count, hidden, sources, forward=forward)
        for slot, sources in ((WEIGHT, features), (RECURRENT, hidden))
        if roles[slot] in operands
    }
    chosen = map(slots.get, operands)
    return native(request, name, settings, layout=channels_last(3), slots=chosen, forms=forms)


def _packed(gates: int, hidden: int, sources: int, *, forward: bool) -> PackWeights:
    depth, columns = (sources, hidden) if forward else (hidden, sources)
    settings = {"gates": gates, "depth": depth, "columns": columns, "transposed": forward}
    packer = routine("pack_gate_weights", settings)
    return PackWeights((machine.current(), packer), packer, row_major(2))


@adapts(recurrent.LastStep, recurrent.LastStepGradient)
def _last_step(request: Request, op: Any) -> Kernel:
    gradient = isinstance(op, recurrent.LastStepGradient)
    sequence = request.outputs[0] if gradient else request.inputs[0]
    require_float32(sequence)
    require(len(sequence.shape) == 3)
    settings = dict(zip(("batch", "features", "time"), sequence.shape, strict=True))
    settings |= {"backward": op.backward, "gradient": gradient, "mask": bool(request.inputs[1])}
    return native(request, "last_step", settings, layout=channels_last(3))
