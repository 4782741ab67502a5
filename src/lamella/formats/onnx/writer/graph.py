"""Turns each call of a program into nodes, by a table of writers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from lamella.compiler.free_sizes.sizes import Extent, NotFixedError, axes_in, is_free
from lamella.compiler.program import Call, Value
from lamella.core.dtypes import Buffer
from lamella.core.op import Op
from lamella.formats.inference import Inference
from lamella.formats.onnx.writer.nodes import Nodes, Tensor, read_by
from lamella.formats.refusals import UnsupportedError

#: `writer(graph, op, *inputs)` gives a tensor for the first output, or a list for the first few.
#: An absent input is None, and `graph.call` has the shapes.
Writer = Callable[..., Tensor | Sequence[Tensor]]
Writers = dict[type, Writer]
#: The kind of a node that stands for a refused call. It is an error only if an output needs it.
_REFUSED = "Refused"
# What is computed from constants is stored, unless that takes this many more numbers.
_MOST_GROWTH = 1024


class Graph(Nodes):
    def __init__(self, source: Inference, writers: Mapping[type, Writer]) -> None:
        super().__init__([port.name for port in (*source.inputs, *source.outputs)])
        self.source, self._writers = source, writers
        self.producers = source.free.program.producers()
        self.tensors: dict[Value, Tensor] = {}
        self._contents = dict(source.free.constants)
        #: The values that are the same in every run, and those of them that come from weights.
        self._fixed = {*self._contents}
        self._learnt = {value for value in self._fixed if value.storage in source.weights}
        self._refused: dict[str, tuple[Call, str]] = {}
        self.call: Call

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of the first input of the call at hand."""
        return self.call.reads[0].spec.shape

    @property
    def result_shape(self) -> tuple[Any, ...]:
        return self.call.outputs[0].spec.shape

    def write(self) -> None:
        for call in self.source.free.program.calls:
            self.call = call
            self.scope = self.source.layer_at(call.origin.path)[0]
            if self._fixed.issuperset(call.reads) and not is_free(call.op):
                self._fixed.update(call.outputs)
                growth = call.outputs[0].spec.size - sum(x.spec.size for x in call.reads)
                if not self._learnt.isdisjoint(call.reads):
                    self._learnt.update(call.outputs)
                elif growth <= _MOST_GROWTH:
                    continue
            self._write(call)

    def of(self, value: Value) -> Tensor:
        if value not in self.tensors:
            name = self.source.weights.get(value.storage) if value.storage else None
            self.tensors[value] = self.constant(self.content(value), name)
        return self.tensors[value]

    def may_be_empty(self, extent: Extent) -> bool:
        return any(map(self.source.free.may_be_empty.get, axes_in(extent)))

    def with_a_step(self, x: Tensor, axis: int) -> Tensor:
        """The first input of the call at hand, with a step of zeros if it has none."""
        if not self.may_be_empty(length := self.shape[axis]):
            return x
        return x.padded(len(self.shape), axis, 0, (1 - self.size(length)).op("Max", 0))

    def is_fixed(self, value: Value) -> bool:
        return value in self._fixed

    def content(self, value: Value) -> Buffer:
        """That of a value which is the same in every run."""
        if value not in self._fixed:
            raise UnsupportedError(f"the operands of {self.call.op.name} must be constants")
        if value not in self._contents:
            call = self.producers[value]
            results = [np.empty(*output.spec) for output in call.outputs]
            with np.errstate(all="ignore"):
                call.op.compute(results, *[x and self.content(x) for x in call.inputs])
            self._contents.update(zip(call.outputs, results, strict=True))
        return self._contents[value]

    def made_by(self, value: Value, kind: Any) -> Call | None:
        """The call that gave this value, if its op is of this kind."""
        call = self.producers.get(value)
        return call if call and isinstance(call.op, kind) else None

    def finished(self, results: Mapping[str, Tensor]) -> tuple[list[Any], dict[str, Buffer]]:
        """The nodes and the arrays that give these outputs. Raises for all that was refused."""
        protos, arrays = self.needed_for([result.name for result in results.values()])
        for proto in protos:
            if proto.op_type == _REFUSED:
                call, reason = self._refused[proto.name]
                self.source.refuse(call.origin.path, reason)
        self.source.finish()
        read = {name for proto in protos for name in read_by(proto)}
        last = {proto.output[0]: proto for proto in protos if proto.output[0] not in read}
        names = [result.name for result in results.values()]
        for label, name in zip(results, names, strict=True):
            if name in last and names.count(name) == 1:
                last[name].output[0] = label
            else:
                protos.append(helper.make_node("Identity", [name], [label], label))
        return protos, arrays

    def _write(self, call: Call) -> None:
        inputs, name = [None if x is None else self.of(x) for x in call.inputs], call.op.name
        written: Sequence[Tensor] = []
        try:
            result = self._writer_of(call.op)(self, call.op, *inputs)
            written = [result] if isinstance(result, Tensor) else result
            reason = f"ONNX has no form for all the results of {name}"
        except UnsupportedError as error:
            reason = str(error)
        except NotFixedError:
            reason = f"ONNX needs the settings of {name} fixed; fix the lengths in nn.Input"
        for slot, value in enumerate(call.outputs):
            if slot < len(written):
                self.tensors[value] = written[slot].astype(value.spec.dtype)
            elif value not in self._fixed:
                marks = {"slot": slot, "serial": len(self._refused)}
                (self.tensors[value],) = self.add(_REFUSED, inputs, [value.spec.dtype], marks)
                self._refused[self.tensors[value].name] = call, reason

    def _writer_of(self, op: Op) -> Writer:
        for kind in type(op).__mro__:
            if kind in self._writers:
                return self._writers[kind]
        raise UnsupportedError(f"ONNX has no form for the op {op.name}, which has no expansion")
