"""The operators that work element by element."""

import math
from functools import partial, reduce
from typing import Any

from lamella.core.dtypes import BOOL, FLOAT64
from lamella.core.errors import FormatError
from lamella.onnx.calls import Call, operator
from lamella.onnx.operation import dtype_of
from lamella.onnx.values import Value, pointwise

#: ATen has these under the same names.
_SAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Erfc", "Exp", "Expm1", "Floor", "HardSwish", "IsNaN", "Log", "Mish", "Neg", "Reciprocal"),
    *("Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
)
_COMBINING: dict[str, tuple[Any, ...]] = {
    "Add": ("add.Tensor", 1),
    "Sum": ("add.Tensor", 1),
    "Sub": ("sub.Tensor", 1),
    "Mul": ("mul.Tensor",),
    "Max": ("maximum.default",),
    "Min": ("minimum.default",),
    "Equal": ("eq.Tensor",),
    "Less": ("lt.Tensor",),
    "LessOrEqual": ("le.Tensor",),
    "Greater": ("gt.Tensor",),
    "GreaterOrEqual": ("ge.Tensor",),
    **{kind: (f"logical_{kind.lower()}.default",) for kind in ("And", "Or", "Xor")},
}
_SELU = 1.6732632423543772, 1.0507009873554805


def _combined(op: str, settings: tuple[Any, ...], call: Call, *inputs: Value) -> Value:
    return reduce(lambda a, b: pointwise(op, [a, b], *settings), inputs)


operator(*_SAME)(lambda call, x: x.each(call.kind.lower()))
for _kind, (_op, *_settings) in _COMBINING.items():
    operator(_kind)(partial(_combined, _op, tuple(_settings)))

operator("Identity")(lambda call, x: x)
operator("Not")(lambda call, x: x.each("logical_not"))
operator("Mean")(lambda call, *inputs: reduce(Value.__add__, inputs) / len(inputs))
operator("Celu")(lambda call, x: x.each("celu", call.get("alpha", 1.0)))
operator("Elu")(lambda call, x: x.each("elu", call.get("alpha", 1.0), 1, 1))
operator("Gelu")(lambda call, x: x.each("gelu", call.choice("approximate", "none", "tanh")))
operator("LeakyRelu")(lambda call, x: x.each("leaky_relu", call.get("alpha", 0.01)))
operator("PRelu")(lambda call, x, slopes: (x < 0).where(x * slopes, x))
operator("Softplus")(lambda call, x: x.each("softplus", 1, math.inf))
operator("Softsign")(lambda call, x: x / (x.each("abs") + 1))
operator("Swish")(lambda call, x: x * (x * call.get("alpha", 1.0)).each("sigmoid"))
operator("ThresholdedRelu")(lambda call, x: (x > call.get("alpha", 1.0)).where(x, 0))


@operator("Selu")
def _selu(call: Call, x: Value) -> Value:
    return x.each("elu", call.get("alpha", _SELU[0]), call.get("gamma", _SELU[1]), 1)


@operator("HardSigmoid")
def _hard_sigmoid(call: Call, x: Value) -> Value:
    return (x * float(call.get("alpha", 0.2)) + float(call.get("beta", 0.5))).each("clamp", 0, 1)


@operator("Shrink")
def _shrink(call: Call, x: Value) -> Value:
    bias, width = float(call.get("bias", 0.0)), float(call.get("lambd", 0.5))
    return (x < -width).where(x + bias, (x > width).where(x - bias, 0)).astype(x.dtype)


@operator("Div")
def divided(call: Call, a: Value, b: Any) -> Value:
    return a / b if a.dtype.kind == "f" else pointwise("div.Tensor_mode", [a, b], "trunc")


@operator("Mod")
def _remainder(call: Call, a: Value, b: Value) -> Value:
    return pointwise("fmod.Tensor", [a, b]) if call.get("fmod") else a % b


@operator("Pow")
def _power(call: Call, x: Value, exponent: Value) -> Value:
    base = x if x.dtype.kind == "f" else x.astype(FLOAT64)
    if exponent.size == 1 and not exponent.varies:
        y = base.of_rank(max(x.ndim, exponent.ndim)) ** float(call.number(1, "exponent"))
    else:
        y = base ** exponent.astype(base.dtype)
    # A whole power may come out just below itself.
    return y if base is x else (y * (1 + 2**-50)).astype(x.dtype)


@operator("Clip")
def _clip(call: Call, x: Value, *bounds: Value | None) -> Value:
    if not any(bound and bound.varies for bound in bounds):
        return x.each("clamp", call.number(1, "min"), call.number(2, "max"))
    low, high = call.input(1), call.input(2)
    x = x.maximum(low) if low else x
    return x.minimum(high) if high else x


@operator("IsInf")
def _is_infinite(call: Call, x: Value) -> Value:
    low, high = call.get("detect_negative", 1), call.get("detect_positive", 1)
    if not (low or high):
        return call.builder.constant(False, BOOL).broadcast_to(x.shape)
    return x.each("isinf" if low and high else "isneginf" if low else "isposinf")


@operator("Where")
def _where(call: Call, condition: Value, x: Value, y: Value) -> Value:
    test, source = (call.builder.makers.get(call.builder.ref_of(z)) for z in (condition, y))
    is_zero = x.size == 1 and x.ndim <= y.ndim and x.array is not None and not x.array.any()
    clears_nan = is_zero and test and (test.name, test.args) == ("isnan", (y.ref,))
    if clears_nan and source and source.op == "softmax.int":
        # So PyTorch writes attention in which a query may see no key.
        return call.builder.remade(y, "_safe_softmax.default")
    return condition.where(x, y)


@operator("Cast", "CastLike")
def _cast(call: Call, x: Value, like: Value | None = None) -> Value:
    call.skip("saturate", "round_mode")
    return x.astype(like.dtype if like else dtype_of(call.get("to")))


@operator("Dropout")
def _dropout(call: Call, x: Value, *_: Any) -> list[Value]:
    ratio = call.number(1, "ratio", 0.5)
    call.skip("seed")
    if call.number(2, "training_mode") and ratio:
        raise FormatError("it drops values in inference too; export in evaluation mode")
    kept = call.builder.constant(1, BOOL if call.opset >= 10 else x.dtype).broadcast_to(x.shape)
    return [x.each("dropout", ratio, True) if call.training else x, kept]
