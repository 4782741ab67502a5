"""`einsum` means what NumPy's does."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import ops
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops.subscripts import parse

CASES = [
    ("ij,jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("aB,Bc, Ac", (2, 3), (3, 4), (5, 4)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("iii->i", (3, 3, 3)),
    ("i,j", (3,), (4,)),
    ("i,i", (3,), (3,)),
    (",ij->j", (), (2, 3)),
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("bqhd,bkhd->bhqk", (2, 4, 3, 5), (2, 6, 3, 5)),
    ("...ij,...jk", (5, 1, 2, 3), (4, 3, 2)),
    ("i...,...i->...", (3, 4, 1), (2, 3)),
    ("...ii->...i", (2, 3, 3)),
    ("ij,jk->ik", (2, 1), (3, 4)),
    ("ij,ij->ij", (1, 1), (1, 4)),
    ("ij,jk->ik", (2, 0), (0, 4)),
    ("bij,bjk->bik", (0, 2, 3), (1, 3, 4)),
    ("ii->i", (0, 0)),
    ("bi,oij,bj->bo", (5, 3), (2, 3, 4), (5, 4)),
]


def agrees(subscripts, shapes):
    arrays = [normal(*shape, seed=n, dtype=np.float64) for n, shape in enumerate(shapes)]
    variables = [lm.Variable(x, dtype=np.float64) for x in arrays]
    found = ops.einsum(subscripts, *variables).numpy()
    assert_close(found, np.einsum(subscripts, *arrays), 1e-12, f"{subscripts} of {shapes}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_agrees_with_numpy(case):
    agrees(case[0], case[1:])


def test_random_equations_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(300):
        extents = dict(zip("abcde", rng.integers(1, 5, 5).tolist(), strict=True))
        terms = [
            "".join(rng.choice(list(extents), rng.integers(5))) for _ in range(rng.integers(1, 5))
        ]
        shapes = []
        for term in terms:
            own = {sign: 1 if rng.random() < 0.15 else n for sign, n in extents.items()}
            shapes.append([own[sign] for sign in term])
        used = rng.permutation(sorted(set("".join(terms))))
        output = "->" + "".join(used[: rng.integers(4)]) if rng.random() < 0.8 else ""
        agrees(",".join(terms) + output, shapes)


def test_lists_of_numbers_can_stand_for_letters():
    a, b = normal(4, 2, 3), normal(3, 5)
    for arguments in ((a, [..., 30, 1], b, [1, 2]), (a, [0, 3, 1], b, [1, 2], [2, 0])):
        assert_close(ops.einsum(*arguments).numpy(), np.einsum(*arguments))


def test_whole_numbers_stay_exact():
    a = np.array([[2**25 + 1, 3], [5, 7]])
    whole = lm.Variable(a, dtype=a.dtype)
    assert_equal(ops.einsum("ij,jk", whole, whole).numpy(), a @ a)


def test_a_chain_is_contracted_through_its_narrow_places():
    (first, _) = parse("ab,bc,cd", ((900, 2), (2, 900), (900, 2))).contractions
    assert first[:2] == (1, 2)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "error", "words"),
    [
        ("ij,jk", [(2, 3)], ArgumentError, "2 operand"),
        ("i1", [(2, 3)], ArgumentError, "'1'"),
        ("...i...", [(2, 3)], ArgumentError, "at most one"),
        ("i->i->i", [(2,)], ArgumentError, "'-'"),
        ("ij->k", [(2, 3)], ArgumentError, "'k', which no operand"),
        ("ij->ii", [(2, 3)], ArgumentError, "more than once"),
        ("...i->i", [(2, 3)], ArgumentError, "needs a '...'"),
        ("i", [(2, 3)], ShapeError, "names 1 axes"),
        ("ii", [(2, 3)], ShapeError, "no diagonal"),
        ("ij,jk", [(2, 3), (4, 5)], ShapeError, "'j' has extents 3 and 4"),
        (None, [(2, 3)], ArgumentError, "string of subscripts"),
    ],
)
def test_mistakes_are_named(subscripts, shapes, error, words):
    with pytest.raises(error, match=words):
        ops.einsum(subscripts, *(normal(*shape) for shape in shapes))
