"""Sorts the steps into stages, which are run by PyTorch and by Lamella in turn.

A step that Lamella takes joins the latest region if it can. A step that stays in PyTorch runs
before that region, or after it if it needs something from there. So a region ends only where one of
its steps needs what PyTorch has made of the region's own results, or belongs to another branch.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable

from lamella.torch import costs
from lamella.torch.branches import branches_of
from lamella.torch.functional import can_write_through
from lamella.torch.steps import Memory, Step, Trace, Value, values_in

# A step on fewer elements than this is not worth a cut.
_LIGHT = 1 << 14
# To copy so many elements takes longer than a cut.
_COPIED = 1 << 20
# To save a cut, at most so many elements are kept longer than eager PyTorch keeps them.
_WAITING = 1 << 22

TOO_SMALL = "its region is too small to gain"


def partition(trace: Trace, take_all: bool) -> dict[int, list[Step]]:
    """Sets the stage of each step, and returns the steps of each region by its stage."""
    _leave_shared_statistics(trace.steps)
    _leave_preparations(trace.steps, 0 if take_all else _LIGHT)
    _Stages(trace).assign()
    regions = defaultdict(list)
    for step in trace.steps:
        if not step.reason and step.computes:
            regions[step.stage].append(step)
    if not take_all:
        crossing = _crossings(trace)
        for stage, steps in list(regions.items()):
            if costs.saving(steps, list(crossing[stage])) <= 0:
                for step in regions.pop(stage):
                    step.leave(TOO_SMALL)
    return dict(regions)


def exposed_values(trace: Trace) -> set[Value]:
    """Tensors whose gradient the user's code could ask for, or hook."""
    given = [(step.args, step.kwargs) for step in trace.steps if step.exposes]
    exposed = [value for value in values_in((trace.outputs, given)) if value.requires_grad]
    for value in exposed:
        if value.view and value.view.name == "contiguous":  # They are one tensor.
            exposed.append(value.parent)
    return set(exposed)


def _leave_shared_statistics(steps: list[Step]) -> None:
    """A region updates running statistics only if they are inputs that nothing else uses."""
    used: set[Memory] = set()
    for step in steps:
        updated = [value for call in step.calls for value in call.updates]
        used.update(value.memory for value in step.reads if value not in updated)
    for step in steps:
        for call in step.calls:
            if any(value.step or value.memory in used for value in call.updates):
                step.leave("its running statistics are also used elsewhere")


def _leave_preparations(steps: list[Step], most: int) -> None:
    """Leaves small steps that lead only from the inputs to one of PyTorch's, which can then run
    before the region and not cut it. The random mask of stochastic depth is made so."""
    heavy: set[Memory] = set()
    light = []
    for step in steps:
        reads = [value for value in step.reads if value not in step.patterns]
        made = [value for call in step.calls for value in call.outputs]
        large = any(value.size > most or value.requires_grad for value in made) and reads
        if (large and step.computes and not step.reason) or any(
            value.memory in heavy for value in reads
        ):
            heavy.update(value.memory for value in (*made, *values_in(step.result)))
        else:
            light.append(step)
    wanted: set[Memory] = set()
    for step in reversed(light):
        if step.computes and any(x.memory in wanted for x in values_in(step.result) + step.writes):
            step.leave("it prepares a call that stays in PyTorch")
        if step.reason:
            wanted.update(value.memory for value in step.reads)


def _crossings(trace: Trace) -> dict[int, set[Value]]:
    """The tensors that enter or leave each stage."""
    crossing = defaultdict(set)
    uses = [(step.stage, step.reads) for step in trace.steps if step.computes]
    for stage, values in [*uses, (-1, values_in(trace.outputs))]:
        for value in values:
            if (origin := _origin(value)) != stage:
                crossing[stage].add(value)
                crossing[origin].add(value.root)
    return crossing


def _origin(value: Value) -> int:
    """The stage in which the value's memory comes to be."""
    step = value.root.step
    return step.stage if step else 0


