"""Goes through an exported graph, and writes each call with ops that Lamella has."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate, map_arg

from lamella import aten
from lamella.aten import Node, Ref, Unsupported
from lamella.aten.mutation import Mutable, Writer
from lamella.torch.conversion.recurrent import MASKED, RECURRENCE
from lamella.torch.conversion.stand_ins import MARKS
from lamella.torch.nodes import name_of, node_of, without_mutation
from lamella.torch.steps import leaves

_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_NORMS = ("batch_norm.default", "instance_norm.default")
_DROPOUTS = [f"{kind}dropout.default" for kind in ("", "feature_", "alpha_", "feature_alpha_")]
_FROM_DATA = "its result's size or value is read from the data"
_DEEPEST = 8
_aten = torch.ops.aten


@dataclass(eq=False, kw_only=True)
class Value(Mutable):
    #: A fake tensor with its sizes and its layout.
    fake: Any

    @classmethod
    def of(cls, fake: Any, contents: Ref, tracked: bool = False) -> "Value":
        return cls(fake=fake, shape=fake.shape, contents=contents, tracked=tracked)


class _ModuleWriter(Writer):
    """It notes the name of the user's module that each node belongs to."""

    def __init__(self) -> None:
        super().__init__()
        self.module, self.modules = "", dict[Node, str]()

    def add(self, node: Node) -> None:
        super().add(node)
        self.modules[node] = self.module


