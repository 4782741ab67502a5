"""A run with folds: an ordinary run for each, and then their models in one file."""

import dataclasses
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from lamella import nn
from lamella.cli import folding, overlap, readings, running, sources
from lamella.cli.config import Config, DataSection
from lamella.cli.figures import figures, notes
from lamella.cli.job import Job, prepare
from lamella.core.errors import ArgumentError
from lamella.core.notices import printable, show
from lamella.data.fields import keyed, rough_size
from lamella.formats import native
from lamella.parallel import world
from lamella.train.checkpointing.run_files import (
    EXPORTS,
    MODEL_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    RunFiles,
    checkpoints_in,
)
from lamella.train.checkpointing.run_folder import START_OVER
from lamella.train.history import Record, as_json
from lamella.train.report import write_report_of_folds

_FOR_A_CHOICE = "state it with --features, --shape or --loss, or write the net into a config"
_FOR_A_RARE_CLASS = "if a class lies in one fold alone, cut it away, or go by another column"
_NUMBERS_IN_A_BATCH = 2**18


class _Plan(NamedTuple):
    """A job without its data, of which only one fold's is held at a time."""

    config: Config
    findings: list[str]
    model: nn.Model


def run(config: Config, folder: Path, restart: bool, source: Path | None, only: int | None) -> None:
    """With `only`, just that fold is trained, so that each can be a job of its own."""
    folding.check(replace(config.data, fold=only))
    if not restart and (checkpoints_in(folder) or running.phases_in(folder)):
        raise ArgumentError(f"{folder} holds a run without folds; {START_OVER}")
    config = replace(config, data=overlap.separated(sources.located(config.data)))
    with readings.kept(config.data.memory):
        plans = _plans(config)
        if only is None:
            _train_all(config, plans, folder, restart, source)
            return
        _train(plans, only, folder, restart)
    show("Once all folds are trained, the command without --fold puts them together.")


def _train_all(
    config: Config, plans: list[_Plan], folder: Path, restart: bool, source: Path | None
) -> None:
    goes_on = bool(running.folds_in(folder)) and not restart
    config_file, files = running.files_of(config, folder, source, with_folds=not goes_on)
    with files.held():
        if world.rank() == 0:
            files.claim()
            if goes_on:  # Whether with the same settings shows only as each fold resumes.
                files.adopt(files.path)
            else:
                files.make_way()
                running.write_config(config, files, config_file)
        models, scores = [], []
        for fold in range(len(plans)):
            job, results = _train(plans, fold, folder, False)
            models.append(job.model)
            scores.append(results[folding.OUT_OF_FOLD])
            if fold < len(plans) - 1:
                del job  # Its data would stay in memory beside the next one's.
        if world.rank() == 0:
            running.write_config(config, files, config_file)
        written = _finish(job, nn.Folds(models, str(config.data.fold_by)), scores, files)
    folders = f"{running.fold_folder(Path(), 0)} to {running.fold_folder(Path(), len(plans) - 1)}"
    show(f"\nIn {folder}: {', '.join([MODEL_FILE, config_file, *written])}, and {folders}.")
    if (target := config.train.target) is not None and target != "cpp":
        show(f"{EXPORTS[target][0]} holds one model, and so is in the folder of each fold.")


def _plans(config: Config) -> list[_Plan]:
    """All are made first, so that folds that do not fit together are refused before training."""
    plans = _each_planned(config)
    if not config.names_a_net and (shared := _shared_choices(plans)):
        plans = _each_planned(replace(config, data=replace(config.data, **shared)))
    first, *others = (_meaning(plan.config) for plan in plans)
    for fold, other in enumerate(others, start=1):
        for key in (key for key in first if first[key] != other[key]):
            remedy = _FOR_A_RARE_CLASS if key == "classes" else _FOR_A_CHOICE
            raise ArgumentError(
                f"the data gives fold 0 the {key} {first[key]}, but fold {fold} {other[key]}; "
                f"{remedy}"
            )
    try:
        nn.Folds([plan.model for plan in plans], str(config.data.fold_by))
    except ArgumentError as error:
        differ = len({plan.model.graph.outputs[0].shape for plan in plans}) > 1
        remedy = _FOR_A_RARE_CLASS if differ else _FOR_A_CHOICE
        raise ArgumentError(f"the folds cannot form one model, as {error}; {remedy}") from None
    return plans


