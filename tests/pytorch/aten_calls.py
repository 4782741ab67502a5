"""Catches the ATen calls that PyTorch code makes, and checks each against its converter."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import lamella as lm
from lamella import aten
from lamella.aten.links import links_of
from lamella.aten.table import WRITES
from lamella.torch.nodes import name_of, node_of

# Only the shapes and types of their results can be compared.
UNPREDICTABLE = ("empty", "rand", "dropout", "bernoulli", "uniform", "normal", "exponential")


class Call(NamedTuple):
    op: Any
    args: tuple
    kwargs: dict

    @property
    def name(self):
        return name_of(self.op)

    def __str__(self):
        def shown(x):
            return x if x.numel() < 8 else f"{x.dtype}{list(x.shape)}"

        return f"{self.name}{tree_map_only(torch.Tensor, shown, (self.args, self.kwargs))}"


class _Catching(TorchDispatchMode):
    def __init__(self, inner):
        super().__init__()
        self.calls, self._inner = [], inner

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not aten.knows(name_of(op)):
            return op(*args, **kwargs)
        call = Call(op, *tree_map_only(torch.Tensor, torch.clone, (args, kwargs)))
        with self:  # What it is made of may reach a converter too.
            result = op.decompose(*args, **kwargs) if self._inner else NotImplemented
        result = op(*args, **kwargs) if result is NotImplemented else result
        self.calls.append(call)
        return result


def calls_in(function, *, inner):
    """Those for which there is a converter and, with `inner`, those that they decompose into."""
    # Only in inference mode does an op arrive whole.
    with torch.inference_mode(), _Catching(inner) as mode:
        function()
    return mode.calls


def _is_random(node):
    if "scaled_dot_product" in node.op:
        return node.args[3 if "flash" in node.op else 4] > 0
    if node.op == "rrelu.default":
        return node.args[3]
    return any(word in node.op for word in UNPREDICTABLE)


def _has_ties(node, x):
    """PyTorch promises no order among them, unless a sort is stable."""
    if node.op not in ("topk.default", "sort.default", "argsort.default"):
        return False
    dim = node.args[2 if "topk" in node.op else 1]
    ordered = x.detach().reshape(x.shape or 1).double().nan_to_num(1e300).sort(dim).values
    return bool((ordered.diff(dim=dim) == 0).any())


def _is_scratch(node, slot):
    """Whether a result means something only to PyTorch's backward pass."""
    if "embedding_bag" in node.op:
        return slot > 0
    unreduced = "nll_loss" in node.op and node.args[3] == 0
    return slot == 1 and (unreduced or "log_sigmoid" in node.op or "flash" in node.op)


def _seed(slot, shape):
    """A result's gradient."""
    return np.random.default_rng(slot).standard_normal(shape, "float32")


class _Outcome(NamedTuple):
    node: aten.Node
    inputs: list
    #: By their names: the results, the inputs that were written, and the gradients.
    values: dict
    #: The positions of the inputs that got a gradient, if only of zeros.
    reached: set


def _in_pytorch(call, *, differentiate=True, wide=False):
    statistics = call.args[3:5] if "batch_norm" in call.name else ()
    fixed = [*statistics, *(call.args[slot] for slot in WRITES.get(call.name, ()))]

    def fresh(x):
        trainable = differentiate and x.is_floating_point() and not any(x is y for y in fixed)
        x = x.detach().double() if wide and x.dtype == torch.float32 else x.detach()
        return x.clone().requires_grad_(trainable)

    def ref_of(x):
        tensors.append(x)
        return aten.Ref(len(tensors) - 1)

    tensors = []
    args, kwargs = tree_map_only(torch.Tensor, fresh, (call.args, call.kwargs))
    node = node_of(call.op, args, kwargs, ref_of, ())
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    results = {
        slot: y
        for slot, y in enumerate(tree_leaves(call.op(*args, **kwargs)))
        if y is not None and not _is_scratch(node, slot)
    }
    slots = range(max(results, default=-1) + 1)
    outputs = tuple(aten.Ref(len(inputs) + slot) if slot in results else None for slot in slots)
    values = {("result", slot): y for slot, y in results.items()}
    if call.name in WRITES:
        values |= {("input", slot): x for slot, x in enumerate(tensors)}
    ends = {slot: y for slot, y in results.items() if getattr(y, "requires_grad", False)}
    sources = {
        ("gradient", slot): x for slot, x in enumerate(tensors) if inputs[slot].requires_grad
    }
    reached = set()
    if ends and sources:
        seeds = [torch.tensor(_seed(slot, y.shape), dtype=y.dtype) for slot, y in ends.items()]
        found = torch.autograd.grad([*ends.values()], [*sources.values()], seeds, allow_unused=True)
        for (key, x), gradient in zip(sources.items(), found, strict=True):
            values[key] = torch.zeros_like(x) if gradient is None else gradient
            reached.update(() if gradient is None else key[1:])
    return _Outcome(aten.Node(node.op, node.args, outputs), inputs, values, reached)


