"""Adapters for the ops on sets: their real rows, and their nearest neighbours."""

from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.primitives.neighbours import Neighbours
from lamella.primitives.real_rows import RealPairs, RealSteps, SumRows


@adapts(RealSteps, RealPairs)
def _numbering(request: Request, op: RealSteps | RealPairs) -> Kernel:
    batch, length = request.inputs[0].shape
    name = "real_steps" if isinstance(op, RealSteps) else "real_pairs"
    return native(request, name, {"batch": batch, "length": length, "count": op.count})


@adapts(SumRows)
def _sum_rows(request: Request, op: SumRows) -> Kernel:
    x, lists, _ = request.inputs
    require_float32(x)
    settings = dict(zip(("given", "width", "rows", "terms"), x.shape + lists.shape, strict=True))
    return native(request, "sum_rows", settings, slots=[0, 1, 3])


@adapts(Neighbours)
def _neighbours(request: Request, op: Neighbours) -> Kernel:
    points, features, mask = request.inputs
    require_float32(points, features)
    settings = dict(zip(("batch", "objects", "dimensions"), points.shape, strict=True))
    settings |= {"width": features.shape[2], "k": op.k, "masked": mask is not None}
    return native(request, "neighbours", settings)
