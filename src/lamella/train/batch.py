"""A batch, checked against a model and its losses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lamella.core.dtypes import Buffer

Masks = Sequence[Buffer | None]


@dataclass(slots=True)
class Batch:
    """Checked arrays: one per model input, one per model output, and the samples' weights."""

    inputs: Sequence[Buffer]
    targets: Sequence[Buffer]
    weights: Buffer | None
    #: For each input and for each output, a (batch, time) mask or None. Empty if there is none.
    masks: Masks = ()
    target_masks: Masks = ()

    def __len__(self) -> int:
        return len(self.inputs[0])

    def parts(self, size: int) -> Iterator["Batch"]:
        """Views of at most `size` samples each."""
        return (self.rows(slice(start, start + size)) for start in range(0, len(self), size))

    def rows(self, rows: slice) -> "Batch":
        return replace(
            self,
            inputs=[values[rows] for values in self.inputs],
            targets=[values[rows] for values in self.targets],
            weights=None if self.weights is None else self.weights[rows],
            masks=[None if mask is None else mask[rows] for mask in self.masks],
            target_masks=[None if mask is None else mask[rows] for mask in self.target_masks],
        )
