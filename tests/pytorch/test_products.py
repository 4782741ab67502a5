"""Products, and the views and last stages around them, against PyTorch to the second derivative."""

import numpy as np
import pytest
import torch
from support import assert_close, normal

import lamella as lm
from lamella import ops


def attention(library, x, w):
    heads = (x @ w.T).reshape(3, 20, 3, 4, 8)
    q, k, v = (library.einsum("bthd->bhtd", heads[:, :, n]) for n in range(3))
    scores = library.softmax(library.einsum("bhqd,bhkd->bhqk", q, k) / 8**0.5, -1)
    return library.einsum("bhtd->bthd", scores @ v).reshape(3, 20, 32) + x


CASES = {
    "attention": (attention, (3, 20, 32), (96, 32)),
    "matrix times stack": (lambda library, w, x: library.tanh(w @ x), (5, 7), (2, 3, 7, 11)),
    "crossed stacks": (lambda library, a, b: library.sin(a @ b), (2, 1, 4, 9), (3, 9, 5)),
    "vector": (lambda library, a, b: library.tanh(a @ b), (2, 6, 40), (40,)),
    "bilinear": (lambda library, x, w: library.einsum("bi,oij,bj->bo", x, w, x), (9, 6), (4, 6, 6)),
    "diagonal": (lambda library, a, b: library.einsum("...ii,ij", a, b) ** 2, (2, 5, 5), (5, 3)),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_penalty_on_the_gradient(name, compiled):
    function, *shapes = CASES[name]
    arrays = [0.3 * normal(*shape, seed=n) for n, shape in enumerate(shapes)]

    def ours(*given):
        variables = [lm.Variable(x, requires_grad=True) for x in given]
        y = function(ops, *variables)
        slopes = lm.grad((y * y).sum(), variables, create_graph=True)
        return [y, *slopes, *lm.grad(sum((x * x).sum() for x in slopes), variables)]

    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = function(torch, *tensors)
    slopes = torch.autograd.grad((y * y).sum(), tensors, create_graph=True)
    expected = [y, *slopes, *torch.autograd.grad(sum((x * x).sum() for x in slopes), tensors)]
    found = (lm.compile(ours) if compiled else ours)(*arrays)
    for own, theirs in zip(found, expected, strict=True):
        assert_close(np.asarray(own), theirs.detach().numpy())
