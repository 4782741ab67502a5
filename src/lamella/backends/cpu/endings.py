"""Takes from the start of a product's last stage what its register tiles can do themselves."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from lamella.backends.cpu.expressions import expression_settings
from lamella.core.dtypes import FLOAT32, Shape
from lamella.primitives import expression as ex
from lamella.primitives.activation import ReLU, ReLUGradient
from lamella.primitives.expression import Expression, Term

# In the order of `Ending::Use` in csrc/kernels/gemm/tiles.h, from 1 on.
_USES: tuple[Callable[[Term, Term], tuple[Term, ...]], ...] = (
    lambda x, other: (x + other, other + x),
    lambda x, other: (x * other, other * x),
    lambda x, other: (ReLUGradient()(x, other),),
)


class _Peeling:
    """An expression, whose first operand moves on to the results of its first steps."""

    def __init__(self, stage: Expression, keeps: bool) -> None:
        self.rest, self._keeps = stage, keeps
        self.operands = ex.operands(stage.operands)

    def take(self, *spellings: Term) -> bool:
        """Succeeds if the first operand serves only to make one of these."""
        if self._keeps:
            return False
        dtypes = self.rest.operands
        for wanted in spellings:
            # Equal terms become one instruction, so this finds the term in the expression.
            both = Expression.of([*self.rest.on(*self.operands), wanted], dtypes)
            made: list[Term] = []
            for position, (code, dtype, args, numbers) in enumerate(both.instructions):
                if position == both.outputs[-1]:
                    code, args, numbers = "operand", (), (0,)
                elif (code, numbers) == ("operand", (0,)):
                    code = "gone"
                made.append(Term(code, dtype, tuple(made[arg] for arg in args), numbers))
            rest = Expression.of([made[position] for position in both.outputs[:-1]], dtypes)
            if all(step.code != "gone" for step in rest.instructions):
                self.rest = rest
                return True
        return False


@lru_cache(maxsize=1024)
def ending_settings(stage: Expression, keeps: bool, strides: tuple[Shape, ...]) -> dict[str, Any]:
    """`strides` has those of the stage's inputs, of which the first is the product."""
    peeling = _Peeling(stage, keeps)
    x, *_ = terms = peeling.operands
    row = (0,) * (len(strides[0]) - 1) + (1,)
    floats = [slot for slot in range(1, len(terms)) if terms[slot].dtype == FLOAT32]
    whole = [slot for slot in floats if strides[slot] == strides[0]]
    rows = [slot for slot in floats if strides[slot] == row]
    bias = next((slot for slot in rows if peeling.take(*_USES[0](x, terms[slot]))), 0)
    uses = (
        (number, slot)
        for number, use in enumerate(_USES, 1)
        for slot in whole
        if peeling.take(*use(x, terms[slot]))
    )
    use, other = next(uses, (0, 0))
    relu = peeling.take(ReLU()(x))
    left = keeps or peeling.rest != Expression.of([x], stage.operands)
    # The product is made in the memory of the first output.
    outputs = range(len(terms) + (not keeps), len(terms) + len(stage.outputs))
    return expression_settings(peeling.rest, "rest_") | {
        "ending": [bias, use, other, int(relu), int(left)],
        "streams": [*whole, *outputs],
    }
