"""The report on a run with folds."""

from collections.abc import Mapping
from pathlib import Path

from lamella.core.atomic import write_atomically
from lamella.core.overwriting import check_replaceable, starting_with
from lamella.core.random import keys_kept
from lamella.data import Dataset
from lamella.train.report import page, plots
from lamella.train.report.findings import Findings
from lamella.train.report.outputs import Record, predictions
from lamella.train.report.sections import TrainerLike

_NOTE = (
    "Each sample is scored by the model that never saw its fold. The column 'all' pools the folds, "
    "and the scatter between the others shows how much of a figure is chance. In the plots below, "
    "'test' stands for these scores, and 'training' for those that the same samples get from a "
    "model that has seen them. Each fold's folder has a report with its learning curves, and "
    "the importance of its features."
)


def write_report_of_folds(
    path: Path, seen: TrainerLike, unseen: TrainerLike, data: Dataset, columns: Mapping[str, Record]
) -> None:
    """The trainers score each sample with a model that has `seen` it, and with one that has not."""
    plots.load_matplotlib()
    model, comm = unseen.stepper.model, unseen.stepper.comm
    comm.on_leader(lambda: check_replaceable(path, "a report", starting_with(page.START.encode())))
    findings = Findings(model.class_names or data.classes)
    with keys_kept():
        sides = {"training": seen, "test": unseen}
        results = {side: each.evaluate(data, metrics=[findings]) for side, each in sides.items()}
    if not comm.leads:
        return
    first = next(iter(columns.values()))
    rows = [
        [name, *(column.get(name, "") for column in columns.values())]
        for name, value in first.items()
        if isinstance(value, int | float)
    ]
    parts = [page.text("h2", "Results out of fold"), page.table(["", *columns], rows)]
    parts += [page.text("p", _NOTE), *predictions(model, data, results)]
    write_atomically(path, page.document("Cross-validation report", parts).encode(errors="replace"))
