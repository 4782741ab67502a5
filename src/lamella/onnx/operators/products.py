"""Matrix products."""

import math
import string

from lamella.core import checks
from lamella.onnx.calls import Call, operator
from lamella.onnx.values import Value

# Choosing the order of many more would be slow.
_MOST_FACTORS = 32

operator("MatMul")(lambda call, a, b: a @ b)


@operator("Gemm")
def _gemm(call: Call, a: Value, b: Value, c: Value | None = None) -> Value:
    gain, share = call.get("alpha", 1.0), call.get("beta", 1.0)
    a = a.moveaxis(-1, -2) if call.get("transA") and a.ndim > 1 else a
    if call.get("transB") and not b.stack and b.ndim == 2:
        y = call.builder.count_work(a.each("linear", b, None), a.shape[-1])
    else:
        y = a @ (b.transpose(1, 0) if call.get("transB") else b)
    y = y if gain == 1 else y * gain
    return y + (c if share == 1 else c * share) if c and share else y


@operator("Einsum")
def _einsum(call: Call, *inputs: Value) -> Value:
    left, arrow, result = call.get("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    checks.integer("the number of factors", len(inputs), 1, _MOST_FACTORS)
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "..." * ("..." in left) + "".join(once)
    extents = {
        letter: extent
        for term, x in zip(terms, inputs, strict=True)
        for letter, extent in [
            *zip(term.partition("...")[0], x.shape, strict=False),
            *zip(term.partition("...")[2][::-1], x.shape[::-1], strict=False),
        ]
    }
    if any(x.stack for x in inputs):
        spare = min(set(string.ascii_letters) - set(left))
        terms = [spare * bool(x.stack) + term for term, x in zip(terms, inputs, strict=True)]
        result = spare + result
    y = call.builder.call("einsum.default", f"{','.join(terms)}->{result}", inputs, None)
    summed = math.prod(extent for letter, extent in extents.items() if letter not in result)
    return call.builder.count_work(y, summed)