def _shared_choices(plans: list[_Plan]) -> dict[str, Any]:
    """Scores must be on one scale, and a gap may lie in data that a model is never shown.

    These two switches are all that a fold tells its own model. The class weights and the values
    that fill the gaps still come from each model's own data.
    """
    shared: dict[str, Any] = {}
    if len(balances := {plan.config.data.balance for plan in plans}) > 1:
        shared["balance"] = min(filter(None, balances))
    filled = {sum(isinstance(x, nn.Impute) for x in plan.model.layers) for plan in plans}
    section, inputs = plans[0].config.data, len(plans[0].model.graph.inputs)
    # Where no model has met a gap, one can lie in the test data alone.
    in_doubt = min(filled) < inputs and (max(filled) or section.test)
    if len(filled) > 1 or (in_doubt and _has_gaps(section)):
        shared["missing"] = True
    return shared


def _has_gaps(section: DataSection) -> bool:
    """In any fold, or in the share for the test."""
    data = sources.loaded(replace(section, fold=None, missing=True))
    batches = data.batches(max(_NUMBERS_IN_A_BATCH // rough_size(data.shapes), 1))
    return any(np.isnan(x).any() for batch in batches for x in keyed("x", batch.x).values())


def _each_planned(config: Config) -> list[_Plan]:
    plans = []
    for fold in range(config.data.folds or 0):
        job = prepare(replace(config, data=replace(config.data, fold=fold)))
        plans.append(_Plan(job.config, job.findings, job.model))
        del job
    return plans


def _meaning(config: Config) -> dict[str, Any]:
    keys = ("features", "shapes", "label", "classes")
    return {key: getattr(config.data, key) for key in keys} | {"loss": config.train.loss}


def _train(
    plans: list[_Plan], fold: int, folder: Path, restart: bool
) -> tuple[Job, dict[str, Record]]:
    plan, count = plans[fold], len(plans)
    by = plan.config.data.fold_by
    show(
        printable(f"Fold {fold}: the model that never sees {by!r} modulo {count} = {fold}.") + "\n"
    )
    job = dataclasses.replace(prepare(plan.config), findings=plan.findings)
    scores = running.run(job, running.fold_folder(folder, fold), restart)
    show()
    return job, scores


def _finish(last: Job, folds: nn.Folds, scores: list[Record], files: RunFiles) -> list[str]:
    """Returns the names of the files that it writes, beside the model."""
    if world.rank() == 0:
        path, content, same = files.path / MODEL_FILE, native.encode(folds), False
        with suppress(OSError):
            same = path.read_bytes() == content
        if not same:
            files.make_way()
        files.write({path: content})
    config, phase = last.config, last.phases[-1]
    parts = running.unseen_by(last, None)
    trainer = running.trainer_for(last, phase, folds)
    pooled = {name: figures(trainer, data, phase.batch_size) for name, data in parts.items()}
    columns = {f"fold {fold}": record for fold, record in enumerate(scores)}
    columns |= {"all" if name == folding.OUT_OF_FOLD else name: x for name, x in pooled.items()}
    table = running.as_table(columns) + notes(last.model, columns)
    show(f"Each sample scored by the model that never saw it:\n{table}")
    if world.rank() == 0:
        results = as_json(pooled | {"folds": scores})
        files.write({files.path / RESULTS_FILE: f"{results}\n".encode()})
    written = [RESULTS_FILE]
    if world.rank() == 0 and config.train.target == "cpp":  # No other format holds several models.
        written += running.export(folds, "cpp", files)
    if not (config.train.report and running.can_report(quietly=True)):
        return written
    # Each model then scores the next fold, which it has seen.
    seeing = nn.Folds([folds[-1], *folds.models[:-1]], folds.by)
    trainers = running.trainer_for(last, phase, seeing), trainer
    with files.writing(REPORT_FILE) as path:
        write_report_of_folds(path, *trainers, parts[folding.OUT_OF_FOLD], columns)
    return [*written, REPORT_FILE]
