"""Adapters for convolution, its transpose and its weight gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lamella.backends.cpu import machine
from lamella.backends.cpu.binding import adapts, all_float32, make, native, window_settings
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import FLOAT32
from lamella.core.errors import ArgumentError, StateError
from lamella.core.layout import channels_last, row_major
from lamella.core.op import Op
from lamella.primitives.conv import Conv, ConvGeometry, ConvTranspose, ConvWeightGradient
from lamella.primitives.fused import FusedConv
from lamella.primitives.window import Window


@dataclass(frozen=True)
class PackWeights(Op):
    """Weights in the order in which one instruction set's kernels read them."""

    in_channels: int
    out_channels: int
    groups: int
    taps: int
    transposed: bool
    isa: str

    @property
    def settings(self) -> dict[str, Any]:
        # The packing is the same for all image sizes, so it is asked for with the smallest.
        line = Window((self.taps,), (1,), (self.taps,), (1,), (1,), (0,), (0,))
        geometry = ConvGeometry(line, self.in_channels, self.out_channels, self.groups)
        return _settings(geometry, 1, transposed=self.transposed)

    def infer(self, weight: Spec) -> Sequence[Spec]:
        packed = make("pack_weights", self.settings).operands[1]
        assert packed is not None
        return [Spec(packed[:1], FLOAT32)]

    def compute(self, *_: Any) -> None:
        raise StateError("packed weights have no meaning outside the native kernels")


@adapts(PackWeights)
def _pack(request: Request, op: PackWeights) -> Kernel:
    return native(request, "pack_weights", op.settings)


@adapts(Conv, ConvTranspose, FusedConv)
def _conv(request: Request, op: Conv | ConvTranspose | FusedConv) -> Kernel | None:
    fusion = op if isinstance(op, FusedConv) else FusedConv(op)
    geometry, transposed = fusion.conv.geometry, isinstance(fusion.conv, ConvTranspose)
    if not _runs_natively(request, geometry):
        return None
    x, _, bias, *addend = request.inputs
    target = len(request.inputs)
    settings = _settings(geometry, x.shape[0], transposed=transposed) | {
        "bias": bias is not None,
        "add": any(addend),
        "relu": fusion.relu,
        "moments": fusion.moments,
    }
    channels = (geometry.in_channels, geometry.out_channels, geometry.groups)
    packing = PackWeights(*channels, geometry.window.tap_count, transposed, machine.current_isa())
    kernel = native(
        request,
        "conv",
        settings,
        layout=channels_last(len(x.shape)),
        slots=[0, 1, 2, 3 if addend else None, target, target + 1 if fusion.moments else None],
        forms={1: packing, target + 1: row_major(3)},
    )
    return _checked(kernel, geometry)


@adapts(ConvWeightGradient)
def _weight_gradient(request: Request, op: ConvWeightGradient) -> Kernel | None:
    if not _runs_natively(request, op.geometry):
        return None
    shape = request.inputs[0].shape
    kernel = native(
        request,
        "conv_weight_gradient",
        _settings(op.geometry, shape[0], transposed=False),
        layout=channels_last(len(shape)),
        forms={2: row_major(len(shape))},
    )
    return _checked(kernel, op.geometry)


def _settings(geometry: ConvGeometry, batch: int, *, transposed: bool) -> dict[str, Any]:
    return window_settings(geometry.window, batch) | {
        "in_channels": geometry.in_channels,
        "out_channels": geometry.out_channels,
        "groups": geometry.groups,
        "transposed": transposed,
        "direct": geometry.algorithm == "direct",
        "winograd": geometry.algorithm == "winograd",
    }


def _runs_natively(request: Request, geometry: ConvGeometry) -> bool:
    able = all_float32(*request.inputs) and geometry.window.rank <= 3
    if not able and geometry.algorithm not in ("auto", "im2col"):
        raise ArgumentError(
            f"algorithm {geometry.algorithm!r} takes float32 with at most 3 spatial axes, got "
            f"{request.inputs[0].dtype} with {geometry.window.rank}; use 'auto' or 'im2col'"
        )
    return able and geometry.algorithm != "im2col"


def _checked(kernel: Kernel, geometry: ConvGeometry) -> Kernel:
    if geometry.algorithm == "winograd" and not kernel.name.startswith("winograd"):
        raise ArgumentError(
            "algorithm 'winograd' needs windows that overlap and a convolution that is not "
            f"depthwise, got kernel {geometry.window.kernel}, stride {geometry.window.stride} "
            f"and {geometry.groups} group(s); use 'auto' or 'direct'"
        )
    return kernel
