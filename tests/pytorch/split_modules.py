"""On every rank, and with no PyTorch: these models train in each split as in one process."""

import sys

import numpy as np
from parallel.equal_steps import RANKS, agree
from support import FLOAT64_TOLERANCE, normal

import lamella as lm

P = lm.Parallel
for path in sys.argv[1:]:
    start, expected = lm.load(path).astype("float64"), None
    names, first = start.graph.output_names, min(start.graph.lent_names)
    shape = start.graph.inputs[0].usual_shape
    y = {
        name: normal(2, *own) for name, own in zip(names, start.output_shapes([shape]), strict=True)
    }
    for way in (False, P(), P(spatial=(RANKS,)), P(spatial=(1, RANKS), layers={first: P()})):
        model, x = start.clone(), normal(2, *shape, dtype=np.float64)
        lm.seed(1)
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.05, momentum=0.5), parallel=way)
        found = {"losses": [trainer.step(x, y) for _ in range(2)], **model.state()}
        outputs = model.predict(x, parallel=way or None)
        found |= outputs if len(names) > 1 else {"output": outputs}
        for name, values in (expected := expected or found).items():
            agree(found[name], values, FLOAT64_TOLERANCE, f"{path}, {way}: {name}")
assert "torch" not in sys.modules
