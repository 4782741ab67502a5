"""The stand-in against NVIDIA's real packages, as far as they work without a GPU."""

import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_double import cublas, cudnn, cupy, device

from lamella.backends.cuda import dnn, memory


def real(name):
    return pytest.importorskip(name, reason="the cuda extra is not installed", exc_type=ImportError)


def public(item):
    return {name for name in vars(item) if not name.startswith("_")}


def arguments(function):
    """Their names. A compiled function has its signature on the first line of its docstring."""
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:
        listed = re.search(r"\((.*)\)", function.__doc__)[1].split(", ")
        return [text.partition("=")[0].split()[-1] for text in listed if text != "self"]


def test_cupy_has_all_that_the_stand_in_offers():
    theirs = real("cupy")
    assert public(cupy.cuda) <= set(dir(theirs.cuda))
    assert public(cupy.cuda.runtime) <= set(dir(theirs.cuda.runtime))
    for mine, other in (
        (cupy.ndarray, theirs.ndarray),
        (cupy.RawModule, theirs.RawModule),
        (device.Stream, theirs.cuda.Stream),
        (device.Graph, theirs.cuda.Graph),
    ):
        assert public(mine) <= set(dir(other))
    for mine, other in (
        (cupy.ndarray.set, theirs.ndarray.set),
        (cupy.ndarray.get, theirs.ndarray.get),
        (cupy.copyto, theirs.copyto),
        (device.Graph.launch, theirs.cuda.Graph.launch),
    ):
        assert set(arguments(mine)) <= set(arguments(other))


VIEWS = [
    lambda x: x[..., None][(None, ...)],
    lambda x: x[1, 2, 3],
    lambda x: x[::-1, 1:, None, 2],
    lambda x: x.transpose((0, 2, 1)).reshape(-1, 3).T[1:],
    lambda x: x.mT.reshape(-1)[-5:],
    lambda x: x[0, 0, 0][(None, ...)].view(),
    lambda x: memory.in_memory_order(x, [x[0, :, :1]])[1],
    lambda x: memory.in_memory_order(x[0, 0, 0], [x[1, 0, 0]])[1],
    lambda x: memory.arrange(x.mT.reshape(-1).view(np.uint8)[8:], (), np.dtype("f8"), ()),
]


@pytest.mark.parametrize("view", VIEWS)
def test_its_views_are_cupys(view, monkeypatch):
    theirs = real("cupy")
    monkeypatch.setattr(device, "current", device.GPU(None, 1))
    mine = cupy.empty(96, np.uint8)
    pointer = theirs.cuda.MemoryPointer(theirs.cuda.UnownedMemory(mine.data.ptr, 96, None, 0), 0)
    found = []
    for raw in (mine, theirs.ndarray((96,), np.uint8, pointer)):
        x = view(memory.arrange(raw, (2, 3, 4), np.dtype("f4"), (0, 2, 1)))
        strides = [stride for stride, extent in zip(x.strides, x.shape, strict=True) if extent > 1]
        found.append((x.data.ptr, x.shape, strides, x.dtype, x.flags.c_contiguous))
    assert found[0] == found[1]


def test_cublas_has_the_same_arguments_and_numbers():
    theirs = real("nvmath.bindings.cublas")
    for name in ("set_stream", "set_workspace", "gemm_strided_batched_ex"):
        assert arguments(getattr(cublas, name)) == arguments(getattr(theirs, name))
    for kind in (cublas.Operation, cublas.GemmAlgo, cublas.ComputeType):
        assert all(getattr(theirs, kind.__name__)[item.name] == item for item in kind)
    assert issubclass(theirs.cuBLASError, Exception)
    types = real("nvmath").CudaDataType
    assert (types.CUDA_R_32F, types.CUDA_R_64F) == (0, 1)


def test_cudnn_has_the_same_methods_and_notes():
    theirs = real("cudnn")
    assert public(cudnn.pygraph) <= set(dir(theirs.pygraph))
    for kind in (cudnn.data_type, cudnn.heur_mode, cudnn.numerical_note):
        assert set(kind.__members__) <= set(getattr(theirs, kind.__name__).__members__)
    assert arguments(cudnn.set_stream) == arguments(theirs.set_stream)
    assert arguments(cudnn.pygraph.execute) == arguments(theirs.pygraph.execute)[:3]


@pytest.mark.parametrize("result", [dnn.X, dnn.WEIGHT, dnn.Y])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_cudnns_frontend_validates_our_graphs(result, precision):
    theirs = real("cudnn")
    shapes = ((2, 4, 1, 10), (6, 2, 1, 3), (2, 6, 1, 5))
    problem = dnn.Problem(result, shapes, (0, 1), (1, 2), (1, 1), precision, False)
    null = theirs.Handle(0, 0, 0)  # A real one needs a driver, and validation uses none.
    graph, tensors = dnn._graph(problem, SimpleNamespace(cudnn=theirs, cudnn_handle=null))
    graph.deselect_workspace_greater_than(2**30)  # Or it would ask the GPU for its size.
    graph.validate()
    assert [tuple(tensor.get_dim()) for tensor in tensors] == list(shapes)
    assert not any(tensor.get_is_virtual() for tensor in tensors)
