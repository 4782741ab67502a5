"""A classifier and a regressor for scikit-learn's pipelines, cross-validation and searches."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from lamella import nn, optim
from lamella.core import checks, frames, random
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, Shape
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.extras import require
from lamella.nn.interface import NewGaps, by_names, inputs_taking_missing
from lamella.ops.loss_targets import checked_weights
from lamella.primitives.softmax import log_softmax
from lamella.train import table_recipe as recipes
from lamella.train.callbacks import EarlyStopping, KeepBest
from lamella.train.objective import Loss
from lamella.train.table_recipe import TableRecipe
from lamella.train.trainer import Trainer

require("sklearn", "sklearn", "lamella.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LamellaClassifier", "LamellaRegressor"]

_INPUT_RULES = {"allow_nd": True, "dtype": [FLOAT64, FLOAT32]}
_CONV_CHANNELS = (16, 32, 64)
_HIDDEN, _LR, _EPOCHS, _BATCH_SIZE = (64, 64), 3e-3, 50, 64


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The settings that both estimators take. They are checked by `fit`.

    The net is `layers`, then a Dense layer and a ReLU for each size in `hidden`, then the output
    layer. Without `layers`, samples with spatial axes get a few convolutions. `input_shape` turns
    flat rows into such samples, channels first. With `patience`, the share `validation` is held
    out to stop on, and the best epoch's weights are kept.

    A flat table of some size gets the net of `lamella train` instead, unless a setting describes
    the net or its optimizer. That net takes missing values, and always keeps its best epoch.
    """

    def __init__(
        self,
        hidden: Sequence[int] | None = None,
        *,
        layers: Sequence[nn.Layer] | None = None,
        input_shape: Sequence[int] | None = None,
        standardize: bool = True,
        loss: Loss | None = None,
        optimizer: str | optim.Optimizer | None = None,
        lr: Any = None,
        l2: float = 0.0,
        epochs: int | None = None,
        batch_size: int | None = None,
        patience: int | None = None,
        validation: float = 0.1,
        precision: str = "float32",
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.layers = layers
        self.input_shape = input_shape
        self.standardize = standardize
        self.loss = loss
        self.optimizer = optimizer
        self.lr = lr
        self.l2 = l2
        self.epochs = epochs
        self.batch_size = batch_size
        self.patience = patience
        self.validation = validation
        self.precision = precision
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self._chooses_the_net
        return tags

    @property
    def _chooses_the_net(self) -> bool:
        described = (self.hidden, self.layers, self.input_shape, self.optimizer, self.lr)
        return all(item is None for item in described) and not self.l2 and self.standardize is True

    def _checked(self, *data: Any, missing: bool, **rules: Any) -> Any:
        finite = "allow-nan" if missing else True
        return validate_data(self, *data, ensure_all_finite=finite, **_INPUT_RULES, **rules)

    def _train(self, x: Buffer, y: Buffer, weights: Any, head: list[nn.Layer], loss: str) -> None:
        x = self._shaped(x)
        if weights is not None:
            weights = checked_weights(weights, (len(x),), FLOAT64)
            if not weights.any():
                raise ArgumentError("the sample weights are all zero")
            x, y, weights = (values[weights != 0] for values in (x, y, weights))
            weights = weights / np.abs(weights).mean()
        settings: dict[str, Any] = {"epochs": _EPOCHS, "batch_size": _BATCH_SIZE}
        recipe = self._recipe(x, y, weights)
        if recipe is not None:
            settings = {"epochs": recipe.epochs, "batch_size": recipe.batch_size}
        settings |= {key: own for key in settings if (own := getattr(self, key)) is not None}
        if self.patience is not None or (recipe is not None and self._held_out):
            stop = [] if self.patience is None else [EarlyStopping(self.patience)]
            settings |= {"validation": self._held_out, "callbacks": [*stop, KeepBest()]}
        seed = int(check_random_state(self.random_state).randint(2**31))
        with ExitStack() as stack:
            stack.callback(random.load_state, random.state())  # The program keeps its own keys.
            # Not `random.seed`: a later run with checkpoints would take it for the program's seed.
            random.load_state([seed, 1])
            if recipe is None:
                # Copied together, so that settings by layer follow their layers.
                layers, given = copy.deepcopy((self.layers, self.optimizer))
                body, optimizer = self._body(layers, x.shape[1:]), self._optimizer(given)
            else:
                size = checks.integer("batch_size", settings["batch_size"], 1)
                batches = math.ceil(math.ceil(len(x) * (1 - self._held_out)) / size)
                steps = checks.integer("epochs", settings["epochs"], 1) * batches
                body, optimizer = _table_net(recipe, steps)
            filling = _filling(x, always=recipe is not None) if self._chooses_the_net else []
            model = nn.Sequential(nn.Input(x.shape[1:]), *filling, *body, *head)
            trainer = Trainer(model, self.loss or loss, optimizer, precision=self.precision)
            self.history_ = trainer.fit(x, y, weights=weights, **settings)
        if hasattr(self, "feature_names_in_") and x.ndim == 2:
            model.feature_names = {model.graph.input_names[0]: list(self.feature_names_in_)}
        self.model_ = model

    @property
    def _held_out(self) -> float:
        return checks.number("validation", self.validation, 0, 1)

    def _recipe(self, x: Buffer, y: Buffer, weights: Buffer | None) -> TableRecipe | None:
        if not self._chooses_the_net or x.ndim != 2 or len(x) < recipes.FEWEST_SAMPLES:
            return None
        if y.ndim == 1:  # A regressor's targets have an axis of their own.
            return recipes.table_recipe(len(x), x.shape[1], weights, classes=y)
        return recipes.table_recipe(len(x), x.shape[1], weights, outputs=y.shape[1])

    def _body(self, layers: Any, shape: Shape) -> list[nn.Layer]:
        body: list[nn.Layer] = []
        if checks.flag("standardize", self.standardize):
            body.append(nn.Standardize())
        if layers is not None:
            body += checks.listed(layers)
        elif len(shape) > 1:
            extent = min(shape[1:])
            for channels in _CONV_CHANNELS:
                body += [nn.Conv(channels, 3, padding="same"), nn.ReLU()]
                if extent < 8:
                    break
                body.append(nn.MaxPool(2))
                extent //= 2
        hidden = _HIDDEN if self.hidden is None else self.hidden
        for size in checks.integers("each hidden size", hidden, 1):
            body += [nn.Dense(size), nn.ReLU()]
        return body

    def _optimizer(self, given: Any) -> optim.Optimizer:
        if isinstance(given, optim.Optimizer):
            return given
        given = "Adam" if given is None else given
        if not isinstance(given, str):
            raise ArgumentTypeError(f"optimizer must be a name or an optimizer, got {given!r}")
        kinds = {
            name.lower(): getattr(optim, name) for name in optim.__all__ if name != "Optimizer"
        }
        made: optim.Optimizer = kinds[checks.choice("optimizer", given.lower(), kinds)](
            _LR if self.lr is None else self.lr, l2=self.l2
        )
        return made

    def _shaped(self, x: Buffer) -> Buffer:
        if self.input_shape is None:
            return x
        shape = checks.shape(self.input_shape)
        if np.prod(shape) != x[0].size:
            raise ShapeError(f"input_shape is {shape}, but a sample has {x[0].size} values")
        return x.reshape(len(x), *shape)

    def _outputs(self, x: Any) -> Buffer:
        check_is_fitted(self, "model_")
        x = self._checked(x, missing=any(inputs_taking_missing(self.model_)), reset=False)
        x = self._shaped(x)
        NewGaps(self.model_).check(x)
        return np.asarray(self.model_.predict(x, raw=True), FLOAT64)


def _filling(x: Buffer, always: bool) -> list[nn.Layer]:
    """`always` is for gaps that are not in `x`, but in the fold that it is tested on."""
    found = nn.Impute().fit(x).found()
    return [nn.Impute(flags=list(found))] if found or always else []


def _table_net(recipe: TableRecipe, steps: int) -> tuple[list[nn.Layer], optim.Optimizer]:
    embedding = nn.NumberEmbedding(recipe.features, bins=recipe.bins)
    body: list[nn.Layer] = [nn.RobustScale(), embedding]
    for features in recipe.hidden:
        body += [
            nn.Dense(features),
            nn.ReLU(),
            *[nn.Dropout(recipe.dropout)] * bool(recipe.dropout),
        ]
    rate = optim.schedules.OneCycle(recipes.LEARNING_RATE, steps, recipes.RISE)
    optimizer = optim.AdamW(rate, betas=recipes.BETAS, weight_decay=recipe.weight_decay)
    return body, optimizer.configure(embedding, **recipe.embedding_settings)


class LamellaClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    __doc__ = f"""A net with a logit for each class. Labels may be text.

    {_Estimator.__doc__}"""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Trains a new net. Samples of weight zero are left out."""
        x, y = self._checked(X, y, missing=self._chooses_the_net)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ArgumentError(f"a classifier needs two classes or more, got one class: {y[0]}")
        self._train(x, labels, sample_weight, [nn.Dense(len(classes))], "cross_entropy")
        self.classes_ = classes
        self.model_.class_names = tuple(map(str, classes))
        return self

    def decision_function(self, X: Any) -> Buffer:  # noqa: N803
        """Scores that keep their order where probabilities round to 1. Of two classes, one."""
        logits = self._outputs(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_log_proba(self, X: Any) -> Buffer:  # noqa: N803
        """The logarithms of `predict_proba`, without its rounding to zero."""
        return log_softmax(self._outputs(X), 1)

    def predict_proba(self, X: Any) -> Buffer:  # noqa: N803
        """A column for each of `classes_`."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def predict(self, X: Any) -> Buffer:  # noqa: N803
        """The likeliest of `classes_` for each sample."""
        best = self._outputs(X).argmax(1)
        return np.asarray(self.classes_[best])


class LamellaRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    __doc__ = f"""A net for one target or several, which it standardises for training.

    {_Estimator.__doc__}"""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Trains a new net. Samples of weight zero are left out."""
        names = frames.names_of(y)
        x, y = self._checked(X, y, missing=self._chooses_the_net, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        y = y.reshape(len(y), -1)
        self._train(x, y, sample_weight, [nn.Dense(y.shape[1]), nn.TargetScale()], "mse")
        self.model_.target_names = {self.model_.graph.output_names[0]: names} if names else {}
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        """R², with several targets matched by name if they have names."""
        check_is_fitted(self, "model_")
        wanted = next(iter((self.model_.target_names or {}).values()), [])
        if len(wanted) > 1:
            y = by_names(y, wanted, "target")
        return float(super().score(X, y, sample_weight))

    def predict(self, X: Any) -> Buffer:  # noqa: N803
        """Shaped as the targets were, and in their units."""
        return self._outputs(X).reshape(-1, *self._target_shape)
