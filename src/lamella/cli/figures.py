"""The figures that `train` ends with, and that `evaluate` prints."""

from collections.abc import Mapping

from lamella.cli import balance
from lamella.cli.forecasting import baseline
from lamella.data import Dataset
from lamella.data.series.data_set import Windows
from lamella.nn import Model
from lamella.train.history import Record
from lamella.train.metrics.collection import chosen_by_output
from lamella.train.metrics.headline import with_baselines, with_headline
from lamella.train.metrics.metric import names_signal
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
    if isinstance(data, Windows) and not exactly:
        results |= baseline.figures(model, data)
    return {"samples": len(data), **results}


def notes(model: Model, columns: Mapping[str, Record]) -> str:
    """What to print below a table of figures, which is nothing for most models."""
    names, note = model.class_names or (), ""
    rejects = any("rejection@" in key for column in columns.values() for key in column)
    if rejects and len(names) == 2 and not any(map(names_signal, names)):
        note = f"\n\nThe rejections are of {names[0]!r}, as the second class counts as the signal."
    return note + balance.below_figures(model) + baseline.below_figures(columns)
