"""The net and the training for a flat table, as the parts of a config."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.cli.automatic.inputs import InputProfile
from lamella.cli.automatic.nets import NetBuilder
from lamella.cli.automatic.tasks import Task
from lamella.cli.config import Table
from lamella.data import Dataset
from lamella.train import table_recipe as recipes
from lamella.train.objective import REGRESSIONS
from lamella.train.table_recipe import TableRecipe

_EMBEDDING = "number_embedding"


def suits(profiles: Sequence[InputProfile], samples: int) -> bool:
    return len(profiles) == 1 and not profiles[0].space and samples >= recipes.FEWEST_SAMPLES


def recipe_for(profile: InputProfile, data: Dataset, wanted: Sequence[Task]) -> TableRecipe:
    """`data` has the weights that it is trained with."""
    task, classes = wanted[0], None
    if len(wanted) == 1 and task.values and not task.shape and task.loss not in REGRESSIONS:
        labels: Any = data.fields["y", task.name]
        classes = np.unique(np.ravel(labels[:]), return_inverse=True)[1]
    outputs = math.prod(extent or 1 for extent in task.shape)
    return recipes.table_recipe(len(data), profile.shape[0] or 1, data.weights, classes, outputs)


def add_body(net: NetBuilder, profile: InputProfile, recipe: TableRecipe) -> None:
    if profile.gaps:
        net.add("Impute", **profile.gaps.settings)
    net.add("RobustScale")
    net.add("NumberEmbedding", features=recipe.features, bins=recipe.bins, name=_EMBEDDING)
    for features in recipe.hidden:
        net.add("Dense", features=features)
        net.add("ReLU")
        if recipe.dropout:
            net.add("Dropout", p=recipe.dropout)


def training(recipe: TableRecipe, samples: int, batch_size: int | None) -> tuple[Table, Table]:
    """The optimizer, and the keys of [train].

    The schedule does not follow --epochs, so that a run can be resumed with more. It repeats.
    """
    batch_size = batch_size or recipe.batch_size
    steps = recipe.epochs * math.ceil(samples / batch_size)
    optimizer = {
        "type": "AdamW",
        "lr": {
            "type": "Cycles",
            "lr": recipes.LEARNING_RATE,
            "steps": steps,
            "rise": recipes.RISE,
        },
        "betas": list(recipes.BETAS),
        "weight_decay": recipe.weight_decay,
        "configure": [{"layers": _EMBEDDING, **recipe.embedding_settings}],
    }
    # Stopping is for when more epochs are asked for than the schedule has.
    stop = {"type": "EarlyStopping", "patience": recipe.epochs, "min_delta": 1e-4}
    callbacks = [stop, {"type": "KeepBest"}]
    return optimizer, {"epochs": recipe.epochs, "batch_size": batch_size, "callbacks": callbacks}
