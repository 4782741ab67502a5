"""The two halves for one form of a region's inputs, as a node of PyTorch's autograd."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import Context
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lamella.autograd.tree import grad
from lamella.autograd.variable import Variable
from lamella.backends.cpu import machine
from lamella.compiler.cutting import Function
from lamella.compiler.halves import Ends, Half, Halves, Strided
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentTypeError, LamellaError
from lamella.torch.hooks import spare_hooks_behind

#: What a run raises for its arguments, before it has written any.
REFUSED = (ValueError, IndexError, LamellaError)

_tensor_of = torch._C._from_dlpack
_address, _size, _stride = Tensor.data_ptr, Tensor.size, Tensor.stride
_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}
_TORCH_DTYPES = {ours: theirs for theirs, ours in _DTYPES.items()}
_dtype, _traits = attrgetter("dtype"), attrgetter("dtype", "requires_grad")
with torch.inference_mode(False):
    _NOTHING = torch.empty(0, device="cpu")
_will_run = torch._C._will_engine_execute_node
#: Whether the backward pass is one that was given no `inputs`.
_wants_all = torch.autograd.Variable._execution_engine.is_checkpoint_valid
_graph_is_retained = torch._C._autograd._get_current_graph_task_keep_graph
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def form_of(tensors: Sequence[Tensor]) -> Hashable:
    """All that a plan for these depends on."""
    mode = torch.is_grad_enabled(), torch.get_num_threads()
    return mode, *map(_size, tensors), *map(_stride, tensors), *map(_traits, tensors)


def may_be_hooked() -> bool:
    """Whether hooks, such as a checkpoint's, may be waiting for what is saved."""
    return _saving_hooks(True) is not None


class Computation(NamedTuple):
    function: Function
    #: The same in PyTorch, if there is that.
    original: Callable[..., Sequence[Tensor]] | None
    strides: Sequence[Shape | None]
    #: Of the inputs, and which are wanted: for each output, those that PyTorch would reach from it.
    links: Callable[[Sequence[Strided], Sequence[bool]], list[set[int]]] | None
    watched: Ends
    #: Is told why PyTorch ran in our place.
    report: Callable[[Exception], None]


