"""The adapter for the losses and their gradients."""

from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cuda.binding import adapts, offer, real_type
from lamella.backends.cuda.memory import Scratch
from lamella.backends.cuda.reduce import Partials
from lamella.backends.cuda.structs import walk_of
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.layout import channels_last
from lamella.primitives import loss
from lamella.primitives.fused import LossWithGradient

# In the order of `Kind` in kernels/loss.cu.
_KINDS = (
    *(loss.CROSS_ENTROPY, loss.SOFT_CROSS_ENTROPY, loss.BINARY_CROSS_ENTROPY),
    *(loss.MSE, loss.MAE, loss.HUBER),
)


@adapts(loss.LossSum, loss.LossGradient, loss.LossTargetGradient, LossWithGradient)
def _loss(request: Request, op: Any) -> Kernel:
    x, targets, *factors = request.inputs
    kind, roles, scratch = op.kind, op.results, Scratch()
    labelled, layout = kind.name == loss.CROSS_ENTROPY, channels_last(len(x.shape))
    require(labelled or targets.shape == x.shape)
    real = real_type(x, None if labelled else targets, *factors)
    formula = (_KINDS.index(kind.name), float(kind.delta), float(kind.label_smoothing))
    by_class = labelled or kind.name == loss.SOFT_CROSS_ENTROPY
    width, rows = (x.shape[1], (x.shape[0], 1, *x.shape[2:])) if by_class else (1, x.shape)
    partials = Partials(scratch, real, x.size // width, 1, grain=1)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        values, wanted, weights, grad = [*inputs, None][:4]
        if weights is not None:
            weights = weights.reshape(loss.spread(weights.shape, len(rows)))
        results = dict(zip(roles, outputs, strict=True))
        operands = (
            *((values, None, wanted) if labelled else (values, wanted, None)),
            *(weights, walk_of(weights, rows, layout), grad),
            *(results.get("dx"), results.get("dtargets")),
        )
        launches = [partials.gathering("loss_parts", memory, formula, width, *operands)]
        if "sum" in results:
            launches += partials.finishing("finish_sums", memory, results["sum"], None)
        return launches

    forms = dict.fromkeys((0,) if labelled else (0, 1), layout)
    return offer(request, bind, forms, None if roles == ("sum",) else {0: layout}, scratch=scratch)
