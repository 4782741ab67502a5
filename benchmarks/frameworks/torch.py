"""PyTorch: "plain" or "channels-last", or the latter with "compile" or with "autocast".

"lamella" is the plain model under our back end.
"""

import io
import os
import tempfile
import uuid
import warnings
from contextlib import nullcontext

import torch
from torch import nn

from benchmarks.frameworks import MOMENTUM, RATE
from lamella.parallel.world import communicator

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class _Skip(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return torch.cat([x, self.body(x)], 1)


class _LastOfLSTM(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.lstm = nn.LSTM(features, hidden)

    def forward(self, x):
        _, (h, _) = self.lstm(x.permute(2, 0, 1))
        return h[0]


def build(shape, net):
    """Sizes each layer by running a sample through those before it."""
    layers, sample = [], torch.zeros(1, *shape)
    for kind, *arguments in net:
        layers.append(_layer(kind, arguments, sample.shape[1:]).eval())
        with torch.no_grad():
            sample = layers[-1](sample)
    return nn.Sequential(*layers)


def _layer(kind, arguments, shape):
    def of_rank(name):
        return getattr(nn, f"{name}{max(len(shape) - 1, 1)}d")

    makers = {
        "conv": lambda: of_rank("Conv")(shape[0], *arguments, bias=False),
        "deconv": lambda: of_rank("ConvTranspose")(shape[0], *arguments, bias=False),
        "bn": lambda: of_rank("BatchNorm")(shape[0]),
        "relu": lambda: nn.ReLU(inplace=True),
        "maxpool": lambda: of_rank("MaxPool")(*arguments),
        "gap": lambda: nn.Sequential(of_rank("AdaptiveAvgPool")(1), nn.Flatten()),
        "flatten": nn.Flatten,
        "dense": lambda: nn.Linear(shape[0], *arguments),
        "lstm": lambda: _LastOfLSTM(shape[0], *arguments),
        "res": lambda: _Residual(*(build(shape, branch) for branch in arguments)),
        "skip": lambda: _Skip(build(shape, arguments[0])),
    }
    return makers[kind]()


def onnx_file(module, inputs):
    """The bytes of its export, for arrays of these names and shapes."""
    file, tensors = io.BytesIO(), tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        # This exporter lacks cosh, and the newer one fails on attention with a bias.
        torch.onnx.register_custom_op_symbolic("aten::cosh", lambda g, x: g.op("Cosh", x), 9)
        torch.onnx.export(module.eval(), tensors, file, input_names=[*inputs], dynamo=False)
    return file.getvalue()


def _data_parallel(model):
    """DDP over gloo. Its batch statistics are each rank's own, which saves it their messages."""
    ranks = communicator()
    store = ranks.broadcast(f"file://{tempfile.gettempdir()}/gloo-{uuid.uuid4()}")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store, rank=ranks.rank, world_size=ranks.size)
    return nn.parallel.DistributedDataParallel(
        model, forward_sync_buffers=False, gradient_as_bucket_view=True
    )


def prepare(task, variant):
    torch.manual_seed(0)
    torch.set_num_threads(task.threads)
    model, x = build(task.shape, task.net), torch.from_numpy(task.inputs())
    with torch.no_grad():
        y = torch.from_numpy(task.labels(model(x[:1]).shape))
    laid_out = variant not in ("plain", "lamella")
    if laid_out and x.ndim in CHANNELS_LAST:
        # The peer is handed its input in its best layout, outside the timing.
        model = model.to(memory_format=CHANNELS_LAST[x.ndim])
        x = x.to(memory_format=CHANNELS_LAST[x.ndim])
    elif laid_out and task.net[0][0] == "lstm":
        x = x.permute(2, 0, 1).contiguous().permute(1, 2, 0)  # Time first.
    model.train()
    if task.ranks > 1:
        model, (x, y) = (
            _data_parallel(model),
            (item.chunk(task.ranks)[communicator().rank] for item in (x, y)),
        )
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=MOMENTUM, fused=True)

    if variant == "lamella":
        model = torch.compile(model, backend="lamella")

    def loss_of(x, y):
        with torch.autocast("cpu", torch.bfloat16) if variant == "autocast" else nullcontext():
            return nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of) if variant == "compile" else loss_of

    def step():
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
