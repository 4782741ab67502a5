"""Finds attention that is written out by hand, and makes one node of it.

That is a product, then any scaling, adding and masking, a softmax, perhaps dropout, and a second
product, where nothing else reads what lies between. What was done to the scores is done to a bias
instead, which is as small as the masks were.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamella.aten.editing import RESHAPES, unused_refs
from lamella.aten.graph import Graph, Node, Ref, needed_nodes
from lamella.aten.probing import Tensor, probe
from lamella.aten.table import Unsupported, converts, require
from lamella.autograd.variable import Variable
from lamella.core.dtypes import Shape
from lamella.ops.attentions import attend
from lamella.primitives.attention import Attention

_FUSED = "lamella.attention"
_PRODUCTS = ("matmul", "bmm", "mm")
#: These change no element, if they keep the size and the type.
_VIEWS = RESHAPES | {
    *("expand", "alias", "contiguous", "clone", "to", "_to_copy"),
    *("type_as", "view_as", "reshape_as"),
}
#: For ops that can make a tensor of one number, the argument that holds it.
_SOURCES = {"full": 1, "scalar_tensor": 0, "detach": 0, "to": 0, "_to_copy": 0}
#: With more features than this and than keys, the scores are too small to be worth a kernel.
_WIDEST = 256
#: A fill below this is taken to be no value that a bias holds by chance.
_VERY_LOW = -1e8
#: Layers and lookups, whose results are no masks.
_LAYERS = {
    *(*_PRODUCTS, "einsum", "linear", "conv1d", "conv2d", "batch_norm", "layer_norm"),
    *("embedding", "index", "index_select", "gather"),
}


@converts(_FUSED)
def _attention(q: Variable, k: Variable, v: Variable, bias: Variable | None, *rest: Any) -> Any:
    return attend(Attention(*rest), q, k, v, None, bias)


def fuse_attention(graph: Graph, known: Mapping[Ref, Any]) -> Graph:
    if not any("softmax" in node.op for node in graph.nodes):
        return graph
    index = _Index(graph, known)
    replaced: dict[Node, list[Node]] = {}
    # What a match reads is read later than before, so no input may be written in between.
    early = dict.fromkeys(itertools.takewhile(lambda node: node.name != "copy_", index.live))
    for node in early:
        if node.name in (*_PRODUCTS, "baddbmm", "einsum"):
            try:
                match = _Match(index, node)
            except Unsupported:
                continue
            if match.old[-1] in early and replaced.keys().isdisjoint(match.old):
                replaced |= {old: [] for old in match.old} | {match.old[-1]: match.new}
    if not replaced:
        return graph
    nodes = [node for old in index.live for node in replaced.get(old, [old])]
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


class _Index:
    """Who makes and who reads each value, among the nodes that matter."""

    def __init__(self, graph: Graph, known: Mapping[Ref, Any]) -> None:
        self.known = dict(known)
        self.makers = {ref: node for node in graph.nodes for ref in node.outputs if ref}
        self.readers: dict[Ref, list[Node | None]] = defaultdict(list)
        for ref in graph.outputs:
            self.readers[ref].append(None)
        self.live = needed_nodes(graph.nodes, graph.outputs)
        for node in self.live:
            for ref in node.reads:
                self.readers[ref].append(node)
        self.refs = unused_refs(known)

    def may_be_mask(self, term: Ref) -> bool:
        """Whether it comes of floats that were given, or of a huge number, by no layer."""
        seen, waiting = {term}, [term]
        while waiting:
            maker = self.makers.get(ref := waiting.pop())
            if maker is None:
                value = self.known[ref]
                if isinstance(value, float) or "float" in getattr(value, "dtype", ""):
                    return True
            elif maker.name not in _LAYERS:
                if any(isinstance(x, int | float) and abs(x) > -_VERY_LOW for x in maker.args):
                    return True
                sources = set(maker.reads[:1] if maker.name == "div" else maker.reads) - seen
                waiting += sources
                seen |= sources
        return False

    def number(self, arg: Any) -> float | None:
        """The argument's value, if it is a number or a tensor that is made of one."""
        value, maker = self.known.get(arg, arg), self.makers.get(arg)
        if isinstance(value, int | float):
            return float(value)
        if maker and value == Tensor((), "float32") and maker.name in _SOURCES:
            return self.number(maker.args[_SOURCES[maker.name]])
        return None


