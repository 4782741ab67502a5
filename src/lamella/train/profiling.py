"""Where the time of a training step goes, layer by layer."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from lamella.compiler.explain import StepReport, measure
from lamella.compiler.plan import Plan
from lamella.compiler.planner import Traced
from lamella.compiler.trace import Trace
from lamella.core.array import Array
from lamella.core.dtypes import Buffer
from lamella.core.errors import StateError
from lamella.core.random import keys_kept
from lamella.core.recording import Origin
from lamella.core.tables import table
from lamella.nn.interface import megabytes
from lamella.train.step.batch import Batch
from lamella.train.step.forward_backward import StepRequest
from lamella.train.step.stepper import Stepper

PHASES = ("forward", "backward", "update")
# Kernels that go without saying.
_USUAL = ("native", "cuda", "cupy")


@dataclass
class LayerProfile:
    """A fused step counts towards the first of its layers."""

    name: str
    #: By phase.
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    flops: int = 0
    #: The bytes that its steps read and write.
    traffic: int = 0
    #: Arena memory that its forward results take.
    nbytes: int = 0
    #: The convolution algorithms, fallbacks and transfers of its steps, in order.
    algorithms: list[str] = field(default_factory=list)
    fused_into: list[str] = field(default_factory=list)
    in_place: list[str] = field(default_factory=list)


@dataclass
class Profile:
    """Printing it gives a table."""

    layers: list[LayerProfile]
    batch_size: int
    arena_bytes: int

    def __str__(self) -> str:
        total = LayerProfile("total", flops=sum(layer.flops for layer in self.layers))
        for phase in PHASES:
            total.seconds[phase] = sum(layer.seconds[phase] for layer in self.layers)
        headings = ("layer", *(f"{phase} ms" for phase in PHASES), "GFLOP/s", "memory", "how")
        rows = [_row(layer) for layer in (*self.layers, total)]
        milliseconds = 1e3 * sum(total.seconds.values())
        return (
            f"{table(headings, rows, right=range(1, 6))}\n{milliseconds:.2f} ms for a step of "
            f"{self.batch_size} samples, in an arena of {megabytes(self.arena_bytes)}"
        )


def profile(stepper: Stepper, batch: Batch, seconds: float) -> Profile:
    """Trains a copy, so that the model, the optimizer and the random keys stay as they are."""
    stepper = copy.deepcopy(stepper)
    key, function, inputs, dtypes = stepper.planner_arguments(StepRequest(batch, train=True))
    stepper.optimizer.lr = 0  # The same batch over and over would drive the weights to extremes.
    plans: list[Plan] = []
    reports: list[StepReport] = []

    def time_plan(plan: Plan, given: Sequence[Buffer]) -> None:
        plans.append(plan)
        reports.extend(measure(plan, given, seconds))

    with keys_kept():
        if isinstance(key, Traced):
            stepper.planner.observer = time_plan
            # As promised, a custom op is a call within the plan, and so is timed too.
            with Trace(stepper.planner.run_segment, "end", promised=True):
                results = function(list(map(Array.wrapping, inputs, dtypes)))
            del results  # Only what is held until the end is computed.
        elif key is not None:
            time_plan(stepper.planner.prepare(key, function, inputs, dtypes), inputs)
    phases = {report.origin.phase for report in reports}
    if not reports or (isinstance(key, Traced) and "update" not in phases):
        raise StateError(
            "only a planned step can be profiled, and this one runs eagerly: it has plan=False, "
            "a watched layer, or a layer or loss function that reads a value"
        )
    owners: dict[object, str] = {
        variable.data.storage: path[:-1]
        for path, layer in stepper.model.walk()
        for variable in layer.own_parameters()
    }
    names = [owners.get(report.writes) or _name(report.origin) for report in reports]
    arena = max(plan.placement.nbytes for plan in plans)
    return Profile(_by_layer(reports, names), len(batch), arena)


def _by_layer(reports: Sequence[StepReport], names: Sequence[str]) -> list[LayerProfile]:
    layers: dict[str, LayerProfile] = {}

    def named(name: str) -> LayerProfile:
        return layers.setdefault(name, LayerProfile(name))

    for report, name in zip(reports, names, strict=True):
        layer, phase = named(name), report.origin.phase
        layer.seconds[phase] += report.seconds
        layer.flops += report.flops
        layer.traffic += report.traffic
        layer.nbytes += report.nbytes if phase == "forward" else 0
        if report.algorithm not in _USUAL:
            layer.algorithms.append(report.algorithm)
        if report.in_place:
            layer.in_place.append(phase)
        for _, origin in report.parts:
            if origin.path != report.origin.path:
                named(_name(origin)).fused_into.append(name)
    return list(layers.values())


def _name(origin: Origin) -> str:
    return ".".join(origin.path) or "(model)"


def _row(layer: LayerProfile) -> list[str]:
    seconds = sum(layer.seconds.values())
    notes = [name if n == 1 else f"{n}x {name}" for name, n in Counter(layer.algorithms).items()]
    for label, items in (("fused into", layer.fused_into), ("in place:", layer.in_place)):
        if items:
            notes.append(f"{label} {' and '.join(dict.fromkeys(items))}")
    return [
        layer.name,
        *(f"{1e3 * taken:.3f}" if taken else "" for taken in layer.seconds.values()),
        f"{layer.flops / seconds / 1e9:.0f}" if layer.flops else "",
        megabytes(layer.nbytes) if layer.nbytes else "",
        "; ".join(notes),
    ]
