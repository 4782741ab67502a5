"""What an op is: a shape rule, a NumPy meaning and a gradient."""

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import StateError

Outputs = Sequence[Buffer]
Gradients = Sequence[Array | None]


@dataclass(slots=True)
class Backward:
    """What a gradient rule is given. `inputs` and `outputs` hold only what the op declared."""

    grads: Sequence[Array | None]
    wanted: Sequence[bool]
    specs: Sequence[Any]
    inputs: Mapping[int, Any]
    outputs: Mapping[int, Array]

    @property
    def grad(self) -> Array:
        """The gradient of the first output, which for most ops is the only one to have any."""
        grad = self.grads[0]
        assert grad is not None
        return grad


class _OpType(ABCMeta):
    # Passes ask for the kinds of ops all the time, and the search for virtual subclasses is slow.
    __instancecheck__ = type.__instancecheck__


class Op(metaclass=_OpType):
    """One computation that writes into buffers it is handed.

    Ops are frozen dataclasses whose fields are their settings. An optional input is None.
    """

    #: The names of its inputs, in order, where a pass refers to them.
    operands: ClassVar[tuple[str, ...]] = ()
    #: For each differentiable input, the inputs that its gradient reads.
    needs_inputs: ClassVar[Mapping[int, tuple[int, ...]]] = {}
    #: The outputs that the gradient reads.
    needs_outputs: ClassVar[tuple[int, ...]] = ()
    #: Whether an output is best laid out like an input of the same shape.
    keeps_layout: ClassVar[bool] = False
    #: Whether its NumPy meaning is handed outputs with their channels last.
    gives_channels_last: ClassVar[bool] = False
    #: The inputs whose memory its NumPy meaning can be handed as the first output.
    overwrites: ClassVar[tuple[int, ...]] = ()
    #: Whether it must run even if nobody reads its outputs.
    has_effects: ClassVar[bool] = False
    #: Whether its inputs' values can be an error, such as an index that is out of range.
    can_refuse: ClassVar[bool] = False
    #: For an op with both `gradient` and `expand`: whether the former can be differentiated too.
    #: It cannot if it reads what the tape does not know as a function of the inputs: statistics.
    closed_gradient: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.operands, inputs, strict=True))

    def ordered(self, **named: Any) -> list[Any]:
        """Its inputs, of which those that are not named are absent."""
        assert named.keys() <= set(self.operands), f"{self.name} takes {self.operands}"
        return [named.get(name) for name in self.operands]

    def infer(self, *args: Any, **kwargs: Any) -> Sequence[Spec]:
        """`infer(*input_specs)`: the outputs' specs, or a ShapeError. By default, as input 0."""
        return [args[0]]

    @abstractmethod
    def compute(self, *args: Any, **kwargs: Any) -> None:
        """`compute(outputs, *inputs)`: the meaning in NumPy, for buffers with any strides."""

    def flops(self, *specs: Any) -> int:
        """Multiplications and additions, for the ops in which they are what takes the time."""
        return 0

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        """The output axis that an input axis becomes, if any. By default as in broadcasting."""
        return axis + len(after) - len(before) if len(after) >= len(before) else None

    def mixes(self, axis: int) -> bool:
        """Whether each result depends on all positions along this axis, which it keeps."""
        return False

    def gradient(self, step: Backward) -> Gradients:
        """One gradient per input, written with ops; missing ones at the end are None.

        A gradient may have the broadcast shape or another float type: the tape undoes both.
        """
        raise StateError(f"{self.name} has no gradient")

    def expand(self, *args: Any, **kwargs: Any) -> Sequence[Array]:
        """`expand(*inputs)`, if the op has one: its outputs, written with calls of simpler ops.

        It stands in for a `gradient` that is missing or not closed. Outputs at the end that only
        such a gradient reads may be left out.
        """
        raise StateError(f"{self.name} has no expansion")

    def expands_for(self, create_graph: bool) -> bool:
        """Whether its gradient is that of its expansion, which reads all inputs."""
        kind = type(self)
        return kind.expand is not Op.expand and (
            kind.gradient is Op.gradient or (create_graph and not self.closed_gradient)
        )


@dataclass(frozen=True)
class Copy(Op):
    """The same values in a new buffer, which can have another dtype or layout."""

    dtype: DType
    keeps_layout = True

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(x.shape, self.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        np.copyto(out[0], x, casting="unsafe")

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad]