class _Match:
    """Follows the result of a product. It raises `Unsupported` unless that is attention.

    A *stack* is the shape of an array without its last two axes. Views may regroup the scores'.
    """

    def __init__(self, index: _Index, product: Node) -> None:
        self._index = index
        #: The nodes that go, of which the last gives the result, and those that take its place.
        self.old: list[Node] = []
        self.new: list[Node] = []
        self._scale, self._dropout = 1.0, 0.0
        self._bias: Ref | None = None
        self._fill: float | None = None
        self._terms_added: list[Ref] = []
        self._stacks: list[Shape] = []
        self._start(product)
        while (node := self._next()).name not in ("softmax", "_softmax", "_safe_softmax"):
            self._change_scores(node)
        require(node.args[1] in (-1, len(self._stack) + 1), "the softmax is not over the keys")
        self._empty_is_nan = node.name != "_safe_softmax"
        self._take(node)
        while (node := self._next()).name not in (*_PRODUCTS, "einsum"):
            self._change_weights(node)
        self._finish(node)

    @property
    def _stack(self) -> Shape:
        return self._stacks[-1]

    def _shape(self, ref: Any) -> Shape:
        require(isinstance(ref, Ref) and isinstance(self._index.known[ref], Tensor), "no tensor")
        shape: Shape = self._index.known[ref].shape
        return shape

    def _emit(self, op: str, *args: Any, into: Ref | None = None) -> Ref:
        ref = into or next(self._index.refs)
        self.new.append(Node(op, args, (ref,)))
        (self._index.known[ref],) = probe(self.new[-1], self._index.known)
        return ref

    def _next(self) -> Node:
        """The one reader of the latest value. Asking only for its type does not count."""
        asking = (n for n in self._index.readers[self._value] if n and n.name == "type_as")
        self._askers += [node for node in asking if node.args[0] != self._value]
        readers = [node for node in self._index.readers[self._value] if node not in self._askers]
        readers = readers or self._index.readers[self._value]
        require(len(readers) == 1 and readers[0], "something else reads the scores")
        assert readers[0] is not None
        return readers[0]

    def _take(self, node: Node) -> None:
        """Goes on to the node's result, which must hold the same scores."""
        result, *others = node.outputs
        require(result and not any(ref in self._index.readers for ref in others), "more is read")
        assert result is not None
        shape = self._shape(result)
        require(self._index.known[result].dtype == "float32", "the kernel is for float32")
        if self._stacks:
            before = self._shape(self._value)
            require(shape[-2:] == before[-2:] and math.prod(shape) == math.prod(before), "moved")
        self._value: Ref = result
        self._stacks.append(shape[:-2])
        self.old.append(node)

    def _start(self, node: Node) -> None:
        self._askers: list[Node] = []
        if node.name == "einsum":
            (q, k), (of_q, of_k, scores) = self._terms(node)
            q, k, of_q, of_k = (q, k, of_q, of_k) if scores[-2] in of_q else (k, q, of_k, of_q)
            features = "".join(set(of_q) - set(scores))
            require(len(features) == 1, "it is no plain product")
            self._q = self._arranged(self._unscaled(q), of_q, scores[:-1] + features)
            self._k = self._arranged(self._unscaled(k), of_k, scores[:-2] + scores[-1] + features)
        else:
            q, k = node.args[1:3] if node.name == "baddbmm" else node.args
            require(min(len(self._shape(q)), len(self._shape(k))) >= 2, "a factor is a vector")
            self._q = self._unscaled(q)
            self._k = self._emit("transpose.int", self._unscaled(k), -2, -1)
        self._take(node)
        (queries, width), (keys, own) = self._shape(self._q)[-2:], self._shape(self._k)[-2:]
        require(0 < own == width <= max(_WIDEST, keys), "the scores are small")
        require(math.prod(self._shape(self._value)), "there are no scores")
        require(self._shape(self._value)[-2:] == (queries, keys), "a factor is broadcast")
        if node.name == "baddbmm":
            added, _, _, beta, alpha = node.args
            require(beta in (0, 1) and isinstance(alpha, int | float), "the bias is scaled")
            self._scale *= alpha
            if beta:
                self._add(added)

    def _unscaled(self, ref: Ref) -> Ref:
        """The factor before its multiplication by a number, which the kernel does in passing."""
        maker = self._index.makers.get(ref)
        if maker and len(self._index.readers[ref]) == 1 and (factor := self._factor(maker)):
            source: Ref = maker.args[0]
            if isinstance(source, Ref) and self._index.known[source] == self._index.known[ref]:
                self._scale *= factor
                self.old.append(maker)
                return source
        return ref

    def _factor(self, node: Node) -> float | None:
        """The positive number by which the node multiplies its first argument, if it does."""
        if node.op not in ("mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar"):
            return None
        number = self._index.number(node.args[1])
        if number is None or not 0 < number < math.inf:
            return None
        return number if node.name == "mul" else 1 / number

    def _change_scores(self, node: Node) -> None:
        name, args, scores, stack = node.name, node.args, self._value, self._stack
        if name in ("add", "mul") and args[1] == scores:
            args = (args[1], args[0], *args[2:])
        require(args[0] == scores or name == "where", "the scores are not what it changes")
        self._take(node)
        if name in _VIEWS:
            return
        require(self._stack == stack, "the scores gain an axis")
        if name in ("mul", "div"):
            self._multiply(Node(node.op, args, node.outputs))
        elif name in ("add", "sub"):
            require(args[2] == 1, "a term is scaled")
            self._add(args[1], negated=name == "sub")
        elif name == "masked_fill":
            self._replace(args[1], args[2])
        else:
            require(name == "where", "the kernel does not do this to scores")
            keeps = args[1] == scores
            hidden = self._emit("logical_not.default", args[0]) if keeps else args[0]
            self._replace(hidden, args[2 if keeps else 1])

    def _multiply(self, node: Node) -> None:
        by = node.args[1]
        if (factor := self._factor(node)) is None:  # Such as a learnt temperature for each head.
            is_plain = self._bias is None and len(set(self._stacks)) == 1 and len(node.args) == 2
            require(is_plain and self._shape(by)[-1:] in ((), (1,)), "it differs between keys")
            self._q = self._emit(node.op, self._q, by)
            return
        self._scale *= factor
        if self._bias:
            self._set_bias(self._emit(node.op, self._bias_here(), by))
        if self._fill is not None:  # It has to be rounded as the bias is.
            apply = np.multiply if node.name == "mul" else np.divide
            with np.errstate(over="ignore"):
                self._fill = float(apply(*np.array([self._fill, self._index.number(by)], "f")))

    def _add(self, term: Ref, negated: bool = False) -> None:
        self._shape(term)
        require(self._index.known[term].dtype == "float32", "the bias is not float32")
        require(self._fill in (None, -math.inf), "it would change what was filled in")
        self._terms_added.append(term)
        term = self._emit("neg.default", term) if negated else term
        self._set_bias(self._emit("add.Tensor", self._bias_here(), term, 1) if self._bias else term)

    def _replace(self, hidden: Ref, value: Any) -> None:
        fill = self._index.number(value)
        require(fill is not None and fill < 0, "the fill is no negative number")
        assert fill is not None
        with np.errstate(over="ignore"):
            fill = float(np.float32(fill))
        require(not self._bias or (fill < _VERY_LOW and self._fill in (None, fill)), "ambiguous")
        # The kernel would take an added mask that holds the same number for a fill.
        masks = map(self._index.may_be_mask, self._terms_added)
        require(fill == -math.inf or not any(masks), "a mask may have been added")
        others = self._bias_here() if self._bias else 0.0
        self._set_bias(self._emit("where.self", hidden, fill, others))
        self._fill = fill

    def _set_bias(self, bias: Ref) -> None:
        self._bias, self._bias_stack = bias, self._stack

    def _bias_here(self) -> Ref:
        assert self._bias is not None
        return self._restacked(self._bias, self._bias_stack, self._stack)

    def _change_weights(self, node: Node) -> None:
        require(node.args[0] == self._value, "the weights are not what it changes")
        if node.name in ("dropout", "native_dropout"):
            require(isinstance(node.args[1], int | float) and not self._dropout, "a second dropout")
            self._dropout = 0.0 if node.args[2] is False else float(node.args[1])
        else:
            require(node.name in _VIEWS, "the kernel does not do this to weights")
        self._take(node)

    def _finish(self, node: Node) -> None:
        (result,), order = node.outputs, None
        if node.name == "einsum":
            (weights, v), (scores, of_v, of_result) = self._terms(node)
            if v == self._value:
                weights, v, scores, of_v = v, weights, of_v, scores
            features = "".join(set(of_v) - set(scores))
            require(len(features) == 1, "it is no plain product")
            v = self._arranged(v, of_v, scores[:-2] + scores[-1] + features)
            order = _order(scores[:-1] + features, of_result)
        else:
            weights, v = node.args
        (*_, queries, keys), of_values = self._shape(self._value), self._shape(v)
        require(weights == self._value and of_values[-2:-1] == (keys,), "it is no mean of values")
        require(np.broadcast_shapes(self._stack, of_values[:-2]) == self._stack, "more values")
        require(all(asker in self.old for asker in self._askers), "something asks for their type")
        self.old.append(node)

        stacked = [(self._q, self._stacks[0]), (self._k, self._stacks[0]), (v, self._stack)]
        pair = min(self._pairs(), key=lambda pair: self._cost(pair, stacked))
        operands = [self._restacked(x, stack, pair) for x, stack in stacked]
        bias = self._bias and self._restacked(self._bias, self._bias_stack, pair)
        settings = self._scale, False, self._dropout, self._fill, self._empty_is_nan
        y = self._emit(_FUSED, *operands, bias, *settings)
        shape = (*self._stack, queries, of_values[-1])
        y = self._emit("reshape.default", y, shape, into=None if order else result)
        if order:
            self._emit("permute.default", y, order, into=result)

    def _pairs(self) -> Iterator[Shape]:
        """The ways to see the stack as (batch, heads)."""
        for stack in self._stacks:
            for axis in range(len(stack), -1, -1):
                yield math.prod(stack[:axis]), math.prod(stack[axis:])

    def _cost(self, pair: Shape, stacked: list[tuple[Ref, Shape]]) -> int:
        """The elements that it would copy. Heads mostly lie within steps, so they stay apart."""
        first = self._stacks[0]
        is_view = len(first) < 2 or pair[1] == first[-1]
        cost = 0 if is_view else 2 * sum(math.prod(self._shape(x)) for x, _ in stacked)
        if self._bias:
            shape = (1, 1, *self._shape(self._bias))
            cost += math.prod(_regrouped(shape[:-2], self._bias_stack, pair)[1] + shape[-2:])
        return cost

    def _restacked(self, ref: Ref, old: Shape, new: Shape) -> Ref:
        """An array that broadcasts to one stack, as one that broadcasts to another."""
        own = self._shape(ref)
        matrix = (1, 1, *own)[-2:]
        spread, stack = _regrouped(own[:-2], old, new)
        if math.prod(spread) != math.prod(own[:-2]):
            ref = self._emit("expand.default", ref, spread + matrix, False)
        return ref if own == stack + matrix else self._emit("reshape.default", ref, stack + matrix)

    def _terms(self, node: Node) -> tuple[tuple[Ref, ...], list[str]]:
        """An einsum's two operands, and a letter for each of their axes and of the result's."""
        equation, operands = node.args[:2]
        terms = equation.replace(" ", "").replace("->", ",").split(",")
        require("->" in equation and len(operands) == 2, "it is no plain product")
        for slot, ref in enumerate((*operands, node.outputs[0])):
            unnamed = len(self._shape(ref)) - len(terms[slot]) + len("...")
            terms[slot] = terms[slot].replace("...", "9876543210"[10 - unnamed :])
        require(min(map(len, terms)) >= 2, "a factor is a vector")
        return operands, terms

    def _arranged(self, ref: Ref, letters: str, wanted: str) -> Ref:
        return self._emit("permute.default", ref, _order(letters, wanted))


def _order(letters: str, wanted: str) -> tuple[int, ...]:
    require(sorted(letters) == sorted(set(wanted)) == sorted(wanted), "it is no plain product")
    return tuple(map(letters.index, wanted))


def _regrouped(own: Shape, old: Shape, new: Shape) -> tuple[Shape, Shape]:
    """For a shape that broadcasts to `old`: the least to which it must be spread, and what that is
    once `old` has been reshaped to `new`. Axes that are merged or split are spread together.
    """
    own = ((1,) * len(old) + own)[len(own) :]
    edges = [[math.prod(shape[:n]) for n in range(len(shape) + 1)] for shape in (old, new)]
    common = set(edges[0]) & set(edges[1])
    # Each axis belongs to the group that starts at the last common edge before it.
    before, after = ([max(n for n in common if n <= edge) for edge in side[:-1]] for side in edges)
    varying = {group for group, extent in zip(before, own, strict=True) if extent > 1}
    return (
        tuple(n if group in varying else 1 for group, n in zip(before, old, strict=True)),
        tuple(n if group in varying else 1 for group, n in zip(after, new, strict=True)),
    )
