"""The executor: runs an op call at once, or hands it to the recorder."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from lamella.core import workspace
from lamella.core.array import Array, Spec
from lamella.core.backend import Request, run_all, select_kernel
from lamella.core.devices import CPU, CUDA, gpu, on_host
from lamella.core.dtypes import Buffer, DType
from lamella.core.layout import Layout, layout_of, row_major, same_order
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin, active_recorder, current_origin, on_behalf_of
from lamella.core.timers import timed, timers_of_weights

#: What `call` goes to in place of `perform`, as when a gradient rule's calls go on the tape.
call_handler: ContextVar[Callable[[Op, Sequence[Array | None]], list[Array]] | None] = ContextVar(
    "lamella_call_handler", default=None
)


def call(op: Op, *inputs: Array | None) -> Array:
    """The first output of an op."""
    return (call_handler.get() or perform)(op, inputs)[0]


def call_all(op: Op, *inputs: Array | None) -> list[Array]:
    return (call_handler.get() or perform)(op, inputs)


def perform(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    specs = op.infer(*[None if array is None else array.spec for array in inputs])
    recorder = active_recorder.get()
    if recorder is None:
        return [Array.owning(buffer) for buffer in _run(op, inputs, specs, device_for(inputs))]
    outputs: list[Array] = recorder.call(op, inputs, specs)
    return outputs


def update(op: Op, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> None:
    """Runs an op into arrays that exist already. They may be among its inputs."""
    if (notify := current_origin.get().before_update) is not None:
        for array in outputs:
            notify(array)
    if (recorder := active_recorder.get()) is not None:
        recorder.update(op, inputs, outputs)
        return
    specs = [array.spec for array in outputs]
    # The first input is the news, such as a gradient. The state follows it to its device.
    device = device_for(inputs[:1])
    if timers_of_weights and (timers := timers_of_weights.get(outputs[0].storage)):
        with on_behalf_of(Origin(phase="update", timers=tuple(timers))), timed(timers, "update"):
            _run(op, inputs, specs, device, outputs)
    else:
        _run(op, inputs, specs, device, outputs)


def feed(spec: Spec, source: Callable[[], Any]) -> Array:
    """An array of values from the host, which a replay asks for anew: a learning rate, a key."""
    recorder = active_recorder.get()
    if recorder is None:
        return Array.owning(np.array(source(), spec.dtype).reshape(spec.shape))
    array: Array = recorder.feed(spec, source)
    return array


def cast(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else call(Copy(dtype), array)


def copy_into(target: Buffer, source: Buffer) -> None:
    """Copies between buffers of one shape and device, with the fastest kernel for their layouts."""
    if not on_host(target):
        gpu().copy(target, source)
        return
    layout = layout_of(target)
    if layout is None or not source.flags.aligned:
        np.copyto(target, source, casting="unsafe")
        return
    request = Request(
        Copy(target.dtype),
        (Spec(source.shape, source.dtype),),
        (layout_of(source),),
        (Spec(target.shape, target.dtype),),
        layout,
    )
    run_all(select_kernel(request).bind([source], [target], None))


def device_for(inputs: Sequence[Array | None]) -> str:
    """The layer's device or, outside layers, the GPU if an input was computed there."""
    device = current_origin.get().device
    if device is not None:
        return device
    for array in inputs:
        if array is not None and array.storage.on_gpu:
            return CUDA
    return CPU


def _run(
    op: Op,
    inputs: Sequence[Array | None],
    specs: Sequence[Spec],
    device: str,
    targets: Sequence[Array] | None = None,
) -> list[Buffer]:
    buffers = [None if array is None else _buffer(array, device) for array in inputs]
    layouts = tuple([None if buffer is None else layout_of(buffer) for buffer in buffers])
    input_specs = tuple([None if array is None else array.spec for array in inputs])
    kernel = select_kernel(Request(op, input_specs, layouts, tuple(specs), device=device))
    if kernel.device != device:
        return _run(op, inputs, specs, kernel.device, targets)

    for slot, (array, buffer, form) in enumerate(zip(inputs, buffers, kernel.forms, strict=True)):
        if array is None or buffer is None or form is None:
            continue
        if isinstance(form, Op):
            buffers[slot] = _packed(array, form, device)
        elif not same_order(buffer.shape, layouts[slot], form):
            buffers[slot] = _rearranged(buffer, form)

    homes = [array.storage.for_writing_on(device) for array in targets or ()]
    memory = workspace if device == CPU else gpu()
    outputs = [
        homes[slot]
        if homes and _fits(homes[slot], spec, layout)
        else memory.allocate(spec.shape, spec.dtype, layout)
        for slot, (spec, layout) in enumerate(zip(specs, kernel.layouts, strict=True))
    ]
    scratch = memory.allocate_bytes(kernel.scratch_bytes) if kernel.scratch_bytes else None
    launches, origin = kernel.bind(buffers, outputs, scratch), current_origin.get()
    with timed(origin.timers, f"{origin.phase}_compute"):
        run_all(launches)
        if origin.timers and device != CPU:
            gpu().synchronize()
    for array, home, output in zip(targets or (), homes, outputs, strict=False):
        if home is not output:
            copy_into(home, output.reshape(home.shape))
        array.storage.finish_write()
    return outputs


def _fits(buffer: Buffer, spec: Spec, layout: Layout) -> bool:
    return buffer.shape == spec.shape and same_order(spec.shape, layout_of(buffer), layout)


def _buffer(array: Array, device: str) -> Buffer:
    home = array.storage.buffer_on(device)
    if home.shape == array.shape:
        return home
    if not home.flags.c_contiguous:
        home = _rearranged(home, row_major(home.ndim))
    return home.reshape(array.shape)


def _rearranged(buffer: Buffer, layout: Layout) -> Buffer:
    memory = workspace if on_host(buffer) else gpu()
    result: Buffer = memory.allocate(buffer.shape, buffer.dtype, layout)
    copy_into(result, buffer)
    return result


def _packed(array: Array, packing: Op, device: str) -> Buffer:
    storage, key = array.storage, (packing, array.shape, device)
    packed: Buffer | None = None if storage.lent else storage.derived.get(key)
    if packed is None:
        packed = _run(packing, [array], packing.infer(array.spec), device)[0]
        if device != CPU and on_host(packed):
            packed = Array.owning(packed).storage.resident()
        if not storage.lent:
            storage.derived[key] = packed
    return packed
