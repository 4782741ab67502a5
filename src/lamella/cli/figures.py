"""The figures that `train` ends with, and that `evaluate` prints."""

from lamella.data import Dataset
from lamella.train.history import Record
from lamella.train.metrics.collection import chosen_by_output
from lamella.train.metrics.headline import with_baselines, with_headline
from lamella.train.trainer import Trainer


def figures(
    trainer: Trainer, data: Dataset, batch_size: int | None, *, exactly: bool = False
) -> Record:
    """The trainer's metrics: led by those that suit the task, or else `exactly` as they are."""
    model, objectives = trainer.model, trainer.stepper.objectives
    if exactly:
        metrics = chosen_by_output(model.graph.output_names, objectives, trainer.metrics)
    else:
        two_classes = len(data.classes or ()) == 2
        metrics = with_headline(model, objectives, trainer.metrics, two_classes=two_classes)
    results = trainer.evaluate(data, batch_size=batch_size, metrics=with_baselines(metrics))
    return {"samples": len(data), **results}
