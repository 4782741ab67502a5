"""The loop of `fit`: epochs, callbacks, checkpoints, and the way back from a divergence."""

import math
import signal
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from functools import partial

from lamella.core import random
from lamella.core.devices import CPU
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, LamellaError, StateError
from lamella.core.notices import log_notice
from lamella.data.order import Mixing
from lamella.train.callbacks import KeepBest, Progress, Run
from lamella.train.callbacks.monitors import check_monitors
from lamella.train.checkpointing import checkpoint
from lamella.train.checkpointing.checkpoint import Checkpoint, plain_copy
from lamella.train.checkpointing.identity import RunIdentity
from lamella.train.checkpointing.run_folder import START_OVER, RunFolder
from lamella.train.checkpointing.starting_weights import StartingWeights
from lamella.train.history import History, Record
from lamella.train.metrics.headline import with_headline
from lamella.train.running_metrics import RunningMetrics
from lamella.train.settings import Settings
from lamella.train.signals import FATAL, Signals
from lamella.train.source import Source
from lamella.train.step import divergence, recurrent_state
from lamella.train.step.batch import Batch, with_prefetch
from lamella.train.step.group import Group
from lamella.train.step.stepper import Stepper

# The flags that ranks agree on. Each signal has the bit of its number.
_DUE, _STOPPED = 1 << 62, 1 << 61


