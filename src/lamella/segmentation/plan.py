"""All that is chosen for a segmentation. A model keeps it, and treats new scans by it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest
from lamella.nn import Model

#: The key in a model's metadata.
SEGMENTATION = "segmentation"
#: The kinds of scaling: by one window for all scans, or by what each scan's own values give.
FIXED, STANDARD, ROBUST, RANGE = "fixed", "standard", "robust", "range"
BY_EACH_SCAN = {
    STANDARD: "mean and standard deviation",
    ROBUST: "median and quartiles",
    RANGE: "median and range",
}

Count = Annotated[int, Meta(ge=1)]
Length = Annotated[float, Meta(gt=0, le=1e30)]


class Window(Struct, forbid_unknown_fields=True):
    """An intensity is clipped to lie from `low` to `high`, and becomes (x - center) / scale."""

    low: float
    high: float
    center: float
    scale: Length


Scaling = Literal["fixed", "standard", "robust", "range"] | Window


class Plan(Struct, omit_defaults=True, kw_only=True):
    """What is None is yet to be chosen. Axes are (z, y, x) or (y, x)."""

    #: The values in the label maps, of which the first is the background.
    labels: list[int] | None = None
    #: The value of voxels that were not labelled.
    ignore: int | None = None
    #: Where each channel is a file, what their names call them. New scans must have the same.
    channels: list[str] | None = None
    #: Of the grid that the net works on. It stays None if the files give no spacing.
    spacing: Length | list[Length] | None = None
    #: For all channels, or for each.
    scaling: Scaling | list[Scaling] | None = None
    #: Of the U-Net: its first level's channels, and how often it halves the size. Another net
    #: has no width.
    width: Count | None = None
    depth: Annotated[int, Meta(ge=0, le=8)] | None = None
    patch: Count | list[Count] | None = None
    batch_size: Count | None = None
    #: The share of the patches that is centred on a structure.
    foreground: Annotated[float, Meta(ge=0, le=1)] | None = None
    #: The arguments of `Patches.augmented`, or False for none.
    augmentation: dict[str, Any] | bool | None = None
    epochs: Count | None = None
    #: The updates in an epoch.
    steps: Count | None = None
    learning_rate: Length | None = None

    @classmethod
    def of(cls, model: Any) -> "Plan":
        """The one that a model was trained by."""
        if not has_plan(model):
            raise ArgumentError(
                "this model was not trained on scans with label maps, so it does not say how to "
                "resample and scale them; train it with `lamella train IMAGES --label LABELS`, or "
                "use its own predict(x, tile=...)"
            )
        return checked_plan(model.metadata[SEGMENTATION])


def has_plan(model: Any) -> bool:
    return isinstance(model, Model) and SEGMENTATION in model.metadata


def checked_plan(given: Mapping[str, Any]) -> Plan:
    for key in given:
        if key not in Plan.__struct_fields__:
            known = suggest(key, Plan.__struct_fields__)
            raise ArgumentError(f"a segmentation has no setting {key!r}; {known}")
    try:
        plain = msgspec.json.decode(msgspec.json.encode(dict(given), enc_hook=_plain))
        return msgspec.convert(plain, Plan)
    except (msgspec.ValidationError, TypeError) as error:
        text = str(error).replace("`$.", "`")
        raise ArgumentError(f"in the settings of the segmentation: {text}") from None


def as_table(plan: Plan) -> dict[str, Any]:
    """As a model's metadata and a config hold it."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(plan))
    return table


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"expected numbers, text, lists or dicts, got {type(value).__name__}")
