"""Adapters for the fitted transforms, which see a (rows, features) matrix."""

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import FLOAT32, FLOAT64
from lamella.core.layout import channels_last
from lamella.primitives import transform


@adapts(transform.Interpolate)
def _interpolate(request: Request, op: transform.Interpolate) -> Kernel:
    x, knots, levels = request.inputs
    require(x.dtype in (FLOAT32, FLOAT64) and knots.dtype == levels.dtype == FLOAT64)
    features, points = knots.shape
    settings = {"rows": x.size // features, "features": features, "points": points, **vars(op)}
    forms = dict.fromkeys((0, 3), channels_last(len(x.shape)))
    return native(request, f"interpolate_{x.dtype}", settings, forms=forms)


@adapts(transform.NormalQuantile)
def _normal_quantile(request: Request, op: transform.NormalQuantile) -> Kernel:
    (p,) = request.inputs
    require(p.dtype == FLOAT64)
    settings = {"count": p.size, "tail_start": transform.QUANTILE_TAIL_START}
    for name, ratio in (("middle", transform.QUANTILE_MIDDLE), ("tail", transform.QUANTILE_TAIL)):
        for side, coefficients in enumerate(ratio):
            settings |= {f"{name}{side}_{n}": value for n, value in enumerate(coefficients)}
    layout = request.shared_layout(p)
    return native(request, "normal_quantile", settings, layout=layout, overwrites=(0,))


@adapts(transform.Mix)
def _mix(request: Request, op: transform.Mix) -> Kernel:
    x, centre, matrix = request.inputs
    require_float32(x)
    require(centre.dtype == matrix.dtype == FLOAT64)
    settings = {"rows": x.size // centre.size, "features": centre.size}
    # The kernel takes the matrix transposed.
    forms = dict.fromkeys((0, 3), channels_last(len(x.shape))) | {2: (1, 0)}
    return native(request, "mix_features", settings, forms=forms, overwrites=(0,))
