"""The commands on scans with label maps. What is chosen and how is in `lamella.segmentation`."""

import glob
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from lamella import formats, nn, segmentation
from lamella.cli import construct, model_building, running
from lamella.cli.config import Config, DataSection, Table, absolute, as_list
from lamella.cli.models import load_model
from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.core.notices import printable, show
from lamella.data.scans import Scans, are_scans, load_scans
from lamella.data.scans.loading import are_labelled_volumes
from lamella.parallel import world
from lamella.primitives.loss import REGRESSIONS
from lamella.segmentation import training
from lamella.segmentation.plan import as_table, checked_plan
from lamella.train.callbacks import Progress
from lamella.train.checkpointing.run_files import (
    EXPORTS,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RESULTS_FILE,
)
from lamella.train.checkpointing.run_folder import RunFolder
from lamella.train.history import as_json
from lamella.train.trainer import Trainer

#: The keys of [data] that scans have.
_OF_SCANS = (
    *("path", "label", "memory", "split_seed"),
    *("validation", "validation_label", "test", "test_label"),
)
#: The choices that a config has under [train].
_UNDER_TRAIN = ("epochs", "batch_size")


def is_wanted(config: Config) -> bool:
    """Whether the config is for scans with label maps."""
    data, loss = config.data, config.train.loss
    if config.segmentation is not None:
        return True
    if not data.path or not data.label or isinstance(data.label, dict):
        return False
    name = loss.get("type") if isinstance(loss, dict) else loss
    if name in REGRESSIONS:
        return False
    # A net that is given may be one for slices.
    chosen = config.model.file is None and not config.model.layers
    return are_scans(data.path, data.label) or (
        chosen and are_labelled_volumes(data.path, data.label)
    )


def name_of(data: DataSection) -> str:
    """That of the images' folder."""
    path = Path(as_list(data.path or "")[0])
    return path.name if path.is_dir() else "".join(filter(_is_plain, path.parent.name))


def _is_plain(letter: str) -> bool:
    return letter not in "*?[]"


def prepare(config: Config, folder: Path) -> tuple[Config, training.Job, Trainer]:
    """With the config that gives the same job again. Label maps are looked for from `folder`."""
    _check(config)
    data, settings, section = _located(config.data, folder), config.train, config.model
    given = {key: getattr(settings, key) for key in _UNDER_TRAIN}
    plan = checked_plan((config.segmentation or {}) | given)
    loss = _loss(settings.loss)
    objective = training.objective_of(loss)
    start = None if section.file is None else load_model(Path(section.file))
    start = start.cut(section.cut) if start and section.cut else start

    def own_net(shape: Any) -> nn.Model:
        inputs = start or [nn.Input(shape, name=model_building.INPUT)]
        return model_building.make_model(section, inputs)

    deep = isinstance(plan.patch, list) and len(plan.patch) == 3
    scans = load_scans(data.path, data.label, dims=3 if deep else None)
    held = {part: _held_out(data, part, scans) for part in ("validation", "test")}
    net = own_net if section.layers else start and own_net(None)
    seeds = {"seed": settings.seed or 0, "split_seed": data.split_seed}
    job = training.prepare(scans, plan, held, net, **seeds, memory=data.memory)
    optimizer = job.optimizer()
    if config.optimizer:
        optimizer = construct.make_optimizer(config.optimizer, job.model)
    trainer = Trainer(
        job.model,
        objective,
        optimizer,
        parallel=construct.make_layout(config.parallel),
        metrics=settings.metrics,
        device=settings.device,
        precision=settings.precision,
    )
    chosen = as_table(job.plan)
    settings = replace(settings, loss=loss, **{key: chosen.pop(key) for key in _UNDER_TRAIN})
    return replace(config, data=data, segmentation=chosen, train=settings), job, trainer


def train(config: Config, folder: Path, restart: bool, source: Path | None) -> None:
    config, job, trainer = prepare(config, source.parent if source else Path())
    settings = config.train
    show("\n".join(map(printable, job.in_words())) + "\n")
    if settings.target is not None:
        formats.check_exportable(job.model, settings.target)
    report = settings.report and running.can_report()
    config_file, files = running.files_of(config, folder, source)
    callbacks = construct.make_callbacks(settings.callbacks or [])
    shown = [] if any(isinstance(item, Progress) for item in callbacks) else [Progress()]
    written = [MODEL_FILE, config_file, METRICS_FILE, RESULTS_FILE, *[REPORT_FILE] * report]
    with files.held():
        history = job.fit(
            trainer,
            settings.accumulate,
            callbacks=[*callbacks, *shown, running.ConfigWriter(config, files, config_file)],
            out=RunFolder(files.path, files),
            resume=not restart,
            checkpoint_steps=settings.checkpoint_steps,
            checkpoint_seconds=settings.checkpoint_seconds or None,
        )
        scores = job.finish(trainer, history, files, report, True)
        if settings.target is not None and world.rank() == 0:
            written += running.export(job.model, settings.target, files)
    show(f"\nOn whole {' and '.join(scores)} scans:\n{running.as_table(scores)}")
    show(f"\nIn {folder}: {', '.join(written)}.")


