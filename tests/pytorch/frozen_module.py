"""The module behind tests/data/version_1_from_torch.lamella.

That file stands for those that users hold, so never write it again. For a new one, run
`python tests/pytorch/frozen_module.py NAME`. Its answers are PyTorch's.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import lamella as lm


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient.neg() * context.factor, None


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        norm = nn.BatchNorm1d(4, momentum=None)
        self.body = nn.Sequential(nn.Conv1d(2, 4, 3), norm, nn.ReLU(inplace=True), nn.MaxPool1d(2))
        self.words, self.lstm = nn.Embedding(5, 4), nn.LSTM(4, 4, batch_first=True)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True)
        self.head, self.token = nn.Linear(4, 5), nn.Parameter(torch.randn(1, 1, 4))
        self.head.weight = self.words.weight
        self.head.bias.requires_grad = False
        self.register_buffer("gains", torch.rand(4), persistent=False)

    def forward(self, signal, ids):
        steps = [self.token.expand(len(ids), 1, -1), self.body(signal).mT, self.words(ids)]
        h = self.block(self.lstm(torch.cat(steps, 1) * self.gains)[0])
        return {"logits": self.head(h[:, 0]), "domain": Reversal.apply(h[:, 1:], 0.5).mean(1)}


def write(path):
    torch.manual_seed(0)
    module, signal, ids = Mixed().double(), torch.randn(3, 2, 11).double(), torch.randint(5, (3, 4))
    with path.with_suffix(".npz").open("xb") as answers:
        lm.save(lm.from_torch(module, signal[:1, :, :8], ids[:1, :3]), path.with_suffix(".lamella"))
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            sum(y.square().mean() for y in module(signal, ids).values()).backward()
            optimizer.step()
        outputs = {name: y.detach() for name, y in module.eval()(signal, ids).items()}
        np.savez(answers, signal=signal, ids=ids, names=list(module.state_dict()), **outputs)


if __name__ == "__main__":
    write(Path(__file__).parents[1] / "data" / sys.argv[1])
