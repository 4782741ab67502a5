"""The folder into which `fit` writes its checkpoints, its model and its metrics."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lamella.core.atomic import remove_leftovers, sync_folder, write_atomically
from lamella.core.errors import FileError, FormatError
from lamella.core.notices import tell
from lamella.core.paths import PathLike, as_path, file_errors, numbered_anew
from lamella.formats import native
from lamella.nn import Model
from lamella.train import checkpoint
from lamella.train.checkpoint import Checkpoint
from lamella.train.history import Record, as_json
from lamella.train.lock import FolderLock

MODEL_FILE = "model.lamella"
METRICS_FILE = "metrics.jsonl"
REPORT_FILE = "report.html"
CHECKPOINTS = "checkpoints"
# The checkpoints move first: without them, what a kill leaves behind is again an earlier run.
_RESULTS = (CHECKPOINTS, MODEL_FILE, METRICS_FILE, REPORT_FILE)
_KEPT = 2

START_OVER = "choose another folder, or start over with resume=False, which keeps the earlier run"


class RunFolder:
    """The checkpoints are the truth. The other files follow them, and are made again from them."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path).absolute()
        self._checkpoints = self.path / CHECKPOINTS
        self._lock = FolderLock(self.path)
        #: Whether the results in the folder are this run's.
        self._ours = False
        #: What `latest` had to pass over, and why.
        self._damaged: dict[Path, str] = {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with file_errors("use the folder", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        sync_folder(self.path.parent)
        self._lock.acquire(tell)
        try:
            remove_leftovers(self._checkpoints)
            for name in _RESULTS:
                remove_leftovers(self.path, name)
            yield
        finally:
            self._lock.release()

    def latest(self) -> Checkpoint | None:
        """The newest sound checkpoint, if the folder has any. Nothing is changed."""
        for path in reversed(self._numbered()):
            try:
                return checkpoint.read(path)
            except FormatError as error:
                self._damaged[path] = str(error)
        if not self._damaged:
            return None
        faults = "; ".join(f"{path.name}: {fault}" for path, fault in self._damaged.items())
        raise FormatError(
            f"no checkpoint in {self._checkpoints} can be read ({faults}); {START_OVER}"
        )

    def adopt(self) -> None:
        """Goes on with the run that `latest` found."""
        self._ours = True
        for path, fault in self._damaged.items():
            aside = numbered_anew(path.parent, f"{path.stem}.damaged-")
            with file_errors("rename", path):
                path.rename(aside)
            tell(
                f"The checkpoint {path} cannot be read: {fault}. Falling back to the one before; "
                f"the damaged file is now {aside.name}."
            )

    def save(self, state: Checkpoint, model: Model) -> None:
        content = checkpoint.encode(state, model)
        self._lock.check()
        # Only now, so that a run that fails before its first checkpoint leaves all as it was.
        if not self._ours:
            self._move_earlier_run()
            self._ours = True
        older = self._numbered()
        if not older:
            with file_errors("make the folder", self._checkpoints):
                self._checkpoints.mkdir(exist_ok=True)
            sync_folder(self.path)
        number = int(older[-1].stem) + 1 if older else 1
        self._write(self._checkpoints / f"{number:06}{native.SUFFIX}", content)
        for path in older[: 1 - _KEPT]:
            with suppress(OSError):
                path.unlink()

    def publish(self, model: Model, history: Sequence[Record]) -> None:
        """Brings the model and the metrics up to date. A file that is right is left alone."""
        lines = "".join(as_json(record) + "\n" for record in history)
        self._lock.check()
        for name, content in ((MODEL_FILE, native.encode(model)), (METRICS_FILE, lines.encode())):
            with suppress(OSError):
                if (self.path / name).read_bytes() == content:
                    continue
            self._write(self.path / name, content)

    def _write(self, path: Path, content: bytes) -> None:
        try:
            write_atomically(path, content)
        except FileError as error:
            raise FileError(
                f"{error}. The checkpoints so far are intact; once that is put right, the same "
                "call resumes from them"
            ) from error.__cause__

    def _numbered(self) -> list[Path]:
        """Oldest first."""
        with file_errors("read", self._checkpoints):
            # Not `glob`, to which a folder that cannot be read is an empty one.
            paths = list(self._checkpoints.iterdir()) if self._checkpoints.exists() else []
        ours = [path for path in paths if path.suffix == native.SUFFIX and path.stem.isdecimal()]
        return sorted(ours, key=lambda path: int(path.stem))

    def _move_earlier_run(self) -> None:
        names = [name for name in _RESULTS if os.path.lexists(self.path / name)]
        with suppress(OSError):
            self._checkpoints.rmdir()  # A kill during the first checkpoint leaves it empty.
            names.remove(CHECKPOINTS)
        if not names:
            return
        place = numbered_anew(self.path, "earlier-")
        with file_errors("move the earlier results to", place):
            place.mkdir()
            for name in names:
                (self.path / name).rename(place / name)
        sync_folder(place)
        tell(f"The earlier results in {self.path} have moved to {place.name}.")
