"""Which samples a fold's model may see."""

import numpy as np

from lamella.cli.config import DataSection
from lamella.cli.readings import Reading
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.folds import check_none_is_empty, fold_numbers
from lamella.data import Dataset

#: The names of the parts in results.json.
OUT_OF_FOLD, TEST = "out_of_fold", "test"


def check(section: DataSection) -> None:
    if section.folds is None and (section.fold_by is not None or section.fold is not None):
        raise ArgumentError("say how many folds there are, as in --folds 5")
    if section.folds is not None and not (section.fold_by or "").strip():
        raise ArgumentError(
            "say what the folds go by, as in --fold-by event. By that column, `predict` later "
            "finds the model that never saw an event; if there is none, 'Entry$' counts the rows"
        )
    if section.folds is not None and not 0 <= (section.fold or 0) < section.folds:
        raise ArgumentError(f"the folds are 0 to {section.folds - 1}, got {section.fold}")


def for_training(section: DataSection, whole: Reading) -> Dataset:
    """Without the section's own fold, and without a share for the test."""
    data, (numbers, tested) = whole.data, _dealt(section, whole)
    seen = (numbers != section.fold) & ~tested
    if data.classes and (key := data.class_label_key()) == ("y", None):
        labels = np.ravel(np.asarray(data.fields[key]))
        for label in np.setdiff1d(labels, labels[seen]):
            raise ArgumentError(
                f"all samples of the class {data.classes[int(label)]!r} are in fold "
                f"{section.fold}, so its model could not learn it; go by another column than "
                f"{section.fold_by!r}"
            )
    return data.selected(seen)


def for_validation(section: DataSection, data: Dataset) -> Dataset:
    """Files that decide when to stop may hold events of the fold too."""
    assert section.fold_by and section.folds
    numbers = fold_numbers(data.values_of(section.fold_by), section.folds, section.fold_by)
    if (numbers == section.fold).all():
        raise ArgumentError(f"all of the validation data is in fold {section.fold}; give a share")
    return data.selected(numbers != section.fold)


def unseen(section: DataSection, whole: Reading) -> dict[str, Dataset]:
    """The section's own fold, or else all folds, and apart from that their share for the test."""
    data, (numbers, tested) = whole.data, _dealt(section, whole)
    own = np.ones(len(data), bool) if section.fold is None else numbers == section.fold
    parts = {OUT_OF_FOLD: own & ~tested, TEST: own & tested}
    return {name: data.selected(rows) for name, rows in parts.items() if rows.any()}


def _dealt(section: DataSection, whole: Reading) -> tuple[Buffer, Buffer]:
    """Each sample's fold, and whether it is in the share for the test."""
    data, values = whole
    assert section.fold_by and section.folds and values is not None
    check_none_is_empty(values, section.folds, section.fold_by)
    numbers = fold_numbers(values, section.folds, section.fold_by)
    tested = np.zeros(len(data), bool)
    if section.test and isinstance(section.test, float):
        # Fold by fold, so that no fold's labels have a say in what the others are trained on.
        places = data.with_weights(np.arange(len(data)))
        for fold in range(section.folds):
            _, test = places.selected(numbers == fold).split(
                1 - section.test, seed=section.split_seed
            )
            tested[test.weights] = True
    return numbers, tested
