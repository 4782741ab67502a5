"""Event files for TensorBoard."""

import secrets
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.paths import PathLike, as_path, file_errors
from lamella.train.callbacks.base import Callback, Run
from lamella.train.history import Record


class TensorBoard(Callback):
    """Logs each epoch's metrics, and once `every` so many updates the running loss and the rate.

    `folder` defaults to "tensorboard" within the run's own. All is logged by the count of updates.
    """

    first_rank_only = True

    def __init__(self, folder: PathLike | None = None, *, every: int = 50) -> None:
        self.folder = None if folder is None else as_path(folder)
        self.every = checks.integer("every", every, 1)
        self._writer: Any = None

    def on_start(self, run: Run) -> None:
        folder = self.folder or (run.folder and run.folder / "tensorboard")
        if folder is None:
            raise ArgumentError("TensorBoard needs a folder: give it one, or give fit out=")
        library = require("tensorboardX", "tensorboard", "writing TensorBoard files")
        with file_errors("write", folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = library.SummaryWriter(
                str(folder.absolute()),  # The library would take "s3:..." for an address.
                # Hides what an earlier attempt logged after the checkpoint that this one starts at.
                purge_step=run.updates + 1,
                # Files are named by the second, and one of the same name would be overwritten.
                # The count keeps them in order, and the token keeps simultaneous runs apart.
                filename_suffix=f".{len(list(folder.iterdir())):04}.{secrets.token_hex(4)}",
                flush_secs=10,
            )

    def on_step(self, run: Run) -> None:
        if run.updates % self.every == 0:
            rate = run.optimizer.lr * run.optimizer.lr_scale
            self._writer.add_scalar("progress/loss", run.loss, run.updates)
            self._writer.add_scalar("progress/lr", rate, run.updates)

    def on_epoch(self, run: Run, record: Record) -> None:
        for key, value in record.items():
            if isinstance(value, int | float):
                side = "validation" if key.startswith("val_") else "training"
                tag = "progress/epoch" if key == "epoch" else f"{side}/{key.removeprefix('val_')}"
                self._writer.add_scalar(tag, value, run.updates)
        self._writer.flush()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
