"""Fills in a config that names no net."""

import math
import re
from dataclasses import replace as changed
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from lamella.cli import balance, construct, sources
from lamella.cli.automatic import events, inputs, tables
from lamella.cli.automatic.inputs import InputProfile
from lamella.cli.automatic.nets import NetBuilder
from lamella.cli.automatic.tasks import Task, loss_name, tasks, usual_metrics
from lamella.cli.config import Config, DataSection, Table, TrainSection
from lamella.core.errors import ArgumentError
from lamella.data import Dataset
from lamella.data.dataset import MOST_UNNAMED_CLASSES
from lamella.data.fields import keyed
from lamella.primitives import loss as losses
from lamella.train.objective import REGRESSIONS

_VALIDATION = 0.2
_MOST_VALIDATED = 100_000
# A batch holds at most this many cells, so that volumes fit into memory.
_CELLS = 2**17
_ON_EACH_CHANNEL = (losses.BINARY_CROSS_ENTROPY, losses.BINARY_DICE)


def completed(config: Config, plain: bool = False) -> tuple[Config, Dataset, list[str]]:
    """The config with a net and all that it left open, its data, and what was found, in words.

    `plain` keeps to the choices that a run of version 1 began with.
    """
    tmva, given = config.train.target == "tmva", config.train.loss
    section, data = inputs.grouped(replace(config.data, missing=not (plain or tmva)), plain)
    wanted = tasks(data, given)
    section, data = sources.reread(section, data, with_classes(section, data, wanted[0], tmva))
    wanted = wanted if wanted[0].shape else tasks(data, given)
    if section.validation is None:
        share = min(_VALIDATION, _MOST_VALIDATED / len(data))
        section = replace(section, validation=float(f"{share:.1g}"))
    parts = sources.split(replace(section, **_unread(section)), data, None)
    if empty := [] if plain else events.always_empty(parts.training):
        section, data = sources.reread(section, data, _without_inputs(section, empty))
        parts = sources.split(replace(section, **_unread(section)), data, None)
    grid = wanted[0].shape or None
    profiles = inputs.profiles(parts, grid, not plain, always=config.data.missing and not tmva)
    profiles = [_for_tmva(profile) for profile in profiles] if tmva else profiles
    section = replace(section, missing=any(profile.gaps for profile in profiles))
    shapes = {each.name: ["free" if n is None else n for n in each.shape] for each in profiles}
    section, data = sources.reread(section, data, sources.folded(section, data, shapes))

    net = NetBuilder(profiles, len(parts.prepared), tmva, plain)
    per_cell = all(_is_per_cell(task, profiles) for task in wanted)
    if per_cell and (named := with_label_values(section, data, wanted[0])) != section:
        section, data = sources.reread(section, data, named)
        wanted = tasks(data, given)
    if (counted := with_counted_labels(section, data, wanted, per_cell)) != section:
        section, data = sources.reread(section, data, counted)
        wanted = tasks(data, given)
    prepared = parts.prepared
    classifies = len(wanted) == 1 and wanted[0].values and not wanted[0].shape
    undecided = section.balance is None and classifies and not plain
    if undecided and balance.is_wanted(parts.training, parts.validation):
        section, prepared = replace(section, balance="weights"), prepared.balanced("weights")
    chosen = _add_body(net, config, profiles, prepared, data, wanted, per_cell)
    body = [net.named("features")] if len(wanted) > 1 else []
    wanted = [_fitted(task, profiles[0], per_cell, tmva, given) for task in wanted]
    for task in wanted:
        _head(net, task, body, profiles[0] if per_cell else None)
    single = len(profiles) == 1
    last = [profile.name for profile in profiles if profile.channels_last]
    section = replace(section, order=None)  # The layers now say that.
    model = replace(
        config.model,
        input=shapes[profiles[0].name] if single else shapes,
        channels_last=bool(last) if single or not last else last,
        four_vectors=chosen.four_vectors,
        layers=net.layers,
        outputs=[str(task.name) for task in wanted] if body else None,
    )
    settings = _training(wanted, per_cell, profiles, len(prepared), config.train.batch_size)
    own = {key: value for key, value in asdict(config.train).items() if value is not None}
    train = TrainSection(**settings | chosen.schedule | own)
    optimizer = config.optimizer or chosen.optimizer
    config = replace(config, data=section, model=model, optimizer=optimizer, train=train)
    findings = [f"{name!r} is left out, as no training sample has any." for name in empty]
    findings += chosen.findings + [profile.gaps.in_words for profile in profiles if profile.gaps]
    return config, data, findings + [_in_words(task, data, per_cell) for task in wanted]