class RegionPlan:
    """Make it in a `Context` of its own, out of reach of any `lm.no_grad` around the call."""

    def __init__(self, computation: Computation, tensors: Sequence[Tensor]) -> None:
        self.computation = computation
        self._passes = self._reruns = 0
        self._derivatives: dict[Hashable, RegionPlan] = {}
        wanted = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
        function, _, strides, links, watched, _ = computation
        with machine.using_threads(torch.get_num_threads()):
            halves = Halves(function, list(map(_strided, tensors)), wanted, strides, watched)
        if any(wanted[n] for n in halves.written):
            raise ArgumentTypeError("an input that needs a gradient is written")
        self.halves = halves
        self.wanted = [n for n, flag in enumerate(wanted) if flag]
        #: For some outputs, the inputs to which PyTorch's autograd gives zeros and ours nothing.
        self.zeros = (
            _unreached(halves, links(halves.inputs, wanted)) if links and self.wanted else {}
        )
        self._tracked = {*halves.differentiable, *self.zeros}
        self.constant = [n for n in range(len(strides)) if n not in self._tracked]
        settled = {*halves.read.inputs, *halves.written}.difference(halves.replaced)
        #: The inputs that only `create_graph` reads again.
        self.unread = [n for n in range(len(tensors)) if n not in settled]
        forms = [
            *(halves.inputs[n] for n in halves.read.inputs),
            *(halves.outputs[n] for n in halves.read.outputs),
        ]
        self._read = [(x.shape, x.strides, _TORCH_DTYPES[x.dtype]) for x in forms]

    def __call__(self, tensors: Sequence[Tensor], keys: list[Buffer] | None = None) -> Any:
        halves = self.halves
        if keys is None:
            keys = halves.draw(_next_seed()) if halves.is_random else []
        if self._tracked:
            self._passes += 1
            return _apply(self, keys, *tensors)[: len(halves.outputs)]
        outputs, _ = halves.forward(list(map(_address, tensors)), keys)
        return tuple(map(_tensor_of, outputs))

    def is_futile(self) -> bool:
        """Whether most passes have had to be run again by PyTorch, for `create_graph`."""
        # A checkpoint expects the same tensors to be saved in both of its runs.
        return self._reruns > max(2, self._passes / 2) and not may_be_hooked()

    def as_planned(self, saved: Sequence[Tensor]) -> Sequence[Tensor]:
        """A hook or `p.data = ...` may have put something else in a saved tensor's place."""
        forms = list(zip(map(_size, saved), map(_stride, saved), map(_dtype, saved), strict=True))
        if forms == self._read:
            return saved
        return [
            x if form == wanted else _rearranged(x, *wanted)
            for x, form, wanted in zip(saved, forms, self._read, strict=True)
        ]

    def gradients_again(
        self,
        inputs: list[Tensor],
        keys: list[Buffer],
        seeds: Sequence[Tensor | None],
        unwanted: tuple[int, ...],
    ) -> list[Tensor | None]:
        """From the inputs alone, and so that autograd can follow."""
        halves, original = self.halves, self.computation.original
        for n in halves.replaced:
            inputs[n] = inputs[n].clone()
        present = zip(halves.differentiable, seeds, strict=True)
        given = {n: seed for n, seed in present if seed is not None}
        numbers = halves.reached_from([seed is not None for seed in seeds], unwanted)
        if not numbers:
            return [None] * len(inputs)
        if original is None or halves.is_random:  # PyTorch would draw other noise.
            tensors = [*inputs, *given.values()]
            gradients = self._derivative(tuple(given), tuple(numbers), tensors)(tensors, keys)
        else:
            self._reruns += torch.is_grad_enabled()
            gradients = _gradients_in_pytorch(original, inputs, given, numbers)
        found = dict(zip(numbers, gradients, strict=True))
        return [found.get(n) for n in range(len(inputs))]

    def _derivative(self, outputs: Shape, inputs: Shape, tensors: list[Tensor]) -> "RegionPlan":
        key = outputs, inputs, form_of(tensors)
        if key not in self._derivatives:
            computation = self.computation._replace(
                function=partial(_gradients_of, self.computation.function, outputs, inputs),
                original=None,
                strides=[None] * len(inputs),
                links=None,
                watched=Ends(self.computation.watched.inputs),
            )
            self._derivatives[key] = Context().run(RegionPlan, computation, tensors)
        return self._derivatives[key]


def _unreached(halves: Halves, links: Sequence[set[int]]) -> dict[int, set[int]]:
    """By output, those of the linked inputs for which the backward half has no gradient."""
    found = {}
    for y, linked in enumerate(links):
        seeds = [n == y for n in halves.differentiable]
        if inputs := linked.difference(halves.reached_from(seeds, ()) if any(seeds) else ()):
            found[y] = inputs
    return found


class _Pass(NamedTuple):
    """What a forward pass leaves for backward, beside the tensors that autograd keeps."""

    keys: list[Buffer]
    #: None if it too is among those tensors, where hooks can drop or move it.
    memory: list[Any] | None
    #: For each `unread` input: itself, or a stand-in if it has an echo, and its version then.
    unread: list[tuple[Tensor, int]]
    #: The weights that are kept here instead, by their numbers, with their versions then. Autograd
    #: would check them all, but one head may be updated before the backward pass of another.
    weights: dict[int, tuple[Tensor, int]]


