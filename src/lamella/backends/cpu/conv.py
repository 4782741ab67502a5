"""Adapters for convolution, its transpose and its weight gradient."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu import machine
from lamella.backends.cpu.binding import (
    PACKER,
    adapted,
    adapts,
    make,
    native,
    routine,
    slots_by_name,
    window_settings,
)
from lamella.backends.cpu.norm import bend_settings
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import FLOAT32
from lamella.core.errors import ArgumentError, StateError
from lamella.core.layout import Layout, channels_last, row_major, same_order
from lamella.core.op import Op
from lamella.primitives.conv import Conv, ConvGeometry, ConvTranspose, ConvWeightGradient, Fold
from lamella.primitives.fused import NORM, FusedConv, FusedWeightGradient, GatedConv, Separable


@dataclass(frozen=True)
class PackWeights(Op):
    """Weights in the form in which a convolution's kernel reads them."""

    #: All that decides the form, so that kernels for other image sizes can share the result.
    form: Hashable
    packer: Routine = field(compare=False)
    #: That of the weights as it takes them.
    layout: Layout

    def infer(self, weight: Spec) -> Sequence[Spec]:
        packed = make(self.packer).operands[1]
        assert packed is not None
        return [Spec(packed[:1], FLOAT32)]

    def compute(self, *_: Any) -> None:
        raise StateError("packed weights have no meaning outside the native kernels")


@adapts(PackWeights)
def _pack(request: Request, op: PackWeights) -> Kernel:
    return replace(adapted(request, [op.packer], forms={0: op.layout}), name="native")


# The native kernel's operands, and which of them the inputs and outputs of each op are.
_SOURCE = ("source", "source_statistics", "source_scale", "source_shift")
_SUMS = ("scale_gradient", "shift_gradient")
_INPUTS = (*_SOURCE, "weight", "bias", "addend", "activation", *NORM)
_OPERANDS = (*_INPUTS, "target", "moments", *_SUMS)
_ROLES: dict[type[Op], tuple[str, ...]] = {
    Conv: ("source", "weight", "bias", "target"),
    ConvTranspose: ("source", "weight", "bias", "target"),
    FusedConv: (*_SOURCE, "weight", "bias", "addend", "target", "moments"),
    GatedConv: ("source", "weight", "addend", *NORM, "activation", "target", *_SUMS),
}
_IMAGES = ("source", "addend", "activation", "x", "target")
_FLAGS = {
    "normalize": "source_statistics",
    "bias": "bias",
    "add": "addend",
    "stored_gate": "activation",
    "sums": "x",
    "moments": "moments",
}


@adapts(*_ROLES)
def conv_kernel(request: Request, op: Any) -> Kernel:
    conv = getattr(op, "conv", op)
    geometry, transposed = conv.geometry, isinstance(conv, ConvTranspose)
    _require_native(request, geometry)
    slots, shape = slots_by_name(request, *_ROLES[type(op)]), request.inputs[0].shape
    settings = _settings(geometry, shape[0], transposed=transposed)
    settings |= {flag: role in slots for flag, role in _FLAGS.items()} | bend_settings(op)
    settings["relu"] = isinstance(op, FusedConv) and op.relu
    settings["gates_only_sums"] = isinstance(op, GatedConv) and not op.keep
    settings["constant_weights"] = slots["weight"] in request.constants
    settings["weights_channels_last"] = _is_last(geometry, request.layouts[slots["weight"]])
    chosen = routine("conv", settings, map(slots.get, _OPERANDS))
    layouts = {slots[role]: channels_last(len(shape)) for role in _IMAGES if role in slots}
    forms = {**layouts, slots["weight"]: _weight_form(chosen, geometry, transposed)}
    return _checked(adapted(request, [chosen], forms=forms), geometry)


@adapts(Separable)
def _separable(request: Request, op: Separable) -> Kernel:
    x, _, inner_bias, _, bias, addend = request.inputs
    depthwise, pointwise = op.depthwise.conv.geometry, op.pointwise.conv.geometry
    _require_native(request, depthwise)
    # Each takes its weights as its own direct kernel would, were they constant.
    plain = {"direct": True, "constant_weights": True, "bfloat16": False}
    forms: dict[int, Layout | Op] = dict.fromkeys((0, 5, 6), channels_last(len(x.shape)))
    for slot, geometry in ((1, depthwise), (3, pointwise)):
        alone = routine("conv", _settings(geometry, x.shape[0]) | plain)
        forms[slot] = _weight_form(alone, geometry, transposed=False)
    settings = _settings(depthwise, x.shape[0]) | {
        "point_channels": pointwise.out_channels,
        "inner_bias": inner_bias is not None,
        "inner_relu": op.depthwise.relu,
        "bias": bias is not None,
        "add": addend is not None,
        "relu": op.pointwise.relu,
    }
    return native(request, "separable", settings, forms=forms)


