"""A model that is saved as C++ gives `predict`'s answers, on any thread and with no allocation.

The main suite takes a sample of the models, and `make test-export` takes all, in several builds.
"""

import re
import subprocess

import pytest
from cpp_support import ALL, Saved
from foreign_files import golden
from formats.cpp.cases import GROUPS

import lamella as lm

OURS = {name: make for group in [*GROUPS][:-1] for name, make in GROUPS[group].items()}
SAMPLE = (
    *(
        "layer conv in time",
        "layer gru",
        "layer Gaussianize",
        "net deep_sets",
        "settings peepholes",
    ),
    *("float64 functions", "float64 windows", "float64 ranks", "small integers"),
    *("offset Decorrelate", "folds", "limits", "slots", "tmva dense_chain", "layer from PyTorch"),
)
_FORBIDDEN = (
    r"\b(\w*alloc|free|posix_memalign|mmap|_Zn[wa]\w+|pthread_create|__cxa_allocate_exception)\b"
)


def saved(makers, folder):
    lm.seed(0)
    return Saved({name: make() for name, make in makers.items()}, folder)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return saved({x: OURS[x] for x in (OURS if ALL else SAMPLE)}, tmp_path_factory.mktemp("cpp"))


@pytest.mark.parametrize(
    "kind", ["optimized", "portable", "address", "thread"] if ALL else ["quick"]
)
def test_the_answers(ours, kind):
    assert ours.failures(kind) == []
    if kind not in ("address", "thread"):
        needed = subprocess.check_output(["nm", "-u", ours.folder / f"{kind}.o"], text=True)
        assert "memcpy" in needed
        assert not re.findall(_FORBIDDEN, needed)


@pytest.mark.skipif(not ALL, reason="`make test-export` runs it")
def test_other_peoples_models(tmp_path):
    golden("dl4j"), golden("lbann")
    assert saved(GROUPS["others' golden"], tmp_path).failures("optimized") == []
