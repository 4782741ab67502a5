"""A net in the shape of each sample, written by plain recursion, learns to evaluate logic."""

import argparse

import numpy as np

import lamella as lm
from lamella import nn, ops

RULES = {"and": all, "or": any, "nand": lambda values: not all(values)}


def formula(depth, rng):
    """A truth value, or (the name of a rule, a formula, a formula)."""
    if depth == 0 or rng.random() < 0.2:
        return bool(rng.integers(2))
    return rng.choice(list(RULES)), formula(depth - 1, rng), formula(depth - 1, rng)


def truth(tree):
    return tree if isinstance(tree, bool) else RULES[tree[0]](map(truth, tree[1:]))


class TreeNet(nn.Layer):
    """Each rule has a layer that joins two vectors. All nodes of that rule share it."""

    def __init__(self, width=16):
        super().__init__()
        self.leaf = nn.Embedding(2, width)
        self.rules = {name: nn.Dense(width, init="glorot_normal") for name in RULES}
        self.head = nn.Dense(1)

    def encode(self, tree):
        if isinstance(tree, bool):
            return ops.tanh(self.leaf([int(tree)]))
        name, left, right = tree
        return ops.tanh(self.rules[name](ops.concat([self.encode(left), self.encode(right)])))

    def forward(self, trees):
        return self.head(ops.concat([self.encode(tree) for tree in trees], axis=0))


def report(when, net, trees):
    with lm.no_grad():
        found = net(trees).numpy()[:, 0] > 0
    right = np.mean(found == [truth(tree) for tree in trees])
    print(f"accuracy on deeper formulas {when}: {right:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    steps = 30 if parser.parse_args().short else 100

    lm.seed(0)
    rng = np.random.default_rng(0)
    net, optimizer = TreeNet(), lm.optim.Adam(2e-2)
    test = [formula(4, rng) for _ in range(100)]

    report("before", net, test)
    for _ in range(steps):
        trees = [formula(2, rng) for _ in range(8)]
        with ops.binary_cross_entropy(net(trees), [truth(tree) for tree in trees]) as loss:
            loss.backward()
        optimizer.step(net.parameters())
        optimizer.zero_grad(net.parameters())
    report("after", net, test)


if __name__ == "__main__":
    main()
