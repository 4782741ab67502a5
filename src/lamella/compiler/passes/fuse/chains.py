"""The chain of calls that norms and convolutions both take in."""

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives.activation import ReLU
from lamella.primitives.elementwise import Add


def tail(edit: Rewriter, first: Call) -> tuple[list[Call], Value | None, bool]:
    """As much as there is of the chain call, Add, ReLU; its addend; whether it has the ReLU."""
    chain, addend = [first], None
    if add := edit.sole_reader(first.outputs[0], Add):
        others = [value for value in add.reads if value is not first.outputs[0]]
        if others and others[0].spec == first.outputs[0].spec:
            chain, addend = [first, add], others[0]
    relu = edit.sole_reader(chain[-1].outputs[0], ReLU)
    return [*chain, relu] if relu else chain, addend, relu is not None
