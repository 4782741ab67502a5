"""What takes the place of some functions during an export, to keep sizes free and gradients."""

import builtins
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partialmethod, wraps
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import transformer
from torch.overrides import TorchFunctionMode

from lamella.core.errors import ArgumentError
from lamella.nn.interface import GRADIENT_OF, WITH_GRADIENTS
from lamella.torch.conversion.recurrent import KINDS, packed_sequences_padded, recurrence
from lamella.torch.conversion.signature import namespaces_of

_PYTORCH = str(Path(torch.__file__).parent / "_")[:-1]
# Past this, as with windows that are padded to fit, PyTorch's algebra can take many minutes.
_MOST_TERMS = 30
_library = torch.library.Library("lamella_conversion", "FRAGMENT")
_library.define("gradient_of(Tensor y) -> Tensor")
_library.impl("gradient_of", torch.empty_like, "Meta")
_library.define(
    "with_gradients(Tensor[] results, Tensor[] seeds, Tensor[] inputs, Tensor[] grads) -> Tensor[]"
)
_library.impl("with_gradients", lambda results, *_: list(map(torch.empty_like, results)), "Meta")
#: The ops that mark an autograd.Function, with their names in a model.
MARKS = {
    torch.ops.lamella_conversion.gradient_of.default: GRADIENT_OF,
    torch.ops.lamella_conversion.with_gradients.default: WITH_GRADIENTS,
}


