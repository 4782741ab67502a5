"""Batches through the model, with their losses and metrics added up."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lamella.core.errors import ArgumentError
from lamella.core.notices import log_notice
from lamella.nn import Sigmoid, Softmax
from lamella.nn.interface import last_layer
from lamella.train.history import Record
from lamella.train.metrics.collection import MetricCollection
from lamella.train.objective import REGRESSIONS, owners_of_terms
from lamella.train.step.accumulation import MicroBatch, micro_batches
from lamella.train.step.batch import Batch
from lamella.train.step.forward_backward import StepRequest
from lamella.train.step.stepper import Stepper


class RunningMetrics:
    """Of one pass over the data. Each term of a loss is sum(w * l) / count over the whole pass."""

    def __init__(
        self, stepper: Stepper, metrics: Any, classes: Sequence[str] | None = None
    ) -> None:
        self.stepper = stepper
        self._names = stepper.model.graph.output_names
        ends = (last_layer(stepper.model, slot) for slot in range(len(self._names)))
        activated = [slot for slot, end in enumerate(ends) if isinstance(end, Sigmoid | Softmax)]
        arguments = (self._names, stepper.objectives, metrics, classes, activated)
        self._new_collection = partial(MetricCollection, *arguments)
        self._collection = self._new_collection()
        self._owners = owners_of_terms(stepper.objectives)
        self._sums, self._counts = [0.0] * len(self._owners), [0.0] * len(self._owners)

    def train_on(self, batch: Batch, size: int) -> bool:
        """One update, from `size` samples at a time. Returns whether the loss was finite."""
        parts = micro_batches(batch, size, self.stepper.objectives, self.stepper.comm.allgather)
        return all(self._add(*part, train=True) for part in parts)

    def evaluate(self, batch: Batch) -> bool:
        return self._add(batch, None, train=False)

    @property
    def loss(self) -> float:
        pairs = zip(self.stepper.objectives, self._losses(), strict=True)
        return sum(objective.loss_weight * loss for objective, loss in pairs)

    def check_counted(self, data: str) -> None:
        """After a whole pass. With no known target the loss is 0, which would pass for perfect."""
        counted = {slot for slot, count in zip(self._owners, self._counts, strict=True) if count}
        for slot, objective in enumerate(self.stepper.objectives):
            if slot in counted:
                continue
            text = f"no target of {self._names[slot]!r} counts in {data}, as all are"
            if objective.loss_options.get("ignore") is None:
                raise ArgumentError(f"{text} NaN or masked; check how the targets are made")
            if self.stepper.comm.leads:
                log_notice(f"{text} ignored, NaN or masked, so its loss of 0 means nothing")

    def results(self) -> Record:
        return self.results_and_baselines()[0]

    def results_and_baselines(self) -> tuple[Record, dict[str, float]]:
        each = {f"{name}_loss": x for name, x in zip(self._names, self._losses(), strict=True)}
        losses, total = {"loss": self.loss} | (each if len(each) > 1 else {}), self._of_all_ranks()
        return losses | total.results(), total.baselines()

    def state(self) -> dict[str, Any]:
        return {
            "sums": [*self._sums],
            "counts": [*self._counts],
            "tally": self._of_all_ranks().state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._sums, self._counts = [*state["sums"]], [*state["counts"]]
        self._collection = self._new_collection()
        if self.stepper.comm.leads:
            self._collection.load_state(state["tally"])

    def _of_all_ranks(self) -> MetricCollection:
        """Each rank has measured its own share."""
        if self.stepper.comm.size == 1:
            return self._collection
        total = self._new_collection()
        for gathered in self.stepper.comm.allgather(self._collection.gathered()):
            total.merge(*gathered)
        return total

    def _losses(self) -> list[float]:
        """Negative weights can take the estimate of a classification loss below its least, 0."""
        losses = [0.0] * len(self._names)
        for slot, total, count in zip(self._owners, self._sums, self._counts, strict=True):
            signed = self.stepper.objectives[slot].kind in (None, *REGRESSIONS)
            losses[slot] += (total if signed else max(total, 0.0)) / (count or 1)
        return losses

    def _add(self, batch: Batch, micro_batch: MicroBatch | None, *, train: bool) -> bool:
        stepper, wanted, size = self.stepper, self._collection.needs_outputs, len(self._owners)
        self._collection.check_targets(batch.targets)
        results = stepper.run(
            StepRequest(batch, train, "outputs" if wanted else "losses", micro_batch)
        )
        if train and (micro_batch is None or micro_batch.last):
            stepper.model.update_layers()
        losses = [float(loss) * batch.weight_unit for loss in results[:size]]
        for slot, count in enumerate(map(float, results[size : 2 * size])):
            self._sums[slot] += losses[slot] * count
            self._counts[slot] += count
        finite = math.isfinite(sum(losses))
        if wanted and (finite or not train) and (own := stepper.own_share(batch)) is not None:
            self._collection.add(results[2 * size :], own.targets, own.weights, own.target_masks)
        return finite
