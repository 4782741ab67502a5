"""Compares an executable with its function, which is recorded anew for each of some lengths."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from lamella.backends.cpu.binding import make
from lamella.compiler.free_sizes.merging import REMEDY
from lamella.compiler.free_sizes.recording import Recordings, Runnable, UnrecordableError
from lamella.compiler.free_sizes.sizes import Sizes, fixed_at, is_free, value_at
from lamella.compiler.free_sizes.trials import FreeSpec, as_text, random_inputs
from lamella.compiler.program import Program
from lamella.compiler.standalone.executable import Length, Standalone
from lamella.compiler.standalone.running import run
from lamella.core.backend import Routine
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, LamellaError, OutOfMemoryError

# Of all operands of all launches. Lengths that need more are run only if no others have been.
_CHEAP_ELEMENTS = 2**23
#: How many steps above its least each length lies. The axes take these in turn, each from its own.
_RUNGS = (0, 1, 2, 5, 16, 37)
_NUDGE = 2**-21


class Checker:
    def __init__(self, recordings: Recordings, specs: Sequence[FreeSpec], fixed: Sizes) -> None:
        """`fixed` has the sizes of the axes that are not among the executable's lengths."""
        self._recordings, self._specs, self._fixed = recordings, specs, fixed
        self._programs: dict[tuple[int, ...], Program | None] = {}

    def require_right(self, executable: Standalone) -> None:
        _require_kernels(executable)
        for count, sizes in enumerate(_trials(executable)):
            cheap = count < 2 or _elements(executable, sizes) <= _CHEAP_ELEMENTS
            if cheap and not self._agrees(executable, sizes):
                where = f" for {as_text(sizes)}" if sizes else ""
                raise UnrecordableError(
                    (),
                    f"the launches give other results than the model{where}; it may compute "
                    "something in Python or NumPy that changes from call to call",
                )

    def takes_empty(self, executable: Standalone, empty: Collection[Sequence[str]]) -> bool:
        """Whether the function does, with the axes of these lengths empty together."""
        sizes = self._beside(executable, empty)
        extents = (value_at(n, sizes) for y in executable.results for n in y.spec.shape)
        return min(extents, default=0) >= 0 and any(self._answers(executable, sizes))

    def is_right_if_empty(self, executable: Standalone, empty: Collection[Sequence[str]]) -> bool:
        return self._agrees(executable, self._beside(executable, empty))

    def _beside(self, executable: Standalone, empty: Collection[Sequence[str]]) -> Sizes:
        """With these axes empty, the others are short, unless the function needs them longer."""
        lengths = executable.lengths
        short = [_at_rung(x, 2 + n % 3) for n, x in enumerate(lengths)]
        for others in (short, [min(x.usual, x.most) for x in lengths]):
            sizes = executable.at(others) | {axis: 0 for axes in empty for axis in axes}
            if len(empty) == len(lengths) or any(self._answers(executable, sizes)):
                break
        return sizes

    def _program(self, sizes: Sizes) -> Program | None:
        """None if the function refuses these sizes."""
        if (key := tuple(sizes.values())) not in self._programs:
            self._programs[key] = None
            with suppress(Exception):  # A user's layer may refuse a size with any error.
                specs = [spec.at({**self._fixed, **sizes}) for spec in self._specs]
                self._programs[key] = self._recordings.at(specs)
        return self._programs[key]

    def _answers(
        self, executable: Standalone, sizes: Sizes
    ) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
        """Inputs that the function takes, each with its results."""
        if self._program(sizes):
            for inputs in random_inputs([fixed_at(x.spec, sizes) for x in executable.inputs]):
                if wanted := self._answer(sizes, inputs):
                    yield inputs, wanted

    def _answer(self, sizes: Sizes, inputs: Sequence[Buffer]) -> list[Buffer]:
        """It is empty if the function refuses their values, as ids for example."""
        program = self._program(sizes)
        assert program is not None
        given = [x.astype(own.spec.dtype) for x, own in zip(inputs, program.inputs, strict=True)]
        with suppress(LamellaError), np.errstate(all="ignore"):
            return Runnable(program, {}).run(given)
        return []

    def _is_rounding(
        self, sizes: Sizes, inputs: list[Buffer], found: list[Buffer], wanted: list[Buffer]
    ) -> bool:
        """Whether the last digits of the inputs change the results about as much."""
        nudged = [x * x.dtype.type(1 + _NUDGE) if x.dtype.kind == "f" else x for x in inputs]
        others = self._answer(sizes, nudged)
        with np.errstate(all="ignore"):
            slack = [8 * _largest(a * 1.0 - b) for a, b in zip(others, wanted, strict=False)]
        return bool(others) and all(map(_close, found, wanted, slack))

    def _agrees(self, executable: Standalone, sizes: Sizes) -> bool:
        """Rounding can tip a choice, such as that of a neighbour, so one success is enough."""
        verdicts = []
        for inputs, wanted in self._answers(executable, sizes) if executable.takes(sizes) else ():
            try:
                found = run(executable, inputs)
            except (LamellaError, ValueError, IndexError):
                return False
            close = all(map(_close, found, wanted))
            verdicts.append(close or self._is_rounding(sizes, inputs, found, wanted))
            if verdicts[-1] and all(np.isfinite(y).all() for y in wanted):
                return True
            if verdicts.count(False) == 2:  # Later inputs are too plain to show much.
                return False
        return all(verdicts)


def _at_rung(length: Length, rung: int) -> int:
    return min(length.least + rung * length.step, length.most)


def _trials(executable: Standalone) -> Iterator[Sizes]:
    lengths = executable.lengths
    listed = [[x.least for x in lengths]]
    for turn in range(len(_RUNGS)):
        rungs = (_RUNGS[(turn + 1 + n % 3) % len(_RUNGS)] for n in range(len(lengths)))
        listed.append([*map(_at_rung, lengths, rungs)])
    listed += [[min(x.usual, x.most) for x in lengths], [x.most for x in lengths]]
    return map(executable.at, dict.fromkeys(map(tuple, listed)))


def _elements(executable: Standalone, sizes: Sizes) -> int:
    operands = (x for launch in executable.launches for x in launch.operands if x)
    return sum(value_at(x.spec.size, sizes) for x in operands if is_free(x.spec))


def _require_kernels(executable: Standalone) -> None:
    """Each kernel is made for the usual lengths as a file loads, and must take the greatest too."""
    greatest = executable.at([length.most for length in executable.lengths])
    for launch in (x for x in executable.launches if x.native and greatest):
        try:
            make(Routine(launch.kernel, fixed_at(launch.settings, executable.usual)))
        except OutOfMemoryError:
            reason = f"one of its arrays is empty for {as_text(executable.usual)}; {REMEDY}"
            raise UnrecordableError(launch.path, reason) from None
        try:
            if value_at(launch.when, greatest):
                make(Routine(launch.kernel, fixed_at(launch.settings, greatest)))
        except OutOfMemoryError as error:
            reason = f"max_length is too large: for {as_text(greatest)}, {error}"
            raise ArgumentError(reason) from None


def _largest(values: Buffer) -> float:
    return float(np.max(abs(values * 1.0), where=np.isfinite(values), initial=0))


def _close(found: Buffer, wanted: Buffer, slack: float = 0) -> bool:
    if found.shape != wanted.shape:  # The function may have padded an empty input.
        return not found.size and not wanted.any()
    slack += 1e-4 * _largest(wanted) + 1e-6
    return np.allclose(found, wanted, 1e-3, slack, equal_nan=True)
