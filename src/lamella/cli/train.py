"""`lamella train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lamella.cli import options
from lamella.cli.job import Job, prepare
from lamella.train.callbacks import Progress
from lamella.train.run_folder import METRICS_FILE, MODEL_FILE


def train(
    config: Annotated[
        str, Argument(metavar="CONFIG", help="A TOML file, or 'demo' for the built-in example.")
    ],
    data: options.TrainingData = None,
    features: options.Features = None,
    label: options.Label = None,
    weight: options.Weight = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="Passes over the data.")] = None,
    batch_size: options.BatchSize = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Decides the weights' start and the shuffling.")
    ] = None,
    threads: options.Threads = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results; runs/<config name> by default.")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Move an earlier run aside, rather than resume it.")
    ] = False,
) -> None:
    """Train a network, and write model.lamella and metrics.jsonl."""
    options.use_threads(threads)
    job = prepare(
        config,
        path=data,
        features=options.feature_names(features),
        label=label,
        weight=weight,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
    )
    folder = out or Path("runs", Path(config).stem)
    settings = job.config.train
    summary = job.trainer.model.summary(settings.batch_size)
    print(_describe_data(job), summary, sep="\n\n", end="\n\n", flush=True)
    job.trainer.fit(
        job.training,
        validation=job.validation,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        out=folder,
        resume=not restart,
        callbacks=[Progress()],
    )
    print(f"\nWrote {folder / MODEL_FILE} and {folder / METRICS_FILE}.")


def _describe_data(job: Job) -> str:
    held_back = "none" if job.validation is None else f"{len(job.validation):,}"
    counts = f"{len(job.training):,} samples for training, {held_back} for validation."
    if not job.simulated:
        return counts
    classes = ", ".join(job.training.classes or ())
    return f"The data is simulated: toy 3-D calorimeter showers.\nClasses: {classes}.\n{counts}"