class FitLoop:
    """One call of `fit`. It takes checkpoints with no folder too, to go back to."""

    def __init__(
        self,
        training: Source,
        validation: Source | None,
        settings: Settings,
        folder: RunFolder | None,
        signals: Signals,
    ) -> None:
        self._stepper = stepper = training.stepper
        self._training, self._validation, self._comm = training, validation, stepper.comm
        self._data = [source.data for source in (training, validation) if source is not None]
        self._settings, self._folder, self._signals = settings, folder, signals
        self._callbacks = {
            name: item
            for name, item in settings.callbacks.items()
            if self._comm.leads or not item.first_rank_only
        }
        #: For validation. A loader has chosen its own.
        self.batch_size: int = self._comm.broadcast(
            getattr(training.data, "batch_size", None) or settings.batch_size
        )
        batches = training.data.batch_count(settings.batch_size)
        steps = math.ceil((batches or 0) / settings.accumulate)
        self.run = run = Run(
            model=stepper.model,
            optimizer=stepper.optimizer,
            folder=None if folder is None else folder.path,
            epochs=settings.epochs,
            steps=steps,
        )
        run.steps_are_known = batches is not None
        classes = training.data.classes or stepper.model.class_names
        self._new_metrics = partial(RunningMetrics, stepper, settings.metrics, classes)
        self._metrics = self._new_metrics()
        expected = self._metrics.results()
        validated = {} if validation is None else _of_validation(expected)
        check_monitors(self._callbacks.values(), {"epoch": 1} | expected | validated)
        self._recorded = [*expected, *validated]
        self._new_validation_metrics = self._new_metrics
        if self._comm.bitwise_or(any(isinstance(x, Progress) for x in self._callbacks.values())):
            shown = with_headline(stepper.model, stepper.objectives, settings.metrics, (0.5,))
            self._new_validation_metrics = partial(RunningMetrics, stepper, shown, classes)
        self._shuffle_seed = 0
        self._mixing: Mixing = self._comm.broadcast(training.data.mixing())
        #: The signals that the next checkpoint answers.
        self._signals_to_answer: list[int] = []
        self._identity: RunIdentity | None = None
        if folder:
            self._identity = RunIdentity(training, validation, settings, folder, run.epochs * steps)
        else:
            stepper.gather(everywhere=False)
            self._start = StartingWeights(stepper.model)

    def resume(self) -> bool:
        """Takes up the run in the folder, if there is one."""
        run, folder = self.run, self._folder
        if folder is None or (saved := self._comm.on_leader(folder.latest)) is None:
            return False
        assert self._identity is not None
        if differences := self._comm.on_leader(partial(self._identity.differences, saved)):
            raise ArgumentError(
                f"{folder.path} holds a run that differs from this one:\n{differences}\n"
                f"To resume it, call as before. Otherwise {START_OVER}"
            )
        begun = len(saved.history) + bool(saved.step)
        if begun > run.epochs:
            raise ArgumentError(
                f"the run in {folder.path} has reached epoch {begun}, and epochs is {run.epochs}; "
                f"ask for at least {begun}, {START_OVER}"
            )
        self._comm.on_leader(partial(folder.adopt, saved))
        self._restore(saved)
        for name, callback in self._callbacks.items():
            if name in saved.callbacks:
                callback.load_state(saved.callbacks[name])
        if not self._comm.leads:
            return True
        if self._unfinished():
            for data, state in zip(self._data, saved.data_random or (), strict=False):
                data.load_random_state(state)
            log_notice(
                f"Resuming the run in {folder.path} at epoch {run.epoch}, step {run.step + 1}."
            )
            shuffled = self._settings.shuffle and self._training.data.has_rows
            if shuffled and self._mixing.window > self._training.data.mixing().window:
                log_notice(
                    "It began with more memory. Keeping its order of samples slows the reading."
                )
        else:
            why = f" ({run.stopped})" if run.stopped else ""
            log_notice(
                f"The run in {folder.path} ended after epoch {begun}{why}. Loaded its result."
            )
        return True

    def train(self) -> None:
        try:
            self._train()
        except BaseException:
            with suppress(LamellaError):  # Sharded weights, say, cannot be read here.
                self._note_end(finished=False)
            raise
        self._stepper.gather(everywhere=False)
        self._comm.on_leader(partial(self._note_end, finished=True))

    def _note_end(self, *, finished: bool) -> None:
        """A later fit of this model then knows where its starting weights come from."""
        run = self.run
        if self._identity is None:
            recipe = f"{run.epochs} epochs of {len(self._training)} samples with {run.optimizer!r}"
            self._start.note_fit(recipe)
        elif self._comm.leads:
            self._identity.note_end(finished=finished)

    def _train(self) -> None:
        run, callbacks = self.run, self._callbacks.values()
        if self._folder:  # A model that cannot be saved is refused before an epoch is spent on it.
            self._comm.on_leader(partial(checkpoint.check_can_hold, run.model))
        with ExitStack() as stack:
            # What a callback draws here must not depend on how often the run was resumed.
            with random.keys_kept():
                for callback in callbacks:
                    stack.callback(callback.close)
                    callback.on_start(run)
            if self._folder:
                self._signals.catch(*FATAL)
            self._take_checkpoint()
            while self._unfinished():
                record = self._epoch()
                if on_epoch := self._settings.on_epoch:
                    on_epoch(record)
                    self._take_checkpoint()  # It may have set another rate, say.
            for callback in callbacks:
                callback.on_end(run)
        if self._folder and run.history:
            self._comm.on_leader(partial(self._folder.publish, run.model, run.history))
        self._signals.release(*FATAL)

    def _unfinished(self) -> bool:
        run = self.run
        return bool(run.step) or (run.epoch <= run.epochs and run.stopped is None)

    def _epoch(self) -> Record:
        run = self.run
        if not run.step:
            self._shuffle_seed = self._comm.broadcast(random.next_key())
        # A run on an iterable is saved only when the steps of its epoch are done.
        if run.stopped is None and (self._training.data.has_rows or not run.step):
            self._steps()
        self._check_state()
        self._measure()
        record: Record = {"epoch": run.epoch} | {key: run.figures[key] for key in self._recorded}
        run.history.append(record)
        self._check_bounded()
        self._stepper.gather(everywhere=False)
        for callback in self._callbacks.values():
            callback.on_epoch(run, record)
        self._synchronize()
        record |= plain_copy(record, "an epoch's record", arrays=False)
        if not self._training.data.has_rows:
            run.steps, run.steps_are_known, run.earlier_updates = run.step, True, run.updates
        run.epoch, run.step = run.epoch + 1, 0
        self._metrics = self._new_metrics()
        self._save()
        return record

    def _steps(self) -> None:
        run, settings = self.run, self._settings
        every, seconds = settings.checkpoint_steps, settings.checkpoint_seconds
        on_gpu = any(layer.device != CPU for _, layer in run.model.walk())
        with closing(with_prefetch(self._batches()) if on_gpu else self._batches()) as batches:
            for batch in batches:
                if not self._train_on(batch):
                    run.step += 1
                    raise self._rolled_back("the loss is not finite")
                run.step, run.loss = run.step + 1, self._metrics.loss
                run.steps = max(run.steps, run.step)
                if fill := divergence.find_fill_value(self._stepper, batch, run.loss):
                    raise self._rolled_back(f"the loss is {run.loss:.3g}", fill)
                for callback in self._callbacks.values():
                    callback.on_step(run)
                if settings.on_step is not None:
                    settings.on_step(run.step, run.steps, run.loss)
                due = (every is not None and run.updates % every == 0) or (
                    seconds is not None and time.monotonic() - self._taken_at >= seconds
                )
                saving = self._synchronize(due and run.step < run.steps)
                if run.stopped is not None:
                    break
                if saving and self._training.data.has_rows:
                    self._check_state()
                    self._save()
                elif self._signals_to_answer:
                    self._answer_signals(
                        "an iterable cannot be taken up within an epoch, so the run will resume "
                        f"at the start of epoch {run.epoch}"
                    )

    def _train_on(self, batch: Batch) -> bool:
        size = self._settings.batch_size
        if self._training.is_on_demand:  # Such a batch is never cut, and a group is into its own.
            size = len(batch.members[0] if isinstance(batch, Group) else batch)
        return self._metrics.train_on(batch, size)

    def _synchronize(self, due: bool = False) -> bool:
        """Whether to save now. Signals, clocks and callbacks need not be alike on all ranks."""
        run, signals = self.run, self._signals
        flags = self._comm.bitwise_or(
            sum(1 << number for number in list(signals.pending))
            | _DUE * due
            | _STOPPED * (run.stopped is not None)
        )
        self._signals_to_answer = [
            number for number in (*FATAL, signal.SIGUSR1) if flags >> number & 1
        ]
        signals.share(self._signals_to_answer)
        if flags & _STOPPED:
            run.stopped = next(filter(None, self._comm.allgather(run.stopped)), "")
        return bool(self._signals_to_answer or flags & _DUE)

    def _batches(self, *, strict: bool = False) -> Generator[Batch]:
        return self._training.updates(
            self._settings.batch_size,
            self._settings.accumulate,
            self._settings.shuffle,
            strict=strict,
            seed=self._shuffle_seed,
            mixing=self._mixing,
            start=self.run.step,
        )

    def _measure(self) -> None:
        """Sets the run's figures to those of the epoch's steps and of its validation."""
        run = self.run
        if first := run.epoch == 1 and run.stopped is None:
            self._metrics.check_counted("the training data")
        results, run.baselines = self._metrics.results_and_baselines()
        run.figures = dict(sorted(results.items(), key=lambda item: item[0] in run.baselines))
        if self._validation is None:
            return
        while (metrics := self._validate_unless_signalled(self._validation)) is None:
            self._save()
        if first:
            metrics.check_counted("the validation data")
        results, baselines = map(_of_validation, metrics.results_and_baselines())
        run.figures, run.baselines = run.figures | results, run.baselines | baselines

    def _validate_unless_signalled(self, validation: Source) -> RunningMetrics | None:
        """A queue's grace period can be shorter than a validation."""
        metrics, origin = self._new_validation_metrics(), None
        batches = validation.batches(self.batch_size)
        with random.keys_kept(), recurrent_state.set_aside(self.run.model), closing(batches):
            for batch in batches:
                if self._synchronize():
                    return None
                if not metrics.evaluate(batch):
                    if self._comm.size == 1:
                        origin = divergence.locate_in_pass(self._stepper, batch, train=False)
                    break
            else:
                return metrics
        raise self._rolled_back("the validation loss is not finite", origin)

    def _save(self) -> None:
        """Takes a checkpoint, writes it, and lets through the signals that it answers."""
        run, folder = self.run, self._folder
        self._take_checkpoint()
        if folder is None:
            self._signals_to_answer = []
            return
        self._comm.on_leader(partial(folder.save, self._latest, run.model))
        if not run.step:
            self._comm.on_leader(partial(folder.publish, run.model, run.history))
        self._taken_at = time.monotonic()  # A slow disk must leave time for training.
        self._answer_signals(f"wrote a checkpoint into {folder.path}, from {self._place()}")

    def _answer_signals(self, deed: str) -> None:
        answered, self._signals_to_answer = self._signals_to_answer, []
        if answered and self._comm.leads:
            names = " and ".join(signal.Signals(number).name for number in answered)
            log_notice(f"{names}: {deed}.")
        self._comm.barrier()  # A launcher kills all ranks once the first has exited.
        self._signals.pass_on(answered)

    def _take_checkpoint(self) -> None:
        """Of several ranks, only the first holds the weights and the optimizer in it."""
        run, leads, identity = self.run, self._comm.leads, self._identity
        self._stepper.gather(everywhere=False)
        callbacks = self._callbacks if self._folder else {}
        self._latest = Checkpoint(
            version=checkpoint.VERSION,
            first_version=identity.first_version if identity else checkpoint.VERSION,
            settings=identity.settings if identity else {},
            start=identity.start if identity else {},
            probes=identity.probes if identity else {},
            weights=run.model.state() if leads else {},
            carried=recurrent_state.state(run.model),
            optimizer=run.optimizer.state(run.model.variables()) if leads else {},
            random=random.state(),
            history=[dict(record) for record in run.history],
            step=run.step,
            order=self._shuffle_seed,
            sums=self._metrics.state(),
            mixing=list(self._mixing),
            stopped=run.stopped,
            earlier_updates=run.earlier_updates,
            data_random=[data.random_state() for data in self._data] if self._folder else None,
            callbacks={name: plain_copy(item.state(), name) for name, item in callbacks.items()},
        )
        self._taken_at = time.monotonic()

    def _restore(self, saved: Checkpoint) -> None:
        run = self.run
        self._stepper.gather()
        run.model.load_state(saved.weights)
        recurrent_state.load_state(run.model, saved.carried)
        run.optimizer.load_state(saved.optimizer, run.model.variables())
        random.load_state(saved.random)
        run.history = History(map(dict, saved.history))
        run.epoch, run.step, run.stopped = len(saved.history) + 1, saved.step, saved.stopped
        run.earlier_updates = saved.earlier_updates
        self._shuffle_seed, self._mixing = saved.order, Mixing(*saved.mixing)
        self._metrics.load_state(saved.sums)
        run.loss = self._metrics.loss if run.step else math.nan

    def _check_bounded(self) -> None:
        run, losses = self.run, self.run.history["loss"]
        if not _runs_away(self._stepper, self._training.data.weights, losses[0], losses[-1]):
            return
        symptom = f"negative weights have driven the loss down to {losses[-1]:.3g}"
        keeps_best = any(isinstance(item, KeepBest) for item in self._callbacks.values())
        if self._validation is None or not keeps_best:
            raise StateError(
                f"training diverged in epoch {run.epoch}: {symptom}, as the net gains by missing "
                "those samples; give validation data and the callback KeepBest(), or use more "
                "data, a smaller net or the weights' magnitudes"
            )
        run.stop(symptom)

    def _check_state(self) -> None:
        """A step's loss is from before its update, so it does not vouch for the last one."""
        self._stepper.gather(everywhere=False)
        if name := self._comm.on_leader(
            partial(divergence.first_non_finite, self._stepper, self._latest.weights)
        ):
            raise self._rolled_back(f"{name} is not finite")

    def _rolled_back(self, symptom: str, origin: str | None = None) -> StateError:
        """Repeats the steps since the latest checkpoint to find the cause, and goes back there."""
        run, noticed = self.run, self.run.step
        where = f"epoch {run.epoch} at step {noticed}"
        try:
            # The search runs whole batches eagerly, which no one rank need be able to.
            if origin is None and self._comm.size == 1:
                self._restore(self._latest)
                if not run.step:
                    self._shuffle_seed = random.next_key()
                with closing(self._batches(strict=True)) as batches:
                    steps = zip(range(run.step + 1, noticed + 1), batches, strict=False)
                    origin = divergence.locate_in_steps(
                        self._stepper,
                        lambda batch, _: self._train_on(batch),
                        steps,
                        self._settings.batch_size,
                    )
        finally:
            self._restore(self._comm.broadcast(self._latest))
        cause = f" It began {origin}." if origin else ""
        return StateError(
            f"training diverged in {where}: {symptom}.{cause} The weights and the optimizer are "
            f"back at {self._place()}; {divergence.REMEDY}"
        )

    def _place(self) -> str:
        run = self.run
        if run.step:
            return f"step {run.step} of epoch {run.epoch}"
        return f"the end of epoch {run.epoch - 1}" if run.history else "the start"


def _runs_away(stepper: Stepper, weights: Buffer | None, first: float, loss: float) -> bool:
    """Whether a net gains by missing samples of negative weight ever further, as epochs show.

    A regression has no scale at which to cap that, and a loss function may be negative anyway.
    """
    if loss >= -3 * abs(first) or weights is None or weights.min() >= 0:
        return False
    by_name = all(objective.kind for objective in stepper.objectives)
    return by_name or bool(loss < -10 * max(abs(first), abs(weights).mean()))


def _of_validation(results: Record) -> Record:
    return {f"val_{name}": value for name, value in results.items()}
