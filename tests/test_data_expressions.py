"""Formulas and cuts compute what NumPy does, and nothing else."""

import numpy as np
import pytest

import lamella as lm
from lamella.data import load

A, B = np.array([-2.0, 0.5, 3, 4]), np.array([0, 3, 200, 6], "u1")
COLUMNS = {
    "a": A,
    "b": B,
    "lambda": A * 2,
    "jet.pt": A * 3,
    "E (GeV)": A * 4,
    "id": np.array([2**60, 2**60 + 1, 0, 1]),
    "kind": ["e", "mu", "a && b", "e"],
    "gap": [1, np.nan, 3, 4],
    "grid": np.arange(16.0).reshape(4, 2, 2),
    "hits": [[1.0, 5], [], [2], [7, 3, 4]],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2*b - 1e1", A + 2.0 * B - 10),
        ("b - 5 + b*b", B - 5.0 + B.astype(float) ** 2),
        ("b / 4 + b % 4", B / 4 + B % 4),
        ("-a^2 + 2**-1", -(A**2) + 0.5),
        ("TMath::Sqrt(abs(a)) * TMath::Pi()", np.sqrt(abs(A)) * np.pi),
        ("max(a, 1) + atan2(a, b)", np.maximum(A, 1) + np.arctan2(A, B.astype(float))),
        ("ratio := lambda + jet.pt + `E (GeV)`", 9 * A),
        ("E (GeV)", 4 * A),
        ("a > 0 && b < 100 || a == -2", [1, 1, 0, 1]),
        ("not (a > 0 and b != 3)", [1, 1, 0, 0]),
        ("!b + 1", [2, 1, 1, 1]),
        ("(a > 0) & ~(b > 5)", [0, 1, 0, 0]),
        ("(b & 0x2) != 0", [0, 1, 0, 1]),
        ("0 < a <= 3", [0, 1, 1, 0]),
        ("id % 2", [0, 1, 0, 1]),
        ("id == 1152921504606846977", [0, 1, 0, 0]),
        ("kind == 'e' || kind == \"a && b\"", [1, 0, 1, 1]),
        ("isfinite(gap) && gap > 2", [0, 0, 1, 1]),
        ("where(isnan(gap), a, gap)", [1, 0.5, 3, 4]),
        ("grid[1][0] + grid[0, -1] + sum(grid * a)", [3 - 12, 11 + 11, 19 + 114, 27 + 216]),
        ("Length$(hits) + Sum$(hits > 2)", [3, 0, 1, 6]),
        ("fill(max(hits), 0) + fill(hits[-1], 0)", [10, 0, 4, 11]),
        ("len(hits) > 1 && hits[1] > 4", [1, 0, 0, 0]),
        ("sum(hits[:2] * a) + sum(hits[-1:])", [-7, 0, 8, 44]),
    ],
)
def test_values(text, expected):
    np.testing.assert_allclose(load(COLUMNS, features=text).x[:, 0], expected, rtol=1e-15)


@pytest.mark.parametrize(
    "text", ["gap > 2", "!(gap > 2)", "gap != 1", "gap^0", "where(gap, 1, 2)", "hits[0] > 0"]
)
def test_a_missing_value_decides_nothing(text):
    with pytest.raises(lm.LamellaError, match="row 1, column.*missing"):
        load(COLUMNS, features="a", cut=text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log(a)", "row 0, column 'log.a.': the value is missing or nan"),
        ("1 / b", "row 0.*is inf"),
        ("sqr(a)", "did you mean 'sqrt'"),
        ("sqrt(a, b)", "does not take 2"),
        ("a = 3", "compare with =="),
        ("a > 0 & b > 1", r"use && and \|\|"),
        ("a # b", "has no column 'a # b'"),
        ("kind * 2", "'e' is not a number"),
        ("a + 'e'", "does not apply"),
        ("a == 'e'", "does not apply"),
        ("grid[5]", "does not apply"),
        ("grid[b]", "whole number"),
        ("hits > 1", "must give one"),
        ("a + 9**9**9**9", "is inf"),
        ("a + " + "9" * 400, "does not apply"),
        ("(" * 500 + "a" + ")" * 500, "not well formed"),
        ("a" + "+a" * 2000, "cannot compute"),
        ("__import__('os').system(a)", "cannot compute|has no column"),
        ("a.__class__", "has no column"),
        ("[a for a in b]", "cannot compute|has no column"),
        ("open('made', 'w') + a", "no function 'open'"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes(text, message):
    with pytest.raises(lm.LamellaError, match=message):
        load(COLUMNS, features="a", cut=text)
