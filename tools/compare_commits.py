"""Shows that a change left the plans and the results of the benchmark nets as they were.

    python -m tools.compare_commits record before.json [NET ...]   with one commit installed
    python -m tools.compare_commits check before.json [NET ...]    with the other

`make compare BASE=commit` does both. The two must run on the same instruction set.
"""

import argparse
import dataclasses
import difflib
import gc
import hashlib
import json
import sys
from pathlib import Path

import numpy as np

import lamella as lm
from benchmarks.frameworks import MOMENTUM, RATE
from benchmarks.frameworks.lamella import build
from benchmarks.workloads import WORKLOADS

STEPS = 3


def prepared(name):
    """A seeded trainer of this net, and a batch."""
    batch, shape, net = WORKLOADS[name]
    lm.seed(0)
    model, random = build(shape, net), np.random.default_rng(0)
    classes, *positions = model.graph.outputs[0].shape
    x = random.standard_normal((batch, *shape), np.float32)
    y = random.integers(classes, size=(batch, *positions))
    return lm.Trainer(model, "cross_entropy", lm.optim.SGD(RATE, momentum=MOMENTUM)), x, y


def observe(name):
    """Lines of text about one net, by topic."""
    trainer, x, y = prepared(name)
    model, batch, seen = trainer.model, len(x), {}
    seen["training kernels"], losses = planned(lambda: [trainer.step(x, y) for _ in range(STEPS)])
    seen["prediction kernels"], outputs = planned(lambda: model.predict(x, batch_size=batch))
    seen["results"] = [f"losses {digest(losses)}", f"prediction {digest(outputs)}"]
    seen["weights"] = [f"{key} {digest(values)}" for key, values in model.state().items()]
    profile = trainer.profile(x, y, seconds=0.001)
    seen["profile"] = [str(dataclasses.replace(layer, seconds={})) for layer in profile.layers]
    seen["memory"] = [f"arena {profile.arena_bytes}", *model.summary(batch).splitlines()]
    return seen


def planned(function):
    """The kernels of the plans that a call makes, and its result.

    No public name lists them. They are found on the heap, whichever modules define and hold them.
    """

    def plans():
        return [item for item in gc.get_objects() if type(item).__name__ == "Plan"]

    before, result = plans(), function()
    lines = [
        f"{step.op.name} by {step.kernel.name}: {tensors(step.inputs)} -> {tensors(step.outputs)}"
        for plan in plans()
        if plan not in before
        for step in plan.lowered.steps
    ]
    if not lines:
        sys.exit("no plan was found, so there are no kernels to compare")
    return lines, result


def tensors(operands):
    return ", ".join(f"{x.spec.shape} in order {x.layout}" for x in operands if x is not None)


def digest(values):
    return hashlib.sha256(np.asarray(values).tobytes()).hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("nets", nargs="*", default=list(WORKLOADS))
    arguments = parser.parse_args()
    if unknown := set(arguments.nets) - set(WORKLOADS):
        parser.error(f"no net is called {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if arguments.action == "record":
        seen = {name: observe(name) for name in arguments.nets}
        arguments.file.write_text(json.dumps(seen, indent=1))
        return 0
    recorded, changed = json.loads(arguments.file.read_text()), False
    for name in arguments.nets:
        differences = [
            line
            for topic, lines in observe(name).items()
            for line in difflib.unified_diff(
                recorded[name][topic], lines, f"{topic}, recorded", "now", n=1, lineterm=""
            )
        ]
        print(f"{name}: {'DIFFERENT' if differences else 'the same'}", *differences, sep="\n")
        changed |= bool(differences)
    return int(changed)


if __name__ == "__main__":
    sys.exit(main())
