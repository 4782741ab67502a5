"""Ops that are defined by their expansion alone."""

from collections.abc import Sequence

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.execute import call_handler
from lamella.core.op import Op, Outputs
from lamella.core.scoped import Scope


class Composite(Op):
    """Its `expand` is also its shape rule and its meaning in NumPy."""

    def infer(self, *specs: Spec | None) -> Sequence[Spec]:
        with Scope(call_handler, _placeholders):
            results = self.expand(*[None if x is None else Array.zeros(*x) for x in specs])
        return [result.spec for result in results]

    def compute(self, out: Outputs, *inputs: Buffer | None) -> None:
        with Scope(call_handler, _in_numpy):
            results = self.expand(*[None if x is None else Array.owning(x) for x in inputs])
        for target, result in zip(out, results, strict=True):
            target[...] = _values(result)


def _placeholders(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    return [Array.zeros(*spec) for spec in op.infer(*[x and x.spec for x in inputs])]


def _in_numpy(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    outputs = [np.empty(*spec) for spec in op.infer(*[x and x.spec for x in inputs])]
    op.compute(outputs, *[None if x is None else _values(x) for x in inputs])
    return [Array.owning(output) for output in outputs]


def _values(array: Array) -> Buffer:
    return array.storage.home().reshape(array.shape)
