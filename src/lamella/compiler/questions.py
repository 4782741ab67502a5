"""Lets a recorded function ask about the batch at hand, such as how many of its steps are real.

The answers may decide the shapes in the plan. So they become part of its key, and are worked out
anew for each batch before it runs. Which plan a batch gets depends on that batch alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lamella.compiler.program import Call, Program, Value, upstream
from lamella.compiler.trace import Trace
from lamella.compiler.tracing import Recorder, StepFunction, record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.execute import call_all
from lamella.core.recording import Origin, active_recorder, on_behalf_of, unrecorded

#: A function of an array's values. Each answer costs a plan, so it should have few in all.
Rule = Callable[[Buffer], int]


def ask(array: Array, rule: Rule) -> int | None:
    """The rule's answer for the values that the array will have, or None if nobody can tell.

    Which questions a function asks must not depend on the answers.
    """
    recorder = active_recorder.get()
    return recorder.ask(array, rule) if isinstance(recorder, _Answering | Trace) else None


@dataclass(eq=False)
class Questions:
    """Those of one function, with the calls that lead from its inputs to what they are about."""

    inputs: Sequence[Value] = ()
    calls: list[Call] = field(default_factory=list)
    asked: list[tuple[Value, Rule]] = field(default_factory=list)

    def answers(self, inputs: Sequence[Buffer]) -> tuple[int, ...]:
        if not self.asked:
            return ()
        given, known = dict(zip(self.inputs, inputs, strict=True)), dict[Value, Array]()

        def array(value: Value) -> Array:
            if value.storage:
                return Array(value.storage)
            return (
                known[value] if value in known else Array.wrapping(given[value], value.spec.dtype)
            )

        with unrecorded(), on_behalf_of(Origin()):
            for call in self.calls:
                found = call_all(call.op, *(None if x is None else array(x) for x in call.inputs))
                known.update(zip(call.outputs, found, strict=True))
            return tuple(rule(array(value).read()) for value, rule in self.asked)


def record_answering(
    function: StepFunction, specs: Sequence[Spec], inputs: Sequence[Buffer]
) -> tuple[Program, Questions]:
    """The program for these very inputs, and what must be asked of others before it serves them."""
    recorder = _Answering(inputs)
    return record(function, specs, recorder), recorder.questions


class _Answering(Recorder):
    def __init__(self, inputs: Sequence[Buffer]) -> None:
        super().__init__()
        self.questions, self._inputs = Questions(), inputs
        self._answers: dict[tuple[Value, Rule], int | None] = {}

    def ask(self, array: Array, rule: Rule) -> int | None:
        question = (self.value(array), rule)
        if question not in self._answers:
            self._answers[question] = self._first_answer(*question)
        return self._answers[question]

    def _first_answer(self, value: Value, rule: Rule) -> int | None:
        program, questions = self.program, self.questions
        needed = upstream([value], program.producers())
        reads = {value, *(read for call in needed for read in call.reads)}
        if any(fed in reads for fed, _ in program.feeds) or not all(map(_is_free, needed)):
            return None
        needed.update(questions.calls)
        questions.inputs = program.inputs
        questions.calls = [call for call in program.calls if call in needed]
        questions.asked.append((value, rule))
        return questions.answers(self._inputs)[-1]


def _is_free(call: Call) -> bool:
    """Whether it can run ahead of its plan, and once more within it, at little cost."""
    specs = (value and value.spec for value in call.inputs)
    return not (call.writes_state or call.op.has_effects or call.op.flops(*specs))
