"""The examples in the README and the manual run, and print what the pages say."""

import doctest
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import lamella as lm
from lamella import nn

DATA = Path(__file__).parent / "data"
DOCS = Path(__file__).parent.parent / "docs"
PAGES = sorted(
    str(page.relative_to(DOCS))
    for page in DOCS.rglob("*.md")
    if "```pycon" in page.read_text("utf-8")
)


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted
    assert not failed


def for_the_readme(rng):
    x, y = rng.normal(size=(8, 1, 28, 28)), np.arange(8)
    return {"x": x, "y": y, "xv": x, "yv": y}


def a_model(rng):
    model = nn.Sequential(nn.Input(2), nn.Dense(2))
    for name in ("custom.lamella", "exported.onnx"):
        lm.save(model, name)
    return {"model": model, "MyLayer": type("MyLayer", (nn.Layer,), {})}


def a_trainer(rng):
    model = nn.Sequential(nn.Input(2), nn.Dense(2))
    data = lm.data.Dataset(rng.normal(size=(20, 2)), np.arange(20) % 2)
    return {"model": model, "data": data, "trainer": lm.Trainer(model, "cross_entropy")}


def a_file_of_tmva(rng):
    source = DATA / "tmva/dense_binary/model.weights.xml"
    shutil.copy(source, "TMVAClassification_DL.weights.xml")
    return {"rows": rng.normal(size=(2, *lm.load(source).input_shapes[0]))}


def a_file_of_nnabla(rng):
    shutil.copy(DATA / "nnabla/mlp/model.nnp", "net.nnp")
    return {}


@pytest.mark.parametrize(
    ("page", "given"),
    [
        ("../README.md", for_the_readme),
        ("checkpoints.md", a_trainer),
        ("cpu.md", a_trainer),
        ("model-file.md", a_model),
        ("formats/onnx.md", a_model),
        ("formats/tmva.md", a_file_of_tmva),
        ("formats/nnabla.md", a_file_of_nnabla),
    ],
)
def test_fragments(page, given, tmp_path, monkeypatch):
    """Blocks fenced as `python` take names and files for granted, which `given` supplies."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    code = re.sub(r"epochs=\d+", "epochs=2", "".join(blocks))
    exec(code, {"lm": lm, "nn": nn, **given(np.random.default_rng(0))})
