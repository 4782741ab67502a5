"""One of Dynamo's graphs, made ready for one set of shapes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from lamella.aten import Unsupported
from lamella.torch import costs
from lamella.torch.host import cut_out, host_function
from lamella.torch.partition import partition
from lamella.torch.steps import Trace, Value
from lamella.torch.tracing import address_of, is_ordinary, trace

logger = logging.getLogger("lamella.torch")


@dataclass(frozen=True)
class Outcome:
    """What became of one node."""

    node: Any
    #: Why it stays in PyTorch. Empty if Lamella runs it.
    reason: str
    #: An estimate of eager PyTorch's time for it, in microseconds.
    work: float
    region: Any = None


@dataclass
class Specialisation:
    function: Callable[..., Any]
    #: Why the whole graph stays in PyTorch, if it does.
    reason: str = ""
    outcomes: list[Outcome] = field(default_factory=list)
    #: Faults of Lamella's own, each of which left something in PyTorch.
    failures: list[str] = field(default_factory=list)


def specialise(module: Any, inputs: Sequence[Any], take_all: bool) -> Specialisation:
    """It never raises: whatever goes wrong, the graph can still run in PyTorch."""
    try:
        return _specialise(module, inputs, take_all)
    except Unsupported as refusal:
        return Specialisation(module.forward, str(refusal))
    except Exception as error:
        return failed(module.forward, error)


def failed(eager: Callable[..., Any], error: Exception) -> Specialisation:
    failure = f"Lamella failed on a graph: {error!r}"
    logger.warning("%s. The graph runs in PyTorch.", failure)
    logger.debug("The failure in full", exc_info=error)
    return Specialisation(eager, failure, failures=[failure])


def _specialise(module: Any, inputs: Sequence[Any], take_all: bool) -> Specialisation:
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    if tensors and not any(map(is_ordinary, tensors)):
        raise Unsupported("none of its inputs is a plain CPU tensor")

    traced = trace(module, inputs, take_all)
    parts, needed = cut_out(traced, partition(traced, take_all))
    regions = {stage: part.region() for stage, part in parts.items()}
    function = module.forward
    if regions:
        function = host_function(module, traced, parts, regions, needed)
        function = _checking_aliases(function, module.forward, traced, inputs)
    outcomes = [
        Outcome(
            step.node,
            step.reason,
            costs.eager_time(step),
            None if step.reason else regions[step.stage],
        )
        for step in traced.steps
        if step.node.op != "get_attr" and (step.reason or step.stage in regions)
    ]
    return Specialisation(function, "", outcomes, traced.failures)


def _checking_aliases(
    fast: Callable[..., Any], eager: Callable[..., Any], traced: Trace, inputs: Sequence[Any]
) -> Callable[..., Any]:
    """Steps were moved past writes to inputs, trusting that just the same inputs share memory.

    Dynamo does not check that.
    """
    calls = [call for step in traced.steps for call in step.calls]
    updated = {value for call in calls for value in call.updates}
    written = {x.memory for step in traced.steps for x in step.writes if x not in updated}
    tensors = {i: x for i, x in enumerate(traced.inputs) if isinstance(x, Value) and x.size}
    targets = [value for value in tensors.values() if value.memory in written]
    # The counter of a batch norm is not worth a look at every weight.
    if all(value.is_counter for value in targets):
        tensors = {i: x for i, x in tensors.items() if x.dtype == torch.int64}
    if not targets or len(tensors) < 2:
        return fast
    positions = list(tensors)

    def sharing(args: Sequence[Any]) -> list[int]:
        """For each tensor, the position of the first with its memory."""
        first: dict[int, int] = {}
        return [first.setdefault(address_of(args[i]), i) for i in positions]

    allowed = positions, sharing(inputs)

    def checked(*args: Any) -> Any:
        return (fast if sharing(args) in allowed else eager)(*args)

    return checked
