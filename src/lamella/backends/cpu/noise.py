"""The adapter for random numbers."""

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.primitives.noise import Noise


@adapts(Noise)
def _noise(request: Request, op: Noise) -> Kernel:
    require_float32(*request.outputs)
    require(request.outputs[0].size < 2**62)  # Allocating it then fails, and says why.
    return native(request, "noise", {"count": request.outputs[0].size, "normal": op.normal})