class Translator:
    def __init__(self) -> None:
        self.writer = _ModuleWriter()
        #: By the op that stands in for a refused call: the name, the reason and the place.
        self.refusals: dict[str, tuple[str, str, str]] = {}
        #: The calls in PyTorch's graphs that it has written as they are.
        self.seen: list[Any] = []
        self._numbers: dict[Ref, Any] = {}
        #: An inner graph has fake tensors of its own. For the memory of each, the outer one's.
        self._memories: dict[Any, Any] = {}
        self._tracked = True
        self._place = ""
        self._depth = 0

    def run(self, module: Any, inputs: Sequence[Any], module_of: Any = None) -> Any:
        """The results of an fx module. `module_of` names the user's module that made a call."""
        given, results = iter(inputs), dict[Any, Any]()
        for call in module.graph.nodes:
            args, kwargs = map_arg((call.args, call.kwargs), results.__getitem__)
            if call.op == "output":
                return args[0]
            if call.op == "placeholder":
                results[call] = outer = next(given)
                if isinstance(outer, Value) and isinstance(call.meta.get("val"), torch.Tensor):
                    memory = self._memory_of(outer.fake)
                    self._memories[call.meta["val"].untyped_storage()] = memory
            elif call.op == "get_attr":
                results[call] = operator.attrgetter(call.target)(module)
            elif call.target is operator.getitem:
                results[call] = args[0][args[1]]
            else:
                if module_of:
                    self.writer.module, self._place = module_of(call)
                results[call] = self._call(call, args, kwargs, module_of)
        raise AssertionError("a graph ends in its output")

    def _call(self, call: Any, args: Any, kwargs: Any, module_of: Any) -> Any:
        target, fake = call.target, call.meta.get("val")
        name = getattr(target, "__name__", "")
        if name == "wrap_with_set_grad_enabled":
            before, self._tracked = self._tracked, args[0]
            results = self.run(args[1], args[2:], module_of)
            self._tracked = before
            return results
        if name == "wrap_with_autocast" and not (args[2] and args[0] == "cpu"):
            return self.run(args[4], args[5:], module_of)
        if name.startswith(("_assert", "sym_constrain", "_record_function")):
            return None
        if target is _aten.copy_.default:  # The one for an assignment to a buffer has no `val`.
            fake = args[0].fake
        if target in MARKS:
            results = [Value.of(item, self.writer.new_ref(), True) for item in leaves(fake)]
            self.writer.add(Node(MARKS[target], *self.writer.read((args, results))))
            return _nested_like(fake, results)
        if target in (_aten.squeeze.default, _aten.squeeze.dim, _aten.squeeze.dims):
            target, args = _aten.squeeze.dims, (args[0], _squeezed_axes(args[0].fake, *args[1:]))
        self.seen.append(call)
        try:
            return self._converted(target, args, kwargs, _read_part(call, fake))
        except Unsupported as refusal:
            if self._depth:
                raise
            return self._refused(target, args, kwargs, fake, str(refusal))

    def _converted(self, target: Any, args: Any, kwargs: Any, fake: Any) -> Any:
        if not all(map(_is_known, leaves(fake))):
            raise Unsupported(_FROM_DATA)
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise Unsupported("Lamella has no such block")
        # These give their operand or a view of it, which the fake tensors do not show.
        if name_of(target) in _DROPOUTS and not (args[1] and args[2]) and self._tracked:
            return args[0]
        if target is _aten.einsum.default and len(args[1]) == 1:
            return self._decomposed(target, args, kwargs, "")
        schema = getattr(target, "_schema", None)
        if schema is None or not schema.is_mutable:
            return self._pure(target, args, kwargs, fake)
        pure, written = without_mutation(target), kwargs.get("out", args[0])
        if pure is None or not isinstance(written, Value):
            return self._decomposed(target, args, kwargs, "")
        if torch.Tag.inplace_view in target.tags or pure is _aten.detach.default:
            return self._pure(pure, args, kwargs, fake)  # PyTorch's graph goes on with the result.
        for argument in schema.arguments[len(args) :]:  # Its defaults need not be the other's.
            if not argument.kwarg_only:
                args = (*args, kwargs.get(argument.name, argument.default_value))
                kwargs = {key: item for key, item in kwargs.items() if key != argument.name}
        others = {key: item for key, item in kwargs.items() if key != "out"}
        contents = self._pure(pure, args, others, fake, fresh=True)
        self.writer.write(written, contents, grad=self._tracked)
        return written

    def _pure(self, target: Any, args: Any, kwargs: Any, fake: Any, *, fresh: bool = False) -> Any:
        """With `fresh`, the results are no views, although their fakes may be."""
        writer, fakes = self.writer, list(leaves(fake))
        node, specs = self._node(target, args, kwargs, fakes)
        try:
            if not aten.knows(node.op):
                raise Unsupported("")
            found = _probed(node, specs, fakes)
        except Unsupported as refusal:
            return self._decomposed(target, args, kwargs, str(refusal))
        if node.op in _NORMS and node.args[5] and node.args[3] is not None:
            # It must write the statistics themselves, even where gradients are off.
            node = Node(
                node.op, (*node.args[:3], *writer.read(args[3:5]), *node.args[5:]), node.outputs
            )
            writer.updating.add(node)
        writer.add(node)
        tensors = [item for item in leaves((args, kwargs)) if isinstance(item, Value)]
        tracked = self._tracked and node.op != "detach.default"
        tracked = tracked and any(item.root.tracked for item in tensors)
        results: list[Any] = []
        for slot, (ref, item, spec) in enumerate(zip(node.outputs, fakes, found, strict=True)):
            if not fresh and args and self._is_view(item, args[0]):
                parent = args[0] if self._tracked else args[0].detached()
                writer.note_view(node, parent)
                results.append(
                    Value(fake=item, shape=item.shape, parent=parent, view=node, slot=slot)
                )
                continue
            if isinstance(spec, aten.Tensor) and spec.dtype != spec_of(item).dtype:
                ref = writer.emit("to.dtype", ref, spec_of(item).dtype, False, False, None)
            results.append(ref and self._value(item, ref, tracked))
        return _nested_like(fake, results)

    def _node(
        self, target: Any, args: Any, kwargs: Any, fakes: Sequence[Any]
    ) -> tuple[Node, dict[Ref, Any]]:
        """The call on the present contents of its operands, and what `probe` takes for those."""
        specs: dict[Ref, Any] = {}

        def operand(item: Any) -> Any:
            if not isinstance(item, Value | Ref):
                return torch.device("cpu") if isinstance(item, torch.device) else item
            fake = self._fake_of(item)
            if isinstance(item, Value) and not self._tracked and fake.is_floating_point():
                item = item.detached()
            specs[ref := self.writer.read(item)] = spec_of(fake)
            return ref

        given, named = map_aggregate((args, kwargs), operand)
        refs = [None if item is None else self.writer.new_ref() for item in fakes]
        node = node_of(target, given, named, _no_tensor, refs)
        return _recurrent(node) if target is RECURRENCE else node, specs

    def _is_view(self, fake: Any, of: Any) -> bool:
        if not (isinstance(fake, torch.Tensor) and isinstance(of, Value)):
            return False
        return self._memory_of(fake) is self._memory_of(of.fake)

    def _memory_of(self, fake: Any) -> Any:
        return self._memories.get(fake.untyped_storage(), fake.untyped_storage())

    def _value(self, fake: Any, ref: Ref, tracked: bool = False) -> Any:
        if isinstance(fake, torch.Tensor):
            return Value.of(fake, ref, tracked and fake.is_floating_point())
        self._numbers[ref] = fake
        return ref

    def _fake_of(self, operand: Value | Ref) -> Any:
        return operand.fake if isinstance(operand, Value) else self._numbers[operand]

    def _decomposed(self, op: Any, args: Any, kwargs: Any, reason: str) -> Any:
        """By PyTorch's own definition of the op in simpler ones."""
        operands = _operands(args, kwargs)
        for definition in _definitions(op) if self._depth < _DEEPEST else ():

            def simpler(*given: Any, definition: Any = definition) -> Any:
                own = iter(given)
                nested = map_aggregate(
                    (args, kwargs), lambda x: next(own) if isinstance(x, Value | Ref) else x
                )
                if (result := definition(*nested[0], **nested[1])) is NotImplemented:
                    raise NotImplementedError
                return result

            try:
                module = make_fx(simpler, tracing_mode="symbolic")(*map(self._fake_of, operands))
            except Exception:  # Such as a definition that declines these arguments.
                continue
            if any(call.target is op or call.op == "get_attr" for call in module.graph.nodes):
                continue
            self._depth += 1
            try:
                return self.run(module, operands)
            except Unsupported:
                continue
            finally:
                self._depth -= 1
        raise Unsupported(reason)

    def _refused(self, target: Any, args: Any, kwargs: Any, fake: Any, reason: str) -> Any:
        """Stands in for the call, so that those after it are looked at too."""
        operands = _operands(args, kwargs)
        given = map(self._fake_of, operands)
        # An unknown size or a complex tensor is the fault of the call that made it.
        follows = self.refusals and any(not _is_known(x) or _is_complex(x) for x in given)
        name = "" if follows else name_of(target).removesuffix(".default").removeprefix("python.")
        fakes = list(leaves(fake))
        refs = [self.writer.new_ref() for _ in fakes]
        node = Node(f"refused {len(self.refusals)}", self.writer.read(operands), tuple(refs))
        self.writer.add(node)
        self.refusals[node.op] = name, reason, self._place
        if getattr(getattr(target, "_schema", None), "is_mutable", False):
            self.writer.updating.add(node)
        return _nested_like(fake, list(map(self._value, fakes, refs)))


