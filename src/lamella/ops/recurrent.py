"""Recurrent cells over sequences of shape (batch, features, time)."""

from collections.abc import Sequence
from typing import Any

from lamella.autograd.tape import grad_enabled
from lamella.autograd.variable import Variable, apply, apply_all, as_variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops.arrays import as_float, as_floats
from lamella.ops.masks import as_mask
from lamella.primitives.recurrent import LastStep, Recurrence
from lamella.primitives.recurrent_activations import Activation, ActivationSetting
from lamella.primitives.recurrent_cells import Cell, GRUCell, LSTMCell, PlainCell


def rnn(
    x: Any,
    weight: Any,
    recurrent_weight: Any,
    bias: Any = None,
    *,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
    activation: ActivationSetting = "tanh",
) -> tuple[Variable, Variable]:
    """h = activation(weight @ x + recurrent_weight @ h + bias) at each step. Gives (y, final h).

    y holds h at every step, and h starts as `state`, (batch, hidden), or as zero. Where `mask`,
    (batch, time), is false, h is carried and y is zero. With `reverse` it runs from the last step
    to the first, and y keeps the order of x.
    """
    weights = (weight, recurrent_weight, bias, None)
    y, h = run_cell(plain_cell(activation), x, weights, [state], mask, reverse)
    return y, h


def lstm(
    x: Any,
    weight: Any,
    recurrent_weight: Any,
    bias: Any = None,
    *,
    peephole_weight: Any = None,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
    activation: ActivationSetting = "tanh",
    gate_activation: ActivationSetting = "sigmoid",
    cell_activation: ActivationSetting | None = None,
) -> tuple[Variable, tuple[Variable, Variable]]:
    """The cell of `nn.LSTM`, run as `rnn` runs its own. `state` is (h, c). Gives (y, (h, c))."""
    if state is not None and not (isinstance(state, list | tuple) and len(state) == 2):
        raise ArgumentError(f"an LSTM's state is a pair (h, c), got {type(state).__name__}")
    cell = lstm_cell(activation, gate_activation, cell_activation)
    weights = (weight, recurrent_weight, bias, peephole_weight)
    y, h, c = run_cell(cell, x, weights, state or (), mask, reverse)
    return y, (h, c)


def gru(
    x: Any,
    weight: Any,
    recurrent_weight: Any,
    bias: Any = None,
    *,
    recurrent_bias: Any = None,
    reset_after: bool = True,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
    activation: ActivationSetting = "tanh",
    gate_activation: ActivationSetting = "sigmoid",
) -> tuple[Variable, Variable]:
    """The cell of `nn.GRU`, run as `rnn` runs its own. Gives (y, final h)."""
    cell = gru_cell(activation, gate_activation, reset_after)
    if recurrent_bias is not None and not reset_after:
        raise ArgumentError("recurrent_bias needs reset_after=True; without it, add it to the bias")
    weights = (weight, recurrent_weight, bias, recurrent_bias)
    y, h = run_cell(cell, x, weights, [state], mask, reverse)
    return y, h


def last_step(x: Any, *, mask: Any = None, backward: int = 0) -> Variable:
    """x[:, :, -1], or with a mask each sample's last real step: zero if it has none.

    The last `backward` features are taken at the first real step, where a reversed cell ends.
    """
    x = as_float(x)
    if x.ndim < 3 or not x.shape[2]:
        raise ShapeError(f"it wants (batch, features, time) with at least 1 step, got {x.shape}")
    count = checks.integer("backward", backward, 0, x.shape[1])
    return apply(LastStep(count), x, _step_mask(mask, x))


def plain_cell(activation: Any) -> PlainCell:
    return PlainCell(Activation.checked("activation", activation))


def lstm_cell(activation: Any, gate_activation: Any, cell_activation: Any) -> LSTMCell:
    chosen = Activation.checked("activation", activation)
    on_cell = activation if cell_activation is None else cell_activation
    gate = Activation.checked("gate_activation", gate_activation)
    return LSTMCell(chosen, gate, Activation.checked("cell_activation", on_cell))


def gru_cell(activation: Any, gate_activation: Any, reset_after: Any) -> GRUCell:
    return GRUCell(
        Activation.checked("activation", activation),
        Activation.checked("gate_activation", gate_activation),
        checks.flag("reset_after", reset_after),
    )


def run_cell(
    cell: Cell, x: Any, weights: Sequence[Any], states: Sequence[Any], mask: Any, reverse: bool
) -> list[Variable]:
    """The output and the final states. `weights` are (weight, recurrent, bias, extra)."""
    required = map(as_variable, (x, *weights[:2]))
    floats = as_floats(*required, *weights[2:], *[*states, None, None][:2])
    _check_shapes(cell, *floats)
    traced = grad_enabled.get() and any(item is not None and item.requires_grad for item in floats)
    op = Recurrence(cell, checks.flag("reverse", reverse), traced)
    results = apply_all(op, *floats[:5], _step_mask(mask, floats[0]), *floats[5:])
    return results[: 1 + cell.state_count]


def _check_shapes(cell: Cell, x: Variable, *others: Any) -> None:
    if x.ndim != 3:
        raise ShapeError(f"a recurrent cell wants (batch, features, time), got shape {x.shape}")
    hidden = others[1].shape[-1] if others[1].ndim else 0
    units, state = cell.gate_count * hidden, (x.shape[0], hidden)
    extra = "peephole_weight" if isinstance(cell, LSTMCell) else "recurrent_bias"
    shapes = {
        "weight": (units, x.shape[1]),
        "recurrent_weight": (units, hidden),
        "bias": (units,),
        extra: cell.extra_shape(hidden),
        "state": state,
        "cell state": state,
    }
    for (name, shape), given in zip(shapes.items(), others, strict=True):
        if given is not None and given.shape != shape:
            raise ShapeError(
                f"for x of shape {x.shape} and {hidden} hidden units, the {name} must have shape "
                f"{shape}, got {given.shape}"
            )


def _step_mask(mask: Any, x: Variable) -> Variable | None:
    if mask is None:
        return None
    variable, wanted = as_mask(mask), (x.shape[0], x.shape[2])
    if variable.shape != wanted:
        raise ShapeError(
            f"the mask for shape {x.shape} must be (batch, time), {wanted}, got {variable.shape}"
        )
    return variable
