"""Makes one program with free sizes out of the recordings that make the same calls."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from lamella.compiler.free_sizes import settings
from lamella.compiler.free_sizes.constants import Arrays, ramps
from lamella.compiler.free_sizes.recording import UnrecordableError, stored
from lamella.compiler.free_sizes.sizes import Extent, Sizes
from lamella.compiler.free_sizes.solving import Solver
from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.primitives.attention import Attention
from lamella.primitives.elementwise import Multiply
from lamella.primitives.expression import Expression, Instruction
from lamella.primitives.map import Map
from lamella.primitives.movement import Concat
from lamella.primitives.pointwise import Pointwise

REMEDY = "write it without that, or fix the lengths in nn.Input"
# A number may be a special case up to this size. Those trials are then compared by running them.
_SPECIAL_SIZES = (0, 1, 3)


def outline(program: Program) -> tuple[Hashable, ...]:
    """All of a program but its sizes and the content of its constants: an entry for each call."""
    numbers = {value: n for n, value in enumerate(program.inputs)}

    def described(values: Sequence[Value | None]) -> Hashable:
        return tuple(
            x and (numbers.setdefault(x, len(numbers)), len(x.spec.shape), x.spec.dtype)
            for x in values
        )

    read = {*program.results, *(value for call in program.calls for value in call.reads)}
    calls = [
        (
            settings.outline(call.op),
            described(call.inputs),
            described([x if x in read else None for x in call.outputs]),
        )
        for call in program.calls
    ]
    return *calls, described(program.results)


class Merger:
    """`programs` have one outline, and are given by their positions among the solver's trials.

    What has no numbers to solve for is taken from the first of them.
    """

    def __init__(self, solver: Solver, programs: dict[int, Program]) -> None:
        self._solver, self._trials = solver, list(programs)
        self.program = Program()
        #: The content of the values that no call makes. Those of weights have a storage too.
        self.constants: dict[Value, Buffer] = {}
        #: The trials at whose sizes it is not the recorded program, and the first layer to differ.
        self.exceptions: dict[int, tuple[str, ...]] = {}
        self._values: dict[Value, Value] = {}
        self._origin = Origin()
        recorded = list(programs.values())
        inputs = zip(*(program.inputs for program in recorded), strict=True)
        self.program.inputs = [self._new(each) for each in inputs]
        for calls in zip(*(program.calls for program in recorded), strict=True):
            self._merge(calls)
        results = zip(*(program.results for program in recorded), strict=True)
        self.program.results = [self._read(each) for each in results]

    def _merge(self, calls: Sequence[Call]) -> None:
        self._origin, ops = calls[0].origin, [call.op for call in calls]
        given = zip(*(call.inputs for call in calls), strict=True)
        inputs = [each[0] and self._read(each) for each in given]
        op, hints = ops[0], []
        if isinstance(op, Pointwise) and any(other != op for other in ops):
            op = self._with_numbers_as_operands(calls, inputs)
        elif isinstance(op, Attention) and any(other != op for other in ops):
            op = self._with_scaled_queries(ops, inputs)
        elif not isinstance(op, Pointwise):
            op = settings.solved(ops, self._solve)
        if isinstance(op, Concat):
            hints = [sum(x.spec.shape[op.axis] for x in inputs)]
        made = zip(*(call.outputs for call in calls), strict=True)
        outputs = [self._new(each, hints) for each in made]
        self.program.calls.append(Call(op, inputs, outputs, self._origin))

    def _new(self, each: Sequence[Any], hints: Sequence[Extent] = ()) -> Value:
        shape = settings.solved([value.spec.shape for value in each], self._solve, hints)
        self._values[each[0]] = Value(Spec(shape, each[0].spec.dtype))
        return self._values[each[0]]

    def _read(self, each: Sequence[Any]) -> Value:
        first = each[0]
        if first not in self._values:
            if all(value.storage is first.storage for value in each):
                self._values[first] = first
                self.constants[first] = stored(first)
            else:
                arrays = dict(zip(self._trials, map(stored, each), strict=True))
                self._define(self._new(each), arrays)
        return self._values[first]

    def _define(self, value: Value, arrays: Arrays) -> None:
        """Makes it a constant, or the result of a `Ramp`."""
        first = next(iter(arrays.values()))
        content = first.shape, first.tobytes()
        if all((array.shape, array.tobytes()) == content for array in arrays.values()):
            self.constants[value] = first
            return
        for special in _SPECIAL_SIZES:
            usual = {n: array for n, array in arrays.items() if self._exceeds(n, special)}
            if len(usual) < len(arrays) / 2 or not any(array.size for array in usual.values()):
                break
            for ramp in ramps(self._solver, value.spec.shape, usual):
                if all(ramp.gives(self._sizes(n), array) for n, array in usual.items()):
                    self._except(arrays.keys() - usual.keys())
                    self.program.calls.append(Call(ramp, [], [value], self._origin))
                    return
        self._refuse(
            "it makes an array or a number in Python or NumPy that changes from call to call, or "
            "with the sizes by no simple rule; compute it with `ops`, from np.arange(n) if need be"
        )

    def _with_numbers_as_operands(self, calls: Sequence[Any], inputs: list[Any]) -> Op:
        """For a pointwise op whose settings follow the sizes. It adds to `inputs`."""
        dtypes = [value.spec.dtype for value in inputs]
        listed = [call.op.expression(tuple(dtypes)) for call in calls]
        forms = [_without_numbers(expression) for expression in listed]
        ((usual, _),) = Counter(forms).most_common(1)
        alike = {
            n: x for n, x, form in zip(self._trials, listed, forms, strict=True) if form == usual
        }
        self._except({*self._trials} - alike.keys())
        first = next(iter(alike.values()))
        steps = list(first.instructions)
        for position, step in enumerate(steps):
            if step.code == "constant":
                numbers = {n: x.instructions[position].numbers[0] for n, x in alike.items()}
                inputs.append(value := Value(Spec((), step.dtype)))
                self._define(value, {n: np.array(x, step.dtype) for n, x in numbers.items()})
                steps[position] = Instruction("operand", step.dtype, (), (len(dtypes),))
                dtypes.append(step.dtype)
        return Map(Expression(tuple(steps), first.outputs, tuple(dtypes)))

    def _with_scaled_queries(self, ops: Sequence[Any], inputs: list[Any]) -> Op:
        """For an attention whose scale follows the sizes. It changes the first of `inputs`."""
        queries, first = inputs[0], ops[0]
        scale, inputs[0] = Value(Spec((), queries.spec.dtype)), Value(queries.spec)
        scales = (np.array(op.scale, queries.spec.dtype) for op in ops)
        self._define(scale, dict(zip(self._trials, scales, strict=True)))
        self.program.calls.append(Call(Multiply(), [queries, scale], inputs[:1], self._origin))
        assert isinstance(first, Attention)
        return replace(first, scale=1.0)

    def _solve(self, numbers: Sequence[int], hints: Sequence[Extent]) -> Extent:
        if len(set(numbers)) == 1:
            return int(numbers[0])
        every = dict(zip(self._trials, map(int, numbers), strict=True))
        for special in _SPECIAL_SIZES:
            seen = {n: number for n, number in every.items() if self._exceeds(n, special)}
            if len(seen) < len(every) / 2:
                break
            if (found := self._solver.solved(seen, hints)) is not None:
                self._except(every.keys() - seen.keys())
                return found
        self._refuse(
            f"one of its sizes follows from those of the inputs by no simple rule; {REMEDY}"
        )

    def _except(self, trials: Iterable[int]) -> None:
        self.exceptions = dict.fromkeys(trials, self._origin.path) | self.exceptions

    def _sizes(self, trial: int) -> Sizes:
        return self._solver.trials[trial]

    def _exceeds(self, trial: int, special: int) -> bool:
        free = (axis.values for axis in self._solver.known if axis in self._solver.axes.values())
        return all(values[trial] > special for values in free)

    def _refuse(self, reason: str) -> NoReturn:
        raise UnrecordableError(self._origin.path, reason)


def _without_numbers(expression: Expression) -> Hashable:
    steps = expression.instructions
    return expression.outputs, *(step[:3] if step.code == "constant" else step for step in steps)
