"""When a class is rare enough to be balanced unasked, and what a model's scores then mean."""

import textwrap
from collections.abc import Sequence

import numpy as np

from lamella.cli.metadata import BALANCED, CLASS_SHARES
from lamella.core.dtypes import Buffer
from lamella.data import Dataset
from lamella.nn import Model

#: A class is rare if it has less than this of an even share of the summed weight.
_RARE = 0.1
#: With fewer samples of a class, each of them would steer the training.
_FEWEST = 20
_WIDTH = 100


def class_sums(data: Dataset) -> tuple[Buffer, Buffer] | None:
    """The summed weight and the number of samples of each class that occurs, if there are any."""
    if (key := data.class_label_key()) is None:
        return None
    classes = np.unique(np.ravel(np.asarray(data.fields[key])), return_inverse=True)[1]
    return np.bincount(classes, data.weights).astype(float), np.bincount(classes)


def is_wanted(training: Dataset, validation: Dataset | None) -> bool:
    """Whether a class is rare, and both parts have enough of each class to be balanced."""
    if (found := class_sums(training)) is None:
        return False
    sums, counts = found
    held = sums if validation is None else (class_sums(validation) or found)[0]
    possible = counts.min() >= _FEWEST and sums.min() > 0 and held.min() > 0
    return bool(possible and sums.min() < _RARE * sums.mean())


def note(model: Model, training: Dataset, prepared: Dataset) -> None:
    """Stores whether the model is trained on balanced classes, and what that did to each."""
    for key in (BALANCED, CLASS_SHARES):
        model.metadata.pop(key, None)
    if prepared.balance_method is None:
        return
    model.metadata[BALANCED] = True
    real, trained = class_sums(training), class_sums(prepared)
    # Resampling evens out the numbers of samples, and not their weights.
    if real and trained and np.allclose(trained[0], trained[0].mean()):
        model.metadata[CLASS_SHARES] = (real[0] / real[0].sum()).tolist()


def meaning(model: Model) -> str | None:
    """What the scores mean, if it was trained on balanced classes."""
    if not model.metadata.get(BALANCED):
        return None
    shares: Sequence[float] = model.metadata.get(CLASS_SHARES) or ()
    if not shares:
        return "The classes were resampled for training, so the scores assume other shares of them."
    rarest, names = int(np.argmin(shares)), model.class_names or ()
    name = repr(names[rarest]) if len(names) == len(shares) else f"class {rarest}"
    if len(shares) == 2:
        odds = shares[1 - rarest] / shares[rarest]
        real = f"a score s for {name} is a probability of s / (s + {odds:.3g} (1 - s))"
    else:
        real = "multiply each score by its class's share, and divide by their sum"
    return (
        f"In the training data {name} has {100 * shares[rarest]:.2g}% of the summed weight, so "
        "the classes were balanced: a score is the probability if all classes were equally "
        f"common. For the training data's own shares, {real}."
    )


def below_figures(model: Model) -> str:
    """What to print after a table of figures, which is nothing for most models."""
    if (text := meaning(model)) is None:
        return ""
    text += (
        " These figures use the samples' own weights. So the loss and the accuracy may look worse "
        "than always choosing the commonest class; go by the ROC area, which balancing does not "
        "bias."
    )
    return f"\n\n{textwrap.fill(text, _WIDTH)}"
