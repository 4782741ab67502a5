"""The layer that computes what a PyTorch module did, and the one that picks among its results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable, converted
from lamella.compiler.tracing import record
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    StateError,
    UnknownSizeError,
)
from lamella.core.recording import Origin
from lamella.nn.foreign_graph import MOST_TRIED_SHAPES, ForeignGraph
from lamella.nn.layer import Layer
from lamella.nn.masks import Masks
from lamella.nn.mode import is_training
from lamella.nn.pytorch import conditions
from lamella.nn.pytorch.module import Members, TorchModule
from lamella.nn.random_weights import note_as_chosen
from lamella.nn.symbol import InputType, SampleShape, Symbol

if TYPE_CHECKING:
    from lamella.nn.pytorch.programs import Program

# No size of 1 can stand for others, since it broadcasts.
_TRIAL_BATCH = 2


class TorchGraph(ForeignGraph, TorchModule):
    """The outermost module, with the calls of PyTorch's ATen ops that its `forward` made.

    `lm.from_torch` makes it, and docs/reference/model-file.md describes its settings. With several
    outputs it gives a tuple, from which each `TorchOutput` takes one.
    """

    input_count = None
    input_shapes = None
    lends_names = takes_any_time_axis = takes_cell_mask = True
    needs_packed_steps = False
    fixed_settings = ("inputs", "outputs", "weights", "constants", "programs", "recorded_in")
    _not_members = (
        *("_known_parameters", "change_notifier", "members", "_programs", "_constants"),
        *("inputs", "outputs", "weights", "constants", "programs", "_known_shapes"),
    )

    def __init__(
        self,
        kind: str,
        members: Members,
        inputs: Sequence[Sequence[Any]],
        outputs: Sequence[SampleShape],
        weights: Sequence[str],
        constants: Sequence[Buffer],
        programs: Sequence[Any],
        recorded_in: str = "float32",
        *,
        name: str | None = None,
    ) -> None:
        from lamella.nn.pytorch.programs import parsed  # It would slow every `import lamella`.

        super().__init__(kind, members, name=name)
        self._declare(inputs, outputs)
        self.weights, self.constants = tuple(weights), tuple(constants)
        self.programs = tuple(programs)
        self.recorded_in = checks.choice("recorded_in", recorded_in, ("float32", "float64"))
        if not all(isinstance(self[path], Variable) for path in self.weights):
            raise ArgumentTypeError("each of weights must be the name of a Variable")
        if not all(isinstance(values, np.ndarray) for values in self.constants):
            raise ArgumentTypeError("each of constants must be an array")
        ranks = [len(item.shape) + 1 for item in self._inputs]
        count = len(ranks) + len(self.weights) + len(self.constants)
        self._programs = [parsed(item, ranks, count, len(self.outputs)) for item in self.programs]
        for path in {path for program in self._programs for path in program.modules.values()}:
            if path and not isinstance(self[path], TorchModule):
                raise ArgumentError(f"{path!r:.80} is no module")
        if not (self.inputs and self.outputs and any(p.serves(False) for p in self._programs)):
            raise ArgumentError("a TorchGraph needs inputs, outputs and a program for inference")
        self._constants: dict[DType, list[Variable]] = {}

    def build_once(self, shapes: Sequence[SampleShape]) -> None:
        if not self.built:
            super().build_once(shapes)
            self._try_programs()
            note_as_chosen(self)  # They may be pretrained, and so they tell runs apart.

    def _try_programs(self) -> None:
        """So that a damaged file fails as it is loaded."""
        shapes = _batches(_TRIAL_BATCH, [item.example for item in self._inputs])
        for training in (False, True):
            fitting = (p for p in self._programs if p.serves(training) and not p.unmet(shapes))
            if program := next(fitting, None):
                self._try_out(program, shapes)

    def _try_out(self, program: "Program", shapes: Sequence[Shape]) -> tuple[Shape, ...] | None:
        from lamella.nn.pytorch.running import adapted
        from lamella.nn.pytorch.trial import try_out

        zeros = [Variable(Array.zeros(*spec), dtype=spec.dtype) for spec in self._specs(shapes)]
        graph = adapted(program.graph, frozenset(), self.recorded_in, self.dtype.name)
        return try_out(replace(program, graph=graph), self._operands(zeros), self.outputs)

    # Running it.

    def forward(
        self, *inputs: Any, training: bool | None = None, masks: Masks | None = None
    ) -> Any:
        if masks is not None:
            raise ArgumentError(
                "a module from PyTorch knows nothing of mask=; give its mask as an input, as you "
                "did in PyTorch"
            )
        self._check_samples([x.shape[1:] for x in inputs])
        if len(inputs[0]):
            results = self._results(inputs, is_training(training))
        else:  # Few modules can do without samples: view(0, -1) has no answer.
            shapes = self._recorded_shapes([x.shape[1:] for x in inputs])
            results = [Variable(shape=(0, *shape), dtype=self.dtype) for shape in shapes]
        return results[0] if len(results) == 1 else tuple(results)

    def _results(self, inputs: Sequence[Variable], training: bool) -> list[Variable]:
        from lamella.nn.pytorch.running import run

        program = self._program_for([x.shape for x in inputs], training)
        results = run(self, program, self._operands(inputs), self.recorded_in)
        return [converted(y, self.dtype) if y.dtype.kind == "f" else y for y in results]

    def _program_for(self, shapes: Sequence[Shape], training: bool) -> "Program":
        candidates = [program for program in self._programs if program.serves(training)]
        if not candidates:
            raise StateError(f"{self!r} was recorded for inference alone")
        for program in candidates:
            if not program.unmet(shapes):
                return program
        names = [item.name for item in self._inputs]
        given = ", ".join(f"{name} of shape {x}" for name, x in zip(names, shapes, strict=True))
        raise (ShapeError if self._ops_refuse(candidates[0], shapes) else UnknownSizeError)(
            "what was recorded from PyTorch holds only if "
            f"{conditions.as_text(candidates[0].unmet(shapes)[0], names)}, got {given}; if the "
            "module takes these sizes, call from_torch with an example that has them"
        )

    def _ops_refuse(self, program: "Program", shapes: Sequence[Shape]) -> bool:
        """Whether the module would make the same calls at these sizes, and one would fail."""
        from lamella.nn.pytorch.running import run

        def infer(arrays: Sequence[Array]) -> list[Array]:
            with grad_mode(False):
                run(self, program, self._operands([*map(Variable, arrays)]), self.recorded_in)
            return []

        if any(item[0] != conditions.OF_OPS for item in program.unmet(shapes)):
            return False
        try:
            record(infer, self._specs(shapes))
        except ArgumentError:
            return True
        return False

    def _operands(self, inputs: Sequence[Variable]) -> list[Variable]:
        """The inputs of each program's graph."""
        if self.dtype not in self._constants:
            self._constants[self.dtype] = [
                Variable(Array.owning(values.astype(dtype)), dtype=dtype)
                for values in self.constants
                for dtype in [np.dtype(self._in_own_type(values.dtype.name))]
            ]
        specs = self._specs([x.shape for x in inputs])
        given = [converted(x, spec.dtype) for x, spec in zip(inputs, specs, strict=True)]
        return [*given, *map(self.__getitem__, self.weights), *self._constants[self.dtype]]

    def _in_own_type(self, dtype: str) -> str:
        """After `astype`, the layer's type takes the place of the one that the module had."""
        return self.dtype.name if dtype == self.recorded_in else dtype

    def _specs(self, shapes: Sequence[Shape]) -> list[Spec]:
        pairs = zip(shapes, self._inputs, strict=True)
        return [Spec(shape, np.dtype(self._in_own_type(item.dtype))) for shape, item in pairs]

    def activation_in_inference(self, output: int) -> str | None:
        """The softmax or the sigmoid that this result ends in. Some modules add it only there."""
        return next(p for p in self._programs if p.serves(False)).final_activation(output)

    def _origin_of_ops(self, name: str | None) -> Origin:
        """Its modules go by their names in PyTorch, with nothing in front."""
        return super()._origin_of_ops(None)

    def watch(self, *, keep: bool = True) -> Any:
        return Layer.watch(self, keep=keep)

    # Its shapes.

    def _result_shapes(self, shapes: tuple[Any, ...]) -> tuple[SampleShape, ...]:
        """Where a trial would cost too much, free lengths stay free until the layer runs."""
        self._check_samples(shapes)
        declared = shapes == tuple(item.shape for item in self._inputs)
        is_free = any(None in shape for shape in shapes)
        if declared or is_free or not any(None in shape for shape in self.outputs):
            return self.outputs
        if shapes not in self._known_shapes and len(self._known_shapes) < MOST_TRIED_SHAPES:
            batches = _batches(_TRIAL_BATCH, shapes)
            found = self._try_out(self._program_for(batches, False), batches)
            self._known_shapes[shapes] = found or self.outputs
        return self._known_shapes.get(shapes, self.outputs)

    def _recorded_shapes(self, samples: Sequence[Shape]) -> list[Shape]:
        """Those of the results' samples, whatever it costs to find them."""

        def infer(arrays: Sequence[Array]) -> list[Array]:
            with grad_mode(False):
                return [y.data for y in self._results([*map(Variable, arrays)], False)]

        results = record(infer, self._specs(_batches(_TRIAL_BATCH, samples))).results
        return [value.spec.shape[1:] for value in results]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_constants": {}}


class TorchOutput(Layer):
    """Result number `index` of a `TorchGraph` that has several."""

    plannable = True

    def __init__(self, index: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.index = checks.integer("index", index, 0)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return shape

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        results = parents[0].type.results
        if self.index >= len(results):
            raise ShapeError(f"it must follow a graph that has a result number {self.index}")
        return replace(parents[0].type, shape=results[self.index], results=())

    def forward(self, results: Sequence[Variable]) -> Variable:
        return results[self.index]


def _batches(count: int, samples: Sequence[Shape]) -> list[Shape]:
    return [(count, *sample) for sample in samples]
