"""The nets of modern_workloads.py in PyTorch, with the variants of `torch.py`.

"inductor" is "compile" without channels-last, which some of these nets prefer.
"""

import torch

from benchmarks.frameworks.torch import CHANNELS_LAST
from benchmarks.modern_workloads import NETS

_BACKENDS = {"lamella": "lamella", "compile": "inductor", "inductor": "inductor"}


def _channels_last(tensor):
    if tensor.ndim not in CHANNELS_LAST:
        return tensor
    return tensor.to(memory_format=CHANNELS_LAST[tensor.ndim])


def prepare(task, variant):
    torch.manual_seed(0)
    torch.set_num_threads(task.threads)
    model = NETS[task.name]().train(task.training)
    inputs, target = model.batch()
    if variant in ("channels-last", "compile"):
        inputs = tuple(map(_channels_last, inputs))
        for weight in model.parameters():
            weight.data = _channels_last(weight.data)
    run = torch.compile(model, backend=_BACKENDS[variant]) if variant in _BACKENDS else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)

    def step():
        optimizer.zero_grad()
        loss = model.loss(run, inputs, target)
        loss.backward()
        optimizer.step()
        return loss.item()

    @torch.no_grad()
    def predict():
        run(*inputs)

    return step if task.training else predict
