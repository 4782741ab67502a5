"""Finds the branches of a graph that must not share a region.

A region is one node to autograd. A backward pass that enters it frees all that it saved, and calls
the hooks of all its inputs, even of those that get no gradient.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lamella.torch.steps import Memory, Step, Trace, Value, values_in


def branches_of(trace: Trace) -> dict[Step, Hashable]:
    """A label for each step that a gradient goes through. A region holds only steps of one."""
    flows = {step: flow for step in trace.steps if (flow := _flow_of(step))}
    reached = _by_outputs(trace, flows)
    if any(value.is_hooked for value in values_in(trace.inputs)):
        return reached
    labels = _by_connection(flows)
    # One that is only detached may join any region, and nothing is then saved for it.
    used = {labels[step] for step, outputs in reached.items() if outputs}
    return {step: label for step, label in labels.items() if label in used}


def differentiated(steps: Sequence[Step], outputs: Sequence[Value]) -> set[Memory]:
    """All that the gradients of these outputs can come to, through these steps."""
    found = {value.memory for value in outputs if value.requires_grad}
    for call in reversed([call for step in steps for call in step.calls if call.grad]):
        if any(value.requires_grad and value.memory in found for value in call.outputs):
            found.update(value.memory for value in call.reads if value.requires_grad)
    return found


def _flow_of(step: Step) -> list[Memory]:
    """What the step reads and makes that has a place on autograd's tape."""
    made = [*values_in(step.result), *(x for call in step.calls for x in call.outputs)]
    if not (step.grad and any(value.requires_grad for value in made)):
        return []
    return [x.memory for x in (*step.reads, *made) if x.requires_grad and not x.root.is_leaf]


def _by_connection(flows: dict[Step, list[Memory]]) -> dict[Step, Hashable]:
    """Branches that share only weights, as an actor and a critic may, each allow a pass."""
    groups: dict[Memory, Memory] = defaultdict(Memory)
    for first, *others in flows.values():
        for other in others:
            groups[first].join(groups[other])
    return {step: groups[flow[0]].find() for step, flow in flows.items()}


def _by_outputs(trace: Trace, flows: dict[Step, list[Memory]]) -> dict[Step, Hashable]:
    """With these further cuts a pass never comes to the weights of a head that the loss ignores."""
    reached: dict[Memory, set[int]] = defaultdict(set)
    for position, value in enumerate(values_in(trace.outputs)):
        if value.requires_grad:
            reached[value.memory].add(position)
    labels: dict[Step, Hashable] = {}
    for step, flow in reversed(flows.items()):
        made = (*values_in(step.result), *step.writes)
        labels[step] = outputs = frozenset().union(*(reached[value.memory] for value in made))
        for memory in flow:
            reached[memory] |= outputs
    return labels