class _Context:
    """What an autograd.Function may use of its first argument."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(map(_is_real, args))
        self.saved_tensors: tuple[Any, ...] = ()
        self.without_gradient: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.without_gradient = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """A gradient that nothing gives is zeros."""

    def mark_dirty(self, *tensors: Any) -> None:
        raise ArgumentError("an autograd.Function writes to its input; return a new tensor")


def _is_real(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and bool(item.is_floating_point())


def _take_over_forward(context: Any) -> None:
    """Runs as `Function.apply` makes its context. Users keep `apply` under names of their own, so
    that cannot be replaced itself."""
    kind, grad = context._forward_cls, torch.is_grad_enabled()

    @wraps(kind.forward)
    def forward(*args: Any) -> Any:
        patch.stop()
        with torch._C.DisableTorchFunction():  # `apply` turned it off, unseen by the exporter.
            torch.set_grad_enabled(grad)
        return _applied(kind, *[arg for arg in args if arg is not context])

    patch = mock.patch.object(kind, "forward", staticmethod(forward))
    patch.start()


def _applied(kind: Any, *args: Any) -> Any:
    """Records an autograd.Function's backward too. PyTorch's exporter would drop it."""
    if kind.__name__ == "CheckpointFunction":  # It only trades time for memory.
        return args[0](*args[2:])
    if kind.__name__ == "_NoopSaveInputs":  # In older releases, part of the other checkpoint.
        return kind.forward(*args)
    context, marks, grad = _Context(args), torch.ops.lamella_conversion, torch.is_grad_enabled()
    with torch.no_grad():
        if kind.setup_context is torch.autograd.Function.setup_context:
            returned = kind.forward(context, *args)
        else:
            kind.setup_context(context, args, returned := kind.forward(*args))
        if not grad:
            return returned
        results = list(returned) if isinstance(returned, tuple) else [returned]
        slots = [
            slot
            for slot, y in enumerate(results)
            if _is_real(y) and not any(y is other for other in context.without_gradient)
        ]
        seeds = [torch.zeros_like(y) if isinstance(y, torch.Tensor) else None for y in results]
        for slot in slots:
            seeds[slot] = marks.gradient_of(results[slot])
        # Copies, as a backward may write to what it is given.
        grads = kind.backward(context, *(seed if seed is None else seed.clone() for seed in seeds))
    pairs = zip(args, grads if isinstance(grads, tuple) else [grads], strict=False)
    given = [(x, gradient) for x, gradient in pairs if _is_real(x) and gradient is not None]
    if slots and given:
        marked = marks.with_gradients(
            [results[slot] for slot in slots],
            [seeds[slot] for slot in slots],
            *map(list, zip(*given, strict=True)),
        )
        for slot, y in zip(slots, marked, strict=True):
            results[slot] = y
    return tuple(results) if isinstance(returned, tuple) else results[0]


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch._pack_padded_sequence:
            raise ArgumentError(
                "a packed sequence has a size that depends on the data; make it by "
                "torch.nn.utils.rnn.pack_padded_sequence, under that full name"
            )
        if function is torch.Tensor.register_hook:
            raise ArgumentError(
                "it puts a hook on a gradient, which would be lost; use an autograd.Function"
            )
        if function == torch.Tensor.data.__get__:  # The exporter loses track of it.
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            args[0].detach().copy_(args[1].detach())
            return None
        if function in (torch.nn.functional.max_pool1d, torch.max_pool1d):  # It fixes the length.
            return torch.nn.functional.max_pool1d_with_indices(*args, **(kwargs or {}))[0]
        if function in KINDS:
            return recurrence(KINDS[function], *args)
        result = function(*args, **(kwargs or {}))
        for size in result.shape if isinstance(result, torch.Tensor) else ():
            if isinstance(size, torch.SymInt) and _terms(size.node.expr) > _MOST_TERMS:
                raise OverflowError("a size has too long a formula to stay free")
        return result


def _of_fixed_size(size: Any, function: Any) -> Any:
    return function(int(size))


def _is_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """PyTorch would read the mask to find out. Used as any other, it gives the same results."""
    return is_causal is True


def _is_instance(item: Any, kinds: Any, /) -> bool:
    """A symbolic size passes for the int that it is when the module runs."""
    return isinstance(item, kinds) or (isinstance(item, torch.SymInt) and isinstance(0, kinds))


def _terms(formula: Any) -> int:
    return 1 + sum(map(_terms, formula.args))


@contextmanager
def standing_in(module: Any, branches: list[Any]) -> Iterator[None]:
    """Around `forward`. `branches` gets what the module's own code has found true of the sizes."""
    length, truth = builtins.len, torch.SymBool.__bool__

    def free_length(item: Any, /) -> Any:
        """Python's own makes a plain number of the batch size."""
        return item.shape[0] if isinstance(item, torch.Tensor) and item.ndim else length(item)

    def noted_truth(value: Any) -> bool:
        condition = value if isinstance(value, torch.SymBool) else value != 0
        if isinstance(condition, bool):
            return condition
        formula, answer = condition.node.expr, truth(condition)
        asker = sys._getframe(1).f_code
        # The exporter calls Python's `min` and `max` on the module's behalf.
        if not asker.co_filename.startswith(_PYTORCH) or "min_max" in asker.co_name:
            branches.append(formula if answer else ~formula)
        return bool(answer)

    def noted_flag(condition: Any) -> int:
        return int(noted_truth(condition))

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(builtins, "len", free_length))
        for space in namespaces_of(module):
            if "isinstance" not in space and not str(space.get("__file__")).startswith(_PYTORCH):
                space["isinstance"] = _is_instance
                stack.callback(space.pop, "isinstance")
        for kind in (torch.SymBool, torch.SymInt, torch.SymFloat):
            stack.enter_context(mock.patch.object(kind, "__bool__", noted_truth))
        stack.enter_context(mock.patch.object(torch.SymBool, "__int__", noted_flag))
        contexts = torch.autograd.function.BackwardCFunction
        stack.enter_context(mock.patch.object(contexts, "__init__", _take_over_forward))
        for name in ("sqrt", "log", "log2", "exp"):  # NumPy's call a method, as in np.sqrt(width).
            method = partialmethod(_of_fixed_size, getattr(math, name))
            stack.enter_context(mock.patch.object(torch.SymInt, name, method, create=True))
        if hasattr(transformer, "_detect_is_causal_mask"):
            stack.enter_context(
                mock.patch.object(transformer, "_detect_is_causal_mask", _is_causal)
            )
        stack.enter_context(packed_sequences_padded(module))
        stack.enter_context(_Functions())
        yield