class _Body(NamedTuple):
    """What goes with the layers before the heads."""

    optimizer: Table
    #: The keys of [train] that differ from the usual ones.
    schedule: Table
    four_vectors: list[dict[str, str]]
    findings: list[str]


def _add_body(
    net: NetBuilder,
    config: Config,
    profiles: list[InputProfile],
    data: Dataset,
    whole: Dataset,
    wanted: list[Task],
    per_cell: bool,
) -> _Body:
    described: dict[str, str] = {}
    collections, batch_size = None, config.train.batch_size
    if not net.plain and not (per_cell and len(profiles) > 1):
        collections, described = events.found(profiles, data, whole, config.data.order, per_cell)
    findings = [f"Input {x.name!r} is taken for {described.get(x.name, x)}." for x in profiles]
    # The net for tables needs its own optimizer.
    if tables.suits(profiles, len(data)) and not (net.plain or config.optimizer):
        recipe = tables.recipe_for(profiles[0], data, wanted)
        tables.add_body(net, profiles[0], recipe)
        return _Body(*tables.training(recipe, len(data), batch_size), [], findings)
    net.per_cell(collections) if per_cell else net.pooled(collections)
    training: tuple[Table, Table] = {"type": "AdamW", "lr": 0.002, "weight_decay": 0.01}, {}
    if collections is None:
        return _Body(*training, [], findings)
    if len(collections.profiles) == len(profiles):
        training = collections.training(batch_size)
    return _Body(*training, collections.four_vectors, findings + collections.in_words())


def _without_inputs(section: DataSection, names: list[str]) -> DataSection:
    by_input = section.features if isinstance(section.features, dict) else {}
    kept = {name: features for name, features in by_input.items() if name not in names}
    if not kept:
        raise ArgumentError("no training sample has any objects, so there is nothing to learn from")
    return replace(section, features=kept if len(kept) > 1 else next(iter(kept.values())))


def with_classes(section: DataSection, data: Dataset, task: Task, tmva: bool) -> DataSection:
    """Labels such as -1 and 1 become the classes' names. For TMVA, the signal comes second."""
    if task.name is not None or task.shape or not task.values:
        return section
    _check_varies(task)
    if data.classes is None:
        return with_label_values(section, data, task)
    if not (tmva and sources.signal_comes_first(data.classes)):
        return section
    if isinstance(section.classes, dict):
        return replace(section, classes=dict(reversed(section.classes.items())))
    if not data.labels_are_names:  # In another order, the names would go to other samples.
        raise ArgumentError(
            f"TMVA's signal is the label 1, but here {data.classes[0]!r} is 0; list the classes "
            "the other way round, and give the label as a formula such as '1 - label'"
        )
    return replace(section, classes=list(reversed(data.classes)))


def with_label_values(section: DataSection, data: Dataset, task: Task) -> DataSection:
    """Labels that are not 0, 1, 2 and so on, such as 0 and 255, name the classes."""
    if task.name is not None or data.classes or task.is_numbered:
        return section
    _check_varies(task)
    return replace(section, classes=list(map(str, task.values)))


def with_counted_labels(
    section: DataSection, data: Dataset, wanted: list[Task], per_cell: bool
) -> DataSection:
    """Several labels cannot all name the classes, so formulas number a mask of 0 and 255."""
    if not isinstance(section.label, dict):
        return section
    label, names = dict(section.label), keyed("y", data.label_names)
    for task in wanted:
        values = task.values
        if len(values) > 1 and (values[0] < 0 or (per_cell and values[-1] > MOST_UNNAMED_CLASSES)):
            formulas = [
                " + ".join(f"({_operand(text)} > {value})" for value in values[:-1])
                for text in names["y", task.name]
            ]
            label[str(task.name)] = formulas if len(formulas) > 1 else formulas[0]
    return replace(section, label=label)


def _for_tmva(profile: InputProfile) -> InputProfile:
    """Its files fill in only flat rows, and cannot Gaussianise them after that."""
    if profile.gaps is None:
        return profile
    return changed(profile, gaps=None) if profile.space else changed(profile, heavy=[])


def _operand(text: str) -> str:
    """Of a column's name or a formula."""
    return f"`{text}`" if re.fullmatch(r"[\w. ]+", text) else f"({text})"


def _check_varies(task: Task) -> None:
    if len(task.values) < 2:
        raise ArgumentError("all samples have the same label, so there is nothing to learn")


