"""`predict` for samples that are too large, or whose sizes the strides do not divide."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lamella.core import checks
from lamella.core.errors import LamellaError, UnknownSizeError
from lamella.nn.prediction.blocks import Block, with_margins
from lamella.nn.prediction.samples import is_lazy
from lamella.nn.prediction.targets import Piece, deliver
from lamella.nn.prediction.tiling import Tiling
from lamella.nn.runnable import Runnable
from lamella.parallel import world

# Samples with fewer elements go straight to a plan.
_LARGE_SAMPLE = 2**16


def needs_tiling(
    model: Runnable, x: Any, raw: bool, batch_size: int | None, device: str | None
) -> bool:
    """Whether `predict` should not simply read all of `x` and run it batch by batch."""
    items = x.values() if isinstance(x, Mapping) else x[:64] if isinstance(x, list | tuple) else [x]
    lazy = any(map(is_lazy, items))
    large = any(math.prod(getattr(item, "shape", ())[1:]) >= _LARGE_SAMPLE for item in items)
    if not (lazy or large) or not model.built or model.carries_state():
        return False
    with suppress(Exception):  # Then the usual way will say what is wrong, or end in padding.
        tiling = Tiling(model, x, raw, batch_size, device)
        if tiling.has_new_axes:
            return lazy
        if any(is_lazy(item) and not hasattr(item, "__array__") for item in items):
            return True
        if large and lazy:
            sizes = tiling.sizes
            return sizes.can_be_recorded() and (
                sizes.takes(sizes.size) or (not tiling.unknown_size() and tiling.can_pad())
            )
        return large and not tiling.fits_at_once()
    return False


def needs_padding(
    model: Runnable, x: Any, raw: bool, batch_size: int | None, device: str | None, error: Exception
) -> bool:
    """Whether padding remedies the model's `error`. If tiles would, that is noted in it."""
    with suppress(LamellaError):
        tiling = Tiling(model, x, raw, batch_size, device)
        if tiling.has_new_axes or not tiling.can_pad():
            return False
        if is_unknown := isinstance(error, UnknownSizeError):
            error.add_note("With tile=, predict pads the sample and crops the result.")
        return not is_unknown
    with suppress(LamellaError):
        tiling = Tiling(model, x, raw, batch_size, device, any_size=True)
        declared = tiling.sizes.declared
        if not tiling.has_new_axes and all(
            len(y.shape) > len(declared) for y in model.graph.outputs
        ):
            error.add_note(f"With tile={declared}, predict takes samples of any size.")
    return False


def predict_in_tiles(
    model: Runnable,
    x: Any,
    raw: bool,
    batch_size: int | None,
    device: str | None,
    tile: Any,
    out: Any,
) -> list[Any] | None:
    """The results, unless they go to `out`."""
    tiling = Tiling(model, x, raw, batch_size, device, any_size=tile is not None)
    specs, names = tiling.prepare(tile), model.graph.output_names

    def pieces(untouched: int) -> Iterator[list[Piece]]:
        for block in tiling.blocks(untouched):
            yield [(names.index(block.output), block.key, block.values)]

    return deliver(model, specs, pieces, out, tiling.given, world.SINGLE_RANK)


def predicted_blocks(
    model: Runnable, x: Any, raw: bool, device: str | None, tile: Any, margin: int
) -> Iterator[Block]:
    """The arguments are checked at once, and the work is done as the blocks are asked for."""
    margin = checks.integer("margin", margin, 0)
    tiling = Tiling(model, x, raw, 1, device, any_size=True)
    shapes = (spec.shape for spec in tiling.prepare(tile))
    named = dict(zip(model.graph.output_names, shapes, strict=True))
    return with_margins(tiling.blocks(), named, margin) if margin else tiling.blocks()
