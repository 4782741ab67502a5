"""Training and evaluating a model."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from lamella.backends.cpu.machine import require_bfloat16
from lamella.compiler.passes import PlanOptions
from lamella.core import checks
from lamella.core.devices import CPU, CUDA, usable
from lamella.core.errors import ArgumentError, ArgumentTypeError, StateError
from lamella.core.paths import PathLike
from lamella.data import Dataset, Samples
from lamella.nn import Folds, Layer, Model, Sequential
from lamella.nn.interface import holds_frames, with_channel_axes
from lamella.optim import Adam, Optimizer
from lamella.parallel import world
from lamella.parallel.layout import Layout, Parallel, grid_of
from lamella.train.callbacks import Callback
from lamella.train.checkpointing.run_files import REPORT_FILE
from lamella.train.checkpointing.run_folder import RunFolder
from lamella.train.history import History, Record
from lamella.train.loop import FitLoop
from lamella.train.names import NO_NAMES, Names
from lamella.train.objective import Loss, objectives_for
from lamella.train.profiling import Profile, profile
from lamella.train.report import load_matplotlib, write_report
from lamella.train.rounding import check_batches, check_nothing_is_lost
from lamella.train.running_metrics import RunningMetrics
from lamella.train.settings import OnStep, Settings, named_callbacks
from lamella.train.signals import Signals
from lamella.train.source import Source, as_data, weight_size, weight_unit
from lamella.train.step import checking, logits, recurrent_state, targets
from lamella.train.step.batch import Batch
from lamella.train.step.guarded_step import GuardedStep
from lamella.train.step.split_stepper import SplitStepper
from lamella.train.step.stepper import Stepper

_ROUNDINGS = ("bfloat16", "tf32")


class Trainer:
    """Trains `model` on a loss: a name, a function of (outputs, targets), or a dict by output.

    A function may take the outputs alone, and then needs no `y`. It returns unreduced values or a
    scalar. The losses of several outputs are added up, each times its entry in `loss_weights`.

    `device` and `precision` move and convert the model, and default to the layers' own; "bfloat16"
    and a GPU's "tf32" keep float32 weights, and round the factors in training. Training with a
    classification loss sets the model's `output_activation`. `plan=False` runs every op eagerly,
    and `PlanOptions` switch off single passes of the planner.

    Under an MPI launcher the ranks train one model, split as `parallel` says, or else by sample.
    All of them then make the same calls. With `parallel=False` each trains on its own.

    `nn.Folds` can only be evaluated, on a data set. Each sample goes to the model of its fold.
    """

    def __init__(
        self,
        model: Layer,
        loss: Loss | Mapping[str, Loss],
        optimizer: Optimizer | None = None,
        *,
        loss_weights: Mapping[str, float] | None = None,
        device: str | None = None,
        precision: str | None = None,
        plan: bool | PlanOptions = True,
        metrics: Any = None,
        parallel: Parallel | bool | None = None,
    ) -> None:
        if not isinstance(model, Layer):
            raise ArgumentTypeError(f"Trainer takes a model or a layer, got {model!r}")
        #: If it was given folds, `model` is the first of them.
        self.folds = model if isinstance(model, Folds) else None
        model, *others = self.folds or [model]
        alike: Any = {"device": device, "precision": precision, "plan": plan, "parallel": parallel}
        self._other_folds = [Trainer(x, loss, loss_weights=loss_weights, **alike) for x in others]
        if not isinstance(optimizer, Optimizer | None):
            raise ArgumentTypeError(f"expected an optimizer, such as Adam(1e-3), got {optimizer!r}")
        device = device if device is None else usable(device)
        if precision is not None:
            checks.choice("precision", precision, ("float32", "float64", *_ROUNDINGS))
        rounding = precision if precision in _ROUNDINGS else None
        if rounding:
            _check_rounding(rounding, {device or layer.device for _, layer in model.walk()})
            precision = "float32"
        options = _checked_plan(plan)
        self.model = model if isinstance(model, Model) else Sequential(model).astype(model.dtype)
        if device is not None:
            self.model.to(device)
        elif model.device != self.model.device:
            self.model.device = model.device  # For the layers that it will insert.
        split = _checked_parallel(parallel, self.model)
        outputs = self.model.graph.output_names if self.model.built else ["output"]
        objectives = objectives_for(outputs, loss, loss_weights)
        arguments = (self.model, objectives, optimizer or Adam(), options, rounding)
        #: Takes batches through the model, for the trainer and for the report.
        self.stepper = (
            SplitStepper(split, *arguments) if split and world.size() > 1 else Stepper(*arguments)
        )
        if precision is not None and self.model.dtype != precision:
            self.model.astype(precision)
        self._has_trained = False
        #: The largest that the weights of a `step` have been, so that all steps have one unit.
        self._weight_size = 0.0
        #: The names of a batch and of the model, if they agree. The next such batch is quicker.
        self._matching_names: object = None
        self._guarded_step = GuardedStep(self.stepper)
        #: What `fit` and `evaluate` report unless they are told; None for the loss's usual ones.
        self.metrics = metrics

    @property
    def device(self) -> str:
        """The model's."""
        return self.model.device

    @property
    def optimizer(self) -> Optimizer:
        """The one that it was given, or else an Adam."""
        return self.stepper.optimizer

    def step(self, x: Any, y: Any = None, *, weights: Any = None, mask: Any = None) -> float:
        """One update on one batch. Returns the loss from before it. An empty batch changes nothing.

        If the loss, a weight, a statistic or the optimizer's state would not be finite, it raises
        and changes nothing. For speed, the data is searched for the cause only then.
        """
        batch, source = self._one_batch(x, y, weights, mask)
        if not len(batch):
            return 0.0
        if not self._has_trained:  # These checks are too slow to repeat.
            with self.stepper.checking_share():
                check_batches(self.model, [batch], source.names if source else NO_NAMES)
            self._prepare_for_training()
            if not source and self.model.target_names is None:
                self.model.target_names = {}  # From now on its classes are numbers.
        size = self._weight_size
        if batch.weights is not None:
            size = max(size, weight_size(x.weights if weights is None else weights))
            batch.weight_unit = weight_unit(size)
        loss = self._guarded_step.run(batch)
        self._weight_size = size
        if source:
            source.name_the_model()
            if isinstance(x, Samples) and source.names == Names.of_data(self.model, source.data):
                self._matching_names = x.naming, Names.of_model(self.model)
        return loss * batch.weight_unit

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        validation: Any = None,
        weights: Any = None,
        mask: Any = None,
        shuffle: bool | None = None,
        accumulate: int = 1,
        metrics: Any = None,
        callbacks: Callback | Sequence[Callback] = (),
        out: PathLike | None = None,
        resume: bool = True,
        checkpoint_steps: int | None = None,
        checkpoint_seconds: float | None = 300,
        report: bool = False,
        on_step: OnStep | None = None,
        on_epoch: Callable[[Record], object] | None = None,
    ) -> History:
        """Trains on (x, y) or on a data set. What is in memory is checked before the first update.

        `x` may also be a DataLoader, any other iterable of batches that can be gone through again,
        or anything with `__len__` and `__getitem__`. These are read anew in each epoch. An iterable
        keeps its own batches and order, and resumes at the start of its epoch.

        `validation` is a fraction, a data set or (x, y), to which weights and a mask may be added.
        For a loss that needs no targets, it may be x alone.
        If the training data is balanced, its classes count alike too.
        Each update sums the gradients of `accumulate` batches. Samples are shuffled, unless a layer
        is stateful or `shuffle` says otherwise.

        The folder `out` gets checkpoints, model.lamella, metrics.jsonl and, with `report`,
        report.html. If it holds this run already, `fit` goes on from there, up to `epochs` in all.
        `resume=False` moves an earlier run into a subfolder instead.

        `on_step(step, steps, mean_loss)` and `on_epoch(metrics)` are told of the progress.
        """
        resume, report = checks.flag("resume", resume), checks.flag("report", report)
        folder = out if out is None or isinstance(out, RunFolder) else RunFolder(out)
        same = validation is x
        x = as_data(self.stepper, x, y)
        if same and isinstance(x, Dataset):  # A loader may not bear two passes at once.
            validation = x
        if not self.model.built:  # Building may make a stateful layer.
            Source.of(self.stepper, x, y, weights, mask).built_model()
        # A run of version 1 must go on as it began: shuffled, and monitoring an unbalanced loss.
        legacy = bool(resume and folder and folder.first_version() == 1)
        in_order = self.model.carries_state() and not legacy
        settings = Settings(
            epochs,
            batch_size,
            accumulate,
            not in_order if shuffle is None else shuffle,
            self.metrics if metrics is None else metrics,
            checkpoint_steps,
            checkpoint_seconds,
            named_callbacks(callbacks),
            on_step,
            on_epoch,
        )
        if out is None and report:
            raise ArgumentError("report=True needs a folder to write into; give out=")
        if report:
            load_matplotlib()  # Its absence must not come to light after hours of training.
        with Signals() as signals, ExitStack() as stack:
            if folder:
                signals.catch(signal.SIGUSR1)  # Early, as it would otherwise end the process.
            given = Source.of(self.stepper, x, y, weights, mask)
            training, held_out = given.with_validation(validation, shuffle=not in_order)
            monitored = held_out if legacy or held_out is None else held_out.balanced_like(training)
            self._prepare_for_training()
            loop = FitLoop(training, monitored, settings, folder, signals)
            comm = self.stepper.comm
            training.check_same_on_all_ranks()
            if folder:
                comm.on_leader(lambda: stack.enter_context(folder.claimed()))
            if not (resume and loop.resume()):
                training.fit_transforms()
                comm.on_leader(lambda: check_nothing_is_lost(training))
            training.name_the_model()
            loop.train()
            if folder and report:
                data = training.data, None if held_out is None else held_out.data
                with folder.files.writing(REPORT_FILE) as path:
                    write_report(path, self, loop.run.history, *data, batch_size=loop.batch_size)
        self.stepper.gather(everywhere=False)
        return loop.run.history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        weights: Any = None,
        mask: Any = None,
        batch_size: int | None = None,
        metrics: Any = None,
    ) -> Record:
        """The "loss" in inference mode, and the metrics: these, or else the trainer's.

        The model stays as it is. Stateful layers start afresh, as they do for validation.
        """
        source = Source.of(self.stepper, x, y, weights, mask).for_evaluation()
        if batch_size is None:  # As for `predict`.
            batch_size = self.model.metadata.get("predict_batch_size")
        if batch_size is None:
            # In parts, each would go on from the state that the one before has left.
            whole = self.model.carries_state()
            batch_size = len(source) if whole else source.inference_size()
        size = checks.integer("batch_size", batch_size, 1)
        logits.checked_activations(self.model, self.stepper.objectives)
        classes = self.model.class_names or source.data.classes
        chosen = self.metrics if metrics is None else metrics
        running = RunningMetrics(self.stepper, chosen, classes)
        for part in self._by_fold(source):
            running.stepper, batches = part.stepper, part.batches(size, strict=True)
            with recurrent_state.set_aside(part.stepper.model), closing(batches):
                for batch in batches:
                    running.evaluate(batch)
            part.stepper.gather(everywhere=False)
        running.check_counted("this data")
        return running.results()

    def _by_fold(self, source: Source) -> Iterator[Source]:
        """Its samples, with the stepper of the model that is to score them."""
        if self.folds is None:
            yield source
            return
        numbers = self.folds.numbers(source.data)
        for fold, trainer in enumerate([self, *self._other_folds]):
            if (own := numbers == fold).any():
                yield replace(source, stepper=trainer.stepper, data=source.data.selected(own))

    def profile(
        self, x: Any, y: Any = None, *, weights: Any = None, mask: Any = None, seconds: float = 2
    ) -> Profile:
        """Each layer's time, algorithm and memory in a step on this batch. Nothing is trained."""
        if self.stepper.comm.size > 1:
            raise StateError("a step that is split over ranks has no profile; run on one process")
        batch, _ = self._one_batch(x, y, weights, mask)
        if not len(batch):
            raise ArgumentError("an empty batch has no step to profile")
        return profile(self.stepper, batch, checks.number("seconds", seconds, 0))

    def gather(self) -> None:
        """After steps with `Parallel(shard=True)`, makes the weights whole. All ranks call it."""
        self.stepper.gather()

    def _one_batch(self, x: Any, y: Any, weights: Any, mask: Any) -> tuple[Batch, Source | None]:
        """With its source, if the data is of a kind that has names."""
        named = isinstance(x, Dataset) or holds_frames(x) or holds_frames(y)
        if isinstance(x, Samples) and x.naming:
            named = self._matching_names != (x.naming, Names.of_model(self.model))
        if named and len(x):
            source = Source.of(self.stepper, x, y, weights, mask).for_training()
            (batch,) = source.batches(len(source))
            return batch, source
        checking.check_arguments(x, y, weights, mask)
        if isinstance(x, Dataset | Samples):
            weights = x.weights if weights is None else weights
            x, y, mask = with_channel_axes(self.stepper.model, x.x), x.y, x.mask
        y = targets.completed(self.stepper, x, y)
        return self.stepper.checked(x, y, weights, mask), None

    def _prepare_for_training(self) -> None:
        model = self.model
        if self.folds is not None:
            raise StateError("folds are trained one by one, as folds[k] on all but the fold k")
        if reason := model.metadata.get("cannot_train"):  # An importer's verdict.
            raise StateError(str(reason))
        learns = any(weight.requires_grad for weight in model.existing_parameters())
        if not learns and any(layer.frozen for _, layer in model.walk()) and model.built:
            raise StateError(
                "all of the model's weights are frozen, so training would change nothing; "
                "unfreeze() the layers that are to learn"
            )
        activations = logits.checked_activations(model, self.stepper.objectives)
        self._has_trained = True
        if all(objective.kind is None for objective in self.stepper.objectives):
            return
        by_output = dict(zip(model.graph.output_names, activations, strict=True))
        chosen = by_output if len(activations) > 1 else activations[0]
        if chosen != model.output_activation:  # Setting it would discard the plans.
            model.output_activation = chosen


def _checked_plan(plan: Any) -> PlanOptions | None:
    if isinstance(plan, PlanOptions):
        return plan
    return PlanOptions() if checks.flag("plan", plan) else None


def _checked_parallel(parallel: Any, model: Model) -> Parallel | None:
    """A layout that does not fit the ranks or the model is refused here, before any training."""
    if isinstance(parallel, bool | None):
        return None if parallel is False else Parallel()
    if not isinstance(parallel, Parallel):
        raise ArgumentTypeError(f"parallel takes an lm.Parallel or False, got {parallel!r}")
    grid_of(parallel, range(world.size()))
    if model.built:
        Layout(parallel, model, world.size())
    return parallel


def _check_rounding(rounding: str, devices: set[str]) -> None:
    if rounding == "tf32" and CUDA not in devices:
        raise ArgumentError("precision 'tf32' is a GPU's; give device='cuda', or use 'float32'")
    if rounding == "bfloat16" and devices == {CPU}:
        require_bfloat16()
