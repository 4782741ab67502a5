"""One module per framework. Each has `prepare(task, variant)`, which returns one step to time."""

from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import WORKLOADS

RATE, MOMENTUM = 0.01, 0.9


@dataclass(frozen=True)
class Task:
    name: str
    training: bool
    batch: int
    threads: int
    #: In place of the workload's own sample shape.
    sample: tuple[int, ...] | None = None
    #: The MPI ranks that share each step, and whether they cut the samples or deal them out.
    ranks: int = 1
    by_space: bool = False
    device: str = "cpu"

    @property
    def shape(self):
        return tuple(self.sample or WORKLOADS[self.name][1])

    @property
    def net(self):
        return WORKLOADS[self.name][2]

    def inputs(self):
        return np.random.default_rng(0).standard_normal((self.batch, *self.shape), np.float32)

    def labels(self, output_shape):
        """For logits of this shape, which includes the batch."""
        classes, space = output_shape[1], output_shape[2:]
        return np.random.default_rng(1).integers(classes, size=(self.batch, *space))
