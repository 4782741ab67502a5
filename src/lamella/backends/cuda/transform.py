"""The adapter for the transforms that combine features."""

from lamella.backends.adapters import require
from lamella.backends.cuda.binding import adapts, offer, one_launch, real_type
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import FLOAT64
from lamella.core.layout import channels_last
from lamella.primitives.transform import Mix


@adapts(Mix)
def _mix(request: Request, op: Mix) -> Kernel:
    x, centre, matrix = request.inputs
    require(centre.dtype == matrix.dtype == FLOAT64)
    rows = {0: channels_last(len(x.shape))}
    return offer(request, one_launch("mix_features", real_type(x), x.size, centre.size), rows, rows)
