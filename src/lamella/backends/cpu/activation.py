"""Adapters for the activations."""

from dataclasses import asdict

from lamella.backends.cpu.binding import adapts, all_float32, native
from lamella.core.backend import Kernel, Request
from lamella.primitives import activation
from lamella.primitives.activation import Activation, ActivationGradient

_KERNELS: dict[type[Activation], str] = {
    activation.Tanh: "tanh",
    activation.LeakyReLU: "leaky_relu",
    activation.ELU: "elu",
    activation.GELU: "gelu",
    activation.TanhGELU: "tanh_gelu",
    activation.SiLU: "silu",
    activation.Mish: "mish",
    activation.HardSwish: "hard_swish",
    activation.Softplus: "softplus",
    activation.SoftSign: "softsign",
    activation.Gauss: "gauss",
    activation.HardSigmoid: "hard_sigmoid",
    activation.Clip: "clip",
}
_GRADIENTS = _KERNELS | {activation.Sigmoid: "sigmoid_gradient"}


@adapts(*_KERNELS, ActivationGradient)
def _activation(request: Request, op: Activation | ActivationGradient) -> Kernel | None:
    result = request.outputs[0]
    if not all_float32(*request.inputs):
        return None
    function = op.function if isinstance(op, ActivationGradient) else op
    return native(
        request,
        (_KERNELS if function is op else _GRADIENTS)[type(function)],
        {"count": result.size, "gradient": function is not op, **asdict(function)},
        layout=request.shared_layout(result),
        overwrites=tuple(range(len(request.inputs))),
    )
