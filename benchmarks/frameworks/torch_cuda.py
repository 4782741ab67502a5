"""PyTorch on a GPU: "eager" or "graphs", and after a colon the precision.

Like Lamella's, its step takes the batch from the host and gives the loss back as a number.
"""

import torch
from torch import nn

from benchmarks.frameworks import MOMENTUM, RATE
from benchmarks.frameworks.torch import CHANNELS_LAST, build


def prepare(task, variant):
    mode, _, precision = variant.partition(":")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    model, x = build(task.shape, task.net), torch.from_numpy(task.inputs())
    with torch.no_grad():
        y = torch.from_numpy(task.labels(model(x[:1]).shape))
    model = model.cuda().train()
    if x.ndim in CHANNELS_LAST:
        model = model.to(memory_format=CHANNELS_LAST[x.ndim])
        x = x.to(memory_format=CHANNELS_LAST[x.ndim])
    # The peer is handed its batch pinned and in its best layout, outside the timing.
    x, y = x.pin_memory(), y.pin_memory()
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=MOMENTUM, fused=True)

    def loss_of(x, y):
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16"):
            return nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of, mode="reduce-overhead") if mode == "graphs" else loss_of

    def step():
        optimizer.zero_grad()
        loss = forward(x.cuda(non_blocking=True), y.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
