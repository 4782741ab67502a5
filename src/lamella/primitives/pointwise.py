"""Ops that act on each element, with NumPy's broadcasting, and are given by one formula."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, Buffer, DType, Shape, common_float
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.derivative import alias, defined, derivative
from lamella.primitives.expression import Expression, Term


def broadcast_shape(name: str, *specs: Spec) -> Shape:
    shape = specs[0].shape
    for spec in specs:
        if spec.shape and spec.shape != shape:
            if shape:
                break
            shape = spec.shape
    else:
        return shape
    whole = [1] * max([len(spec.shape) for spec in specs])
    for spec in specs:
        for axis, extent in enumerate(spec.shape, -len(spec.shape)):
            if whole[axis] == 1:
                whole[axis] = extent
            elif extent not in (1, whole[axis]):
                shapes = " and ".join(str(spec.shape) for spec in specs)
                raise ShapeError(f"{name}: shapes {shapes} do not broadcast")
    return tuple(whole)


#: `node(kind, *inputs, **attributes)` adds a node to an ONNX graph, and gives its result.
AddNode = Callable[..., object]
#: What makes the op for each name of a ufunc.
UFUNCS: dict[str, Callable[[], "Pointwise"]] = {}


@dataclass(frozen=True)
class Pointwise(Op):
    """Its `formula` gives its type rule, its NumPy meaning, its gradient and its kernels."""

    #: The name of NumPy's or SciPy's ufunc with this meaning, which on a Variable applies this op.
    ufunc: ClassVar[str] = ""
    #: The name of ONNX's operator with this meaning.
    onnx: ClassVar[str] = ""
    #: Whether integers stay integers, so that a Python int beside them must be one too.
    keeps_integers: ClassVar[bool] = False
    keeps_layout = True

    def __init_subclass__(cls) -> None:
        if "ufunc" in vars(cls):
            UFUNCS[cls.ufunc] = cls

    def __hash__(self) -> int:
        return hash(type(self))  # A dataclass without fields would hash like every other.

    @abstractmethod
    def formula(self, *args: Any, **kwargs: Any) -> Term:
        """`formula(*terms)`: the result, from one term for each input."""

    @property
    def arity(self) -> int:
        return self.formula.__code__.co_argcount - 1

    def __call__(self, *terms: Term) -> Term:
        """This op within another's formula."""
        return self.formula(*terms)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        """Writes it on floats as ONNX knows it. With None, the formula is written out instead."""
        return node(self.onnx, *inputs) if self.onnx else None

    def expression(self, dtypes: tuple[DType, ...]) -> Expression:
        return _flattened(self, dtypes)[0]

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        dtype = _flattened(self, tuple([spec.dtype for spec in specs]))[1]
        return [Spec(broadcast_shape(self.name, *specs), dtype)]

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        out[0][...] = self.expression(tuple([x.dtype for x in inputs])).evaluate(*inputs)[0]

    @cached_property
    def _own_needs(self) -> "_Needs":
        return _needs(self)

    @property
    def needs_inputs(self) -> Mapping[int, tuple[int, ...]]:  # type: ignore[override]
        return self._own_needs.inputs

    @property
    def needs_outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._own_needs.outputs

    def gradient(self, step: Backward) -> Gradients:
        needs = self._own_needs
        results: list[Any] = [None] * len(step.wanted)
        for slot, reads in needs.inputs.items():
            if step.wanted[slot]:
                saved = [step.inputs[read] for read in reads]
                saved += [step.outputs[0]] if slot in needs.output_readers else []
                results[slot] = call(needs.ops[slot], step.grad, *saved)
        return results

    def gradient_op(self, slot: int) -> "Pointwise":
        return Gradient(self, slot)


class RealFunction(Pointwise):
    """A function of one real number. Integers and booleans are converted first."""

    def derivative(self, x: Term, y: Term) -> Term:
        """The slope at x, where the value is y. Without this it is derived from the formula.

        The tape keeps only what this reads. Higher derivatives are derived from it.
        """
        raise NotImplementedError

    @property
    def has_own_derivative(self) -> bool:
        return type(self).derivative is not RealFunction.derivative

    def __call__(self, *terms: Term) -> Term:
        x = terms[0].astype(common_float(terms[0].dtype))
        y = self.formula(x)
        if not self.has_own_derivative:
            return y
        return defined(y, [x], lambda _, change, y, x: change * self.derivative(x, y))


@dataclass(frozen=True)
class Gradient(Pointwise):
    """(grad, the inputs that it reads, the output if it reads that): one input's gradient."""

    function: Pointwise
    slot: int = 0

    @property
    def name(self) -> str:
        return f"{self.function.name}Gradient"

    @property
    def arity(self) -> int:
        needs = _needs(self.function)
        return 1 + len(needs.inputs[self.slot]) + (self.slot in needs.output_readers)

    def formula(self, grad: Term, *saved: Term) -> Term:
        needs = _needs(self.function)
        given = dict(zip(needs.inputs[self.slot], saved, strict=False))
        # What the gradient does not read still has to stand in the function's formula.
        inputs = [alias(given.get(slot, grad)) for slot in range(self.function.arity)]
        output = saved[-1] if self.slot in needs.output_readers else None
        result = derivative(self.function(*inputs), inputs[self.slot], grad, output)
        assert result is not None
        return result

    def gradient_op(self, slot: int) -> Pointwise:
        return Gradient(self, slot) if slot else self  # It is linear in `grad`.


def op_for(ufunc: np.ufunc) -> Pointwise | None:
    """The op with the meaning of one of NumPy's or SciPy's ufuncs. Others may reuse their names."""
    name, modules = ufunc.__name__, (np, sys.modules.get("scipy.special"))
    known = name in UFUNCS and any(getattr(module, name, None) is ufunc for module in modules)
    return UFUNCS[name]() if known else None


class _Needs(NamedTuple):
    #: For each input that has a gradient, the inputs which that reads.
    inputs: dict[int, tuple[int, ...]]
    output_readers: frozenset[int]
    outputs: tuple[int, ...]
    #: The op of each gradient. Being the same object at every step, it is quick to look up.
    ops: dict[int, Pointwise]


@lru_cache(maxsize=4096)
def _flattened(op: Pointwise, dtypes: tuple[DType, ...]) -> tuple[Expression, DType]:
    result = op(*ex.operands(dtypes))
    return Expression.of([result], dtypes), result.dtype


@lru_cache(maxsize=4096)
def _needs(op: Pointwise) -> _Needs:
    *inputs, grad, output = ex.operands([FLOAT32] * (op.arity + 2))
    result, reads, readers = op(*inputs), {}, set()
    for slot, x in enumerate(inputs):
        if (change := derivative(result, x, grad, output)) is not None:
            used = set(ex.in_order([change], lambda term: term.args))
            reads[slot] = tuple(n for n, other in enumerate(inputs) if other in used)
            readers |= {slot} if output in used else set()
    ops = {slot: op.gradient_op(slot) for slot in reads}
    return _Needs(reads, frozenset(readers), (0,) if readers else (), ops)