def predict(model: nn.Model, images: list[str], output: str | None, given: Table) -> None:
    """`given` are the command's parameters."""
    _refuse_options(given, "keep friend prefix raw features shapes cut per constituents spatial")
    if output in (None, "-"):
        raise ArgumentError("this model writes a label map for each scan; name a folder with -o")
    options = {key: given[key] for key in ("overwrite", "memory", "device")}
    segmentation.predict(model, images if images[1:] else images[0], str(output), **options)


def evaluate(model: nn.Model, images: str | None, given: Table) -> None:
    _refuse_options(
        given, "classes features shapes weight cut per constituents loss metrics spatial"
    )
    if images is None or not given["label"]:
        raise ArgumentError("name the scans, and their true label maps with --label")
    in_json, options = given["in_json"], {key: given[key] for key in ("memory", "device")}
    scores = segmentation.evaluate(model, images, given["label"], progress=not in_json, **options)
    if in_json:
        show(as_json(scores))
        return
    each = {name: _of_dice(own) for name, own in scores.pop("scans").items()}
    rows = {key: {name: each[name][key] for name in each} for key in _of_dice(scores)}
    by_scan = f"{running.as_table(rows, headed=True)}\n\n" if len(each) > 1 else ""
    show(by_scan + running.as_table({"": scores}))


def _of_dice(scores: Table) -> Table:
    return {key: value for key, value in scores.items() if key.startswith("dice_")}


def _refuse_options(given: Table, names: str) -> None:
    for name in names.split():
        if given.get(name):
            option = {"classes": "class", "shapes": "shape"}.get(name, name)
            raise ArgumentError(f"--{option} is not for a model that segments scans; leave it out")


def _check(config: Config) -> None:
    """These come before the data, so that a slip does not wait for the scans."""
    defaults, data = asdict(DataSection()), config.data
    for key, value in asdict(data).items():
        if key not in _OF_SCANS and value != defaults[key]:
            raise ArgumentError(
                f"`{key}` is for rows of samples, and not for scans with label maps; what can be "
                "chosen for those is under [segmentation] in a config"
            )
    if not data.path or not data.label or isinstance(data.label, dict):
        raise ArgumentError("a segmentation needs images, and their label maps with --label")
    if config.tmva is not None:
        raise ArgumentError("a TMVA net cannot segment scans; remove [tmva]")
    for key in set(_UNDER_TRAIN) & set(config.segmentation or ()):
        raise ArgumentError(f"{key} belongs under [train], not under [segmentation]")
    model_building.check_layers(config.model)
    construct.make_optimizer(config.optimizer)
    construct.make_callbacks(config.train.callbacks or [])
    if config.train.target is not None:
        checks.choice("the target", config.train.target, EXPORTS)


def _loss(given: str | Table | None) -> Table:
    loss = training.LOSS if given is None else {"type": given} if isinstance(given, str) else given
    if "ignore" in loss:
        raise ArgumentError("for scans, `ignore` belongs under [segmentation], or give --ignore")
    checks.choice(
        "the loss for label maps", loss.get("type"), ("dice_cross_entropy", "cross_entropy", "dice")
    )
    return loss


def _located(data: DataSection, folder: Path) -> DataSection:
    """With absolute paths. What is found nowhere may name an array within the images' files."""

    def located(names: Any) -> Any:
        if not isinstance(names, str):
            return [located(name) for name in names] if isinstance(names, list) else names
        paths = (absolute(names, place) for place in (folder, Path()))
        found = (path for path in paths if Path(path).exists() or any(glob.iglob(path)))  # noqa: PTH207
        return next(found, absolute(names) if ":" in names else names)

    keys = ("label", "validation", "validation_label", "test", "test_label")
    return replace(data, **{key: located(getattr(data, key)) for key in keys})


def _held_out(data: DataSection, part: str, training_scans: Scans) -> Any:
    """A share, None, or scans."""
    images, labels = getattr(data, part), getattr(data, f"{part}_label")
    if isinstance(images, dict):
        raise ArgumentError(f"the {part} scans are a folder or a pattern, not files by class")
    if not isinstance(images, str | list):
        return images
    if labels is None and any(Path(name).is_absolute() for name in as_list(data.label)):
        raise ArgumentError(f"name the label maps of the {part} scans with --{part}-label")
    alike = {"dims": training_scans.dims, "channels": training_scans.channels}
    return load_scans(images, labels or data.label, **alike)
