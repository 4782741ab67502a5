"""A plan in words."""

from collections.abc import Sequence
from typing import Any

from lamella.core.notices import abridged
from lamella.segmentation.plan import BY_EACH_SCAN, Plan, Window

_LABELS_SHOWN = 16
_CHANGES = {
    "flip": "flips",
    "rotate": "turns",
    "scale": "scaling",
    "elastic": "bending",
    "intensity": "changes of intensity",
}


def in_words(plan: Plan) -> list[str]:
    """Of a complete plan, a line for each kind of choice."""
    background, *structures = map(str, plan.labels or ())
    ignored = "" if plan.ignore is None else f" Voxels labelled {plan.ignore} are ignored."
    patch: Any = plan.patch
    axes = "(z, y, x)" if len(patch) == 3 else "(y, x)"
    spacing = "the files give none, so nothing is resampled"
    if plan.spacing is not None:
        spacing = f"all scans are resampled to {product(plan.spacing)} {axes}"
    scalings: Any = plan.scaling
    each = [f" of channel {n}" if scalings[1:] else "" for n in range(len(scalings))]
    limits = plan.augmentation if isinstance(plan.augmentation, dict) else {}
    made = [words for key, words in _CHANGES.items() if limits.get(key)]
    return [
        f"Labels: {abridged(structures, _LABELS_SHOWN)}, on the background {background}.{ignored}",
        f"Spacing: {spacing}.",
        *(f"Intensities{of}: {_scaling(x)}." for of, x in zip(each, scalings, strict=True)),
        f"Patches: {product(patch)}, {plan.batch_size} in a batch, "
        f"{plan.foreground:.0%} of them on a structure.",
        f"Augmentation: {', '.join(made) or 'none'}.",
        f"Schedule: {plan.epochs} epoch{'s' * (plan.epochs != 1)} of {plan.steps} updates.",
    ]


def product(numbers: Sequence[float] | Any) -> str:
    return " x ".join(f"{number:.4g}" for number in numbers)


def _scaling(scaling: Any) -> str:
    if isinstance(scaling, Window):
        return (
            f"in fixed units, as in CT; clipped to {scaling.low:g} to {scaling.high:g}, and scaled "
            "alike in all scans"
        )
    return f"in arbitrary units, as in MRI; each scan is scaled by its own {BY_EACH_SCAN[scaling]}"
