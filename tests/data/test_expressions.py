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
        ("0 <= (" * 40 + "a" + ") <= 3" * 40, [1, 1, 1, 1]),
        ("a" + "+a" * 389, 390 * A),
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
    ids=lambda text: str(text)[:40],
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
        ("-" * 900 + "a", "more than 400 operations"),
        ("(a>0)" + "&(a>0)" * 9000, "more than 400 operations"),
        ("a>0" + "||a>0" * 50_000, "at most 100,000 characters"),
        ("b << 9**9**9", "does not apply|is inf"),
        ("b + (1 << 10**12)", "is inf"),
        ("b << -1", "negative"),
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


WHOLE = {
    "t": np.array([4 * 10**9, 5 * 10**9, -7]),
    "u": np.array([2**64 - 1, 2**63 + 1, 3], "u8"),
    "e": np.array([2**60 + 1, -(2**63), 2**63 - 1]),
    "i": np.array([2**31 - 1, -(2**31), 5], "i4"),
    "s": np.array([1, 200, 0], "u1"),
    "f": np.array([True, True, False]),
}


@pytest.mark.parametrize("memory", [None, 1])
@pytest.mark.parametrize(
    "text",
    [
        *("t * t", "t * t * t", "e + e", "e - 1", "s - u", "u - s", "u + u", "-u", "-e", "abs(e)"),
        *("i * i", "abs(i)", "t ** 3", "s ** 9", "t << 40", "1 << s", "u >> 1", "u & 255", "f + f"),
        *(
            "f - s",
            "u % 10",
            "abs(e) % 2**32",
            "t * t % 7",
            "t ** 2 % 11",
            "e - 2**60",
            "e * e - u",
        ),
        *("e == 2**60 + 1", "e == 2**60", "u > 2**64 - 2", "u > e", "e > 2.0**60", "max(u, e) % 4"),
    ],
)
def test_whole_numbers_give_what_python_gives(text, memory):
    rows = [{name: int(values[row]) for name, values in WHOLE.items()} for row in range(3)]
    expected = [eval(text, {}, row) for row in rows]
    x = load(WHOLE, features=text, memory=memory).x[:]
    assert x[:, 0].tolist() == np.array(expected, x.dtype).tolist()


def test_large_numbers_stay_exact_through_functions_and_sequences():
    big = 2**62 + 1
    table = {"e": [big, big + 2], "ids": [[big, big, big], [big + 2]], "n": np.full((2, 4), big)}
    for text, expected in {
        "e + 1": [big + 1, big + 3],
        "e % 1e3": [big % 1000, (big + 2) % 1000],
        "where(e > 0, e, 0) % 4": [1, 3],
        "sum(ids) % 10": [3 * big % 10, (big + 2) % 10],
        "sum(n)": [float(4 * big)] * 2,
        "mean(n)": [float(big)] * 2,
        "max(ids) - e + (ids[0] == e)": [1, 1],
        "fill(ids[1] - e, -1)": [0, -1],
        "isnan(max(ids[1], 0))": [0, 1],
        "sqrt(e)": [2.0**31] * 2,
    }.items():
        assert load(table, features=text).x[:, 0].tolist() == expected, text


@pytest.mark.parametrize("memory", [None, 1])
def test_time_stamps_are_never_rounded_to_float32(memory):
    t = 1_700_000_001 + np.arange(4)
    grid = t[:, None, None] + np.zeros((2, 2), int)
    table = {"t": t, "a": A.astype("f4"), "ts": [[n] * (n % 3 + 1) for n in t], "grid": grid * 1.0}
    table["short"] = grid.astype("i4")

    def first(data):
        return next(data.batches(4)).x.reshape(4, -1)[:, 0].tolist()

    for features in (["t", "a"], ["ts", "ts * a"], "short * 1.0", ["grid", "short"]):
        data = load(table, features=features, label=["t", "a"], memory=memory)
        assert first(data) == data.y[:][:, 0].tolist() == t.tolist()
    assert first(data.augmented(flip=-1)) == t.tolist()


def test_a_list_of_event_numbers_on_both_sides_of_the_largest_int64():
    events = [1] * 5000 + [2**63 + 1]
    assert load({"e": events}, features="e % 4").x[-2:, 0].tolist() == [1, 1]
