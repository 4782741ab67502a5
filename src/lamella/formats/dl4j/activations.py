"""Activations and dropout, which in DL4J are options of other layers."""

from collections.abc import Callable

from lamella import nn
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.refusals import UnsupportedError
from lamella.primitives.recurrent_activations import ActivationSetting

# The factor in ND4J's fast GELU, x * sigmoid(1.702 * x).
_GELU_GAIN = 1.702


def _relu(settings: Settings) -> list[nn.Layer]:
    if settings.number("threshold", 0):
        raise UnsupportedError("a ReLU with a threshold is not supported")
    slope = settings.number("negativeSlope", 0)
    top = [nn.Clip(None, settings.number("max"))] if "max" in settings else []
    return [nn.LeakyReLU(slope) if slope else nn.ReLU(), *top]


def _gelu(settings: Settings) -> list[nn.Layer]:
    if settings.flag("precise"):
        return [nn.GELU(approximate=True)]
    return [nn.Rescale(_GELU_GAIN), nn.SiLU(), nn.Rescale(1 / _GELU_GAIN)]


_LAYERS: dict[str, Callable[[Settings], list[nn.Layer]]] = {
    "identity": lambda _: [],
    "relu": _relu,
    "relu6": lambda _: [nn.Clip(0, 6)],
    "leakyrelu": lambda settings: [nn.LeakyReLU(settings.number("alpha", 0.01))],
    "elu": lambda settings: [nn.ELU(settings.number("alpha", 1))],
    "selu": lambda _: [nn.SELU()],
    "gelu": _gelu,
    "swish": lambda _: [nn.SiLU()],
    "mish": lambda _: [nn.Mish()],
    "sigmoid": lambda _: [nn.Sigmoid()],
    "hardsigmoid": lambda _: [nn.HardSigmoid(0.2, 0.5)],
    "tanh": lambda _: [nn.Tanh()],
    "hardtanh": lambda _: [nn.Clip(-1, 1)],
    "rectifiedtanh": lambda _: [nn.Tanh(), nn.ReLU()],
    "softplus": lambda _: [nn.Softplus()],
    "softsign": lambda _: [nn.SoftSign()],
    "softmax": lambda _: [nn.Softmax()],
    "cube": lambda _: [nn.Power(3)],
}
_CELL_NAMES = {
    **{name: name for name in ("identity", "relu", "sigmoid", "tanh", "softplus", "softsign")},
    "hardtanh": "hard_tanh",
}


def _function(settings: Settings, key: str, default: str) -> tuple[str, Settings]:
    old_name = settings.get("activationFunction", default) if key == "activationFn" else default
    function = settings.part(key) if key in settings else Settings({str(old_name): {}})
    name = function.kind.lower().removeprefix("activation")
    return "leakyrelu" if name == "lrelu" else name, function


def activated(context: Context, settings: Settings, x: Value, default: str = "identity") -> Value:
    name, function = _function(settings, "activationFn", default)
    if name not in _LAYERS:
        raise UnsupportedError(f"the activation {function.kind} is not supported")
    layers = _LAYERS[name](function)
    context.check_read(function)
    return context.apply(x, *layers)


def ignore_activation(settings: Settings) -> None:
    """For layers that inherit the option, and never apply it."""
    settings.skip("activationFn", "activationFunction")


def cell_activation(settings: Settings, key: str, default: str) -> ActivationSetting:
    name, function = _function(settings, key, default)
    if name == "hardsigmoid":
        return ("hard_sigmoid", 0.2, 0.5)
    if name == "leakyrelu":
        return ("leaky_relu", function.number("alpha", 0.01))
    if name == "elu":
        return ("elu", function.number("alpha", 1))
    if name not in _CELL_NAMES or function.unread():
        raise UnsupportedError(f"a recurrent layer with this {function.kind} is not supported")
    return _CELL_NAMES[name]


def with_dropout(context: Context, settings: Settings, x: Value) -> Value:
    """A layer's dropout acts on its input, and its number is the probability of being kept."""
    kept, kind = settings.number("dropOut", 0), "Dropout"
    for key in ("idropout", "iDropout"):
        if key in settings:
            dropout = settings.part(key)
            kind = f"scheduled {dropout.kind}" if "pschedule" in dropout else dropout.kind
            kept = dropout.number("p", 0) if kind in ("Dropout", "SpatialDropout") else 0
    if kept and context.drop_connect:
        kind = "DropConnect"
    if kind not in ("Dropout", "SpatialDropout"):
        context.lacks_in_training(kind)
        return x
    if kept in (0, 1):
        return x
    return context.apply(x, (nn.Dropout if kind == "Dropout" else nn.ChannelDropout)(1 - kept))
