"""One of Dynamo's graphs, and the choice of how each call of it runs."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from lamella.torch.admission import Admission
from lamella.torch.custom_gradients import restore_functions
from lamella.torch.floats import float_inputs, keep_floats_as_tensors
from lamella.torch.region import Compiling
from lamella.torch.region_plan import may_be_hooked
from lamella.torch.specialisation import Specialisation, failed, specialise
from lamella.torch.tracing import target_name

#: The name under which a profiler sees a watched graph.
MARKER = "lamella::graph"

Seen = list[tuple["CompiledGraph", Specialisation]]

_watchers: list[Seen] = []
_inside_transform = torch._C._are_functorch_transforms_active


@contextlib.contextmanager
def watching() -> Iterator[Seen]:
    """Lists each call of a compiled graph, with the way in which it ran."""
    seen: Seen = []
    _watchers.append(seen)
    try:
        yield seen
    finally:
        _watchers[:] = [other for other in _watchers if other is not seen]


class CompiledGraph:
    """One of Dynamo's graphs, with a specialisation for each set of shapes that is worth one."""

    def __init__(self, module: Any, take_all: bool) -> None:
        self.module, self.take_all = module, take_all
        self.admission = Admission(len(module.graph.nodes))
        self.specialisations: dict[Hashable, tuple[Specialisation, float]] = {}
        self._work_per_element = 0.0
        #: The positions of the inputs that Dynamo's guards do not hold fixed.
        self._varying: list[int] = []
        self._floats: list[int] = []
        untouched = _code_of(module)
        try:
            self._prepare()
        except Exception as error:
            self.specialisations[()] = failed(untouched, error), 0.0
        self._eager = Specialisation(_code_of(module), "its shapes or numbers keep changing")
        self._transformed = Specialisation(_code_of(module), "it is called inside a transform")

    def _prepare(self) -> None:
        module, graph = self.module, self.module.graph
        changed = keep_floats_as_tensors(graph) | restore_functions(module)
        if _compile_bodies(module, self.take_all) or changed:
            module.recompile()
        examples = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
        varying = [i for i, example in enumerate(examples) if _varies(example)]
        self._varying, self._floats = varying, list(float_inputs(graph))

    def run(self, *args: Any) -> Any:
        function, grad = self.choose(args).function, torch.is_grad_enabled()
        try:
            if _watchers:
                with torch.profiler.record_function(MARKER):
                    return function(*args)
            return function(*args)
        except BaseException:
            torch.set_grad_enabled(grad)  # A graph has no `finally` for its blocks of no_grad.
            raise

    def choose(self, args: Sequence[Any]) -> Specialisation:
        if forward_ad._current_level >= 0 or _inside_transform():
            return self._transformed
        key: Hashable = ()
        if self._varying or self._floats:
            key = (
                *[_key_of(args[i]) for i in self._varying],
                *[args[i].item() for i in self._floats],
            )
        chosen, work = self.specialisations.get(key) or self._consider(key, args)
        self.admission.count(work, chosen is not self._eager)
        for seen in _watchers:
            seen.append((self, chosen))
        return chosen

    def _consider(self, key: Hashable, args: Sequence[Any]) -> tuple[Specialisation, float]:
        if any(isinstance(x, FakeTensor) for x in args):
            return self._eager, 0.0
        varying = [args[i] for i in self._varying]
        elements = 1 + sum(x.numel() for x in varying if isinstance(x, torch.Tensor))
        with Compiling.lock:
            if key not in self.specialisations:
                # A checkpoint runs its function again, and expects the same tensors to be saved.
                for_good = torch.is_grad_enabled() and may_be_hooked()
                if not self.admission.admits(key, for_good):
                    return self._eager, self._work_per_element * elements
                made = specialise(self.module, args, self.take_all)
                work = sum(outcome.work for outcome in made.outcomes)
                self._work_per_element = work / elements
                self.specialisations[key] = made, work
            return self.specialisations[key]


def _code_of(module: Any) -> Callable[..., Any]:
    _ = module.code  # Until this is asked for, `forward` may be a slower stand-in.
    function: Callable[..., Any] = module.forward
    return function


def _varies(example: Any) -> bool:
    if isinstance(example, torch.Tensor):
        strides = example.stride() if example.layout == torch.strided else ()
        return not all(isinstance(n, int) for n in (*example.shape, *strides))
    return example is None or isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)


def _key_of(x: Any) -> Hashable:
    if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided:
        return x.shape, x.stride()
    return x if isinstance(x, int | float) else None


def _compile_bodies(module: Any, take_all: bool) -> bool:
    """Some nodes hold a function as a graph of its own. Says whether there were any."""
    changed = False
    for node in module.graph.nodes:
        if (name := target_name(node)) in ("tag_activation_checkpoint", "invoke_subgraph"):
            body = CompiledGraph(getattr(module, node.args[0].target), take_all)
            nested = name == "invoke_subgraph"  # Its second argument is a name.
            node.target = _calling(body, recompute=not nested)
            node.args, node.kwargs, changed = node.args[1 + nested :], {}, True
    return changed


def _calling(body: CompiledGraph, recompute: bool) -> Callable[..., Any]:
    def compiled_body(*args: Any) -> Any:
        function = body.choose(args).function
        # Dynamo's own mark would recompute with other random numbers.
        return checkpoint(function, *args, use_reentrant=False) if recompute else function(*args)

    return compiled_body
