"""Checking gradients against central differences."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from lamella.autograd import tree
from lamella.autograd.tape import enable_grad, grad_enabled
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, LamellaError, StateError

# Each order takes several times as long as the one before.
_HIGHEST_ORDER = 5


class GradientError(LamellaError, AssertionError):
    """A gradient disagrees with finite differences."""


def gradcheck(
    function: Callable[..., Any],
    *inputs: Any,
    parameters: Iterable[Variable] = (),
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-6,
) -> bool:
    """Returns True if the gradients of `function(*inputs)` are right, and raises if they are not.

    The function is given float64 copies of the inputs, which may be nested in tuples, lists and
    dicts, as may its result. One list or tuple alone is taken as the list of arguments. Integer and
    boolean arrays are passed through. `parameters` are float64 leaves that the function uses by
    itself, such as a layer's; they are checked too. So are all derivatives up to `order`.
    """
    if not callable(function):
        raise ArgumentTypeError(f"gradcheck takes a function first, got {function!r}")
    if not grad_enabled.get():
        raise StateError("gradcheck needs gradients, so it cannot run within no_grad")
    rtol, atol = checks.number("rtol", rtol, 0), checks.number("atol", atol, 0)
    if not checks.number("eps", eps, 0):
        raise ArgumentError("eps must be above 0")
    order = checks.integer("order", order, 1, _HIGHEST_ORDER)
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = tuple(inputs[0])
    arguments = tree.map_leaves(_float64_leaf, inputs)
    checked = {
        f"input {slot}": leaf
        for slot, leaf in enumerate(tree.leaves(arguments))
        if isinstance(leaf, Variable) and leaf.requires_grad
    }
    for slot, parameter in enumerate(checks.listed(parameters)):
        if not (isinstance(parameter, Variable) and parameter.requires_grad):
            raise ArgumentError(f"parameter {slot} is not a trainable Variable: {parameter!r}")
        if parameter.dtype != FLOAT64:
            raise ArgumentError(f"parameter {slot} is {parameter.dtype}; gradcheck needs float64")
        checked[f"parameter {slot}"] = parameter
    if not checked:
        raise ArgumentError("gradcheck was given no floating-point input or parameter to check")

    def results() -> list[Variable]:
        found = [leaf for leaf in tree.leaves(function(*arguments)) if isinstance(leaf, Variable)]
        if not found:
            raise ArgumentError("the function given to gradcheck returned no Variable")
        return found

    derivatives: Callable[[], list[Variable]] = results
    for level in range(1, order + 1):
        _compare(derivatives, checked, level, eps, rtol, atol)
        derivatives = partial(_derivatives, derivatives, list(checked.values()))
    return True


def _weights(outputs: list[Variable]) -> list[Buffer]:
    """Random weights make one number of all the results, so that errors cannot cancel."""
    generator = np.random.default_rng(0)
    return [generator.uniform(0.5, 1.5, output.shape) for output in outputs]


@enable_grad()
def _derivatives(results: Callable[[], list[Variable]], leaves: list[Variable]) -> list[Variable]:
    """The deltas vary with the results, so that the way through each gradient is checked too."""
    outputs = [output for output in results() if output.requires_grad]
    deltas = [w + 0.25 * np.tanh(y) for y, w in zip(outputs, _weights(outputs), strict=True)]
    return list(tree.grad(outputs, leaves, deltas, create_graph=True))


def _compare(
    results: Callable[[], list[Variable]],
    checked: dict[str, Variable],
    order: int,
    eps: float,
    rtol: float,
    atol: float,
) -> None:
    outputs = results()
    weights = _weights(outputs)
    gradients = tree.grad(outputs, checked, weights)

    def weighted() -> Buffer:
        pairs = zip(results(), weights, strict=True)
        return np.concatenate([np.ravel(output.numpy() * weight) for output, weight in pairs])

    for name, leaf in checked.items():
        expected = _central_differences(weighted, leaf, eps)
        wrong = ~np.isclose(gradients[name], expected, rtol=rtol, atol=atol)
        if wrong.any():
            index = tuple(int(position) for position in np.argwhere(wrong)[0])
            what = "gradient" if order == 1 else f"derivative of order {order}"
            raise GradientError(
                f"the {what} of {name} is wrong in {wrong.sum()} of {wrong.size} elements: at "
                f"{index} backward gives {gradients[name][index]:.8g} and finite differences "
                f"give {expected[index]:.8g}"
            )


def _float64_leaf(value: Any) -> Any:
    if isinstance(value, Variable | np.ndarray | np.floating | float):
        values = np.asarray(value)
        if values.dtype.kind == "f":
            return Variable(values.astype(FLOAT64), requires_grad=True)
    return value


def _central_differences(evaluate: Callable[[], Buffer], leaf: Variable, eps: float) -> Buffer:
    original = leaf.numpy()
    slopes = np.empty(leaf.shape)
    try:
        for index in np.ndindex(*leaf.shape):
            sides = []
            for step in (eps, -eps):
                moved = original.copy()
                moved[index] += step
                leaf.assign(moved)
                sides.append(evaluate())
            slopes[index] = (sides[0] - sides[1]).sum() / (2 * eps)
    finally:
        leaf.assign(original)
    return slopes
