"""nvidia-cudnn-frontend: graphs of one convolution, evaluated from the dims and strides given."""

import itertools
import weakref
from enum import Enum
from types import SimpleNamespace

import numpy as np

from cuda_double import device
from cuda_double.cublas import BFLOAT16, TF32, rounded
from cuda_double.device import check

data_type = Enum("data_type", "FLOAT BFLOAT16")
heur_mode = Enum("heur_mode", "A FALLBACK")
numerical_note = Enum(
    "numerical_note",
    "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC WINOGRAD",
)
WORKSPACE_BYTES = 1000
_STAGES = ("made", "validated", "built", "planned", "supported", "ready")


class cudnnGraphNotSupportedError(Exception):  # noqa: N801
    pass


def create_handle():
    return SimpleNamespace(stream=None)


def set_stream(handle, stream):
    handle.stream = weakref.ref(device.current.stream_at(stream))


class Tensor:
    def __init__(self, dim=None, stride=None):
        self._dim, self._stride, self._virtual = dim, stride, dim is None

    def set_output(self, value):
        self._virtual = not value
        return self

    def set_dim(self, dim):
        self._dim = dim
        return self

    def set_stride(self, stride):
        self._stride = stride
        return self


class pygraph:  # noqa: N801
    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        check(handle.stream is None or handle.stream(), "the handle's stream has been destroyed")
        self._narrow, self._stage = io_data_type is data_type.BFLOAT16, "made"
        self._barred, self._limit = set(), np.inf
        device.current.cudnn_graphs.append(self)

    def tensor(self, *, dim, stride):
        return Tensor(dim, stride)

    def conv_fprop(self, *, image, weight, padding, stride, dilation):
        return self._convolution([image, weight, None], padding, stride, dilation)

    def conv_dgrad(self, *, loss, filter, padding, stride, dilation):
        return self._convolution([None, filter, loss], padding, stride, dilation)

    def conv_wgrad(self, *, image, loss, padding, stride, dilation):
        return self._convolution([image, None, loss], padding, stride, dilation)

    def validate(self):
        self._advance("validated")
        x, w, y = (tensor._dim for tensor in self._tensors)
        check(len(x) == len(w) == len(y) == len(self._window[0]) + 2 in (4, 5), "the wrong rank")
        check(x[1] % w[1] == w[0] % (x[1] // w[1]) == 0, "the channels make no groups")
        axes = zip(x[2:], w[2:], *self._window, strict=True)
        space = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, p, s, d in axes]
        check(y == [x[0], w[0], *space] and min(self._window[0]) >= 0, "the shapes do not fit")
        for tensor in self._tensors:
            dim = tensor._dim
            dense = np.empty((dim[0], *dim[2:], dim[1]), np.uint8).strides
            check(tensor._stride == [dense[0], 1, *dense[1:-1]], "the channels are not last")
            check(not tensor._virtual, "the result is not an output")

    def build_operation_graph(self):
        self._advance("built")

    def create_execution_plans(self, heuristics):
        self._advance("planned")

    def deselect_numeric_notes(self, notes):
        check(self._stage == "planned", "there are no plans to bar")
        self._barred |= {note.name for note in notes}

    def deselect_workspace_greater_than(self, workspace_limit):
        self._limit = workspace_limit

    def check_support(self):
        self._advance("supported")

    def build_plans(self):
        self._advance("ready")
        if self._limit < WORKSPACE_BYTES:
            raise cudnnGraphNotSupportedError("no plan in the list could be built")

    def get_workspace_size(self):
        return WORKSPACE_BYTES

    def execute(self, tensor_dict, workspace, *, handle):
        check(self._stage == "ready", "the graph is not built")
        view, dtype = device.current.view, np.uint16 if self._narrow else np.float32
        found = [view(tensor_dict[t], dtype, t._dim, t._stride, 16) for t in self._tensors]
        found.append(view(workspace, np.uint8, [WORKSPACE_BYTES], [1], 16))
        (*buffers, scratch), allocations = zip(*found, strict=True)

        def run():
            scratch.fill(0xFF)
            result = self._evaluate(*map(self._loaded, buffers)).astype(np.float32)
            narrow = rounded(result, BFLOAT16).view(np.uint32) >> 16
            buffers[self._result][...] = narrow if self._narrow else result

        device.current.queue("cudnn", run, allocations, handle.stream())

    def _convolution(self, tensors, *window):
        self._result, self._tensors, self._window = tensors.index(None), tensors, window
        tensors[self._result] = Tensor()
        return tensors[self._result]

    def _advance(self, stage):
        check(_STAGES.index(stage) == _STAGES.index(self._stage) + 1, f"{stage} out of turn")
        self._stage = stage

    def _loaded(self, values):
        if self._narrow:
            return (values.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
        # Like cuDNN, it takes the tensor cores unless it is told not to.
        return rounded(values, 0 if "TENSOR_CORE" in self._barred else TF32).astype(np.float64)

    def _evaluate(self, x, w, y):
        padding, groups = self._window[0], x.shape[1] // w.shape[1]
        padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
        (padded, w, y)[self._result].fill(0)

        def by_group(values):
            return values.swapaxes(0, 1).reshape(groups, values.shape[1] // groups, -1)

        deltas = by_group(y)
        for tap in itertools.product(*map(range, w.shape[2:])):
            axes = zip(tap, y.shape[2:], *self._window[1:], strict=True)
            cells = padded[
                (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))
            ]
            weights = w[(..., *tap)]
            matrices = weights.reshape(groups, -1, w.shape[1])
            if self._result == 1:
                weights[...] = (deltas @ by_group(cells).mT).reshape(weights.shape)
                continue
            target = (y if self._result else cells).swapaxes(0, 1)
            term = matrices @ by_group(cells) if self._result else matrices.mT @ deltas
            target += term.reshape(target.shape)
        inner = (slice(p, p + n) for p, n in zip(padding, x.shape[2:], strict=True))
        return (padded[(..., *inner)], w, y)[self._result]
