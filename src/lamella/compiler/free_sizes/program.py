"""A program whose shapes and settings are formulas of the sizes of its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lamella.compiler.free_sizes.domains import Domain
from lamella.compiler.free_sizes.recording import Runnable
from lamella.compiler.free_sizes.sizes import Sizes, fixed_at
from lamella.compiler.program import Call, Program, Value
from lamella.core.dtypes import Buffer
from lamella.core.errors import ShapeError
from lamella.primitives.movement import Reshape


@dataclass
class FreeProgram:
    #: Any extent of a value, and any size among an op's settings, may be a `Size`.
    program: Program
    #: The content of the values that no call makes. Those of weights have a storage too.
    constants: dict[Value, Buffer]
    #: What the sizes must satisfy, where the calls themselves would not fail otherwise.
    conditions: list[Domain] = field(default_factory=list)
    #: The lengths that the function also takes at 0, each with whether the program holds there.
    may_be_empty: dict[str, bool] = field(default_factory=dict)
    #: All that is known of the sizes that the function takes, for the axes that can vary.
    domains: list[Domain] = field(default_factory=list)
    #: The sizes at which a `Size` has its values.
    trials: Sequence[Sizes] = ()
    #: Sizes within the domains that the function has refused, because its calls do not fit them.
    refused: list[Sizes] = field(default_factory=list)

    def at(self, sizes: Sizes, may_be_empty: bool = False) -> Runnable:
        """The program for these sizes, or a ShapeError if its calls do not fit them."""
        values = {x: Value(fixed_at(x.spec, sizes)) for x in self.program.inputs}
        program = Program(list(values.values()))
        for free in self.program.calls:
            inputs = [x and values.get(x, x) for x in free.inputs]
            call = Call.new(fixed_at(free.op, sizes), inputs, free.origin)
            shapes = [value.spec.shape for value in call.outputs]
            lost = isinstance(call.op, Reshape) and math.prod(shapes[0]) != call.reads[0].spec.size
            if lost or any(n < (not may_be_empty) for shape in shapes for n in shape):
                raise ShapeError(f"{call.op.name} does not fit the sizes {sizes}")
            values.update(zip(free.outputs, call.outputs, strict=True))
            program.calls.append(call)
        program.results = [values.get(x, x) for x in self.program.results]
        return Runnable(program, self.constants)
