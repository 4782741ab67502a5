"""Finds the branches of a graph that must not share a region.

A region is one node to autograd. A backward pass that enters it frees all that it saved, and calls
the hooks of all its inputs, even of those that get no gradient.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lamella.torch.steps import Memory, Step, Trace, Value, values_in


def branches_of(trace: Trace, exposed: set[Value]) -> dict[Step, Hashable]:
    """A label for each step that a gradient goes through. A region holds only steps of one."""
    flows = {step: flow for step in trace.steps if (flow := _flow_of(step))}
    labels = _by_connection(flows)
    by_outputs, reached = _by_outputs(trace, flows)
    whole: dict[Hashable, set[int]] = defaultdict(set)
    for step, outputs in by_outputs.items():
        whole[labels[step]] |= outputs
    # The hooks of weights can be spared a pass that brings no gradient, but not those of these.
    if any(
        reached[value.memory] < whole[labels[step]]
        for step in flows
        if by_outputs[step]
        for value in _visible_activations(step, exposed)
    ):
        return dict(by_outputs)
    # One that is only detached may join any region, and nothing is then saved for it.
    return {step: label for step, label in labels.items() if whole[label]}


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


def _visible_activations(step: Step, exposed: set[Value]) -> list[Value]:
    """Those that it computes with, and on which the user's code may put a hook."""
    return [
        value
        for value in (step.reads if step.computes else ())
        if value.requires_grad and not value.root.is_leaf and value not in step.writes
        if value.root.step is None or not exposed.isdisjoint(value.lineage())
    ]


def _by_connection(flows: dict[Step, list[Memory]]) -> dict[Step, Hashable]:
    """Branches that share only weights, as an actor and a critic may, each allow a pass."""
    groups: dict[Memory, Memory] = defaultdict(Memory)
    for first, *others in flows.values():
        for other in others:
            groups[first].join(groups[other])
    return {step: groups[flow[0]].find() for step, flow in flows.items()}


def _by_outputs(
    trace: Trace, flows: dict[Step, list[Memory]]
) -> tuple[dict[Step, frozenset[int]], dict[Memory, set[int]]]:
    """The positions of the outputs that each step leads to, and that each memory does.

    With these as labels, a pass never comes to a head that the loss ignores.
    """
    reached: dict[Memory, set[int]] = defaultdict(set)
    for position, value in enumerate(values_in(trace.outputs)):
        if value.requires_grad:
            reached[value.memory].add(position)
    labels = {}
    for step, flow in reversed(flows.items()):
        made = (*values_in(step.result), *step.writes)
        labels[step] = outputs = frozenset().union(*(reached[value.memory] for value in made))
        for memory in flow:
            reached[memory] |= outputs
    return labels, reached
