"""Carrying out a job: its phases, its figures, and the files that it leaves."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lamella import formats, nn
from lamella.cli import construct, folding, sources
from lamella.cli.config import CONFIG_FILE, Config, as_text, read_config
from lamella.cli.figures import figures, notes
from lamella.cli.job import Job, Phase
from lamella.cli.models import model_file
from lamella.core.errors import LamellaError, MissingExtraError
from lamella.core.notices import abridged, printable, show
from lamella.core.overwriting import same_file
from lamella.core.paths import as_path, file_errors, next_free_path
from lamella.data import Dataset
from lamella.parallel import world
from lamella.train.callbacks import Callback, Progress, Run
from lamella.train.checkpointing.run_files import (
    EXPORTS,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    RunFiles,
    checkpoints_in,
)
from lamella.train.checkpointing.run_folder import RunFolder
from lamella.train.history import Record, as_json
from lamella.train.report import load_matplotlib, write_report
from lamella.train.trainer import Trainer

#: Gets the settings where the folder's config.toml is the user's own, and the run starts from it.
FULL_CONFIG_FILE = "full-config.toml"

_FEATURES_SHOWN, _LONGEST_LINE = 12, 1000


def trainer_for(job: Job, phase: Phase, folds: nn.Folds | None = None) -> Trainer:
    config, settings = job.config, job.config.train
    return Trainer(
        folds or job.model,
        job.loss,
        phase.optimizer,
        loss_weights=settings.loss_weights,
        parallel=construct.make_layout(config.parallel),
        metrics=settings.metrics,
        device=settings.device,
        precision=settings.precision,
    )


def phases_in(folder: Path) -> list[Path]:
    """The subfolders that hold checkpoints of earlier phases."""
    paths = sorted(as_path(folder).absolute().glob("phase-*"))
    return [path for path in paths if path.name[6:].isdecimal() and checkpoints_in(path)]


def fold_folder(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}"


def folds_in(folder: Path) -> list[Path]:
    """The subfolders that hold the run of a fold."""
    paths = (p for p in sorted(as_path(folder).absolute().glob("fold-*")) if p.name[5:].isdecimal())
    return [path for path in paths if path.is_dir() and (checkpoints_in(path) or phases_in(path))]


def unseen_by(job: Job, fold: int | None) -> dict[str, Dataset]:
    """What the model of a fold is judged on, or all folds together."""
    section = job.config.model
    start = None if section.file is None else job.model
    parts = sources.unseen(
        replace(job.config.data, fold=fold), start, section.channels_last is True
    )
    return parts if job.splits.test is None else parts | {folding.TEST: job.splits.test}


def began_at_version_1(folder: Path) -> Path | None:
    """The newest checkpoint of such a run, which keeps the defaults that it began with."""
    first = RunFolder(next(iter(phases_in(folder)), folder))
    return checkpoints_in(first.path)[-1] if first.first_version() == 1 else None


def run(job: Job, folder: Path, restart: bool, source: Path | None = None) -> dict[str, Record]:
    """`source` is the config file that the job comes from. Returns the figures on held-out data."""
    settings = job.config.train
    trainer = trainer_for(job, job.phases[0])  # It sets the activation, which an export needs.
    # How a model is split can be shown only for fixed sizes.
    fixed = all(None not in item.shape for item in job.model.graph.inputs)
    layout = construct.make_layout(job.config.parallel) if fixed else None
    summary = job.model.summary(job.phases[0].batch_size, parallel=layout)
    show(f"{_description(job)}\n\n{summary}\n")
    if settings.target is not None:
        formats.check_exportable(job.model, settings.target)
        show(f"The net can be exported to {settings.target.upper()}.\n")
    report = settings.report and can_report()

    config_file, files = files_of(job.config, folder, source)
    with files.held():
        writer = ConfigWriter(job.config, files, config_file)
        trainer, history = _train(job, trainer, writer, restart)
        scores, written = _finish(job, trainer, history, files, report)
    show(f"\nIn {folder}: {', '.join([MODEL_FILE, config_file, METRICS_FILE, *written])}.")
    return scores


def files_of(
    config: Config, folder: Path, source: Path | None, *, with_folds: bool = True
) -> tuple[str, RunFiles]:
    """With the name of the file that gets the settings. Folds may count as an earlier run."""
    folder, name, start = as_path(folder).absolute(), CONFIG_FILE, config.model.file
    others = [folder / CONFIG_FILE] if _is_generated(folder / CONFIG_FILE, config) else []
    if source is not None and same_file(source, folder / CONFIG_FILE) and not others:
        name = FULL_CONFIG_FILE
    phases = phases_in(folder)
    for fold in folds_in(folder) if with_folds else ():
        phases += [fold, *phases_in(fold)]
        others += sorted(path for path in fold.glob("[!.]*") if path.is_file())
    pretrained = None if start is None else model_file(Path(start))
    files = RunFiles(folder, phases, others, pretrained)
    if (target := config.train.target) is not None:
        files.check_not_read([folder / name for name in EXPORTS[target]])
    return name, files


def _is_generated(path: Path, config: Config) -> bool:
    """By the comment in its first line."""
    with suppress(OSError), path.open(errors="replace") as stream:
        return stream.readline(_LONGEST_LINE) == as_text(config).splitlines(keepends=True)[0]
    return False


def _train(
    job: Job, trainer: Trainer, writer: "ConfigWriter", restart: bool
) -> tuple[Trainer, list[Record]]:
    """From the first phase's trainer to the last one's, and the history of all."""
    settings, files = job.config.train, writer.files
    history: list[Record] = []
    for number, phase in enumerate(job.phases, start=1):
        folder = files.path if number == len(job.phases) else files.path / f"phase-{number}"
        if len(job.phases) > 1:
            show(f"Phase {number} of {len(job.phases)}")
        if phase.begin is not None:
            phase.begin(job.model)
        trainer = trainer if number == 1 else trainer_for(job, phase)
        shown = [] if any(isinstance(item, Progress) for item in phase.callbacks) else [Progress()]
        records = trainer.fit(
            job.splits.prepared,
            validation=job.splits.validation,
            epochs=phase.epochs,
            batch_size=phase.batch_size,
            accumulate=settings.accumulate,
            shuffle=settings.shuffle,
            callbacks=[*phase.callbacks, *shown, writer],
            out=RunFolder(folder, files),
            resume=not restart,
            checkpoint_steps=settings.checkpoint_steps,
            checkpoint_seconds=settings.checkpoint_seconds or None,
        )
        history += [record | {"epoch": len(history) + record["epoch"]} for record in records]
    return trainer, history


def _finish(
    job: Job, trainer: Trainer, history: list[Record], files: RunFiles, report: bool
) -> tuple[dict[str, Record], list[str]]:
    """Returns the figures, and the names of the files that it writes."""
    splits, target, written = job.splits, job.config.train.target, []
    held = {"validation": splits.validation, "test": splits.test}
    if (fold := job.config.data.fold) is not None:
        held = {"validation": splits.validation, **unseen_by(job, fold)}
    size = job.phases[-1].batch_size
    scores = {name: figures(trainer, data, size) for name, data in held.items() if data is not None}
    if scores:
        heading = f"On the {next(iter(scores))} data:\n" if len(scores) == 1 else ""
        show(f"\n{heading}{as_table(scores)}{notes(job.model, scores)}")
        written.append(RESULTS_FILE)
    if world.rank() == 0 and scores:
        files.write({files.path / RESULTS_FILE: f"{as_json(scores)}\n".encode()})
    if world.rank() == 0 and target is not None:
        written += export(job.model, target, files)
    if report:
        test = held.get(folding.OUT_OF_FOLD) or splits.test or splits.validation
        with files.writing(REPORT_FILE) as path:
            write_report(path, trainer, history, splits.training, test, batch_size=size)
        written.append(REPORT_FILE)
    return scores, written


def export(model: nn.Model | nn.Folds, target: str, files: RunFiles) -> tuple[str, ...]:
    """Returns the names of its files."""
    with ExitStack() as stack:
        path, *_ = [stack.enter_context(files.writing(name)) for name in EXPORTS[target]]
        formats.save(model, path)
    return EXPORTS[target]


class ConfigWriter(Callback):
    """Writes only once `fit` has locked the folder, and no other run is in it."""

    first_rank_only = True

    def __init__(self, config: Config, files: RunFiles, name: str) -> None:
        self.files, self._write = files, partial(write_config, config, files, name)

    def on_start(self, run: Run) -> None:
        self.files.once_ours(self._write)


def write_config(config: Config, files: RunFiles, name: str) -> None:
    """A file with the same settings is left alone, and one with others is renamed."""
    path, text = files.path / name, as_text(config)
    if path.is_file():
        with suppress(LamellaError):
            if as_text(read_config(path)) == text:
                return
        aside = next_free_path(path.parent, "earlier-config-", ".toml")
        with file_errors("rename", path):
            path.rename(aside)
    files.write({path: text.encode()})


def can_report(*, quietly: bool = False) -> bool:
    try:
        load_matplotlib()
    except MissingExtraError as error:
        if not quietly:
            show(f"There will be no {REPORT_FILE}: {error}\n")
        return False
    return True


def _description(job: Job) -> str:
    splits, lines = job.splits, []
    found = splits.training.feature_names
    for name, features in (found if isinstance(found, dict) else {"": found or []}).items():
        listing = abridged(features, _FEATURES_SHOWN)
        if features and features != [name]:
            lines.append(f"Features{name and f' of {name!r}'}: {listing}.")
    lines += job.findings
    if splits.prepared.balance_method is not None:
        lines.append(
            f"The classes are balanced by {splits.prepared.balance_method}, also in each epoch's "
            "figures; --balance none trains on them as they are."
        )
    counts = f"{len(splits.prepared):,} samples for training, "
    counts += f"{len(splits.validation):,}" if splits.validation else "none"
    tested = f", {len(splits.test):,} for the test" if splits.test else ""
    whole = splits.prepared.in_memory or job.config.forecast is not None
    streams = "" if whole else " They stream from the files."
    return "\n".join(map(printable, [*lines, f"{counts} for validation{tested}.{streams}"]))


def as_table(columns: Mapping[str, Record], *, headed: bool = False) -> str:
    """A row for each metric. A single column has no heading, unless it is to be `headed`."""
    names = list(next(iter(columns.values())))
    rows = [["", *columns]] if headed or len(columns) > 1 else []
    rows += [[printable(name), *(_text(each[name]) for each in columns.values())] for name in names]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return str(value) if isinstance(value, int) else f"{value:.6g}"
