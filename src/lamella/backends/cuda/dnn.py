"""cuDNN's plans for convolution and its two gradients, through nvidia-cudnn-frontend."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lamella.backends.cuda.memory import address
from lamella.backends.cuda.session import Session, Settings, start
from lamella.core.backend import BoundLaunch
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import DeviceError
from lamella.core.layout import channels_last, element_strides

#: Which of (x, weight, y) is computed from the other two.
X, WEIGHT, Y = range(3)


@dataclass(frozen=True)
class Problem:
    """All three tensors have their channels last. cuDNN finds the groups from their shapes."""

    result: int
    shapes: tuple[Shape, ...]
    padding: Shape
    stride: Shape
    dilation: Shape
    precision: str
    winograd: bool


@dataclass(frozen=True)
class Engine:
    problem: Problem
    graph: Any
    tensors: Sequence[Any]
    workspace_bytes: int

    def running(self, buffers: Sequence[Buffer], workspace: Buffer) -> BoundLaunch:
        session = start()
        cudnn, handle = session.cudnn, session.cudnn_handle

        def execute() -> None:
            addresses = dict(zip(self.tensors, map(address, buffers), strict=True))
            try:
                with session.handles:
                    cudnn.set_stream(handle=handle, stream=session.stream.ptr)
                    self.graph.execute(addresses, address(workspace), handle=handle)
            except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
                raise DeviceError(f"cuDNN failed to run {self.problem}: {error}") from error

        return execute


@lru_cache(maxsize=1024)
def engine_for(problem: Problem, session: Session, chosen: Settings) -> Engine | None:
    """The first that cuDNN's heuristics propose and the settings allow. Nothing is timed."""
    cudnn = session.cudnn
    try:
        with session.handles:
            cudnn.set_stream(handle=session.cudnn_handle, stream=session.stream.ptr)
            graph, tensors = _graph(problem, session)
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            barred = [getattr(cudnn.numerical_note, name) for name in _barred(problem, chosen)]
            graph.deselect_numeric_notes(barred)
            graph.deselect_workspace_greater_than(chosen.workspace_bytes)
            graph.check_support()
            graph.build_plans()
            return Engine(problem, graph, tensors, graph.get_workspace_size())
    except (cudnn.cudnnGraphNotSupportedError, NotImplementedError) as error:
        warnings.warn(
            f"cuDNN has no algorithm for {problem} with {chosen} ({error}), so a much slower "
            "kernel runs on the GPU in its place; see lamella.configure_cuda",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    except RuntimeError as error:
        raise DeviceError(f"cuDNN failed to plan {problem}: {error}") from error


def _graph(problem: Problem, session: Session) -> tuple[Any, list[Any]]:
    types = session.cudnn.data_type
    graph = session.cudnn.pygraph(
        io_data_type=types.BFLOAT16 if problem.precision == "bfloat16" else types.FLOAT,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=session.cudnn_handle,
    )
    dims = [list(shape) for shape in problem.shapes]
    strides = [list(element_strides(shape, channels_last(len(shape)))) for shape in problem.shapes]
    tensors = [
        None if slot == problem.result else graph.tensor(dim=dims[slot], stride=strides[slot])
        for slot in (X, WEIGHT, Y)
    ]
    window = {name: list(getattr(problem, name)) for name in ("padding", "stride", "dilation")}
    if problem.result == Y:
        result = graph.conv_fprop(image=tensors[X], weight=tensors[WEIGHT], **window)
    elif problem.result == X:
        result = graph.conv_dgrad(loss=tensors[Y], filter=tensors[WEIGHT], **window)
    else:
        result = graph.conv_wgrad(image=tensors[X], loss=tensors[Y], **window)
    result.set_output(True).set_dim(dims[problem.result]).set_stride(strides[problem.result])
    tensors[problem.result] = result
    return graph, tensors


def _barred(problem: Problem, chosen: Settings) -> list[str]:
    # Transforms turn exact zeros into noise, and detector images are mostly zeros.
    notes = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT"]
    if not problem.winograd:
        notes.append("WINOGRAD")
    if problem.precision == "float32":
        notes.append("TENSOR_CORE")  # For float32 tensors, that means TF32.
    if chosen.deterministic:
        notes.append("NONDETERMINISTIC")
    return notes