class LamellaRegion(torch.autograd.Function):  # type: ignore[misc]
    """Its last outputs are *echoes* of the activations that only `create_graph` needs.

    To hold one itself would make a cycle after `x += f(x)`, and autograd would refuse that write.
    """

    @staticmethod
    def forward(ctx: Any, plan: RegionPlan, keys: list[Buffer], *tensors: Tensor) -> Any:
        halves = plan.halves
        hooked = may_be_hooked()
        unread: list[tuple[Tensor, int]] = []
        echoes, ctx.echoed = [], []
        for n in plan.unread:
            x = tensors[n]
            if not x.requires_grad:
                x = x.clone() if n in halves.replaced else x.detach()
            elif not x.is_leaf:
                echoes.append(x.data)
                ctx.echoed.append(n)
                x = x.detach()
                x.data = _NOTHING  # It still shares the version, but holds no memory.
            unread.append((x, 0 if x.is_inference() else x._version))
        capsules, memory = halves.forward(list(map(_address, tensors)), keys)
        outputs = list(map(_tensor_of, capsules))
        weights = {
            n: (x, x._version)
            for n in (halves.read.inputs if len(halves.differentiable) > 1 and not hooked else ())
            if (x := tensors[n]).requires_grad and x.is_leaf
        }
        ctx.save_for_backward(
            *[None if n in weights else tensors[n] for n in halves.read.inputs],
            *[outputs[n] for n in halves.read.outputs],
            *echoes,
            *[torch.from_numpy(np.frombuffer(x, np.uint8)) for x in (memory if hooked else ())],
        )
        ctx.plan, ctx.left = plan, _Pass(keys, None if hooked else memory, unread, weights)
        ctx.set_materialize_grads(False)
        if plan.constant:
            ctx.mark_non_differentiable(*[outputs[n] for n in plan.constant])
        return (*outputs, *echoes)

    @staticmethod
    # A compiled function may be what calls `backward`, and Dynamo must not follow it here.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        plan: RegionPlan = ctx.plan
        halves = plan.halves
        seeds = [grads[n] for n in halves.differentiable]
        if any(seed is not None for seed in seeds):
            found = _gradients(ctx, seeds)
        else:
            found = [None] * len(halves.inputs)
        for n, more in zip(ctx.echoed, grads[len(halves.outputs) :], strict=True):
            if more is not None:
                found[n] = more if found[n] is None else found[n] + more
        for y, inputs in plan.zeros.items():
            for n in inputs if grads[y] is not None else ():
                found[n] = _zeros(halves.inputs[n]) if found[n] is None else found[n]
        missed = [n for n in plan.wanted if found[n] is None]
        if missed and any(grad is not None for grad in grads):
            edges = ctx.next_functions
            spare_hooks_behind([edges[n][0] for n in missed])
        return (None, None, *found)


# The wrapper around this serves torch.func, which never gets here, and looks at each argument.
_apply = super(torch.autograd.Function, LamellaRegion).apply


def _gradients(ctx: Any, seeds: list[Tensor | None]) -> list[Tensor | None]:
    plan: RegionPlan = ctx.plan
    saved, left = ctx.saved_tensors, ctx.left
    if left is None:
        raise RuntimeError(
            "Trying to backward through the graph a second time. Saved intermediate values of the "
            "graph are freed when you call .backward(), unless you specify retain_graph=True"
        )
    halves = plan.halves
    count = len(halves.read.inputs) + len(halves.read.outputs)
    unwanted = () if _wants_all() else _unwanted(ctx.next_functions, halves.reached)
    half = None if torch.is_grad_enabled() else _half_for(plan, seeds, unwanted)
    if left.weights:
        saved = _with_weights(saved, left, halves.read.inputs, half)
    if half is None:
        return plan.gradients_again(_inputs_again(ctx, saved, count), left.keys, seeds, unwanted)

    read, memory = plan.as_planned(saved[:count]), left.memory
    consume = memory is not None and not _graph_is_retained()
    if memory is None:
        memory = [x.contiguous().numpy() for x in saved[count + len(ctx.echoed) :]]
    elif consume:
        # A graph that has saved nothing may be gone through again.
        ctx.left = None if memory or left.weights else left._replace(unread=[])
    given = [_address(seed) for seed in seeds if seed is not None]
    capsules = half.run([*map(_address, read), *left.keys, *given, *memory], consume)
    found: list[Tensor | None] = [None] * len(halves.inputs)
    for n, gradient in zip(half.numbers, map(_tensor_of, capsules), strict=True):
        found[n] = gradient
    return found


def _with_weights(
    saved: Sequence[Tensor], left: _Pass, inputs: Collection[int], half: Half | None
) -> list[Tensor]:
    """Puts them in their places among the saved tensors."""
    whole = list(saved)
    for position, n in enumerate(inputs):
        if n in left.weights:
            whole[position], version = left.weights[n]
            if whole[position]._version != version and (half is None or n in half.involved):
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: a weight of shape {tuple(whole[position].shape)}"
                )
    return whole