@adapts(Fold)
def _fold(request: Request, op: Fold) -> Kernel:
    x, bias = request.inputs
    _require_native(request, op.geometry)
    settings = {"channels": op.geometry.in_channels, "bias": bias is not None}
    settings |= window_settings(op.geometry.window, x.shape[0])
    return native(request, "fold", settings, layout=channels_last(len(x.shape)))


def _weight_form(conv: Routine, geometry: ConvGeometry, transposed: bool) -> Layout | Op:
    packer, window = make(conv).packer, geometry.window
    last = dict(conv.settings).get("weights_channels_last") == (True,)
    layout = (channels_last if last else row_major)(len(geometry.weight_shape))
    if packer is None:
        return layout
    weights = (geometry.weight_shape, geometry.groups, window.stride, window.dilation, transposed)
    form = (machine.current(), packer.algorithm, *weights)
    return PackWeights(form, Routine(conv.name + PACKER, conv.settings), layout)


def _is_last(geometry: ConvGeometry, layout: Layout | None) -> bool:
    """Whether weights in this layout have their channels last, and the kernels can follow."""
    shape = geometry.weight_shape
    plain, last = (same_order(shape, layout, x(len(shape))) for x in (row_major, channels_last))
    return last and not plain and geometry.groups == 1


@adapts(ConvWeightGradient, FusedWeightGradient)
def _weight_gradient(request: Request, op: Any) -> Kernel:
    normalize = isinstance(op, FusedWeightGradient)
    geometry, shape = (op.conv if normalize else op).geometry, request.inputs[0].shape
    _require_native(request, geometry)
    slots = slots_by_name(request, *op.operands, "dweight")
    settings = _settings(geometry, shape[0]) | {"normalize": normalize} | bend_settings(op)
    settings["weights_channels_last"] = last = _is_last(geometry, request.target)
    chosen = routine("conv_weight_gradient", settings, map(slots.get, (*NORM, "grad", "dweight")))
    images = (slots["x"], slots["grad"], *[slots["dweight"]] * last)
    forms = dict.fromkeys(images, channels_last(len(shape)))
    return _checked(adapted(request, [chosen], forms=forms), geometry)


def _settings(geometry: ConvGeometry, batch: int, *, transposed: bool = False) -> dict[str, Any]:
    return window_settings(geometry.window, batch) | {
        "in_channels": geometry.in_channels,
        "out_channels": geometry.out_channels,
        "groups": geometry.groups,
        "transposed": transposed,
        "bfloat16": geometry.bfloat16,
        "direct": geometry.algorithm == "direct",
        "winograd": geometry.algorithm == "winograd",
    }


def _require_native(request: Request, geometry: ConvGeometry) -> None:
    if geometry.bfloat16:
        machine.require_bfloat16()
    able = request.inputs[0].dtype == FLOAT32 and geometry.window.rank <= 3
    if not able and geometry.algorithm not in ("auto", "im2col"):
        raise ArgumentError(
            f"algorithm {geometry.algorithm!r} takes float32 with at most 3 spatial axes, got "
            f"{request.inputs[0].dtype} with {geometry.window.rank}; use 'auto' or 'im2col'"
        )
    require(able and geometry.algorithm != "im2col")


def _checked(kernel: Kernel, geometry: ConvGeometry) -> Kernel:
    if geometry.algorithm == "winograd" and not kernel.name.startswith("winograd"):
        raise ArgumentError(
            "algorithm 'winograd' needs windows that overlap, a convolution that is not "
            "depthwise, and sums short enough to stay accurate; got kernel "
            f"{geometry.window.kernel}, stride {geometry.window.stride}, {geometry.in_channels} "
            f"input channel(s) and {geometry.groups} group(s); use 'auto' or 'direct'"
        )
    return kernel
