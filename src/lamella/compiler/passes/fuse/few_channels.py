"""Rules for convolutions whose results have too few channels to fill a vector."""

import math
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call
from lamella.primitives.conv import ConvGeometry, ConvTranspose, ConvWeightGradient, Fold
from lamella.primitives.movement import Reshape, Slice, Transpose
from lamella.primitives.window import Window, sliding_window

# So many channels fit one vector on every processor, and so many fill a good part of one.
_FEW_CHANNELS, _ENOUGH_CHANNELS = 4, 8


def _growth(window: Window) -> float:
    """The inputs for each output."""
    return math.prod(window.input) / max(math.prod(window.output), 1)


def _terms_pay(window: Window, sources: int, targets: int) -> bool:
    """Too many terms would take longer to pass through memory than the product saves."""
    taps, growth = window.tap_count, _growth(window)
    if growth >= 4 and taps <= 16 * growth and sources >= _ENOUGH_CHANNELS:
        return True  # They are few beside the result, as for a kernel that spans a whole axis.
    if max(window.stride) > 1:
        return taps * targets <= 4 * sources
    return targets == 1 and taps <= sources  # Winograd's method does as well for more.


def multiply_all_taps(edit: Rewriter, conv: Call, op: Any) -> None:
    """A transposed convolution to a few channels fills its vectors with those of all taps."""
    geometry, window = op.geometry, op.geometry.window
    sources, targets, taps = geometry.out_channels, geometry.in_channels, window.tap_count
    plain = geometry == ConvGeometry(window, targets, sources) and not conv.writes_state
    few = targets <= _FEW_CHANNELS and taps > 1
    if not (plain and few and window.rank <= 3 and _terms_pay(window, sources, targets)):
        return
    weight, calls, ones = conv["weight"], [], (1,) * window.rank
    spread = Reshape((sources, taps * targets, *ones))
    for step in (Reshape((sources, targets, taps)), Transpose((0, 2, 1)), spread):
        calls.append(Call.new(step, [weight], conv.origin))
        (weight,) = calls[-1].outputs
    zeros = (0,) * window.rank
    cells = Window(window.output, window.output, ones, ones, ones, zeros, zeros)
    pointwise = ConvGeometry(cells, taps * targets, sources)
    terms = Call.new(ConvTranspose(pointwise), [conv["x"], weight, None], conv.origin)
    fold = Call(Fold(geometry), [*terms.outputs, conv["bias"]], conv.outputs, conv.origin)
    edit.replace_by(conv, [*calls, terms, fold])


def exchange_factors(edit: Rewriter, call: Call, op: Any) -> None:
    """A weight gradient has the output's channels in its vectors. Without a stride, the input can
    play that part: the output's gradient slides over it, and the taps come out reversed."""
    geometry, window = op.geometry, op.geometry.window
    inputs, outputs = geometry.in_channels, geometry.out_channels
    plain = geometry == ConvGeometry(window, inputs, outputs) and not call.writes_state
    lopsided = outputs <= _FEW_CHANNELS and inputs >= _ENOUGH_CHANNELS
    if not (plain and lopsided and window.tap_count > 1 and max(window.stride) == 1):
        return
    axes = zip(window.input, window.output, window.reach, window.before, strict=True)
    padding = tuple((reach - 1 - before, n + before - m) for n, m, reach, before in axes)
    if not 0 < _growth(window) <= 1.5 or min(map(min, padding)) < 0:
        return
    mirrored = sliding_window(window.output, window.kernel, 1, padding, window.dilation)
    exchanged = ConvWeightGradient(ConvGeometry(mirrored, outputs, inputs))
    product = Call.new(exchanged, [call["grad"], call["x"]], call.origin)
    turned = Call.new(Transpose((1, 0, *range(2, 2 + window.rank))), product.outputs, call.origin)
    flip = Slice.of([range(outputs), range(inputs), *(range(n)[::-1] for n in window.kernel)])
    edit.replace_by(call, [product, turned, Call(flip, turned.outputs, call.outputs, call.origin)])
