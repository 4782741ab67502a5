"""Random graphs of operators that move data, against onnxruntime.

The reader follows transposes and reshapes without running them, so each layer after them must find
its axes in whatever arrangement they have left.
"""

import math

import numpy as np
import pytest
from onnx_support import assert_agree, made, node, runtime_answers, written
from support import normal

import lamella as lm

# The batch is told from the other axes by its size, which no product of theirs has.
BATCH = 101


class RandomGraph:
    def __init__(self, seed):
        self.chance = np.random.default_rng(seed)
        self.nodes, self.arrays = [], {}
        self.sample = self.chance.choice([1, 2, 3, 4, 6], self.chance.integers(1, 4)).tolist()
        self.name, self.shape = "x", [BATCH, *self.sample]
        self.earlier = []
        moves = [self.transpose, self.reshape, self.reshape, self.scale, self.cut, self.join]
        moves += [self.reduce, self.product, self.softmax, self.convolve, self.repeat, self.meet]
        for _ in range(self.chance.integers(3, 9)):
            self.earlier.append((self.name, self.shape))
            self.chance.choice(moves)()
        axes = sorted(range(len(self.shape)), key=lambda axis: self.shape[axis] != BATCH)
        self.add("Transpose", [self.shape[axis] for axis in axes], perm=axes)

    def add(self, kind, shape, *others, **attributes):
        names = []
        for item in others:
            names.append(item if isinstance(item, str) else f"c{len(self.arrays)}")
            self.arrays |= {} if isinstance(item, str) else {names[-1]: item}
        result = f"v{len(self.nodes)}"
        self.nodes.append(node(kind, " ".join([self.name, *names]), result, **attributes))
        self.name, self.shape = result, list(shape)

    def axis(self):
        return int(self.chance.choice([n for n, size in enumerate(self.shape) if size != BATCH]))

    def but(self, axis, size):
        return [size if n == axis else old for n, old in enumerate(self.shape)]

    def transpose(self):
        order = self.chance.permutation(len(self.shape)).tolist()
        self.add("Transpose", [self.shape[axis] for axis in order], perm=order)

    def reshape(self):
        at, shape = self.shape.index(BATCH), []
        for side in (self.shape[:at], self.shape[at + 1 :]):
            left = math.prod(side)
            for _ in range(self.chance.integers(2) if side else 0):
                shape.append(int(self.chance.choice([n for n in range(1, 7) if not left % n])))
                left //= shape[-1]
            shape += [left] * bool(side) + [BATCH] * (BATCH not in shape)
        self.add("Reshape", shape, [-1 if size == BATCH else size for size in shape])

    def scale(self):
        sizes = [size if size != BATCH and self.chance.integers(2) else 1 for size in self.shape]
        kind = str(self.chance.choice(["Mul", "Add", "PRelu"]))
        self.add(kind, self.shape, normal(*sizes, seed=len(self.nodes)))

    def cut(self):
        axis, step = self.axis(), int(self.chance.choice([1, 1, 2, -1]))
        start = int(self.chance.integers(self.shape[axis]))
        size = len(range(self.shape[axis])[start::step])
        self.add("Slice", self.but(axis, size), [start], [step * 999], [axis], [step])

    def join(self):
        axis, before = self.axis(), self.name
        self.add("Tanh", self.shape)
        self.add("Concat", self.but(axis, 2 * self.shape[axis]), before, axis=axis)

    def reduce(self):
        axis, kind = self.axis(), str(self.chance.choice(["ReduceMean", "ReduceMax"]))
        self.add(kind, self.but(axis, 1), [axis])

    def product(self):
        if self.shape[-1] != BATCH:
            weights = normal(self.shape[-1], 3) / math.sqrt(self.shape[-1])
            self.add("MatMul", [*self.shape[:-1], 3], weights)

    def softmax(self):
        self.add("Softmax", self.shape, axis=self.axis())

    def convolve(self):
        if self.shape[0] == BATCH and 2 < len(self.shape) < 6:
            kernel = self.chance.integers(1, 3, len(self.shape) - 2).tolist()
            weights = normal(2, self.shape[1], *kernel) / math.sqrt(self.shape[1])
            self.add("Conv", self.but(1, 2), weights, auto_pad="SAME_UPPER")

    def repeat(self):
        axis = self.axis()
        counts = [2 if n == axis else 1 for n in range(len(self.shape))]
        self.add("Tile", self.but(axis, 2 * self.shape[axis]), counts)

    def meet(self):
        """Subtracts an earlier value that broadcasts with this one."""
        for name, shape in self.earlier:
            pairs = list(zip(shape, self.shape, strict=False))
            fits = all(a == b or (min(a, b) == 1 and BATCH not in (a, b)) for a, b in pairs)
            if fits and len(shape) == len(self.shape):
                return self.add("Sub", [max(pair) for pair in pairs], name)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs(first, tmp_path):
    for seed in range(first, first + 50):
        graph = RandomGraph(seed)
        proto = made(graph.nodes, ["batch", *graph.sample], graph.name, **graph.arrays)
        path, x = written(proto, tmp_path), normal(2, *graph.sample)
        assert_agree(lm.load(path).predict(x), runtime_answers(path, x)[0])
