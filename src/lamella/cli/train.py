"""`lamella train`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from lamella.cli import construct, cross_validation, options, running, segmenting, sources
from lamella.cli.config import CONFIG_FILE, MOST_FOLDS, Config, DataSection
from lamella.cli.forecasting import training as forecasting
from lamella.cli.job import configured, is_config, prepare
from lamella.cli.models import load_model
from lamella.core.errors import ArgumentError, FileError, LamellaError
from lamella.train.checkpointing.run_files import checkpoints_in
from lamella.train.checkpointing.run_folder import START_OVER

_HELD_OUT = "SHARE|PATH"


def train(
    context: Context,
    source: Annotated[
        str | None,
        Argument(
            metavar="CONFIG_OR_DATA",
            help="A .toml file; a data file or scans, for which a net is chosen; or 'demo'.",
        ),
    ] = None,
    data: options.TrainingData = None,
    classes: options.Classes = None,
    label: options.Label = None,
    features: options.Features = None,
    shapes: options.Shapes = None,
    weight: options.Weight = None,
    cut: options.Cut = None,
    per: options.Per = None,
    constituents: options.Constituents = None,
    balance: Annotated[
        str | None,
        Option(
            metavar="[METHOD]",
            help="Make the classes count alike: by weights, unless oversample, undersample or none "
            "follows.",
        ),
    ] = None,
    order: Annotated[
        list[str] | None,
        Option(
            metavar="keep|ignore",
            help="Whether the chosen net sees the order of lists; INPUT=keep is for one input.",
        ),
    ] = None,
    validation: Annotated[
        list[str] | None,
        Option(metavar=_HELD_OUT, help="The data that decides when to stop, as for --test."),
    ] = None,
    test: Annotated[
        list[str] | None,
        Option(
            metavar=_HELD_OUT,
            help="The data for the final figures: 0.2, a file, or NAME=PATH for each class.",
        ),
    ] = None,
    validation_label: Annotated[
        str | None, Option(metavar="PATH", help="The labels of the validation data's files.")
    ] = None,
    test_label: Annotated[
        str | None, Option(metavar="PATH", help="The labels of the test data's files.")
    ] = None,
    ignore: Annotated[
        int | None, Option(metavar="VALUE", help="The label of voxels or rows that do not count.")
    ] = None,
    patch: Annotated[
        str | None, Option(metavar="SHAPE", help="For scans: the patches' size, as in 32x64x64.")
    ] = None,
    spacing: Annotated[
        str | None, Option(metavar="MM", help="For scans: what to resample to, as in 2.5x1x1.")
    ] = None,
    history: Annotated[
        int | None, Option(min=1, metavar="N", help="For a forecast: the rows to look back on.")
    ] = None,
    horizon: Annotated[
        int | None, Option(min=1, metavar="N", help="For a forecast: the rows to look ahead.")
    ] = None,
    stride: Annotated[
        int | None, Option(min=1, metavar="N", help="For a forecast: a window every N rows.")
    ] = None,
    time: options.Time = None,
    folds: Annotated[
        int | None,
        Option(
            min=2, max=MOST_FOLDS, metavar="N", help="Train N models, each without one of N folds."
        ),
    ] = None,
    fold_by: Annotated[
        str | None,
        Option(
            metavar="EXPR", help="Such as event. Modulo N, it is the number of a sample's fold."
        ),
    ] = None,
    only_fold: Annotated[
        int | None,
        Option("--fold", min=0, metavar="K", help="Train only this fold, as a job of its own."),
    ] = None,
    loss: Annotated[
        str | None, Option(metavar="NAME", help="Such as mse; by default the label decides.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Passes over the data, at most.")
    ] = None,
    batch_size: options.BatchSize = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Decides the weights' start and the shuffling.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results; runs/<file name> by default.")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Move an earlier run aside, rather than resume it.")
    ] = False,
    target: Annotated[
        str | None,
        Option(
            metavar="onnx|cpp|tmva", help="Check first that the net can be exported; then do so."
        ),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.html.")] = False,
    memory: options.Memory = None,
    device: options.Device = None,
    spatial: options.Spatial = None,
    threads: options.Threads = None,
) -> None:
    """Train a network. The same command again resumes the run."""
    options.check_no_more(context.args)
    if source is None and data is None and not classes:
        raise BadParameter("give a config, a data file, --class NAME=PATH or 'demo'")
    options.use_machine(threads)
    given = context.params | {"report": False if no_report else None}
    config = configured(source, options.data_settings(data, given), given)
    config.parallel = config.parallel | options.layout(spatial)
    config_file = Path(source) if source is not None and is_config(source) else None
    if choices := options.segmentation_settings(patch, spacing):
        config.segmentation = (config.segmentation or {}) | choices
    window = {"history": history, "horizon": horizon, "stride": stride, "time": time}
    if choices := {key: value for key, value in window.items() if value is not None}:
        config.forecast = (config.forecast or {}) | choices
    if config.forecast is not None:
        job = forecasting.prepare(config)
        folder = out or _default_folder(config_file, config, _name_of_file)
        running.run(job, folder, restart, config_file)
        return
    if segmenting.is_wanted(config):
        if only_fold is not None:
            raise ArgumentError("--fold is for rows of samples, and not for scans with label maps")
        if ignore is not None:
            config.segmentation = (config.segmentation or {}) | {"ignore": ignore}
        folder = out or _default_folder(config_file, config, segmenting.name_of)
        segmenting.train(config, folder, restart, config_file)
        return
    if ignore is not None:
        config.train.loss = construct.ignoring(config.train.loss, ignore)
    folder = out or _default_folder(config_file, config, _name_of_file)
    if only_fold is not None or (config.data.folds and config.data.fold is None):
        if source == sources.DEMO:
            raise ArgumentError("the demo's showers have no event numbers for folds to go by")
        cross_validation.run(config, folder, restart, config_file, only_fold)
        return
    if running.folds_in(folder) and not restart:
        raise ArgumentError(
            f"{folder} holds a run with folds. To resume it, call as before. Otherwise {START_OVER}"
        )
    if config.data.features is None and config.model.file is None and not restart:
        config.data.features = _features_of_old_run(folder)
    plain = not restart and running.began_at_version_1(folder) is not None
    running.run(prepare(config, source == sources.DEMO, plain), folder, restart, config_file)


def _features_of_old_run(folder: Path) -> list[str] | None:
    """A run of version 1 took identifiers and weights for features too, and has their names."""
    with suppress(LamellaError):
        if path := running.began_at_version_1(folder):
            model = load_model(path, None)
            names = [name for listed in (model.feature_names or {}).values() for name in listed]
            single = len(names) > 1 and not any(name.endswith("]") for name in names)
            if single and model.input_shapes == ((len(names),),):
                return names
    return None


def _default_folder(
    config_file: Path | None, config: Config, name_of: Callable[[DataSection], str]
) -> Path:
    if config_file is not None:
        folder, name = config_file.parent, config_file.name
        # The config of a run names that run, and must not share runs/config with all others.
        usual = name in (CONFIG_FILE, running.FULL_CONFIG_FILE)
        with suppress(FileError):
            parts = running.phases_in(folder) or running.folds_in(folder)
            if usual and (checkpoints_in(folder) or parts):
                return folder
        return Path("runs", config_file.stem)
    return Path("runs", name_of(config.data).partition(".")[0] or "data")


def _name_of_file(section: DataSection) -> str:
    return sources.first_file(sources.located(section)).name
