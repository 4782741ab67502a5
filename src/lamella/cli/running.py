"""Carrying out a job: its phases, and the files that it leaves."""

import sys
from pathlib import Path

from lamella import formats
from lamella.cli import construct, results
from lamella.cli.config import Config
from lamella.cli.config_text import CONFIG_FILE, write_config
from lamella.cli.job import EXPORTS, Job, Phase
from lamella.core.atomic import write_atomically
from lamella.core.errors import MissingExtraError
from lamella.core.listing import abridged
from lamella.parallel import world
from lamella.train.callbacks import Callback, Progress, Run
from lamella.train.history import Record, as_json
from lamella.train.report import load_matplotlib, write_report
from lamella.train.run_folder import METRICS_FILE, MODEL_FILE, REPORT_FILE
from lamella.train.trainer import Trainer

RESULTS_FILE = "results.json"

_FEATURES_SHOWN = 12


def trainer_for(job: Job, phase: Phase) -> Trainer:
    config, settings = job.config, job.config.train
    return Trainer(
        job.model,
        job.loss,
        phase.optimizer,
        parallel=construct.make_layout(config.parallel),
        metrics=settings.metrics,
        device=settings.device,
        precision=settings.precision,
    )


def run(job: Job, folder: Path, restart: bool) -> None:
    settings = job.config.train
    trainer = trainer_for(job, job.phases[0])  # It sets the activation, which an export needs.
    # How a model is split can be shown only for fixed sizes.
    fixed = all(None not in item.shape for item in job.model.graph.inputs)
    layout = construct.make_layout(job.config.parallel) if fixed else None
    summary = job.model.summary(job.phases[0].batch_size, parallel=layout)
    print(_description(job), summary, sep="\n\n", end="\n\n")
    if settings.target is not None:
        formats.check_exportable(job.model, settings.target)
        print(f"The net can be exported to {settings.target.upper()}.\n")
    report = settings.report and _can_report()
    sys.stdout.flush()

    history: list[Record] = []
    for number, phase in enumerate(job.phases, start=1):
        if len(job.phases) > 1:
            print(f"Phase {number} of {len(job.phases)}", flush=True)
        if phase.begin is not None:
            phase.begin(job.model)
        trainer = trainer if number == 1 else trainer_for(job, phase)
        shown = [] if any(isinstance(item, Progress) for item in phase.callbacks) else [Progress()]
        records = trainer.fit(
            job.parts.learnt,
            validation=job.parts.validation,
            epochs=phase.epochs,
            batch_size=phase.batch_size,
            accumulate=settings.accumulate,
            shuffle=settings.shuffle,
            callbacks=[*phase.callbacks, *shown, _ConfigWriter(job.config, folder)],
            out=folder if number == len(job.phases) else folder / f"phase-{number}",
            resume=not restart,
            checkpoint_steps=settings.checkpoint_steps,
            checkpoint_seconds=settings.checkpoint_seconds or None,
        )
        history += [record | {"epoch": len(history) + record["epoch"]} for record in records]
    written = [
        MODEL_FILE,
        CONFIG_FILE,
        METRICS_FILE,
        *_finish(job, trainer, history, folder, report),
    ]
    print(f"\nIn {folder}: {', '.join(written)}.")


def _finish(
    job: Job, trainer: Trainer, history: list[Record], folder: Path, report: bool
) -> list[str]:
    """Returns the names of the files that it writes."""
    parts, target, written = job.parts, job.config.train.target, []
    held = {"validation": parts.validation, "test": parts.test}
    size = job.phases[-1].batch_size
    scores = {
        name: {"samples": len(data), **trainer.evaluate(data, batch_size=size)}
        for name, data in held.items()
        if data is not None
    }
    if scores:
        heading = f"On the {next(iter(scores))} data:\n" if len(scores) == 1 else ""
        print(f"\n{heading}{results.as_table(scores)}", flush=True)
        written.append(RESULTS_FILE)
    if world.rank() == 0 and scores:
        write_atomically(folder / RESULTS_FILE, f"{as_json(scores)}\n".encode())
    if world.rank() == 0 and target is not None:
        formats.save(job.model, folder / EXPORTS[target])
        written.append(EXPORTS[target])
    if report:
        test = parts.test or parts.validation
        write_report(folder / REPORT_FILE, trainer, history, parts.training, test, batch_size=size)
        written.append(REPORT_FILE)
    return written


class _ConfigWriter(Callback):
    """Writes only once `fit` has locked the folder, and found no other run in it."""

    first_rank_only = True

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder

    def on_start(self, run: Run) -> None:
        write_config(self._config, self._folder)


def _can_report() -> bool:
    try:
        load_matplotlib()
    except MissingExtraError as error:
        print(f"There will be no {REPORT_FILE}: {error}\n")
        return False
    return True


def _description(job: Job) -> str:
    parts, lines = job.parts, []
    found = parts.training.feature_names
    for name, features in (found if isinstance(found, dict) else {"": found or []}).items():
        listing = abridged(features, _FEATURES_SHOWN)
        if features and features != [name]:
            lines.append(f"Features{name and f' of {name!r}'}: {listing}.")
    counts = f"{len(parts.learnt):,} samples for training, "
    counts += f"{len(parts.validation):,}" if parts.validation else "none"
    tested = f", {len(parts.test):,} for the test" if parts.test else ""
    streams = "" if parts.learnt.in_memory else " They stream from the files."
    return "\n".join([*lines, *job.findings, f"{counts} for validation{tested}.{streams}"])
