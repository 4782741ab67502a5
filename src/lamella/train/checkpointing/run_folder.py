"""The folder into which `fit` writes its checkpoints, its model and its metrics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lamella.core.atomic import remove_leftovers, sync_folder, write_atomically
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FileError, FormatError, LamellaError
from lamella.core.notices import log_notice
from lamella.core.paths import PathLike, as_path, file_errors, next_free_path
from lamella.formats import native
from lamella.nn import Model
from lamella.train.checkpointing import checkpoint
from lamella.train.checkpointing.checkpoint import Checkpoint, same_weights, weights_in
from lamella.train.checkpointing.run_files import (
    CHECKPOINTS,
    METRICS_FILE,
    MODEL_FILE,
    RunFiles,
    checkpoint_path,
    checkpoints_in,
)
from lamella.train.history import Record, as_json

_KEPT = 2

START_OVER = "choose another folder, or start over with resume=False, which keeps the earlier run"


class RunFolder:
    """The checkpoints are the truth. The other files follow them, and are made again from them.

    The phases of a job have a folder each, and share their `files`.
    """

    def __init__(self, path: PathLike, files: RunFiles | None = None) -> None:
        self.path = as_path(path).absolute()
        self.files = files or RunFiles(self.path)
        self._checkpoints = self.path / CHECKPOINTS
        #: The files that are known to be this run's checkpoints, oldest first.
        self._own: list[Path] = []
        #: What `latest` had to pass over, and why.
        self._damaged: dict[Path, str] = {}

    def __fspath__(self) -> str:
        return str(self.path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self.files.held():
            self.files.claim()
            remove_leftovers(self._checkpoints)
            yield

    def latest(self) -> Checkpoint | None:
        """The newest intact checkpoint, if the folder has any. Nothing is changed."""
        for path in reversed(checkpoints_in(self.path)):
            try:
                if (saved := checkpoint.read(path)) is not None:
                    self._own = [path]
                    return saved
            except FormatError as error:
                self._damaged[path] = str(error)
        if self._damaged:
            faults = "; ".join(f"{path.name}: {fault}" for path, fault in self._damaged.items())
            raise FormatError(
                f"no checkpoint in {self._checkpoints} can be read ({faults}); {START_OVER}"
            )
        if not self.files.resumed and self.files.has_checkpoints_beside(self.path):
            raise ArgumentError(f"{self.files.path} holds a run with other phases; {START_OVER}")
        return None

    def first_version(self) -> int:
        """Of the checkpoints with which the run in the folder began. It needs no lock."""
        with suppress(LamellaError):
            if (saved := RunFolder(self.path).latest()) is not None:
                return saved.first_version
        return checkpoint.VERSION

    def saved_weights(self) -> Iterator[dict[str, Buffer]]:
        """Of the run's model, and of its checkpoints."""
        model = self.path / MODEL_FILE
        paths = checkpoints_in(self.path)
        return map(weights_in, [model, *paths] if self.files.is_own(model) else paths)

    def adopt(self, saved: Checkpoint) -> None:
        """Goes on with the run that `latest` found."""
        self.files.adopt(self.path)
        for path, fault in self._damaged.items():
            aside = next_free_path(path.parent, f"{path.stem}.damaged-")
            with file_errors("rename", path):
                path.rename(aside)
            log_notice(
                f"The checkpoint {path} cannot be read: {fault}. Falling back to the one before; "
                f"the damaged file is now {aside.name}."
            )
        older = [path for path in checkpoints_in(self.path) if path < self._own[-1]]
        self._own[:0] = filter(_is_checkpoint, older)
        # Version 1 kept no record of its files, and a copy of a folder may lack it.
        model, metrics = self.path / MODEL_FILE, self.path / METRICS_FILE
        if not self.files.is_recorded(model):
            weights, known = weights_in(model), [saved.weights, *saved.callbacks.values()]
            if (saved.step and weights) or any(same_weights(weights, own) for own in known):
                self.files.own(model)
            with suppress(OSError):
                if _as_lines(saved.history).startswith(metrics.read_bytes()):
                    self.files.own(metrics)

    def save(self, state: Checkpoint, model: Model) -> None:
        content = checkpoint.encode(state, model)
        with _resumable():
            self.files.make_way()
            older = checkpoints_in(self.path)
            if not older:
                with file_errors("make the folder", self._checkpoints):
                    self._checkpoints.mkdir(parents=True, exist_ok=True)
                sync_folder(self.path)
            path = checkpoint_path(self.path, int(older[-1].stem) + 1 if older else 1)
            write_atomically(path, content)
        self._own.append(path)
        while len(self._own) > _KEPT:
            with suppress(OSError):
                self._own.pop(0).unlink()

    def publish(self, model: Model, history: Sequence[Record]) -> None:
        """Brings the model and the metrics up to date."""
        path, content = self.path / MODEL_FILE, native.encode(model)
        with _resumable():
            # A run that had ended may still get other weights here, from a callback's `on_end`.
            last = self.path == self.files.path and not self.files.made_way
            if last and not same_weights(weights_in(path), model.state()):
                self.files.make_way()
            self.files.write({path: content, self.path / METRICS_FILE: _as_lines(history)})


def _as_lines(history: Sequence[Record]) -> bytes:
    return "".join(as_json(record) + "\n" for record in history).encode()


def _is_checkpoint(path: Path) -> bool:
    with suppress(LamellaError):
        return checkpoint.read(path) is not None
    return False


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        if error.__cause__ is None:  # Not from the system, so waiting does not help.
            raise
        raise FileError(
            f"{error}. The checkpoints so far are intact; once that is put right, the same "
            "call resumes from them"
        ) from error.__cause__
