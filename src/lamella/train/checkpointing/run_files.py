"""Which files in a run's folder are the run's own, and moving those that must make way."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lamella.core.atomic import remove_leftovers, sync_folder, write_atomically
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged, log_notice
from lamella.core.overwriting import same_file
from lamella.core.paths import PathLike, as_path, file_errors, next_free_path
from lamella.formats import native
from lamella.train.checkpointing.lock import FolderLock

MODEL_FILE = "model.lamella"
METRICS_FILE = "metrics.jsonl"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.json"
CHECKPOINTS = "checkpoints"
#: The formats of `--target`, and their files. The first is the one that `save` is given.
EXPORTS = {"onnx": ("model.onnx",), "cpp": ("model.cpp", "model.h"), "tmva": ("model.weights.xml",)}
_EXPORTED = [name for names in EXPORTS.values() for name in names]

# These describe one state of the model, and so must not outlast it.
_DERIVED = (RESULTS_FILE, REPORT_FILE, *_EXPORTED, "model.onnx.data", "model.xml")
_RECORD = ".written.json"
_NAMES_SHOWN = 8


class RunFiles:
    """Nothing is replaced but what the run has written itself. All else is moved to earlier-<n>.

    `phases` are the subfolders and `others` the further files that an earlier run may have left.
    `pretrained` is the file that this run starts from, which must stay where it is.
    """

    def __init__(
        self,
        path: PathLike,
        phases: Sequence[Path] = (),
        others: Sequence[Path] = (),
        pretrained: Path | None = None,
    ) -> None:
        self.path = as_path(path).absolute()
        self._phases, self._others, self.pretrained = phases, others, pretrained
        self._lock = FolderLock(self.path)
        self._holders, self._locked = 0, False
        #: By name, the digests of what the run has written there, or was about to.
        self._written: dict[str, list[str]] = {}
        #: The derived files that were there before any model, and are none of the run's business.
        self._unrelated: list[str] = []
        self._recorded = ""
        #: What was there at the start, and has to go before this call's first checkpoint.
        self._earlier: list[Path] = []
        self._waiting: list[Callable[[], object]] = []
        self._place: Path | None = None
        #: Whether this call goes on with a run that was there, and whether it has made way.
        self.resumed = self.made_way = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the lock that a `claim` within takes, until the outermost such block ends."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if self._locked and not self._holders:
                self._locked = False
                self._lock.release()

    def claim(self) -> None:
        if self._locked:
            return
        with file_errors("use the folder", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        sync_folder(self.path.parent)
        self._lock.acquire()
        self._locked = True
        with suppress(OSError, ValueError, KeyError, TypeError):  # With no record, nothing is ours.
            self._recorded = (self.path / _RECORD).read_text()
            record = json.loads(self._recorded)
            self._written, self._unrelated = dict(record["written"]), list(record["unrelated"])
        self._earlier = self._find_earlier_run()
        self.check_not_read(self._earlier)
        for name in (_RECORD, MODEL_FILE, METRICS_FILE, *_DERIVED, *self._written):
            remove_leftovers((self.path / name).parent, Path(name).name)

    def check_not_read(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if self._is_pretrained(path):
                raise ArgumentError(
                    f"this run starts from {path}, and would put its own results in that place; "
                    "choose another folder, or start from a copy of the file outside this one"
                )

    def has_checkpoints_beside(self, phase: Path) -> bool:
        return any(
            path.parent.name == CHECKPOINTS and path.parent.parent != phase
            for path in self._earlier
        )

    def adopt(self, phase: Path) -> None:
        """The run goes on, so its settings stay, and so do the files of this phase."""
        kept = _of_phase(phase)
        self._earlier = [p for p in self._earlier if p not in kept and p.suffix != ".toml"]
        self.resumed = True

    def is_recorded(self, path: Path) -> bool:
        return self._name(path) in self._written

    def is_own(self, path: Path) -> bool:
        return self._is_own(path, _digest_of(path))

    def own(self, path: Path) -> None:
        """Takes the file, as it is, for one that the run has written."""
        if (digest := _digest_of(path)) is not None:
            self._written[self._name(path)] = [digest]

    def once_ours(self, action: Callable[[], object]) -> None:
        """Calls it now, or else as soon as another run's files have gone."""
        if self.resumed or not self._earlier:
            action()
        else:
            self._waiting.append(action)

    def make_way(self) -> None:
        """Just before the model changes, so that a run that fails at once leaves all as it was."""
        self._lock.check()
        if not self.made_way:
            self._set_aside(self._earlier)
            self.made_way, self._earlier = True, []
            left = [name for name in _DERIVED if os.path.lexists(self.path / name)]
            self._unrelated = [name for name in left if name not in self._written]
            self._record()
        while self._waiting:
            self._waiting.pop()()

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """A file that is right is left alone."""
        self._lock.check()
        old = {path: _digest_of(path) for path in contents}
        new = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
        changing = [path for path in contents if old[path] != new[path]]
        self._set_aside([path for path in changing if not self._is_own(path, old[path])])
        # The record comes first, so that whichever content a kill leaves is known.
        for path in contents:
            if new[path] not in (known := self._written.get(self._name(path), [])):
                self._written[self._name(path)] = [*(x for x in known if x == old[path]), new[path]]
        self._record()
        for path in changing:
            write_atomically(path, contents[path])

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Around the writing of a file by other means. Only the rank with the lock may write."""
        path = self.path / name
        if self._locked:
            self._lock.check()
            if not self.resumed:
                self.make_way()
            self._set_aside([] if self.is_own(path) else [path])
        yield path
        if self._locked:
            self.own(path)
            self._record()

    def _find_earlier_run(self) -> list[Path]:
        """In the order of moving. Whatever a kill then leaves is again an earlier run."""
        known = [self.path / name for name in self._written if ".." not in Path(name).parts]
        known = [path for path in known if path.is_relative_to(self.path)]
        phases = {self.path, *self._phases, *(path.parent for path in known)}
        files = [path for phase in sorted(phases) for path in _of_phase(phase)]
        checkpoints = [path for path in files if path.parent.name == CHECKPOINTS]
        if not checkpoints and self.path / MODEL_FILE not in files:
            return files
        beside = [self.path / name for name in _DERIVED if name not in self._unrelated]
        beside = [path for path in beside if not self._is_pretrained(path)]
        # A config that was written here may have been replaced by the user's own since.
        known = [path for path in known if path.suffix != ".toml" or self.is_own(path)]
        ordered = dict.fromkeys([*checkpoints, *beside, *self._others, *files, *known])
        return [path for path in ordered if os.path.lexists(path)]

    def _set_aside(self, paths: Sequence[Path]) -> None:
        paths = [path for path in paths if os.path.lexists(path)]
        if not paths:
            return
        names, place = [self._name(path) for path in paths], self._place
        if place is None or any(os.path.lexists(place / name) for name in names):
            place = self._place = next_free_path(self.path, "earlier-")
        with file_errors("move the earlier results to", place):
            for path, name in zip(paths, names, strict=True):
                (place / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, place / name)  # A subfolder may be a link to another disk.
                self._written.pop(name, None)
        for folder in {(place / name).parent for name in names} | {place, self.path}:
            sync_folder(folder)
        for folder in sorted({p for name in names for p in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):
                (self.path / folder).rmdir()
        listing = abridged(list(dict.fromkeys(Path(name).parts[0] for name in names)), _NAMES_SHOWN)
        log_notice(f"The earlier results in {self.path} have moved to {place.name}: {listing}.")

    def _record(self) -> None:
        self._unrelated = [name for name in self._unrelated if name not in self._written]
        text = json.dumps({"written": self._written, "unrelated": self._unrelated}, sort_keys=True)
        if text != self._recorded:
            write_atomically(self.path / _RECORD, text.encode())
            self._recorded = text

    def _is_own(self, path: Path, digest: str | None) -> bool:
        """Writing to a link would replace a file somewhere else."""
        return digest in self._written.get(self._name(path), ()) and not path.is_symlink()

    def _is_pretrained(self, path: Path) -> bool:
        return self.pretrained is not None and same_file(path, self.pretrained)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def checkpoint_path(phase: Path, number: int) -> Path:
    return phase / CHECKPOINTS / f"{number:06}{native.SUFFIX}"


def checkpoints_in(phase: Path) -> list[Path]:
    """Oldest first."""
    folder = phase / CHECKPOINTS
    with file_errors("read", folder):
        # Not `glob`, to which a folder that cannot be read is an empty one.
        paths = list(folder.iterdir()) if folder.exists() else []
    numbers = sorted({int(path.stem) for path in paths if path.stem.isdecimal()})
    return [path for number in numbers if os.path.lexists(path := checkpoint_path(phase, number))]


def _of_phase(phase: Path) -> list[Path]:
    """What one call of `fit` leaves."""
    paths = checkpoints_in(phase)
    if paths:
        paths += phase.glob(f"{CHECKPOINTS}/*.damaged-*")
        paths += phase.glob("tensorboard/events.out.tfevents.*")
    return paths + [phase / n for n in (METRICS_FILE, MODEL_FILE) if os.path.lexists(phase / n)]


def _digest_of(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None
