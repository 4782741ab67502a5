"""What a plan does, step by step, and how long each step takes."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lamella.compiler.executable import POISON, Launch
from lamella.compiler.lowering import Step
from lamella.compiler.plan import Plan
from lamella.core.backend import run_all
from lamella.core.devices import CPU
from lamella.core.dtypes import Buffer, Shape
from lamella.core.op import Copy
from lamella.core.recording import Origin
from lamella.core.storage import Storage


@dataclass(frozen=True)
class StepReport:
    origin: Origin
    #: The recorded ops that it carries out, each with the origin of its own.
    parts: tuple[tuple[str, Origin], ...]
    algorithm: str
    #: That of its first output.
    shape: Shape
    in_place: bool
    #: Those of the direct method, whichever was used, so that rates can be compared.
    flops: int
    #: The bytes of all that it reads and writes.
    traffic: int
    #: New arena memory that its outputs take.
    nbytes: int
    #: The outside array that it writes first, such as the weight of an update.
    writes: Storage | None
    seconds: float = 0.0


def explain(plan: Plan, *, constant: bool = False) -> list[StepReport]:
    """The steps of a replay, or those that make its constants."""
    return [_report(plan, step) for step in plan.lowered.steps if step.constant == constant]


def measure(plan: Plan, inputs: Sequence[Buffer], seconds: float) -> list[StepReport]:
    """Runs a prepared plan for about this long, and gives each step's median time."""
    steps: dict[int, list[Launch]] = {}
    for launch in plan.executable.launches:
        if launch.kernel != POISON:
            steps.setdefault(launch.step, []).append(launch)
    launches = [plan.bound(group) for group in steps.values()]
    times: list[list[float]] = [[] for _ in launches]
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        plan.load(inputs)
        plan.wait()
        for group, taken in zip(launches, times, strict=True):
            start = time.perf_counter()
            run_all(group)
            plan.wait()
            taken.append(time.perf_counter() - start)
        rounds += 1
    return [
        replace(report, seconds=statistics.median(taken))
        for report, taken in zip(explain(plan), times, strict=True)
    ]


def _report(plan: Plan, step: Step) -> StepReport:
    call, leases = step.call, plan.placement.leases
    if step.op is call.op:
        calls = call.replaces or (call,)
        parts = tuple((part.op.name, part.origin) for part in calls)
        flops = sum(part.op.flops(*(v and v.spec for v in part.inputs)) for part in calls)
    else:
        parts = (("Relayout" if isinstance(step.op, Copy) else step.op.name, call.origin),)
        flops = 0
    held = {leases[tensor.block] for tensor in step.reads if tensor.block in leases}
    made = [leases[tensor.block] for tensor in step.outputs if tensor.block in leases]
    in_place = any(lease in held for lease in made)
    nbytes = sum(lease.nbytes for lease in made if lease not in held)
    traffic = sum(tensor.spec.nbytes for tensor in (*step.reads, *step.outputs))
    writes = call.outputs[0].storage
    algorithm = step.kernel.name
    on_host = all(tensor.block.device == CPU for tensor in (*step.reads, *step.outputs))
    if on_host and plan.lowered.uses_gpu:
        algorithm = f"{step.op.name} on the host"
    shape = step.outputs[0].spec.shape
    return StepReport(
        call.origin, parts, algorithm, shape, in_place, flops, traffic, nbytes, writes
    )
