"""Chooses a device and a kernel for each call, a layout for each value, and the copies between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from lamella.compiler.program import Call, Program, Value
from lamella.compiler.views import arrangement, safe_views, wanted_layouts
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch, Kernel, Request, numpy_kernel, select_kernel
from lamella.core.devices import CPU, CUDA, transfer
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, element_strides, row_major, same_order
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin
from lamella.core.storage import Storage
from lamella.primitives.attention import Attention
from lamella.primitives.conv import ConvWeightGradient
from lamella.primitives.fused import FusedWeightGradient
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Reshape, Transpose
from lamella.primitives.staged import Staged

#: Below this, NumPy has copied an array before a threaded kernel or a pointer is set up for it.
LARGE_BYTES = 2**18
_PRODUCTS = MatMul | Staged | Attention | ConvWeightGradient | FusedWeightGradient


@dataclass(eq=False)
class Block:
    """A stretch of memory: in the arena, unless it is an outside array or holds a constant."""

    nbytes: int
    storage: Storage | None = None
    constant: bool = False
    device: str = CPU


@dataclass(eq=False)
class Tensor:
    """A value, laid out in a block. Several may view the same block."""

    spec: Spec
    layout: Layout | None  # None for an outside array with gaps
    block: Block
    #: The elements of the block before its first one.
    offset: int = 0
    #: Those of a view with gaps, in elements. Its layout is then only the order of its axes.
    strides: Shape | None = None

    @property
    def steps(self) -> Shape:
        """Its strides, whether it has gaps or not. It must have a layout."""
        assert self.layout is not None
        return self.strides or element_strides(self.spec.shape, self.layout)

    def lies_in(self, layout: Layout) -> bool:
        return self.strides is None and same_order(self.spec.shape, self.layout, layout)


@dataclass(eq=False)
class Step:
    #: The op of `call`, or a copy, a transfer or a packing that it needs.
    op: Op
    kernel: Kernel
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    scratch: Block | None
    call: Call
    #: Constant steps run only when an outside array that they read has changed.
    constant: bool

    @property
    def reads(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]


@dataclass
class Lowered:
    inputs: list[Tensor] = field(default_factory=list)
    feeds: list[tuple[Tensor, Callable[[], Any]]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    #: The layout that each outside array was found in.
    outside: dict[Storage, Layout | None] = field(default_factory=dict)
    #: The one device on which the plan reaches each of them: that of its first user.
    places: dict[Storage, str] = field(default_factory=dict)
    #: Where each value lies.
    tensors: dict[Value, Tensor] = field(default_factory=dict)

    @cached_property
    def uses_gpu(self) -> bool:
        tensors = [tensor for step in self.steps for tensor in (*step.reads, *step.outputs)]
        return any(tensor.block.device != CPU for tensor in (*tensors, *self.results))


def lower(
    program: Program,
    given: Mapping[Value, Tensor] | None = None,
    layouts: Mapping[Value, Layout] | None = None,
) -> Lowered:
    """`given` values lie somewhere already, and stay as they are. `layouts` are wishes."""
    return _Lowering(program, given or {}, layouts or {}).lowered


def lower_for_pointers(program: Program) -> Lowered:
    """Each input and each result is row-major, and has a whole block to itself."""
    given = {x: _new_tensor(x.spec, row_major(len(x.spec.shape))) for x in program.inputs}
    wishes = {y: row_major(len(y.spec.shape)) for y in program.results}
    lowering = _Lowering(program, given, wishes)
    lowering.lowered.inputs = [*given.values()]
    lowering.separate_results()
    return lowering.lowered


class _Lowering:
    def __init__(
        self, program: Program, given: Mapping[Value, Tensor], layouts: Mapping[Value, Layout]
    ) -> None:
        self.lowered = Lowered()
        self._tensors = self.lowered.tensors
        self._converted: dict[tuple[Tensor, Layout | str], Tensor] = {}
        #: The results of Maps that nothing has read yet, and whose first reader chooses a layout.
        self._pliable: dict[Tensor, tuple[Step, Request]] = {}
        self._written = {value.storage for call in program.calls for value in call.outputs}
        self.lowered.inputs = [self._define(value) for value in program.inputs]
        self.lowered.feeds = [(self._define(value), source) for value, source in program.feeds]
        # Inputs and feeds are copied straight to the device of their first reader.
        self._unplaced = {tensor.block for tensor in self._tensors.values()}
        self._all_on_gpu = {call.origin.device for call in program.calls} - {None} == {CUDA}
        # An input has to be copied in anyway, so its first reader chooses its layout. A small one
        # is rearranged faster within the replay.
        self._unsettled = {x for x in self.lowered.inputs if x.spec.nbytes >= LARGE_BYTES}
        self._tensors.update(given)
        self._views = safe_views(program)
        self._wanted = wanted_layouts(program, layouts)
        for call in program.calls:
            self._lower(call)
        self.lowered.results = [self._tensor(value, CPU) for value in program.results]

    def separate_results(self) -> None:
        results, taken = self.lowered.results, {x.block for x in self.lowered.inputs}
        for slot, y in enumerate(results):
            copy, layout = Copy(y.spec.dtype), row_major(len(y.spec.shape))
            call = Call(copy, [], [], Origin())
            y = self._in_layout(y, layout, call, CPU)
            if y.block in taken or y.block.constant or y.block.nbytes != y.spec.nbytes:
                (y,) = self._emit(copy, [y], [y.spec], call, CPU, target=layout)
            results[slot] = replace(y, layout=layout)
            taken.add(y.block)

    def _define(self, value: Value) -> Tensor:
        self._tensors[value] = _new_tensor(value.spec, row_major(len(value.spec.shape)))
        return self._tensors[value]

    def _device_of(self, call: Call) -> str:
        """Its layer's. The loss and the optimizer have none, and go where their operands are."""
        if call.origin.device is not None:
            return call.origin.device
        if self._all_on_gpu:
            return CUDA
        for value in call.outputs:
            if value.storage in self.lowered.places:
                return self.lowered.places[value.storage]
        known = [self._tensors[value] for value in call.reads if value in self._tensors]
        return CUDA if any(tensor.block.device == CUDA for tensor in known) else CPU

    def _tensor(self, value: Value, device: str) -> Tensor:
        if value not in self._tensors:
            storage = value.storage
            assert storage is not None
            device = self.lowered.places.setdefault(storage, device)
            layout = self.lowered.outside[storage] = storage.layout_on(device)
            block = Block(value.spec.nbytes, storage, storage not in self._written, device)
            self._tensors[value] = Tensor(value.spec, layout, block)
        return self._tensors[value]

    def _lower(self, call: Call) -> None:
        device = self._device_of(call)
        inputs = [None if value is None else self._tensor(value, device) for value in call.inputs]
        if call in self._views and inputs[0] and (view := self._view(call, inputs[0], device)):
            self._tensors[call.outputs[0]] = view
            return
        homes = [self._tensor(value, device) if value.storage else None for value in call.outputs]
        specs = [value.spec for value in call.outputs]
        # A product can write in any layout at little cost.
        is_product = isinstance(call.op, _PRODUCTS)
        target = self._wanted.get(call.outputs[0]) if is_product else None
        outputs = self._emit(call.op, inputs, specs, call, device, homes, target)
        for value, home, output in zip(call.outputs, homes, outputs, strict=True):
            if home is None:
                self._tensors[value] = output
            elif home is not output:
                copy, place = Copy(value.spec.dtype), home.block.device
                self._emit(copy, [output], [value.spec], call, place, [home], home.layout)

    def _view(self, call: Call, x: Tensor, device: str) -> Tensor | None:
        """The call's result in the memory of its input. A reshape may need a copy first."""
        spec, op, block = call.outputs[0].spec, call.op, x.block
        self._unsettled.discard(x)
        if not isinstance(op, Reshape | Transpose) and spec.size != x.spec.size:
            if device != CPU or block.device != CPU:
                return None  # Only the host has views with gaps.
            self._unplaced.discard(block)
        # On the GPU, a plan reaches an outside array only in row-major order.
        if x.layout is not None and (block.storage is None or block.device == CPU):
            strides = x.strides or element_strides(x.spec.shape, x.layout)
            if found := arrangement(op, x.spec.shape, strides):
                self._pliable.pop(x, None)
                return Tensor(spec, found.layout, block, x.offset + found.offset, found.strides)
        if not isinstance(op, Reshape):
            return None
        source = self._in_layout(x, row_major(len(x.spec.shape)), call, device)
        return Tensor(spec, row_major(len(spec.shape)), source.block, source.offset)

    def _emit(
        self,
        op: Op,
        inputs: Sequence[Tensor | None],
        specs: Sequence[Spec],
        call: Call,
        device: str,
        homes: Sequence[Tensor | None] = (None,),
        target: Layout | None = None,
    ) -> list[Tensor]:
        """Adds a step, which writes straight into those of `homes` whose layout suits it."""
        strides = tuple(None if tensor is None else tensor.strides for tensor in inputs)
        if isinstance(op, Copy) and (home := homes[0]) and device == CPU and target is None:
            # Only NumPy can write where there are gaps, or where the source may overlap.
            ours, theirs = home.block.storage, inputs[0] and inputs[0].block.storage
            overlap = ours and theirs and (ours is theirs or (ours.lent and theirs.lent))
            target = None if overlap else home.layout
        request = Request(
            op,
            tuple(tensor and tensor.spec for tensor in inputs),
            tuple(None if tensor is None else tensor.layout for tensor in inputs),
            tuple(specs),
            target,
            tuple(slot for slot, tensor in enumerate(inputs) if tensor and tensor.block.constant),
            device,
            strides if any(strides) else (),
        )
        strided_copy = isinstance(op, Copy) and homes[0] is not None and target is None
        kernel = numpy_kernel(request) if strided_copy and device == CPU else select_kernel(request)
        device = kernel.device
        inputs = [
            tensor and self._on(self._in_form(tensor, form, call, device), device, call)
            for tensor, form in zip(inputs, kernel.forms, strict=True)
        ]
        constant = not any(homes) and all(tensor.block.constant for tensor in inputs if tensor)
        outputs = [
            home
            if home
            and home.block.device == device
            and (strided_copy or same_order(spec.shape, home.layout, layout))
            else _new_tensor(spec, layout, constant, device)
            for spec, layout, home in zip(specs, kernel.layouts, homes, strict=True)
        ]
        scratch = Block(kernel.scratch_bytes, device=device) if kernel.scratch_bytes else None
        self.lowered.steps.append(Step(op, kernel, inputs, outputs, scratch, call, constant))
        if device == CPU and target is None and not any(homes) and _is_pliable(request, kernel):
            self._pliable[outputs[0]] = self.lowered.steps[-1], request
        return outputs

    def _in_form(self, tensor: Tensor, form: Layout | Op | None, call: Call, device: str) -> Tensor:
        if isinstance(form, Op):
            return self._emit(form, [tensor], form.infer(tensor.spec), call, device)[0]
        return self._in_layout(self._on(tensor, device, call), form, call, device)

    def _in_layout(self, tensor: Tensor, layout: Layout | None, call: Call, device: str) -> Tensor:
        if tensor in self._unsettled:
            self._unsettled.remove(tensor)
            tensor.layout = layout or tensor.layout
        step, request = self._pliable.pop(tensor, (None, None))
        if layout is None or tensor.lies_in(layout):
            return tensor
        if step and request:
            kernel = select_kernel(replace(request, target=layout))
            if kernel.scratch_bytes <= step.kernel.scratch_bytes:
                step.kernel, tensor.layout = kernel, layout
                return tensor
        if (tensor, layout) not in self._converted:
            copy = Copy(tensor.spec.dtype)
            self._converted[tensor, layout] = self._emit(
                copy, [tensor], [tensor.spec], call, device, target=layout
            )[0]
        return self._converted[tensor, layout]

    def _on(self, tensor: Tensor, device: str, call: Call) -> Tensor:
        """The value on a device, in the same layout. One transfer serves all its readers there."""
        block = tensor.block
        if block in self._unplaced:
            self._unplaced.remove(block)
            block.device = device
        if block.device == device:
            return tensor
        self._pliable.pop(tensor, None)
        if (tensor, device) not in self._converted:
            layout = tensor.layout or row_major(len(tensor.spec.shape))
            moved = _new_tensor(tensor.spec, layout, block.constant, device)
            # The host waits for a transfer, so it is a step of the host's and no graph holds it.
            kernel = Kernel("download" if device == CPU else "upload", (None,), (layout,), _move)
            copy = Copy(tensor.spec.dtype)
            self.lowered.steps.append(
                Step(copy, kernel, [tensor], [moved], None, call, block.constant)
            )
            self._converted[tensor, device] = moved
        return self._converted[tensor, device]


def _is_pliable(request: Request, kernel: Kernel) -> bool:
    """Whether it is a Map that can write in another layout for less than a copy would cost."""
    (result, *others), routines = request.outputs, kernel.routines
    if others or len(routines) != 1 or routines[0].name != "map":
        return False
    sizes = [x.size for x in request.inputs]
    return max(sizes, default=0) <= result.size and sizes.count(result.size) <= 1


def _move(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
    return [partial(transfer, outputs[0], inputs[0])]


def _new_tensor(spec: Spec, layout: Layout, constant: bool = False, device: str = CPU) -> Tensor:
    return Tensor(spec, layout, Block(spec.nbytes, None, constant, device))