def _unread(section: DataSection) -> dict[str, None]:
    """Files that are held back have no say in the choice."""
    parts = ("validation", "test")
    return {part: None for part in parts if not isinstance(getattr(section, part), float)}


def _is_per_cell(task: Task, profiles: list[InputProfile]) -> bool:
    space = profiles[0].space
    on_grid = bool(space) and space in (task.shape, task.shape[1:])
    # A few targets may happen to be as many as a short sequence has steps.
    if on_grid and math.prod(n or _CELLS for n in space) >= 16:
        if all(profile.space == space for profile in profiles):
            return True
    elif len(task.shape) < 2 and None not in task.shape:
        return False
    given = " and ".join(map(str, profiles))
    raise ArgumentError(
        f"no net is known for labels of shape {task.shape} from {given}; "
        "give the input's axes with --shape, or write the layers into a config"
    )


def _fitted(task: Task, profile: InputProfile, per_cell: bool, tmva: bool, given: Any) -> Task:
    """With the loss that suits the labels, now that their axes are known."""
    if loss_name(given, task.name) is not None:
        return task
    if not task.shape:
        binary = tmva and len(task.values) == 2
        return changed(task, loss=losses.BINARY_CROSS_ENTROPY) if binary else task
    if per_cell and task.shape == profile.space:
        if task.loss == losses.SOFT_CROSS_ENTROPY:  # Each line has one cell set.
            return changed(task, loss=losses.CROSS_ENTROPY, values=[0, 1])
        return task
    if not task.values:
        return task
    loss = losses.BINARY_CROSS_ENTROPY if set(task.values) <= {0, 1} else losses.MSE
    return changed(task, loss=loss, values=[])


def _head(net: NetBuilder, task: Task, body: list[str], profile: InputProfile | None) -> None:
    """`profile` gives the grid, if each of its cells has a label."""
    own_axis = len(task.shape) > (len(profile.space) if profile else 0)
    count = task.shape[0] if own_axis else 1
    if task.values and task.loss not in (*REGRESSIONS, *_ON_EACH_CHANNEL):
        count = max(task.values[-1] + 1, 2)
        if task.values[0] < 0:
            raise ArgumentError(
                f"the label {task.name!r} has the values {task.values}, and beside other labels "
                "its classes must count from 0; give a formula such as 'y > 0', or another loss"
            )
    if profile:
        net.add("Conv", body, channels=count, kernel=1)
    else:
        net.add("Dense", body, features=count)
    if task.loss in REGRESSIONS:
        net.add("TargetScale", **({"method": "log"} if task.logarithmic and not net.tmva else {}))
    if task.name is not None:
        net.named(task.name)


def _training(
    wanted: list[Task],
    per_cell: bool,
    profiles: list[InputProfile],
    samples: int,
    batch_size: int | None,
) -> Table:
    metrics = {task.name: usual_metrics(task.loss, per_cell) for task in wanted}
    cells = sum(math.prod(n or round(x.steps or 1) or 1 for n in x.space) for x in profiles)
    # Powers of two, which give few samples about 32 updates an epoch, and many up to 256 a batch.
    most = min(max(samples // 32, 2 if per_cell else 8), max(math.isqrt(samples) // 2, 32), 256)
    batch_size = batch_size or 2 ** int(math.log2(max(min(most, _CELLS // cells), 2)))
    # Short epochs are noisy, and so need more patience.
    patience = min(max(round(200 * batch_size / samples), 2), 10)
    return {
        "loss": construct.by_output({task.name: task.loss for task in wanted}),
        "metrics": metrics.get(None, metrics),
        "epochs": 200,
        "batch_size": batch_size,
        "callbacks": [
            {"type": "ReduceOnPlateau", "factor": 0.3, "patience": patience},
            {"type": "EarlyStopping", "patience": 2 * patience + 1, "min_delta": 1e-4},
            {"type": "KeepBest"},
        ],
    }


def _in_words(task: Task, data: Dataset, per_cell: bool) -> str:
    start = "The task" if task.name is None else f"The task of {task.name!r}"
    each = " for each cell" * per_cell
    if task.loss in REGRESSIONS:
        return f"{start} is a regression{each}, with the loss {task.loss}."
    names = data.classes if task.name is None and data.classes else task.values
    shown = ", ".join(map(str, names[:12])) + ", ..." * (len(names) > 12)
    numbers = len(names) > 2 and all(str(name).lstrip("-").isdecimal() for name in names)
    return (
        f"{start} is a classification{each}{f' ({shown})' * bool(names)}, with the loss "
        f"{task.loss}.{' For a regression, give --loss mse.' * numbers}"
    )
