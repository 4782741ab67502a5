"""What takes the place of some functions while a module is exported, to keep its sizes free."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lamella.core.errors import ArgumentError

_PYTORCH = str(Path(torch.__file__).parent / "_")[:-1]
# Past this, as with windows that are padded to fit, PyTorch's algebra can take many minutes.
_MOST_TERMS = 30
_library = torch.library.Library("lamella_conversion", "DEF")
#: The ATen op that each of the ops here stands for.
STANDS_FOR: dict[Any, Any] = {}
_RECURRENT: dict[Any, Any] = {}


def _recurrent_shapes(x: Any, state: Any, *settings: Any) -> tuple[Any, ...]:
    states = state if isinstance(state, list | tuple) else [state]
    features = states[0].shape[2] * (2 if settings[5] else 1)
    return x.new_empty((*x.shape[:2], features)), *(s.new_empty(s.shape) for s in states)


# To find the shapes of these, PyTorch would run through every step, and so fix their number.
for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _op = getattr(torch.ops.aten, _name).input
    _library.define(_name + "(" + str(_op._schema).partition("(")[2])
    _library.impl(_name, _recurrent_shapes, "Meta")
    _RECURRENT[getattr(torch, _name)] = getattr(torch.ops.lamella_conversion, _name).default
    STANDS_FOR[_RECURRENT[getattr(torch, _name)]] = _op


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch._pack_padded_sequence:
            raise ArgumentError(
                "a packed sequence has a size that depends on the data; give the recurrent layer "
                "the padded batch, and pick each sample's last real step from its output"
            )
        if function is torch.Tensor.register_hook:
            raise ArgumentError("it puts a hook on a gradient, which would be lost")
        result = _RECURRENT.get(function, function)(*args, **(kwargs or {}))
        for size in result.shape if isinstance(result, torch.Tensor) else ():
            if isinstance(size, torch.SymInt) and _terms(size.node.expr) > _MOST_TERMS:
                raise OverflowError("a size has too long a formula to stay free")
        return result


def _terms(formula: Any) -> int:
    return 1 + sum(map(_terms, formula.args))


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    missing = object()
    old = vars(owner).get(name, missing)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if old is missing else setattr(owner, name, old)


@contextmanager
def standing_in(branches: list[Any]) -> Iterator[None]:
    """Around `forward`. `branches` gets what the module's own code has found true of the sizes."""
    length, truth = builtins.len, torch.SymBool.__bool__

    def free_length(item: Any, /) -> Any:
        """Python's own makes a plain number of the batch size."""
        return item.shape[0] if isinstance(item, torch.Tensor) and item.ndim else length(item)

    def noted_truth(condition: Any) -> bool:
        formula, answer = condition.node.expr, truth(condition)
        if not sys._getframe(1).f_code.co_filename.startswith(_PYTORCH):
            branches.append(formula if answer else ~formula)
        return bool(answer)

    def applied(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if kind.__name__ == "CheckpointFunction":  # It only trades time for memory.
            return args[0](*args[2:])
        raise ArgumentError(f"{kind.__name__} has a backward of its own, which would be lost")

    with ExitStack() as stack:
        stack.enter_context(replaced(builtins, "len", free_length))
        stack.enter_context(replaced(torch.SymBool, "__bool__", noted_truth))
        # Users keep `Function.apply` under names of their own, but it goes on to its base's.
        stack.enter_context(replaced(torch.autograd.Function.__mro__[1], "apply", classmethod(applied)))
        stack.enter_context(_Functions())
        yield