class _Stages:
    def __init__(self, trace: Trace) -> None:
        self.steps, self.exposed = trace.steps, exposed_values(trace)
        self.region = 1
        #: The branch of each region, and the latest region of each branch since the last barrier.
        self.branches = branches_of(trace, self.exposed)
        self.owners: dict[int, Hashable] = {}
        self.homes: dict[Hashable, int] = {}
        #: The latest stage to read and to write each memory, and to have any other effect.
        self.read: dict[Memory, int] = defaultdict(int)
        self.written: dict[Memory, int] = defaultdict(int)
        self.effect = 0
        self.waiting = self.waiting_for = 0
        self.last_write = {x.root: step.index for step in self.steps for x in step.writes}
        self.writes = Counter(x.root for step in self.steps for x in step.writes)

    def assign(self) -> None:
        for step in self.steps:
            if not step.computes:
                continue
            if not step.reason:
                self._take(step)
            if step.barrier:
                step.stage = self.region + 1
                self.region += 2
                self.homes.clear()
            elif step.reason:
                self._limit_waiting(step)
                earliest = max(self._earliest(step), self.effect if step.ordered else 0)
                step.stage = max(self.region - 1, earliest + earliest % 2)
                self.effect = step.stage if step.ordered else self.effect
            for value in step.reads:
                self.read[value.memory] = max(self.read[value.memory], step.stage)
            for value in step.writes:
                self.written[value.memory] = step.stage

    def _limit_waiting(self, step: Step) -> None:
        """What a step makes ahead of the region, or reads after it, stays alive all through it."""
        if self.waiting_for != self.region:
            self.waiting, self.waiting_for = 0, self.region
        late = [value.root for value in step.reads if _origin(value) == self.region]
        made = [value for value in values_in(step.result) if value.step is step]
        size = sum(value.size for value in late or made)
        if self.waiting and self.waiting + size > _WAITING:
            self.region += 2
        self.waiting += size

    def _earliest(self, step: Step) -> int:
        after = [max(_origin(value), self.written[value.memory]) for value in step.reads]
        return max([0, *after, *(self.read[value.memory] for value in step.writes)])

    def _take(self, step: Step) -> None:
        earliest, branch = self._earliest(step), self.branches.get(step)
        stage = max(self.region, earliest | 1)
        if branch is not None and self.owners.get(stage, branch) != branch:
            home = self.homes.get(branch, -1)
            stage = home if home >= earliest else stage + 2
        if any(self._must_leave_first(value, step, stage) for value in step.reads):
            stage = max(stage, self.region) + 2
        step.stage = stage
        for call in step.calls:
            for value in call.writes:
                if _origin(value) != stage and value.is_counter:
                    return step.leave("it updates a counter, such as a batch norm's")
                if _origin(value) != stage:
                    return step.leave("it writes to a tensor from outside its region")
                if not can_write_through(value, call.grad):
                    return step.leave("it writes through a view or in a mode that Lamella leaves")
                if self._is_wasteful(value):
                    return step.leave("it writes a small part of a large tensor")
        self.region = max(self.region, stage)
        if branch is not None:
            self.owners[stage], self.homes[branch] = branch, stage

    def _is_wasteful(self, target: Value) -> bool:
        """In a region each write may copy the whole, as PyTorch's does only for a gradient."""
        whole = target.root
        copied = 0 if whole.requires_grad else whole.size * self.writes[whole]
        return 4 * target.size < whole.size and copied > _COPIED

    def _must_leave_first(self, value: Value, step: Step, stage: int) -> bool:
        """Autograd must see each use of an exposed tensor, or it would miss part of a gradient."""
        root = value.root
        return (
            step.grad
            and root.step is not step
            and _origin(value) == stage
            and step.index > self.last_write.get(root, -1)
            and not self.exposed.isdisjoint(value.lineage())
            and any(x.requires_grad for call in step.calls for x in call.outputs)
        )
