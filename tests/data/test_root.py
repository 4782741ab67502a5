"""ROOT files mean what ROOT wrote. tests/data/objects.C says what objects.root holds."""

import numpy as np
import pytest
import uproot
from datafiles import public, values, whole
from support import TESTS

from lamella.core.errors import ArgumentError, FormatError
from lamella.data import load

DATA = TESTS / "data"
VECTORS, KINDS, FIELDS = (
    f"{DATA}/objects.root:{name}" for name in ("vectors", "inner/kinds", "fields")
)


def test_objects_whose_members_share_their_names_keep_all_of_them():
    path = DATA / "two_split_vectors.root"
    assert load(path).x.tolist() == [[1, 3, 5, 10, 30, 50], [2, 3, 5, 11, 30, 50]]
    assert values(path, "lep2/fCoordinates/fCoordinates.fX") == [10, 11]
    with pytest.raises(FormatError, match="lep1.fCoordinates.fX.*lep2.fCoordinates.fX"):
        load(path, features=["fCoordinates.fX"])


def test_a_plain_branch_keeps_its_name_beside_members_of_that_name():
    assert load(VECTORS).x[2].tolist() == [2, 1, 2, 3, 12, 11, 12, 13, 7, 8, 22]
    assert values(VECTORS, "fE - p2.fE") == [7, 8, 9]


def test_roots_own_bits_are_read_only_if_they_are_named():
    path = public("uproot-issue513.root")
    with pytest.raises(ArgumentError, match="no branch that matches"):
        load(path, features=["Event.f*"])
    assert values(path, "len(Event.fBits) + len(Jet.Tau) - len(Jet.PT)") == [1] * 10


@pytest.mark.parametrize(
    ("source", "formula", "expected"),
    [
        (KINDS, "list.n", [0, 1, 2]),
        (KINDS, "list.grid[1, 2]", [5, 11, 17]),
        (KINDS, "unsplit.fX", [0.25, 1.25, 2.25]),
        (KINDS, "sum(hits.fCoordinates.fY)", [0, 7, 14]),
        (KINDS, "big", [2**60, 2**60 + 1, 2**60 + 2]),
        (KINDS, "per/cent", [0.5, 1.5, 2.5]),
        (KINDS, "word == 'e'", [0, 1, 1]),
        (KINDS, "more", [1, 3, 5]),
        (f"{KINDS};1", "twice", [0, 2]),
        (FIELDS, "fill(maybe, -1)", [5, -1, 7]),
        (FIELDS, "sum(fill(gaps, 10))", [11, 11, 11]),
        (FIELDS, "pair.1", [0.5, 1.5, 2.5]),
        (FIELDS, "grid[1, 2]", [5, 11, 17]),
        (FIELDS, "sum(hits.0)", [0, 1.5, 5]),
        (FIELDS, "fill(sum(some), -1)", [2, -1, 6]),
        (FIELDS, "fill(word == 'mu', -1)", [1, -1, 0]),
    ],
)
def test_each_kind_of_branch(source, formula, expected):
    assert values(source, formula) == expected


def test_optional_fields_stream():
    data = load(FIELDS, features=["fill(maybe, -1)", "fill(sum(some), -1)"], memory=40)
    assert not data.in_memory
    assert whole(data, size=1).tolist() == [[5, 2], [-1, -1], [7, 6]]


@pytest.mark.parametrize(
    ("source", "features", "message"),
    [
        (KINDS, None, "'whole.fCoordinates.fX' is stored in a way that uproot cannot interpret"),
        (KINDS, "nested", r"'nested' holds var \* var \* float32"),
        (KINDS, "ranged", "'ranged' is an array that is packed into a range"),
        (FIELDS, "either", "'either' holds union"),
        (FIELDS, "len(some)", "entry 1: a null list has no length"),
    ],
)
def test_a_branch_that_cannot_be_read_says_why(source, features, message):
    with pytest.raises(FormatError, match=message):
        load(source, features=features)


def test_a_cycle_that_is_not_there():
    with pytest.raises(ArgumentError, match="has no tree 'inner/kinds;7'"):
        load(f"{KINDS};7")


def test_cycles_that_were_written_apart_are_different_samples(tmp_path):
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mktree("t", {"x": np.array([1, 2])})
        file.mktree("t", {"x": np.array([3])})
    assert values([f"{tmp_path}/t.root:t;{cycle}" for cycle in (1, 2)], "x") == [1, 2, 3]


def test_a_damaged_basket_is_called_so(tmp_path):
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mktree("t", {"x": np.arange(1000.0)})
    with uproot.open(tmp_path / "t.root") as file:
        middle = file["t/x"].member("fBasketSeek")[0] + 300
    content = bytearray((tmp_path / "t.root").read_bytes())
    content[middle : middle + 50] = bytes(50)
    (tmp_path / "t.root").write_bytes(content)
    with pytest.raises(FormatError, match="it is damaged"):
        load(tmp_path / "t.root")


@pytest.mark.parametrize(
    ("name", "tree", "key", "formula"),
    [
        ("uproot-issue-250.root", "B4", "Egap", "Egap"),
        ("uproot-from-geant4.root", "HitStrips", "Energy", "Energy"),
        ("uproot-issue126b.root", "ChannelSet", "DC_UP/fScaleCoeffs", "sum(DC_UP.fScaleCoeffs)"),
        ("uproot-issue513.root", "Delphes", "Jet.PT", "sum(Jet.PT)"),
        ("uproot-small-dy-nooffsets.root", "tree", "Muon_pt", "sum(Muon_pt)"),
    ],
)
def test_public_files_agree_with_uproot(name, tree, key, formula):
    with uproot.open(public(name)) as file:
        expected = [np.sum(row) for row in file[tree][key].array().tolist()]
    np.testing.assert_allclose(values(f"{public(name)}:{tree}", formula), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["issue-275-nosplit", "issue-400", "small-dy-nooffsets"])
def test_what_uproot_cannot_interpret_is_not_called_damaged(name):
    with pytest.raises(FormatError, match="the branch .* uproot cannot interpret"):
        load(public(f"uproot-{name}.root"), label=False)