def _in_lamella(wanted, planned):
    node, arrays = wanted.node, [x.detach().numpy().copy() for x in wanted.inputs]
    variables = [
        lm.Variable(values, x.requires_grad, dtype=values.dtype)
        for values, x in zip(arrays, wanted.inputs, strict=True)
    ]
    slots = [slot for slot, ref in enumerate(node.outputs) if ref]
    inputs = tuple(map(aten.Ref, range(len(variables))))
    graph = aten.Graph(inputs, (node,), tuple(filter(None, node.outputs)))

    def step():
        results = dict(zip(slots, aten.run(graph, variables), strict=True))
        for slot, y in results.items():
            if getattr(wanted.values["result", slot], "requires_grad", False) and y.requires_grad:
                y.backward(_seed(slot, y.shape))
        return results

    values = {("result", slot): y for slot, y in (lm.compile(step) if planned else step)().items()}
    values |= {("input", slot): x for slot, x in enumerate(variables)}
    return values | {("gradient", slot): x.grad for slot, x in enumerate(variables)}


def run_planned(call):
    """The first result, from Lamella alone."""
    variables = []

    def ref_of(x):
        variables.append(lm.Variable(x.numpy(), dtype=x.numpy().dtype))
        return aten.Ref(len(variables))

    node = node_of(*call, ref_of, [aten.Ref(0)])
    graph = aten.Graph(node.reads, (node,), node.outputs)
    return lm.compile(lambda *inputs: aten.run(graph, inputs)[0])(*variables)


def _described(x):
    tensor = isinstance(x, torch.Tensor)
    return aten.Tensor(tuple(x.shape), str(x.dtype).removeprefix("torch.")) if tensor else x


def _array(x):
    return x.numpy(force=True) if isinstance(x, torch.Tensor) else np.asarray(x)


def _agree(found, wanted, is_sum):
    if wanted.dtype.kind != "f":
        return found == wanted
    # The rounding error of a sum follows its terms, and not its own size.
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1) if is_sum else 1
    error = 1e-5 if found.dtype == "float32" else 1e-10
    with np.errstate(all="ignore"):
        return np.isclose(found, wanted, 2 * error, error * scale, equal_nan=True)


def _has_no_slope(wanted, ours, theirs, is_sum):
    """At a pole, neither gradient may be finite. At NaN or infinity, they may be anything."""
    inputs = [np.isfinite(_array(x)) for x in wanted.inputs]
    at_pole = ~np.isfinite(ours) & ~np.isfinite(theirs)
    if not is_sum:
        return at_pole | ~reduce(np.logical_and, inputs)
    # An infinity that only hides a value, as in a mask, leaves the gradients defined.
    spoilt = np.isnan(_array(wanted.values["result", 0])).any() or not np.isfinite(theirs).all()
    return at_pole | (spoilt and not all(finite.all() for finite in inputs))


def _check_links(call, wanted, promised):
    node, inputs = wanted.node, tuple(map(aten.Ref, range(len(wanted.inputs))))
    graph = aten.Graph(inputs, (node,), tuple(filter(None, node.outputs)))
    trainable = {ref: ref.number for ref in inputs if wanted.inputs[ref.number].requires_grad}
    links = links_of(graph, dict(zip(node.outputs, promised, strict=True)), trainable)
    assert set().union(*links) == wanted.reached, f"{call}: links {links}, not {wanted.reached}"
    for ref, linked in zip(graph.outputs if wanted.reached else (), links, strict=False):
        y = wanted.values["result", node.outputs.index(ref)]
        assert bool(linked) == getattr(y, "requires_grad", False), f"{call}: links of {ref}"


def check(call, *, planned=False):
    """Asserts PyTorch's results, gradients and writes, or raises `aten.Unsupported`.

    Where PyTorch's float32 is itself too far from its float64, either counts.
    """
    given = [x for x in tree_leaves((call.args, call.kwargs)) if isinstance(x, torch.Tensor)]
    if any(x.layout != torch.strided or x.is_meta for x in given):
        raise aten.Unsupported("it is no plain tensor")
    try:
        wanted, differentiate = _in_pytorch(call), True
    except RuntimeError:  # PyTorch lacks one of the gradients.
        wanted, differentiate = _in_pytorch(call, differentiate=False), False
    node = wanted.node
    try:
        promised = aten.probe(
            node, {aten.Ref(n): _described(x) for n, x in enumerate(wanted.inputs)}
        )
    except aten.Unsupported as error:
        assert f"do not fit {node.op}" not in str(error), f"{call}: {error}"
        raise
    _check_links(call, wanted, promised)
    found, tied = _in_lamella(wanted, planned), wanted.inputs and _has_ties(node, wanted.inputs[0])
    for key, value in wanted.values.items():
        ours, theirs = _array(found[key]), _array(value)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{call}: {key}"
        assert key[0] != "result" or promised[key[1]] == _described(value), f"{call}: {promised}"
        if _is_random(node) or (tied and (key != ("result", 0) or "arg" in node.op)):
            continue
        pointwise = torch.Tag.pointwise in call.op.tags
        is_sum = not pointwise or ours.shape != wanted.values["result", 0].shape
        right = _agree(ours, theirs, is_sum)
        if key[0] == "gradient":
            right = right | _has_no_slope(wanted, ours, theirs, is_sum)
        if not right.all() and ours.dtype == "float32":
            exact = _in_pytorch(call, differentiate=differentiate, wide=True).values[key]
            right = right | _agree(ours, _array(exact), is_sum)
        assert right.all(), f"{call}: {key} is {ours[~right][:6]}, not {theirs[~right][:6]}"
