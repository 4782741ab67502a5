"""On several ranks too, a step that is refused changes nothing."""

import numpy as np
import pytest
from refused_steps import FAULTS, X, everything, refused_step

import lamella as lm
from lamella import nn

WAYS = {
    "sample": lm.Parallel(),
    "space": lm.Parallel(spatial=(lm.ranks(),)),
    "filter": lm.Parallel(filter=lm.ranks()),
    "shard": lm.Parallel(shard=True),
}

for way, parallel in WAYS.items():
    for fault in FAULTS:
        refused_step(fault, parallel=parallel)
    if way != "space":
        model = nn.Sequential(nn.Input(4), nn.Dense(4, bias=False), nn.Abs(), nn.Sqrt(name="root"))
        x = X * (np.arange(8) != 5)[:, None]
        with pytest.raises(lm.LamellaError, match="backward pass of layer 'root'"):
            lm.Trainer(model, "mse", parallel=parallel).step(x, X)

# Only the rank that holds the weight's last row sees its square overflow.
trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2), nn.Dense(1)), "mae", parallel=parallel)
trainer.model[1].weight.assign([[1, 1e25]])
trainer.model[0].bias.requires_grad = False
before = everything(trainer)
with pytest.raises(lm.LamellaError, match="update of dense_1.weight"):
    trainer.step(X, X[:, 0])
np.testing.assert_equal(everything(trainer), before)
