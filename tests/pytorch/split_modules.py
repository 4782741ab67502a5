"""On every rank: models from PyTorch, split in each way, train as they do in one process."""

import sys

import numpy as np
from parallel.equal_steps import RANKS, check, targets_for
from support import normal

import lamella as lm

for path in sys.argv[1:]:
    model = lm.load(path)
    x = normal(2, *model.graph.inputs[0].usual_shape, dtype=np.float64)
    outputs = model.predict(x)
    y = {k: normal(*v.shape) for k, v in outputs.items()} if type(outputs) is dict else None
    ways = [lm.Parallel(), lm.Parallel(spatial=(RANKS,))]
    check(path, model, x, y or targets_for(model, x), ways)
