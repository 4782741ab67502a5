"""What is known of one of Dynamo's graphs, for one set of shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from lamella.aten import Node


class Memory:
    """Stands for a storage, or for several that may be one."""

    def __init__(self) -> None:
        self._joined: Memory | None = None

    def find(self) -> Memory:
        last = self
        while last._joined is not None:
            last = last._joined
        if last is not self:
            self._joined = last
        return last

    def join(self, other: Memory) -> None:
        if (theirs := other.find()) is not (ours := self.find()):
            theirs._joined = ours


@dataclass(eq=False)
class Value:
    """One tensor object, whatever is later written to it, or else something unknown."""

    number: int
    #: The step that makes it. Inputs and constants have none.
    step: Step | None
    storage: Memory = field(default_factory=Memory)
    #: None for anything but a plain tensor on the CPU whose sizes are known.
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()
    offset: int = 0
    dtype: Any = None
    #: It may be true of a tensor that needs no gradient, but not the reverse.
    tracked: bool = False
    #: For a view that Lamella follows, the call that takes it from `parent`.
    view: Call | None = None
    constant: Any = None
    is_parameter: bool = False
    #: Of an input: whether no op made it.
    is_leaf: bool = False

    @property
    def memory(self) -> Memory:
        return self.storage.find()

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def is_counter(self) -> bool:
        return bool(self.shape == () and self.dtype == torch.int64)

    @property
    def parent(self) -> Value:
        assert self.view is not None
        return self.view.reads[0]

    def lineage(self) -> list[Value]:
        """Itself, what it is a view of, and so on."""
        chain = [self]
        while chain[-1].view is not None:
            chain.append(chain[-1].parent)
        return chain

    @property
    def root(self) -> Value:
        return self if self.view is None else self.lineage()[-1]

    @property
    def requires_grad(self) -> bool:
        # A write through another view can make its parent need a gradient.
        if self.tracked or self.view is None:
            return self.tracked
        return self.view.grad and self.view.name != "detach" and self.parent.requires_grad


@dataclass(eq=False)
class Call:
    """One call of an ATen op."""

    op: Any
    #: With a Value for each tensor.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: list[Value]
    #: Whether gradients are enabled.
    grad: bool
    outputs: list[Value] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    #: The running statistics of a norm in training.
    updates: list[Value] = field(default_factory=list)
    is_view: bool = False
    #: Its form without mutation, over the numbers of Values, or else why Lamella has none.
    node: Node | None = None
    refusal: str = ""

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)


@dataclass(eq=False)
class Step:
    """One node of Dynamo's graph. It is run whole, by Lamella or by PyTorch."""

    index: int
    node: Any
    grad: bool
    #: Nested as in the node, with Values and constants.
    args: Any = ()
    kwargs: Any = None
    result: Any = None
    calls: list[Call] = field(default_factory=list)
    #: Why it stays in PyTorch. Empty if Lamella takes it.
    reason: str = ""
    #: Its effects are not all known, so nothing may move past it.
    barrier: bool = False
    #: It might hook the gradients of its arguments, or ask for them.
    exposes: bool = False
    #: It has effects beside its tensors, such as on the random state.
    ordered: bool = False
    writes: list[Value] = field(default_factory=list)
    #: Arguments of which only the shape and the type matter.
    patterns: list[Value] = field(default_factory=list)
    #: Stages run in turn. An odd one is a region, and an even one runs in PyTorch.
    stage: int = 0

    @property
    def computes(self) -> bool:
        """False if it only takes views, which are taken anew wherever they are needed."""
        return bool(self.reason) or not all(call.is_view for call in self.calls)

    @property
    def reads(self) -> list[Value]:
        if not self.reason:
            return [value for call in self.calls for value in call.reads]
        return [x for x in values_in((self.args, self.kwargs)) if x not in self.patterns]

    def leave(self, reason: str) -> None:
        self.reason = self.reason or reason
        for call in self.calls:
            for value in call.outputs:
                if value.step is self:
                    value.view = None


@dataclass
class Trace:
    inputs: list[Any]
    steps: list[Step]
    #: Nested as the graph returns them.
    outputs: Any
    #: Whether gradients are enabled as the graph starts, and as it ends.
    grad_before: bool
    grad_after: bool
    failures: list[str]


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple | list):
        for item in nested:
            yield from leaves(item)
    elif isinstance(nested, dict):
        yield from leaves(list(nested.values()))
    elif isinstance(nested, slice):
        yield from (nested.start, nested.stop, nested.step)
    else:
        yield nested


def values_in(nested: Any) -> list[Value]:
    return [leaf for leaf in leaves(nested) if isinstance(leaf, Value)]


def tensors_in(nested: Any) -> list[Any]:
    return [leaf for leaf in leaves(nested) if isinstance(leaf, torch.Tensor)]
