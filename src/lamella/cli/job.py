"""From a config to a model, its data and the phases of its training."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from lamella import nn
from lamella.cli import balance, construct, folding, model_building, overlap, sources
from lamella.cli.automatic import choosing, tasks
from lamella.cli.config import Config, DataSection, ModelSection, absolute, as_list, read_config
from lamella.cli.metadata import LABEL, LOSS, LOSS_WEIGHTS
from lamella.cli.models import load_model
from lamella.cli.sources import Splits
from lamella.core import checks, random
from lamella.core.errors import ArgumentError
from lamella.data import Dataset
from lamella.data.model_schema import NUMBERED
from lamella.optim import Optimizer
from lamella.primitives import loss as losses
from lamella.train.callbacks import Callback, EarlyStopping, KeepBest
from lamella.train.checkpointing.run_files import EXPORTS
from lamella.train.objective import REGRESSIONS
from lamella.train.predictions import TARGET_NAMES

_DEMO_CONFIG = Path(__file__).with_name("demo.toml")
_EPOCHS, _BATCH_SIZE = 10, 128


@dataclass(frozen=True)
class Phase:
    optimizer: Optimizer
    epochs: int
    batch_size: int
    callbacks: list[Callback]
    begin: Callable[[nn.Model], object] | None = None


@dataclass(frozen=True)
class Job:
    #: With all that was chosen, so that it gives the same job again.
    config: Config
    model: nn.Model
    loss: Any
    phases: list[Phase]
    splits: Splits
    #: What the user should know about the data and the choices.
    findings: list[str] = field(default_factory=list)


def is_config(source: str) -> bool:
    return source == sources.DEMO or Path(source).suffix.lower() == ".toml"


def configured(source: str | None, data: Mapping[str, Any], train: Mapping[str, Any]) -> Config:
    """`source` is a config, "demo" or data. `data` and `train` replace keys of those sections."""
    if source is not None and is_config(source):
        config = read_config(_DEMO_CONFIG if source == sources.DEMO else Path(source))
    elif source is not None and "path" in data:
        raise ArgumentError(
            f"{source} is taken for data, beside --data; a config ends in .toml, and names a "
            'model to train further as file = "..." under [model]'
        )
    else:
        config = Config(DataSection(path=absolute(source)))
    section = config.data
    if "classes" in data:
        section = replace(
            section, label=None, path=None if is_config(source or "") else section.path
        )
    elif "label" in data and isinstance(section.classes, dict):
        section = replace(section, classes=None)
    given = {key: train[key] for key in asdict(config.train) if train.get(key) is not None}
    settings = replace(config.train, **{"seed": config.train.seed or 0} | given)
    return replace(config, data=replace(section, **data), train=settings)


def prepare(config: Config, demo: bool = False, plain: bool = False) -> Job:
    """`plain` is for a run of version 1, which must get the net that it began with."""
    check(config)
    findings: list[str] = []
    start = model_to_start_from(config.model)
    named_a_net = config.names_a_net
    simulated = demo and config.data.path is None and config.data.classes is None
    if simulated:
        data = sources.demo_training_data()
        findings = [
            "The data is simulated: toy 3-D calorimeter showers.",
            f"Classes: {', '.join(data.classes or ())}.",
        ]
    else:
        config = replace(config, data=overlap.separated(sources.located(config.data)))
        if config.tmva is not None:
            return _tmva_job(config)
        if named_a_net:
            config, data = _read(config, start)
        else:
            config, data, findings = choosing.completed(config, plain)

    random.seed(config.train.seed or 0)
    section, last = config.model, config.model.channels_last is True
    if section.outputs is None and isinstance(data.label_shape, dict) and section.layers:
        section = replace(section, outputs=list(data.label_shape))
    shapes = sources.input_shapes(sources.cropped(config.data, data, last))
    model = model_building.make_model(
        section, start or _inputs(section, shapes), data.feature_names
    )
    if named_a_net and not simulated:
        changed = _with_label_values(config.data, data, model, config.train.loss)
        changed, data = sources.reread(config.data, data, changed, start)
        config = replace(config, data=changed)
    # A stateful layer goes on from one sample to the next, so the shares are cut off the end.
    in_order = model.carries_state() and not config.train.shuffle
    splits = sources.split(config.data, data, start, last, in_order=in_order)
    if simulated and config.data.validation is None:
        splits = dataclasses.replace(splits, validation=sources.demo_validation_data())
    settings = replace(
        config.train,
        loss=config.train.loss or _loss_for(model, data),
        epochs=config.train.epochs or _EPOCHS,
        batch_size=config.train.batch_size or _BATCH_SIZE,
    )
    assert settings.loss and settings.epochs and settings.batch_size
    optimizer = construct.make_optimizer(config.optimizer, model)
    callbacks = construct.make_callbacks(settings.callbacks or [])
    phase = Phase(optimizer, settings.epochs, settings.batch_size, callbacks)
    _store_metadata(model, config.data, data, settings.loss, settings.loss_weights)
    balance.note(model, splits.training, splits.prepared)
    loss = construct.make_loss(settings.loss)
    return Job(replace(config, train=settings), model, loss, [phase], splits, findings)


def check(config: Config) -> None:
    """These come before the data, so that a slip in the config does not wait for a large file."""
    folding.check(config.data)
    model_building.check_layers(config.model)
    construct.make_optimizer(config.optimizer)
    construct.make_callbacks(config.train.callbacks or [])
    construct.make_layout(config.parallel)
    if config.train.loss is not None:
        construct.make_loss(config.train.loss)
    if config.train.target is not None:
        checks.choice("the target", config.train.target, EXPORTS)
    if config.tmva is not None and (config.model != ModelSection() or config.optimizer):
        raise ArgumentError("[tmva] sets the net and the optimizer; remove [model] and [optimizer]")
    if not config.names_a_net and config.model != ModelSection():
        raise ArgumentError("[model] needs layers or a file; without that section a net is chosen")
    if config.data.order is not None and (config.names_a_net or config.train.target == "tmva"):
        raise ArgumentError("--order steers the choice of a net, and here there is none to make")
    if config.model.cut is not None and config.model.file is None:
        raise ArgumentError("model.cut shortens the model in model.file; a cut on rows is data.cut")


def model_to_start_from(section: ModelSection) -> nn.Model | None:
    if section.file is None:
        return None
    shape = "x".join(map(str, section.input)) if isinstance(section.input, list) else None
    model = load_model(Path(section.file), shape)
    return model if section.cut is None else model.cut(section.cut)


def _read(config: Config, start: nn.Model | None) -> tuple[Config, Dataset]:
    if start is not None and config.model.layers:
        start.class_names = start.target_names = None  # Those of its old head.
    section = config.data
    if any(str(table.get("type")).casefold() == "impute" for table in config.model.layers):
        section = replace(section, missing=True)
    data = sources.loaded(section, start)
    if start is not None:
        return replace(config, data=section), data
    changed = sources.folded(section, data, config.model.input)
    if config.train.target == "tmva" and sources.signal_comes_first(data.classes):
        task = tasks.tasks(data, config.train.loss)[0]
        changed = choosing.with_classes(changed, data, task, tmva=True)
    section, data = sources.reread(section, data, changed)
    return replace(config, data=section), data


def _inputs(section: ModelSection, shapes: Mapping[str, Any]) -> list[nn.Input]:
    if len(shapes) == 1 and any(table.get("name") in shapes for table in section.layers):
        shapes = {model_building.INPUT: next(iter(shapes.values()))}
    return model_building.make_inputs(section, shapes)


def _with_label_values(
    section: DataSection, data: Dataset, model: nn.Model, loss: Any
) -> DataSection:
    """Labels such as 0 and 255 name the classes, if the net has an output for each."""
    graph = model.graph
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    for task in [] if data.classes else tasks.tasks(data, loss):
        output = outputs.get(str(task.name), graph.outputs[0])
        if not isinstance(output.layer, nn.TargetScale) and _fits(task, output, loss):
            section = choosing.with_label_values(section, data, task)
            section = choosing.with_counted_labels(section, data, [task], len(output.shape) > 1)
    return section


def _fits(task: tasks.Task, output: Any, loss: Any) -> bool:
    count, has_class_axis = len(task.values), len(output.shape) == len(task.shape) + 1
    channels = output.shape[0] if has_class_axis else 1
    # One number for each sample, such as -1 or 1, may as well be the target of a regression.
    binary = channels == 1 and (len(output.shape) > 1 or (has_class_axis and loss is not None))
    return count > 1 and count == (2 if binary else channels)


def _loss_for(model: nn.Model, data: Dataset) -> Any:
    """By the label, and by whether its output has a channel for each class."""
    graph, chosen = model.graph, {}
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    for task in tasks.tasks(data, None):
        output = outputs.get(str(task.name), graph.outputs[0])
        loss = task.loss
        if isinstance(output.layer, nn.TargetScale):
            loss = losses.MSE
        elif task.values and (len(output.shape) == len(task.shape) or output.shape[0] == 1):
            loss = losses.BINARY_CROSS_ENTROPY if set(task.values) <= {0, 1} else losses.MSE
        chosen[task.name] = loss
    return construct.by_output(chosen)


def _tmva_job(config: Config) -> Job:
    """The net and the phases of TMVA's option strings."""
    from lamella.formats.tmva.options import book

    section, data, settings = config.data, sources.loaded(config.data), config.train
    task, *others = tasks.tasks(data, settings.loss)
    shape = data.shapes
    if others or isinstance(shape, dict) or len(shape) > 1 or len(task.shape) > 1:
        raise ArgumentError(
            f"a TMVA net takes one flat row of variables, got {shape}; list them all in `features` "
            "with no `shapes`, and fold them with InputLayout"
        )
    section, data = sources.reread(section, data, choosing.with_classes(section, data, task, True))
    options: Any = dict(config.tmva or {})
    if "options" in options:
        pairs = [f"{key}={value}" for key, value in options.items() if key != "options"]
        options = ":".join([str(options["options"]), *pairs])
    count, names = (shape or (1,))[0] or 1, list(data.feature_names or ())
    classes = 0 if task.shape or task.loss in REGRESSIONS else len(task.values)
    kind = "regression" if not classes else "binary" if classes == 2 else "multiclass"
    random.seed(settings.seed or 0)
    outputs = classes or (task.shape or (1,))[0] or 1
    booking = book(options, names if len(names) == count else count, kind, outputs)

    validation = section.validation
    if validation is None:
        left = len(data) * (1 - section.test if isinstance(section.test, float) else 1)
        size = booking.validation
        validation = size if isinstance(size, float) else size / left
    splits = sources.split(replace(section, validation=validation), data, None)
    if booking.ignore_negative_weights:
        splits = dataclasses.replace(splits, prepared=splits.prepared.without_negative_weights())
    phases = [
        Phase(
            phase.optimizer,
            settings.epochs or phase.epochs,
            settings.batch_size or phase.batch_size,
            [
                EarlyStopping(phase.patience, every=phase.validate_every),
                KeepBest(every=phase.validate_every),
                *construct.make_callbacks(settings.callbacks or []),
            ],
            phase.set_dropout,
        )
        for phase in booking.phases
    ]
    loss = settings.loss or booking.loss
    _store_metadata(booking.model, section, data, loss, settings.loss_weights)
    balance.note(booking.model, splits.training, splits.prepared)
    config = replace(config, data=section)
    return Job(config, booking.model, construct.make_loss(loss), phases, splits)


def _store_metadata(
    model: nn.Model, section: DataSection, data: Dataset, loss: Any, weights: Any
) -> None:
    model.metadata[LOSS] = loss
    for key in (LABEL, LOSS_WEIGHTS, TARGET_NAMES, NUMBERED):
        model.metadata.pop(key, None)
    if weights:
        model.metadata[LOSS_WEIGHTS] = weights
    if data.classes:
        model.metadata[NUMBERED] = sources.has_numbered_classes(section, data)
    if section.label is None or data.feature_names is None:  # Then the label is no column.
        return
    model.metadata[LABEL] = section.label
    if tasks.loss_name(loss, None) in REGRESSIONS and not isinstance(section.label, dict):
        names = as_list(data.label_names)
        if model.graph.outputs[0].shape == (len(names),):
            model.metadata[TARGET_NAMES] = names