def spec_of(fake: Any) -> Any:
    """What `aten.probe` takes for it, at the example's sizes."""
    if isinstance(fake, torch.Tensor):
        return aten.Tensor(tuple(map(spec_of, fake.shape)), str(fake.dtype).removeprefix("torch."))
    if type(fake) not in _NUMBERS:
        return fake
    if fake.node.hint is None:
        raise Unsupported(_FROM_DATA)
    return _NUMBERS[type(fake)](fake.node.hint)


def _operands(args: Any, kwargs: Any) -> list[Value | Ref]:
    """The tensors and the symbolic numbers."""
    return [item for item in leaves((args, kwargs)) if isinstance(item, Value | Ref)]


def _probed(node: Node, specs: dict[Ref, Any], fakes: Sequence[Any]) -> list[Any]:
    found = aten.probe(node, specs)
    for spec, fake in zip(found, fakes, strict=True):
        if isinstance(spec, aten.Tensor) and spec.shape != spec_of(fake).shape:
            raise Unsupported(f"it would give shape {spec.shape}, not {spec_of(fake).shape}")
    return found


def _read_part(call: Any, fake: Any) -> Any:
    """With None for each result that nothing reads, which Lamella may not be able to give."""
    users = list(call.users)
    if not isinstance(fake, tuple | list) or any(u.target is not operator.getitem for u in users):
        return fake
    read = {user.args[1] % len(fake) for user in users if user.users}
    unread = [map_aggregate(item, lambda _: None) for item in fake]
    return [item if slot in read or not slot else unread[slot] for slot, item in enumerate(fake)]


def _is_known(fake: Any) -> bool:
    try:
        spec_of(fake)
    except Unsupported:
        return False
    return True


def _recurrent(node: Node) -> Node:
    """ATen's own op, or else Lamella's that takes a mask in front of the same arguments."""
    kind, mask, x, states, *others = node.args
    args = (x, states if kind == "lstm" else states[0], *others)
    if mask is None:
        return Node(f"{kind}.input", args, node.outputs)
    return Node(MASKED + kind, (mask, *args), node.outputs)


def _is_complex(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) and bool(fake.is_complex())


def _no_tensor(item: Any) -> Any:
    raise Unsupported(f"it takes a {type(item).__name__} from outside the graph")


def _nested_like(fake: Any, items: Sequence[Any]) -> Any:
    own = iter(items)
    return map_aggregate(fake, lambda _: next(own))


def _squeezed_axes(fake: Any, dims: Any = None) -> tuple[int, ...]:
    """The axes that are 1 in the example, so a batch that has one sample later keeps its axis."""
    axes = range(fake.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    known = [axis for axis in axes if fake.ndim and _is_known(fake.shape[axis])]
    return tuple(axis for axis in known if spec_of(fake.shape[axis]) == 1)


def _definitions(op: Any) -> list[Any]:
    from torch._decomp import decomposition_table

    if getattr(op, "namespace", None) != "aten":
        return []
    return [op.decompose, *filter(None, [decomposition_table.get(op)])]
