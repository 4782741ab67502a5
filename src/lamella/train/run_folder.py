"""The folder into which `fit` writes its model and its metrics."""

import fcntl
import itertools
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lamella.core.errors import FileError
from lamella.data.atomic import write_atomically
from lamella.data.paths import PathLike, as_path, file_errors
from lamella.formats import native
from lamella.nn import Model
from lamella.train.history import Record

MODEL_FILE = "model.lamella"
METRICS_FILE = "metrics.jsonl"


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self._started = False

    @contextmanager
    def claimed(self, model: Model) -> Iterator[None]:
        """Finds out before training whether saving can work, and keeps other runs out."""
        native.check_storable(model)
        with file_errors("use the folder", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise FileError(f"cannot write into the folder {self.path}")
            descriptor = os.open(self.path, os.O_RDONLY)
        try:
            self._lock(descriptor)
            yield
        finally:
            os.close(descriptor)

    def place_for_earlier_run(self) -> Path | None:
        """Where the results that are in the folder now will be moved, if there are any."""
        if not any(os.path.lexists(self.path / name) for name in (MODEL_FILE, METRICS_FILE)):
            return None
        places = (self.path / f"earlier-{number}" for number in itertools.count(1))
        return next(place for place in places if not os.path.lexists(place))

    def record(self, model: Model, metrics: Record) -> None:
        content = native.encode(model)
        # Only now, so that a run that fails in its first epoch leaves the folder as it was.
        if not self._started:
            self._move_earlier_run()
            self._started = True
        write_atomically(self.path / MODEL_FILE, content)
        valid = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        log = self.path / METRICS_FILE
        with file_errors("write", log), log.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(valid) + "\n")

    def _move_earlier_run(self) -> None:
        if place := self.place_for_earlier_run():
            with file_errors("move the earlier results to", place):
                place.mkdir()
                for name in (MODEL_FILE, METRICS_FILE):
                    if os.path.lexists(self.path / name):
                        (self.path / name).rename(place / name)

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(
                f"another run is writing into {self.path}; choose another folder"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