def _unwanted(edges: Sequence[Any], inputs: Sequence[int]) -> tuple[int, ...]:
    """Those that `autograd.grad` was not asked about."""

    def is_wanted(n: int) -> bool:
        try:
            return bool(_will_run(edges[n][0]))
        except RuntimeError:  # So it answers for a leaf that was asked about.
            return True

    return tuple(n for n in inputs if not is_wanted(n))


def _half_for(
    plan: RegionPlan, seeds: list[Tensor | None], unwanted: tuple[int, ...]
) -> Half | None:
    """None if it takes PyTorch, as for seeds that `vmap` has batched. Makes odd `seeds` plain."""
    try:
        for n, seed in enumerate(seeds):
            if seed is not None and (seed.layout != torch.strided or seed.is_neg()):
                seeds[n] = seed.to_dense().resolve_neg()
            elif seed is not None and not _address(seed):
                seeds[n] = torch.zeros(seed.shape, dtype=seed.dtype, device="cpu")
    except RuntimeError:
        return None
    try:
        strides = tuple([x if x is None else _stride(x) for x in seeds])
        return plan.halves.backward(strides, unwanted)
    except Exception as error:
        plan.computation.report(error)
        return None


def _inputs_again(ctx: Any, saved: Sequence[Tensor], count: int) -> list[Tensor]:
    halves = ctx.plan.halves
    found = dict(zip(halves.read.inputs, saved, strict=False))
    found.update(zip(ctx.echoed, saved[count:], strict=False))
    for n in set(halves.written).difference(halves.replaced):  # No output comes from these.
        found[n] = _zeros(halves.inputs[n])
    for n, (x, version) in zip(ctx.plan.unread, ctx.left.unread, strict=False):
        if not x.is_inference() and x._version != version:
            raise RuntimeError(
                "one of the variables needed for create_graph=True has been modified by an inplace "
                f"operation: an input of shape {halves.inputs[n].shape} to a compiled region"
            )
        found.setdefault(n, x)
    if len(found) < len(halves.inputs):
        raise RuntimeError("create_graph=True needs retain_graph=True in earlier backward passes")
    return [found[n] for n in range(len(found))]


def _gradients_in_pytorch(
    original: Callable[..., Sequence[Tensor]],
    inputs: list[Tensor],
    seeds: dict[int, Tensor],
    numbers: Sequence[int],
) -> Any:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # One input may come from another, and the gradient must not go that way twice.
        inputs = [x.view_as(x) if x.requires_grad else x for x in inputs]
        outputs = original(*inputs)
    seeds = {n: seed for n, seed in seeds.items() if outputs[n].requires_grad}
    return torch.autograd.grad(
        [outputs[n] for n in seeds],
        [inputs[n] for n in numbers],
        list(seeds.values()),
        create_graph=create_graph,
        allow_unused=True,
    )


def _gradients_of(
    function: Function, outputs: Sequence[int], inputs: Sequence[int], given: list[Variable]
) -> Any:
    """The last of `given` are the seeds of these outputs."""
    sources, seeds = given[: -len(outputs)], given[-len(outputs) :]
    for n in inputs:
        sources[n].requires_grad = True
    results = function(sources)
    return grad(
        [results[n] for n in outputs], [sources[n] for n in inputs], seeds, create_graph=True
    )


def _strided(x: Tensor) -> Strided:
    plain = type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided
    if not (plain and x.is_cpu and x.dtype in _DTYPES) or x.is_neg():
        raise ArgumentTypeError(f"an input is a {type(x).__name__} of {x.dtype} on {x.device}")
    return Strided(tuple(x.shape), _DTYPES[x.dtype], x.stride())


def _zeros(like: Strided) -> Tensor:
    return torch.zeros(like.shape, dtype=_TORCH_DTYPES[like.dtype], device="cpu")


def _rearranged(x: Tensor, shape: Shape, strides: Shape, dtype: Any) -> Tensor:
    if x.shape != shape:
        raise RuntimeError(f"a tensor saved for backward had shape {shape}, and has {x.shape} now")
    once = tuple(slice(None if step else 1) for step in strides)
    result = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    result[once].copy_(x[once])
    return result


def _next_seed() -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
