"""Every built-in layer, in a model file of the release that first had it.

A renamed layer, setting or Variable, or a new setting whose default changes the answers, fails
here. Never write an archive again: it stands for the files that users hold. For new layers,
`python tests/formats/native/test_old_layers.py version_NAME_layers.zip` makes one of the cases that
have no file.
"""

import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, TESTS, assert_close

import lamella as lm
from lamella.formats import native
from lamella.formats.catalog import built_in_layers

DATA = TESTS / "data"


def stored_cases():
    """The archive of each case, which holds CASE.lamella and its input and answers in CASE.npz."""
    cases = {}
    for path in sorted(DATA.glob("version_*_layers.zip")):
        with zipfile.ZipFile(path) as archive:
            cases |= {Path(name).stem: path for name in archive.namelist()}
    return cases


STORED = stored_cases()


def opened(case, folder):
    with zipfile.ZipFile(STORED[case]) as archive:
        model = lm.load(archive.extract(f"{case}.lamella", folder))
        return model, np.load(io.BytesIO(archive.read(f"{case}.npz")))


@pytest.mark.parametrize("case", STORED)
def test_it_opens_and_gives_the_same_answers(case, tmp_path):
    model, stored = opened(case, tmp_path)
    assert list(model.state()) == list(stored["names"])
    assert_close(model.predict(stored["x"]), stored["y"], FLOAT64_TOLERANCE)


def test_no_layer_is_left_out(tmp_path):
    """Folds have a file of their own, which tests/nn/test_folds.py opens."""
    found = {type(layer) for case in STORED for _, layer in opened(case, tmp_path)[0].walk()}
    assert set(built_in_layers().values()) - found == {lm.nn.Folds}, __doc__


def write_archive(path):
    from nn.test_every_layer import CASES, built

    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for case in (case for case in CASES if case not in STORED):
            model, x = built(case)
            archive.writestr(f"{case}.lamella", native.encode(model))
            with archive.open(f"{case}.npz", "w") as entry:
                np.savez(entry, x=x, y=model.predict(x), names=list(model.state()))


if __name__ == "__main__":
    write_archive(DATA / sys.argv[1])
