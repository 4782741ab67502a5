"""The layer that computes what an ONNX graph does, and the one that picks among its results."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lamella.autograd.variable import Variable, converted
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, DType, Shape
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.nn.foreign_graph import MOST_TRIED_SHAPES, ForeignGraph
from lamella.nn.masks import Masks
from lamella.nn.mode import is_training
from lamella.nn.pytorch.graph import TorchOutput
from lamella.nn.random_weights import note_as_chosen
from lamella.nn.symbol import SampleShape, fits

if TYPE_CHECKING:
    from lamella.onnx.program import Program, Translation

_KEPT_TRANSLATIONS = 16


class OnnxGraph(ForeignGraph):
    """The nodes of an ONNX file that ordinary layers cannot express, and its `weights` by name.

    `lm.load` makes it, and docs/reference/model-file.md describes its settings. With several
    outputs it gives a tuple, from which each `OnnxOutput` takes one.
    """

    plannable = lends_names = takes_any_time_axis = takes_cell_mask = True
    input_count = None
    builds_weights = needs_packed_steps = False
    fixed_settings = ("graph", "opset", "inputs", "outputs", "constants", "batching", "stored_in")
    _not_members = (
        *("_known_parameters", "change_notifier", *fixed_settings),
        *("_program", "_translations", "_constants", "_known_shapes"),
    )

    def __init__(
        self,
        graph: Sequence[Any],
        opset: int,
        inputs: Sequence[Sequence[Any]],
        outputs: Sequence[SampleShape],
        weights: Mapping[str, Variable],
        constants: Mapping[str, Buffer],
        batching: Sequence[Any],
        stored_in: str = "float32",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.graph, self.opset = tuple(graph), checks.integer("opset", opset, 1)
        self._declare(inputs, outputs)
        self.weights, self.constants, self.batching = (
            dict(weights),
            dict(constants),
            tuple(batching),
        )
        self.stored_in = checks.choice("stored_in", stored_in, ("float32", "float64"))
        if not all(isinstance(x, Variable) and x.dtype.kind == "f" for x in self.weights.values()):
            raise ArgumentTypeError("each of weights must be a Variable of floats")
        if not all(isinstance(values, np.ndarray) for values in self.constants.values()):
            raise ArgumentTypeError("each of constants must be an array")
        self._program = self._parsed()
        self._translations: dict[Any, Translation] = {}
        self._constants: dict[tuple[str, DType], Variable] = {}
        self.own_parameters()

    def _parsed(self) -> "Program":
        # They would slow every `import lamella`.
        from lamella.onnx.graph import parsed
        from lamella.onnx.program import Batching, Program
        from lamella.onnx.translation import knows

        graph = parsed(self.graph, [*self.weights, *self.constants])
        if unknown := sorted({node.kind for node in graph.all_nodes() if not knows(node.kind)}):
            raise ArgumentError(f"it uses {', '.join(unknown):.200}, which needs a newer Lamella")
        counts = len(graph.inputs), len(graph.outputs)
        if counts != (len(self.inputs), len(self.outputs)) or not all(counts):
            raise ArgumentError("it needs inputs and outputs, as many as its graph has")
        size, input_axis, output_axes = self.batching
        size = size if size is None else checks.integer("the batch size", size, 1)
        dtype = np.dtype(self.stored_in)
        specs = {name: Spec(x.shape, dtype) for name, x in self.weights.items()}
        batching = Batching(size, input_axis, tuple(output_axes))
        return Program(graph, self.opset, specs, self.constants, dtype, batching)

    def build_once(self, shapes: Sequence[SampleShape]) -> None:
        if not self.built:
            super().build_once(shapes)
            # So that a damaged file fails as it is loaded.
            found = self._tried([item.example for item in self._inputs])
            if not all(map(fits, found, self.outputs)):
                raise ShapeError(f"its samples give {found}, and not {self.outputs}")
            note_as_chosen(self)  # They may be pretrained, and so they tell runs apart.

    # Running it.

    def forward(
        self, *inputs: Any, training: bool | None = None, masks: Masks | None = None
    ) -> Any:
        from lamella import aten

        if masks is not None:
            raise ArgumentError(
                "an ONNX graph knows nothing of mask=; give the file's own mask as an input"
            )
        samples = [x.shape[1:] for x in inputs]
        self._check_samples(samples)
        if any(map(len, inputs)):
            translation = self._translation([x.shape for x in inputs], is_training(training))
            pairs = zip(self._program.graph.inputs, inputs, self._specs(samples), strict=True)
            given = {name: converted(x, spec.dtype) for name, x, spec in pairs} | self.weights
            operands = [self._operand(source, given) for source in translation.sources]
            results = aten.run(translation.graph, operands)
        else:  # Few graphs can do without samples: a reshape to (0, -1) has no answer.
            shapes = self._translation([(1, *sample) for sample in samples], False).shapes
            results = [Variable(shape=(0, *shape[1:]), dtype=self.dtype) for shape in shapes]
        results = [converted(y, self.dtype) if y.dtype.kind == "f" else y for y in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _translation(self, shapes: Sequence[Shape], training: bool) -> "Translation":
        key = (*shapes, training, self.frozen, self.dtype)
        if (found := self._translations.get(key)) is None:
            if len(self._translations) >= _KEPT_TRANSLATIONS:
                self._translations.clear()
            self._translations[key] = found = self._translated(shapes, training, math.inf)
        return found

    def _translated(self, shapes: Sequence[Shape], training: bool, stored: float) -> "Translation":
        from lamella.onnx.folding import Budget

        builder = self._program.builder(self.dtype, Budget(stored))
        return self._program.translated(builder, self._specs(shapes), training, self.frozen)

    def _specs(self, shapes: Sequence[Shape]) -> list[Spec]:
        pairs = zip(shapes, self._inputs, strict=True)
        return [Spec(shape, self._in_own_type(np.dtype(item.dtype))) for shape, item in pairs]

    def _in_own_type(self, dtype: DType) -> DType:
        follows = dtype == self.stored_in or (dtype.kind == "f" and self.dtype == FLOAT64)
        return self.dtype if follows else dtype

    def _operand(self, source: str | Buffer, given: Mapping[str, Variable]) -> Variable:
        if not isinstance(source, str):
            dtype = self._in_own_type(source.dtype)
            return Variable(Array.owning(source.astype(dtype, order="C")), dtype=dtype)
        if source in given:
            return given[source]
        if (key := (source, self.dtype)) not in self._constants:
            self._constants[key] = self._operand(self.constants[source], given)
        return self._constants[key]

    # Its shapes.

    def _result_shapes(self, shapes: tuple[Any, ...]) -> tuple[SampleShape, ...]:
        self._check_samples(shapes)
        if any(None in shape for shape in shapes) or not any(None in y for y in self.outputs):
            return self.outputs
        if shapes not in self._known_shapes and len(self._known_shapes) < MOST_TRIED_SHAPES:
            self._known_shapes[shapes] = self._tried(shapes)
        return self._known_shapes.get(shapes, self.outputs)

    def _tried(self, samples: Sequence[Shape]) -> tuple[Shape, ...]:
        """The results' samples, found at a cost that is in proportion to what the layer stores."""
        arrays: list[Any] = [*self.weights.values(), *self.constants.values()]
        stored = sum(x.size for x in arrays)
        found = self._translated([(2, *sample) for sample in samples], False, stored)
        return tuple(shape[1:] for shape in found.shapes)

    def unbuilt_copy(self) -> NoReturn:
        raise StateError("an ONNX graph cannot draw new weights; give it values with load_state")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_translations": {}, "_constants": {}}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._program.graph.nodes):,} nodes)"


class OnnxOutput(TorchOutput):
    """Result number `index` of an `OnnxGraph` that has several."""
