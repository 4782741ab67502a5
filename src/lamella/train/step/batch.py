"""A batch, checked against a model and its losses."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from lamella.core.dtypes import Buffer

Masks = Sequence[Buffer | None]


@dataclass(slots=True)
class Batch:
    """Checked arrays: one per model input, one per model output, and weights by sample or cell."""

    inputs: Sequence[Buffer]
    targets: Sequence[Buffer]
    weights: Buffer | None
    #: For each input, a (batch, time) mask or None. Empty if there is none.
    masks: Masks = ()
    #: The same for each output. Where targets are not known, it is for each cell or each value.
    target_masks: Masks = ()
    #: The inputs of the batch after it, which a GPU is sent while it works on this one.
    next_inputs: Sequence[Buffer] = field(default=(), kw_only=True)
    #: The loss is computed with the weights divided by this, and reported in their own unit.
    weight_unit: float = field(default=1, kw_only=True)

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


def with_prefetch(batches: Generator[Batch]) -> Generator[Batch]:
    """The same batches, each with its `next_inputs`. An error comes in its own batch's turn."""
    with closing(batches):
        batch = next(batches, None)
        while batch is not None:
            try:
                following = next(batches, None)
            except Exception:
                yield batch
                raise
            batch.next_inputs = () if following is None else following.inputs
            yield batch
            batch = following
