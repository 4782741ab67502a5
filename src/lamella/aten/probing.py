"""Finds out, from shapes and types alone, whether a node converts and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lamella.aten.graph import Node, Ref, substituted
from lamella.aten.table import Unsupported, converted, only_native, require
from lamella.aten.values import dtype_named
from lamella.autograd.variable import Variable
from lamella.core.array import Array, Spec
from lamella.core.backend import Request, select_kernel
from lamella.core.dtypes import FLOAT64
from lamella.core.errors import LamellaError
from lamella.core.layout import row_major
from lamella.core.op import Op
from lamella.core.recording import active_recorder
from lamella.core.scoped import Scope

# On so few elements, a call of NumPy costs less than leaving a plan for PyTorch.
_FEW = 2048


class Tensor(NamedTuple):
    """What stands for a tensor whose values are not known."""

    shape: tuple[int, ...]
    #: PyTorch's name for it, such as "float32".
    dtype: str


def described(value: Any) -> Any:
    """The `Tensor` for a Variable. A number stands for itself."""
    return Tensor(value.shape, value.dtype.name) if isinstance(value, Variable) else value


def probe(node: Node, values: Mapping[Ref, Any], *, native: bool = False) -> list[Any]:
    """A `Tensor` or a number for each output, given one for each Ref that the node reads.

    It raises `Unsupported` if the node does not convert. With `native`, it also does so if a plan
    would spend its time in NumPy.
    """
    # Renumbered, so that the equal layers of a net are probed once.
    refs = {ref: Ref(number) for number, ref in enumerate(dict.fromkeys(node.reads))}
    outputs = tuple([ref and Ref(-1) for ref in node.outputs])
    plain = Node(node.op, substituted(node.args, refs.__getitem__), outputs)
    answer = _answer(plain, native, *[values[ref] for ref in refs])
    if isinstance(answer, str):
        raise Unsupported(answer)
    return list(answer)


@lru_cache(maxsize=4096, typed=True)
def _answer(node: Node, native: bool, *values: Any) -> tuple[Any, ...] | str:
    recorder = _Shapes()
    try:
        given = [_placeholder(x) if isinstance(x, Tensor) else x for x in values]
        with Scope(active_recorder, recorder), Scope(only_native, native):
            results = converted(node, lambda ref: given[ref.number], list(map(bool, node.outputs)))
        for request in recorder.requests if native else ():
            _require_kernel(request)
    except LamellaError as error:
        return str(error)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Such as from an edited file, or from a version of PyTorch with another schema.
        return f"the arguments do not fit {node.op}: {error!r}"
    return tuple(map(described, results))


def _require_kernel(request: Request) -> None:
    specs = [spec for spec in (*request.inputs, *request.outputs) if spec]
    largest = max(specs, key=lambda spec: spec.size)
    is_empty = not all(spec.size for spec in request.outputs)
    if not is_empty and largest.size > (1 if request.outputs[0].dtype == FLOAT64 else _FEW):
        reason = f"Lamella has no fast {request.op.name} for these {largest.dtype} tensors"
        require(select_kernel(request).name != "numpy", reason)


def _placeholder(tensor: Tensor) -> Variable:
    dtype = dtype_named(tensor.dtype)
    return Variable(Array.zeros(tuple(tensor.shape), dtype), dtype=dtype)


class _Shapes:
    """A recorder that runs nothing, and only notes which ops were called on what."""

    replayed = promised = True

    def __init__(self) -> None:
        self.requests: list[Request] = []

    def call(self, op: Op, inputs: Sequence[Array | None], specs: Sequence[Spec]) -> list[Array]:
        given = tuple([x and x.spec for x in inputs])
        layouts = tuple([None if x is None else row_major(x.ndim) for x in inputs])
        self.requests.append(Request(op, given, layouts, tuple(specs)))
        return [Array.zeros(*spec) for spec in specs]

    def feed(self, spec: Spec, source: Callable[[], Any]) -> Array:
        return Array.zeros(*spec)

    def update(self, *_: object) -> None:
        pass

    assign = fill = update

    def observe(self, action: str, *_: object, **__: object) -> None:
        raise Unsupported(f"it would have to {action}")
